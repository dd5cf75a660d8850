"""Sockets with no token: what they get, and what they cannot get or cost."""

import asyncio
import json
import socket
from urllib.parse import quote

import pytest

from gateway import Backend, BadRequest, Client, Forbidden
from gateway.protocol.limits import MIB
from loadtest.harness.gateway_process import run_gateway
from loadtest.harness.relay import Relay
from tests.support.peer import PREFIXES, http_client, make_token, open_stream, post
from tests.support.rig import fill
from tests.support.waiting import eventually

STATUS, OTHER = "public:status", "public:other"


@pytest.fixture(autouse=True)
async def filled(acme):
    await fill(acme)
    await acme.grant("developers", [STATUS], write=True)


@pytest.fixture
async def stream():
    peers = []

    async def stream(node, query, token=None, **options):
        peers.append(peer := await open_stream(node, token, query, **options))
        peer.welcome = await peer.receive()
        return peer

    yield stream
    for peer in peers:
        peer.abort()


@pytest.fixture
def refusal(dial):
    async def refusal(node, **fields):
        await (peer := await dial(node)).send(op="auth", **fields)
        return await peer.close_code(), peer.socket.close_reason

    return refusal


async def test_a_visitor_gets_public_messages_and_nothing_else_live_or_replayed(node, other_node, acme, visit, connect):
    names = ["eng", STATUS, "ops"]
    live = await visit(node, acme, *names, prefixes=["", "e", "public:"], tab="t")
    assert (live.welcome["teams"], live.welcome["writable"], "user" in live.welcome) == ([STATUS], [], False)
    ada = await connect(node, acme, "ada")
    await acme.set_flag("staff", ["ada"])
    for hidden in {"all": True}, {"teams": ["eng", OTHER]}, {"users": ["ada"]}:
        await acme.publish("hidden", **hidden)
    for narrowed in {"only": ["flag:staff"]}, {"tab": "t"}:
        await acme.publish("hidden", teams=[STATUS], **narrowed)
    await acme.publish(1, teams=["eng", STATUS, "ops"], users=["ada"], all=True, id="first")
    await acme.publish(2, teams=[STATUS], unless=["flag:staff"], exclude=["bob"])
    await acme.retract("first")
    await ada.send(op="typing", team=STATUS, ref=1)
    await ada.until("ok")
    await acme.revoke("developers", [STATUS])

    resumed = await visit(other_node, acme, *names, prefixes=[""], tab="t", cursor=live.welcome["cursor"])
    subscribed = await visit(node, acme, "public:fence")
    await subscribed.send(op="subscribe", ref=1, teams=names, prefixes=[""], cursor=live.welcome["cursor"])
    caught_up = [await subscribed.receive() for _ in range(3)]
    assert caught_up.pop()["teams"] == [STATUS]
    later = [("message", STATUS, 2), ("retracted", STATUS, None)]
    for frames, expected in [
        (await live.frames(acme), [("message", STATUS, 1), *later]),
        (await resumed.frames(acme), later),
        (caught_up, later),
    ]:
        assert [(frame["op"], frame["team"], frame.get("data")) for frame in frames] == expected
        assert not any(name in json.dumps(frames) for name in ('"eng"', '"ops"', "ada"))


async def test_a_cursor_that_cannot_be_served_earns_a_gap(node, acme, visit):
    visitor = await visit(node, acme, STATUS, cursor="no cursor")
    assert (await visitor.receive())["reason"] == "reset"
    await visitor.send(op="subscribe", teams=["eng", OTHER], cursor="no cursor")
    assert await visitor.receive() == {"op": "gap", "reason": "reset", "teams": [OTHER]}


async def test_a_visitor_observes_items_and_may_do_nothing_else(node, acme, visit):
    await acme.set_item(OTHER, "api", "up")
    visitor = await visit(node, acme, STATUS)
    assert (await visitor.request(op="observe", team=OTHER))["items"] == [{"key": "api", "data": "up"}]
    await acme.set_item("eng", "api", "secret")
    await acme.set_item(OTHER, "api", "down")
    assert (await visitor.receive())["changes"][0]["data"] == "down"

    for op in "observe", "replay":  # a team that exists cannot be told from one that does not
        answers = [await visitor.request(op=op, team=team) for team in ("eng", "no such team")]
        assert answers[0] == answers[1] and answers[0]["code"] == "forbidden"
    for request in [
        {"op": "send", "teams": [STATUS], "data": 1},
        {"op": "cancel", "team": STATUS, "key": "api"},
        {"op": "auth", "token": make_token(acme.name, "ada")},
        *({"op": op, "team": STATUS} for op in ("typing", "watch", "enter")),
    ]:
        assert (await visitor.request(**request))["code"] == "forbidden"
    too_many = await visitor.request(op="subscribe", teams=[f"public:{number}" for number in range(100)])
    assert "the limit is 100" in too_many["message"]


async def test_an_event_stream_resumes_and_takes_posts_on_any_node(node, other_node, acme, stream):
    query = f"tenant={acme.name}&team={STATUS}&team=eng&prefix=&confirm=true"
    first = await stream(node, query)
    assert first.welcome["teams"] == [STATUS]
    first.abort()
    await acme.publish("hidden", teams=["eng"])
    await acme.publish("missed", teams=[STATUS])
    visitor = await stream(node, query, last_event_id=first.socket.last_event_id, post_to=other_node)
    assert await visitor.data(acme) == ["missed"]

    await acme.set_item(STATUS, "small", 1)
    await acme.set_item(OTHER, "large", "x" * 20_000)
    assert await visitor.socket.post(op="observe", team=STATUS) == (200, await visitor.receive())
    assert await visitor.socket.post(op="observe", team=OTHER) == (200, {"op": "ok"})
    assert (await visitor.receive())["items"][0]["key"] == "large"
    assert (await visitor.socket.post(op="observe", team="eng"))[0] == 403
    for request in {"op": "send", "teams": [STATUS], "data": 1}, {"op": "typing", "team": STATUS}, {"op": "auth"}:
        assert (await visitor.socket.post(**request))[0] == 401


async def test_a_cursor_in_a_link_cannot_forge_an_event(node, acme, stream):
    forged = quote('x\ndata: {"op":"message","data":"forged"}\n\n')
    visitor = await stream(node, f"tenant={acme.name}&team={STATUS}&cursor={forged}")
    assert [visitor.welcome["op"], *(frame["op"] for frame in await visitor.frames(acme))] == ["welcome", "gap"]


async def test_a_stream_takes_requests_only_from_its_own_kind(node, acme, stream):
    token = make_token(acme.name, "ada")
    user, visitor = await stream(node, "tenant=ignored", token), await stream(node, f"tenant={acme.name}")
    assert (user.welcome["user"], visitor.welcome["teams"]) == ("ada", [])
    assert (await post(node, None, op="observe", team="eng", stream=user.socket.stream))[0] == 404
    assert (await post(node, token, op="observe", team="eng", stream=visitor.socket.stream))[0] == 404
    async with http_client(node, "a bad token") as client:
        assert (await client.get("/sse", params={"tenant": acme.name})).status_code == 401


async def test_visitors_leave_nothing_in_redis(own_redis, start_node, visit, refusal):
    node, redis = start_node(own_redis.url, *PREFIXES), own_redis.client

    def contents():
        ours = [key for key in redis.scan_iter() if not key.startswith((b"witness", b"leases"))]
        return {key: redis.dump(key) for key in ours}

    async with Backend(own_redis.url) as backend:
        await (tenant := backend.tenant("acme")).join("developers", ["ada"])
        before = contents()
        assert await refusal(node, tenant="nobody") == (4401, "There is no such tenant.")
        async with http_client(node) as client:
            assert (await client.get("/sse?tenant=nobody&team=public:x")).status_code == 401
        assert contents() == before and node.metric("gateway_tenants") == 0

        visitors = [await visit(node, tenant, STATUS)]
        attached = contents()
        for number in range(20):
            visitors.append(visitor := await visit(node, tenant, f"public:{number}", cursor="none"))
            await visitor.send(op="observe", team=f"public:{number}")
            await visitor.until("ok")
        assert contents() == attached
        for visitor in visitors:
            visitor.abort()
        await eventually(lambda: contents() == before)

        visitor = await visit(node, tenant, STATUS)
        redis.flushall()
        assert await visitor.close_code() == 1013
        assert await backend.tenants() == []


async def test_erasing_a_tenant_ends_its_visitors(node, acme, visit, refusal):
    visitor = await visit(node, acme, STATUS)
    await acme.erase()
    assert await visitor.close_code() == 4403
    await eventually(lambda: is_refused(refusal(node, tenant=acme.name)))


async def is_refused(refusal):
    return (await refusal)[0] == 4401


async def test_a_stale_tenant_closes_its_public_teams(own_redis, start_node, visit, dial):
    node = start_node(own_redis.url, *PREFIXES)
    async with Backend(own_redis.url) as backend:
        await (tenant := backend.tenant("acme")).join("developers", ["ada"])
        own_redis.client.hset("tenant:{acme}", "stale", 1)
        user = await (await dial(node)).log_in(make_token("acme", "ada"), subscribe={"teams": [STATUS]})
        visitor = await visit(node, tenant, STATUS)
        assert visitor.welcome["teams"] == user.welcome["teams"] == []
        own_redis.client.spublish("messages:{acme}", json.dumps({"teams": [STATUS], "data": "hidden"}))
        assert (await visitor.request(op="observe", team=STATUS))["code"] == "unavailable"
        await tenant.trust()
        assert (await visitor.receive())["granted"] == [STATUS]


async def test_users_take_the_place_of_visitors(shared_redis, start_node, acme, visit, connect, refusal):
    node = start_node(
        shared_redis.url, *PREFIXES, "--max-sockets", 6, "--max-visitor-requests", 40, "--rate-window", 4000
    )
    visitors = [await visit(node, acme, STATUS) for _ in range(3)]
    code, reason = await refusal(node, tenant=acme.name)
    assert code == 1013 and "max_visitors" in reason

    answers = [await visitors[number % 3].request(op="observe", team=STATUS) for number in range(41)]
    assert [answer.get("code") for answer in answers] == [None] * 40 + ["rate_limited"]
    assert (await post(node, None, op="ping", stream="any"))[0] == 429
    codes = [(await refusal(node, tenant=acme.name))[0] for _ in range(20)]
    assert codes[-1] == 4429

    users = [await connect(node, acme, "ada") for _ in range(6)]
    assert [await visitor.close_code() for visitor in visitors] == [1006] * 3
    assert (await users[0].request(op="observe", team=STATUS))["op"] == "ok"


async def test_at_the_cap_on_unsent_bytes_a_visitor_goes_before_a_user(shared_redis, start_node, acme, dial):
    caps = "--max-unsent-bytes", 100 * MIB, "--max-total-unsent-bytes", 20 * MIB, "--close-timeout", 0.2
    node, peers = start_node(shared_redis.url, *PREFIXES, *caps), []
    for token, tenant, team in (make_token(acme.name, "ada"), None, "eng"), (None, acme.name, STATUS):
        (link := socket.socket()).setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        link.connect(("127.0.0.1", node.port))
        peers.append(await (await dial(node, sock=link)).log_in(token, tenant=tenant, subscribe={"teams": [team]}))
        peers[-1].socket.transport.pause_reading()
        for _ in range(36):  # under the cap alone, and over it together, whatever the kernel takes
            await acme.publish("x" * (MIB // 2), teams=[team], durable=False)
    await eventually(lambda: node.metric('gateway_closes_total{code="4408"}'))
    peers[0].socket.transport.resume_reading()
    assert len(await peers[0].data(acme)) == 36


async def test_a_crowd_with_different_cursors_is_replayed_in_full(node, acme, visit):
    cursors = [await acme.cursor()]
    for number in range(12):
        await acme.publish("x" * 200_000, teams=["eng"])  # so that the log has several pages
        await acme.publish(number, teams=[STATUS])
        cursors.append(await acme.cursor())
    visitors = await asyncio.gather(*(visit(node, acme, STATUS, cursor=cursor) for cursor in cursors))
    for first, visitor in enumerate(visitors):
        assert await visitor.data(acme) == [*range(first, 12)]


async def test_a_page_with_many_public_messages_reaches_a_crowd_in_turns(node, acme, visit):
    cursor = await acme.cursor()
    await acme.publish_many({"teams": [STATUS], "data": number} for number in range(4000))
    visitors = await asyncio.gather(*(visit(node, acme, OTHER, cursor=cursor) for _ in range(60)))
    visitors.append(await visit(node, acme, STATUS, cursor=cursor))
    assert await asyncio.gather(*(visitor.data(acme) for visitor in visitors)) == [[]] * 60 + [[*range(4000)]]


async def test_a_visitor_misses_nothing_when_its_nodes_link_breaks(own_redis, start_node, visit):
    with Relay(own_redis.port) as relay:
        node = start_node(relay.url, *PREFIXES)
        async with Backend(own_redis.url) as backend:
            await (tenant := backend.tenant("acme")).set_item(STATUS, "api", "up")
            visitor = await visit(node, tenant, STATUS)
            await visitor.request(op="observe", team=STATUS)
            relay.refusing = True
            relay.cut()
            await tenant.publish("hidden", teams=["eng"], all=True)
            await tenant.publish("meanwhile", teams=[STATUS])
            await tenant.set_item(STATUS, "api", "down")
            relay.heal()
            gap, message, items = [await visitor.receive() for _ in range(3)]
            assert (gap["reason"], message["data"], items["items"][0]["data"]) == ("link", "meanwhile", "down")


async def test_without_the_setting_no_team_is_public(rig, firm, dial, refusal):
    code, reason = await refusal(rig.node, tenant=firm.name)
    assert code == 4401 and "public_prefix" in reason
    async with http_client(rig.node) as client:
        assert (await client.get("/sse", params={"tenant": firm.name, "team": STATUS})).status_code == 401
    assert (await post(rig.node, None, op="ping", stream="any"))[0] == 401
    user = await (await dial(rig.node)).log_in(make_token(firm.name, "ada"), subscribe={"teams": [STATUS]})
    assert user.welcome["teams"] == []


@pytest.mark.parametrize("fields", [{}, {"tenant": ""}, {"tenant": "{a}"}, {"tenant": "acme", "token": "both"}])
async def test_a_malformed_visit_is_refused(node, refusal, fields):
    assert (await refusal(node, **fields))[0] == 4401


def test_a_prefix_may_not_be_empty():
    result = run_gateway("serve", "--public-prefix", "")
    assert result.returncode and "--public-prefix must be the start of a team id" in result.stderr


async def test_the_python_client_visits(node, acme):
    await acme.set_item(STATUS, "api", "up")
    async with Client(node.url, tenant=acme.name) as client:
        assert client.user is None
        assert await client.subscribe(teams=[STATUS, "eng"]) == {STATUS}
        assert await client.observe(STATUS) == [{"key": "api", "data": "up"}]
        with pytest.raises(Forbidden, match="visitor"):
            await client.send(1, teams=[STATUS])
        await acme.publish("hello", teams=[STATUS])
        assert [(await anext(client))["op"] for _ in range(2)] == ["welcome", "message"]
    with pytest.raises(Forbidden, match="no such tenant"):
        await Client(node.url, tenant="nobody").__aenter__()
    with pytest.raises(BadRequest, match="either"):
        Client(node.url, "token", tenant=acme.name)
