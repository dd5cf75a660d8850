"""Routes, each declared by the signature of its function. The same types decode a call and document it.

| Parameter          | Is given                                                                   |
|--------------------|----------------------------------------------------------------------------|
| `context`          | the `Context`                                                              |
| `tenant`           | the `Tenant` that the path names                                           |
| `body`             | the body, decoded as its type; or undecoded, if that is `bytes`            |
| a `{name}` of path | that part of the path                                                      |
| any other          | the query's parameter, converted to its type                               |

What the function returns is sent as JSON, unless it is a `Response`.
"""

import inspect
import re
import reprlib
from collections.abc import Awaitable, Callable, Collection
from typing import Any, TypeVar, get_type_hints
from urllib.parse import parse_qsl, unquote

import msgspec
from aiohttp import web

from gateway.api.bodies import decode_body, json_response
from gateway.api.context import Context
from gateway.protocol.errors import BadRequest

TENANT_PATH = "/v1/tenants/{tenant}"

Function = TypeVar("Function", bound=Callable[..., Awaitable[object]])


class Route:
    def __init__(
        self,
        method: str,
        path: str,
        function: Callable[..., Awaitable[object]],
        tag: str | None,
        raw_body: object,
        bulk: bool,
        refuses_only: Collection[str] | None,
    ) -> None:
        self.method, self.path, self.function, self.tag, self.bulk = method, path, function, tag, bulk
        # Paths are matched while still percent-encoded, so that an id may hold a slash.
        self.pattern = re.compile(re.sub(r"\\{(\w+)\\}", r"(?P<\1>[^/]+)", re.escape(path)))
        types = get_type_hints(function, include_extras=True)
        self.answer = types.pop("return")
        self.body = raw_body or types.get("body")
        self.query = {
            name: parameter.replace(annotation=types[name])
            for name, parameter in inspect.signature(function).parameters.items()
            if name not in ("context", "body", *self.pattern.groupindex)
        }
        self.required = {name for name, parameter in self.query.items() if parameter.default is parameter.empty}
        # The id "a?b", if it is not encoded, must not stand for "a", nor `/v1/trust?tenant=a` for every tenant.
        self._refuses_only = () if method == "GET" else refuses_only
        self._takes_context = "context" in types
        self._decoder = msgspec.json.Decoder(self.body) if self.body and not raw_body else None

    async def call(self, match: re.Match[str], query: str, body: bytes, context: Context) -> web.Response:
        arguments: dict[str, Any] = match.groupdict()
        if "%" in match.string:  # bytes that are not UTF-8 become surrogates, which `parse_id` refuses
            arguments = {name: unquote(part, errors="surrogateescape") for name, part in arguments.items()}
        if query:
            arguments |= self._parse_query(query)
        if missing := self.required and self.required - arguments.keys():
            raise BadRequest(f"This call needs the query parameter {min(missing)!r}.")
        if "tenant" in arguments:
            arguments["tenant"] = context.open_tenant(arguments["tenant"])
        if self._takes_context:
            arguments["context"] = context
        if self.body:
            arguments["body"] = decode_body(self._decoder, body) if self._decoder else body
        answer = await self.function(**arguments)
        return answer if type(answer) is web.Response else json_response(answer)

    def _parse_query(self, query: str) -> dict[str, object]:
        values = {}
        for name, text in parse_qsl(query, keep_blank_values=True, errors="surrogateescape"):
            if name in self.query:
                try:
                    values[name] = msgspec.convert(text, self.query[name].annotation, strict=False)
                except (msgspec.ValidationError, UnicodeError) as error:
                    raise BadRequest(f"Bad {name}: {error}.") from None
            elif self._refuses_only is None or name in self._refuses_only:
                cure = f"{'Put fields in the body. ' if self.body else ''}Percent-encode a ? in an id."
                raise BadRequest(f"This call has no parameter {reprlib.repr(name)}. {cure}")
        return values


class ApiRouter:
    """The routes of one topic. Without a `tag` they are left out of the OpenAPI document."""

    def __init__(self, prefix: str = "", tag: str | None = None) -> None:
        self.routes: list[Route] = []
        self._prefix, self._tag = prefix, tag

    def route(
        self,
        method: str,
        path: str,
        *,
        raw_body: object = None,
        bulk: bool = False,
        tag: str | None = None,
        refuses_only: Collection[str] | None = None,
    ) -> Callable[[Function], Function]:
        """`raw_body` is the type to document for a body that the function takes as bytes.

        A `bulk` route's work can grow with the tenant, so it runs on a second thread, as any with a large body does.
        Any call but a GET refuses unknown query parameters: all of them, or those in `refuses_only`.
        """

        def add(function: Function) -> Function:
            self.routes.append(
                Route(method, self._prefix + path, function, tag or self._tag, raw_body, bulk, refuses_only)
            )
            return function

        return add

    def get(self, path: str) -> Callable[[Function], Function]:
        return self.route("GET", path)

    def post(self, path: str) -> Callable[[Function], Function]:
        return self.route("POST", path)

    def put(self, path: str) -> Callable[[Function], Function]:
        return self.route("PUT", path)

    def delete(self, path: str) -> Callable[[Function], Function]:
        return self.route("DELETE", path)
