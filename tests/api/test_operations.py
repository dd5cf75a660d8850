"""HTTP calls that are made from a method's signature, in forms that no declared operation has yet."""

import json

import pytest

from gateway import BadRequest
from gateway.api.context import Context
from gateway.api.router import ApiRouter
from gateway.api.routes.operations import _function
from gateway.api.settings import ApiSettings
from gateway.protocol.ids import Id
from gateway.sdk.operations import Operation


async def echo(self, user: Id, data: object = None) -> str:
    return f"{self.name} {user} {data and bytes(data).decode()}"


async def test_a_query_parameter_may_be_required_and_data_is_passed_unchanged(backend):
    async def call(verb, query="", body=b""):
        router = ApiRouter("/{tenant}")
        router.route(verb, "/echo")(_function(Operation(echo, "topic", answer="text"), verb, "/echo"))
        [route] = router.routes
        answer = await route.call(
            route.pattern.fullmatch("/acme/echo"), query, body, Context(ApiSettings(), backend, str)
        )
        return json.loads(answer.body)["text"]

    assert await call("GET", "user=007") == "acme 007 None"
    assert await call("POST", body=b'{"user":7,"data":1.10}') == "acme 7 1.10"
    with pytest.raises(BadRequest, match="needs the query parameter 'user'"):
        await call("GET")
