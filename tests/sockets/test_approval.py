"""The backend allows, rewrites, narrows or refuses what a client sends."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from aiohttp import ClientSession, TCPConnector, web
from standardwebhooks import Webhook

from gateway import Backend
from gateway.node.ports import socket_capacity
from gateway.redis.embedded import free_port
from loadtest.harness.gateway_process import Gateway
from tests.support.peer import make_token, post
from tests.support.waiting import eventually

WEBHOOK_SECRET = "whsec_" + "a" * 44


class Moderator:
    """Answers as the data of each message tells it to. With `wait`, only once `released` is set."""

    def __init__(self):
        self.asked, self.released, self.about_typing = [], asyncio.Event(), {}

    async def handle(self, request):
        question = Webhook(WEBHOOK_SECRET).verify(await request.read(), dict(request.headers))
        self.asked.append(question)
        order = question.get("data", self.about_typing)
        if order.get("wait"):
            await self.released.wait()
        await asyncio.sleep(order.get("delay", 0))
        return web.Response(status=order.get("status", 200), text=order.get("body", "{}"), headers={"Location": "/"})


@asynccontextmanager
async def serving(handler, port):
    runner = web.ServerRunner(web.Server(handler, handler_cancellation=True), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, backlog=1024).start()
    yield
    await runner.cleanup()


@pytest.fixture(scope="module")
def port():
    return free_port()


@pytest.fixture(scope="module")
def start(shared_redis, port):
    options, variables = ["--approve-url", f"http://127.0.0.1:{port}/"], {"GATEWAY_WEBHOOK_SECRET": WEBHOOK_SECRET}
    return lambda *more: Gateway(shared_redis.url, *options, *more, env=variables)


@pytest.fixture(scope="module")
def moderated(start):
    limits = "--max-approvals", 4, "--max-sends", 20, "--rate-window", 600
    with start("--approve-typing", "--approve-timeout", 60, *limits) as node:
        yield node


@pytest.fixture
async def moderator(port):
    moderator = Moderator()
    async with serving(moderator.handle, port):
        yield moderator


@pytest.fixture(autouse=True)
async def team(acme):
    await acme.join("writers", ["ada", "bob", "cy"])
    await acme.grant("writers", ["eng", 7], write=True)


async def send(node, tenant, data, user="ada", **fields):
    """Over HTTP, where the answer does not mix with messages."""
    _, answer = await post(
        node, make_token(tenant.name, user), **{"op": "send", "teams": ["eng"], "data": data} | fields
    )
    return answer.get("code", "ok"), answer.get("message")


async def test_the_backend_allows_rewrites_narrows_and_refuses(acme, moderated, moderator, node, connect):
    bob, cy = await connect(node, acme, "bob"), await connect(moderated, acme, "cy")
    assert await send(moderated, acme, {}, teams=[7], id=1) == ("ok", None)
    assert moderator.asked == [
        {"tenant": acme.name, "user": "ada", "teams": ["7"], "id": "1", "durable": True, "data": {}}
    ]
    for body in '{"data":"rewritten"}', '{"data":null}', '{"exclude":["bob"],"data":"for cy"}':
        assert await send(moderated, acme, {"body": body}) == ("ok", None)
    refusal = {"status": 403, "body": '{"message":"Mind your <b>language</b>."}'}
    assert await send(moderated, acme, refusal) == ("forbidden", "Mind your <b>language</b>.")
    assert await send(moderated, acme, {}, teams=[7], id=1) == ("ok", None)

    assert await cy.data(acme) == [{}, "rewritten", None, "for cy"]
    resumed = await connect(node, acme, "bob", bob.welcome["cursor"])
    assert await bob.data(acme) == await resumed.data(acme) == [{}, "rewritten", None]


async def test_any_other_answer_publishes_nothing(acme, moderated, moderator, connect):
    bob = await connect(moderated, acme, "bob")
    bodies = "", "true", '{"exlude":["bob"]}', '{"exclude":"bob"}', '{"exclude":[""]}', '{"data":' + "[" * 9000
    orders = [{"body": body} for body in bodies] + [{"status": status} for status in (201, 307, 401, 403, 500)]
    for order in orders:
        code, text = await send(moderated, acme, order)
        assert code == "unavailable" and "not published" in text
    assert len(moderator.asked) == len(orders) and await bob.data(acme) == []
    assert "unknown field `exlude`" in moderated.log


async def test_the_backend_is_asked_only_after_access_and_rate_and_each_send_counts_once(acme, moderated, moderator):
    assert (await send(moderated, acme, {}, user="stranger"))[0] == "forbidden"
    assert [(await send(moderated, acme, {}))[0] for _ in range(22)] == ["ok"] * 20 + ["rate_limited"] * 2
    assert len(moderator.asked) == 20


async def test_sends_keep_their_order_and_hold_up_nothing_else(acme, moderated, moderator, connect):
    ada, bob = await connect(moderated, acme, "ada"), await connect(moderated, acme, "bob")
    orders = [{"wait": True}, {"delay": 0.05}, {}]
    for order in orders:
        await ada.send(op="send", teams=["eng"], data=order)
    assert (await ada.request(op="ping", ref=1))["ref"] == 1
    assert await ada.request(op="auth", ref=2, token=make_token(acme.name, "ada")) == {"op": "ok", "ref": 2}
    assert (await ada.request(op="watch", ref=3, team="eng"))["online"] == ["ada", "bob"]
    assert await send(moderated, acme, {"by": "cy"}, user="cy") == ("ok", None)
    moderator.released.set()
    assert [(await bob.receive())["data"] for _ in range(4)] == [{"by": "cy"}, *orders]


@pytest.mark.parametrize("removal", ["leave", "disconnect"])
async def test_what_waits_is_bounded_and_authorised_again(acme, moderated, moderator, connect, removal):
    bob = await connect(moderated, acme, "bob")
    waiting = asyncio.gather(*(send(moderated, acme, {"wait": True}) for _ in range(2)))
    await eventually(lambda: len(moderator.asked) == 2)
    queued = [asyncio.create_task(send(moderated, acme, {})) for _ in range(5)]
    [refused], queued = await asyncio.wait(queued, return_when=asyncio.FIRST_COMPLETED)
    assert refused.result()[0] == "unavailable" and len(moderator.asked) == 2
    await (acme.leave("writers", ["ada"]) if removal == "leave" else acme.disconnect("ada"))
    moderator.released.set()
    assert [code for code, _ in await waiting + await asyncio.gather(*queued)] == ["forbidden"] * 6
    assert await bob.data(acme) == []


async def test_others_are_approved_while_a_user_or_hundreds_of_tenants_hang(own_redis, start_node, port, moderator):
    socket_capacity(0)  # raises this process's limit on open files
    options = "--approve-url", f"http://127.0.0.1:{port}/", "--approve-timeout", 3600, "--max-sends", 1000
    node = start_node(own_redis.url, *options, env={"GATEWAY_WEBHOOK_SECRET": WEBHOOK_SECRET})
    async with Backend(own_redis.url) as backend, ClientSession(connector=TCPConnector(limit=0)) as http:
        quiet, *hanging = [backend.tenant(number) for number in range(481)]
        await asyncio.gather(*(tenant.add("eng", ["ada", "bob"], write=True) for tenant in (quiet, *hanging)))

        async def hang(tenant):
            frame = {"op": "send", "teams": ["eng"], "data": {"wait": True}}
            headers = {"Authorization": f"Bearer {make_token(tenant.name, 'ada')}"}
            async with http.post(f"http://127.0.0.1:{node.port}/sse", json=frame, headers=headers):
                pass

        calls = [asyncio.create_task(hang(hanging[0])) for _ in range(200)]
        await eventually(lambda: len(moderator.asked) == 16)
        assert await send(node, hanging[0], {}, user="bob") == await send(node, quiet, {}) == ("ok", None)
        assert len(moderator.asked) == 18
        for some in hanging[:48], hanging:
            calls += [asyncio.create_task(hang(tenant)) for tenant in some for _ in range(2)]
            await eventually(lambda some=some: len({asked["tenant"] for asked in moderator.asked}) == len(some) + 1)
            assert await send(node, quiet, {}) == ("ok", None)
        moderator.released.set()
        await asyncio.gather(*calls)


async def test_the_backend_can_hide_or_refuse_typing(acme, moderated, moderator, connect):
    ada, bob, cy = [await connect(moderated, acme, user) for user in ("ada", "bob", "cy")]
    moderator.about_typing = {"body": '{"exclude":["bob"]}'}
    assert (await ada.request(op="typing", ref=1, team="eng"))["op"] == "ok"
    moderator.about_typing = {"status": 403, "body": '{"message":"Muted."}'}
    assert (await ada.request(op="typing", ref=2, team="eng"))["code"] == "forbidden"
    assert moderator.asked[0] == {"tenant": acme.name, "user": "ada", "teams": ["eng"], "typing": True}
    assert (await bob.frames(acme), await cy.frames(acme)) == ([], [{"op": "typing", "team": "eng", "from": "ada"}])


async def test_a_dead_or_silent_backend_fails_closed(acme, start, port, connect):
    with start("--approve-timeout", 0.2) as node:
        bob = await connect(node, acme, "bob")
        assert (await send(node, acme, {}))[0] == "unavailable"
        async with serving(Moderator().handle, port):
            assert (await send(node, acme, {"wait": True}))[0] == "unavailable"
        assert await post(node, make_token(acme.name, "ada"), op="typing", team="eng") == (200, {"op": "ok"})
        assert await bob.data(acme) == []
        assert node.metric('gateway_approvals_total{outcome="failed"}') == 2
