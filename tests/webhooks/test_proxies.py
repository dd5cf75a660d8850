"""Every outgoing call obeys the proxy variables, and names the gateway."""

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from loadtest.harness.gateway_process import COMMAND
from tests.support.events import notify
from tests.support.key_server import KeyServer
from tests.support.peer import post
from tests.support.programs import running
from tests.support.waiting import eventually


@pytest.mark.parametrize("no_proxy", ["", "127.0.0.1"])
async def test_keys_approvals_and_webhooks_go_the_same_way(shared_redis, backend, start_node, no_proxy):
    with KeyServer() as key_server:
        token, calls = key_server.token("first"), {}

    def serve(name):
        async def handle(request):
            calls[request.path] = name, request.headers["User-Agent"]
            return web.json_response({"keys": [key_server.describe("first")]} if request.path == "/keys" else {})

        return RawTestServer(handle)

    async with serve("proxy") as proxy, serve("direct") as direct:
        variables = {"http_proxy": f"127.0.0.1:{proxy.port}", "no_proxy": no_proxy, "NO_PROXY": None}
        variables |= {"GATEWAY_JWT_SECRET": None, "GATEWAY_WEBHOOK_SECRET": "whsec_" + "a" * 44}
        url, tenant = f"http://127.0.0.1:{direct.port}", backend.tenant("keyed")
        options = "--jwks-url", f"{url}/keys", "--jwt-issuer", "idp", "--approve-url", f"{url}/approve"
        node = start_node(shared_redis.url, *options, env=variables, ready=False)
        command = [*COMMAND, "webhooks", "--url", f"{url}/events", "--redis", shared_redis.url, "--tenants", "keyed"]
        async with running(*command, **variables):
            await tenant.add("eng", ["ada"], write=True)
            await notify(tenant, "hello")
            await eventually(node.is_ready)
            assert (await post(node, token, op="send", teams=["eng"], data=1))[0] == 200
            await eventually(lambda: len(calls) == 3)
    assert set(calls.values()) == {("direct" if no_proxy else "proxy", "bitmap-gateway")}
