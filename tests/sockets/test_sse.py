"""The same sessions over server-sent events, with their requests posted to any node."""

import asyncio
import json
import signal
import time

import pytest

from loadtest.harness.gateway_process import Gateway
from tests.support.events import receive
from tests.support.peer import http_client, make_token, open_stream, post
from tests.support.waiting import eventually, settles_on


@pytest.fixture(autouse=True)
async def team(acme):
    await acme.join("writers", ["ada", "bob"])
    await acme.grant("writers", ["eng"], write=True)


@pytest.fixture(scope="module")
def strict_node(shared_redis):
    options = ["--heartbeat", 1, "--max-frames", 50]
    with Gateway(shared_redis.url, *options, "--allowed-origins", "https://app.test") as node:
        yield node


async def test_a_stream_carries_what_a_websocket_does_and_resumes_on_another_node(
    acme, node, other_node, connect, stream
):
    ada, bob = await stream(node, acme, "ada"), await connect(node, acme, "bob")
    assert ada.socket.last_event_id == ada.welcome["cursor"] == await acme.cursor()
    await acme.publish("logged", teams=["eng"], id="first")
    await acme.publish({"a": 1, "cursor": "forged"}, teams=["eng"], durable=False)
    await acme.grant("writers", ["ops"])
    assert await ada.frames(acme) == await bob.frames(acme)
    assert ada.socket.last_event_id == await acme.cursor()

    await ada.close()
    await settles_on(lambda: acme.online("eng"), ["bob"])
    await acme.publish("missed", teams=["eng"])
    again = await stream(other_node, acme, "ada", "cursor=older", ada.socket.last_event_id)
    assert await again.data(acme) == ["missed"]
    assert await (await stream(node, acme, "ada", f"cursor={ada.welcome['cursor']}")).data(acme) == ["logged", "missed"]
    assert (await (await stream(node, acme, "ada", last_event_id='"},é')).receive())["reason"] == "reset"


async def test_no_data_can_end_an_event_or_set_its_id(acme, node, stream):
    ada = await stream(node, acme, "ada")
    data = b'{\r\n\r\n"text":"\\n\\nid: x\\n\\ndata: \xe2\x80\xa8"\n\n,"cursor":"forged"\r}'
    await acme.publish_many([b'{"teams":["eng"],"id":",\\"cursor\\":\\"x\\"","durable":false,"data":%b}' % data])
    assert await ada.data(acme) == [json.loads(data)]
    assert ada.socket.last_event_id == ada.welcome["cursor"]


async def test_sending_and_typing_need_no_stream(acme, node, other_node, connect):
    bob, token = await connect(node, acme, "bob"), make_token(acme.name, "ada")
    for _ in range(2):
        sent = await post(other_node, token, op="send", ref=1, teams=["eng"], id="once", data="hello")
        assert sent == (200, {"op": "ok", "ref": 1})
    assert await post(other_node, token, op="typing", team="eng") == (200, {"op": "ok"})
    status, refusal = await post(other_node, token, op="send", ref=2, teams=["ops"], data="no")
    assert (status, refusal["code"], refusal["ref"]) == (403, "forbidden", 2)
    assert [(frame["op"], frame["from"]) for frame in await bob.frames(acme)] == [
        ("user_message", "ada"),
        ("typing", "ada"),
    ]


@pytest.mark.parametrize("where", ["node", "other_node"])
async def test_a_request_reaches_its_stream_from_any_node(request, acme, node, connect, stream, where):
    ada = await stream(node, acme, "ada", post_to=request.getfixturevalue(where))
    answer = {"op": "ok", "ref": "w", "online": ["ada"]}
    assert await ada.socket.post(op="watch", ref="w", team="eng") == (200, answer)
    assert await ada.receive() == answer
    await connect(node, acme, "bob")
    assert (await ada.receive())["online"] == ["bob"]
    assert await ada.socket.post(op="ping", ref=1) == (200, {"op": "pong", "ref": 1, "cursor": await acme.cursor()})
    assert (await ada.socket.post(op="watch", team="ops"))[0] == 403
    assert (await ada.socket.post(op="unwatch", team="eng"))[0] == 200


async def test_only_its_own_user_can_use_a_stream(acme, node, other_node, stream):
    ada = await stream(node, acme, "ada")
    own, known = make_token(acme.name, "ada"), ada.welcome["stream"]
    strangers = [(make_token(acme.name, "bob"), known), (make_token("another", "ada"), known)]
    for token, id in *strangers, (own, known + "x"), (own, "0" * 16 + ".x"), (own, "{"), (own, ""):
        for where in node, other_node:
            status, refusal = await post(where, token, op="unwatch", team="eng", stream=id)
            assert (status, refusal["code"]) == (404, "not_found")
    assert await ada.frames(acme) == []
    assert (await post(node, own, op="ping"))[0] == 400

    await acme.disconnect("ada")
    assert await ada.close_code() == 4403
    assert (await post(other_node, own, op="ping", stream=known))[0] == 404
    for request in {"op": "send", "teams": ["eng"], "data": 0}, {"op": "typing", "team": "eng"}:
        assert (await post(node, own, **request))[0] == 403


async def test_a_revoked_token_is_told_when_a_new_one_gets_in(acme, node, dial):
    token = make_token(acme.name, "ada")
    await acme.disconnect("ada")
    socket = await dial(node)
    await socket.send(op="auth", token=token)
    for peer in socket, await open_stream(node, token):
        refusal = await peer.receive()
        assert (refusal["op"], refusal["reason"], await peer.close_code()) == ("error", "revoked", 4401)
        assert 0 < refusal["retry_after"] <= 12


async def test_a_stream_ends_with_its_token_unless_it_is_renewed(acme, node, other_node, stream):
    brief = {"iat": int(time.time()) - 60, "exp": int(time.time()) - 6}
    bob, ada = [await stream(node, acme, user, post_to=other_node, **brief) for user in ("bob", "ada")]
    token = make_token(acme.name, "bob")
    assert (await post(other_node, token, op="auth", token=token, stream=bob.welcome["stream"]))[0] == 200
    assert await ada.close_code() == 4401
    assert [frame["op"] for frame in await bob.frames(acme)] == ["ok"]


async def test_refusals_over_http(acme, strict_node):
    token = make_token(acme.name, "ada")
    async with http_client(strict_node) as stranger, http_client(strict_node, token) as ada:
        for response in await stranger.get(f"/sse?token={token}"), await ada.get("/sse", auth=("ada", "secret")):
            assert (response.status_code, response.json()["code"]) == (401, 4401)
        assert (await stranger.post("/sse", json={"op": "ping"})).json()["code"] == "unauthorized"
        for query in "tab=", "tab=%ff", "confirm=yes", "teams=eng", "a=&" * 3000:
            assert (await ada.get(f"/sse?{query}")).status_code == 400
        assert (await ada.post("/sse", content=b'{"op":"send","ref":1,"data":"\xff"}')).json()["ref"] == 1
        too_large = await ada.post("/sse", content=b" " * 3_000_000)
        assert too_large.status_code == 413 and "max_frame_bytes" in too_large.json()["message"]
        assert (await ada.put("/sse")).status_code == 405

        for origin, status in ("https://app.test", 200), ("https://other.test", 403):
            preflight = await stranger.options("/sse", headers={"Origin": origin})
            assert preflight.status_code == status
        assert (await ada.get("/sse", headers={"Origin": "https://other.test"})).status_code == 403

        async def is_limited():
            return 429 in [(await ada.post("/sse", json={"op": "ping"})).status_code for _ in range(60)]

        await eventually(is_limited)
    assert token.rpartition(".")[2] not in strict_node.log


async def test_posts_come_as_http_clients_write_them(acme, node, connect):
    """On one connection: offering h2c as Java does, in chunks, after `Expect: 100-continue`, and pipelined."""
    bob = await connect(node, acme, "bob")
    reader, writer = await asyncio.open_connection("127.0.0.1", node.port)
    head = f"POST /sse HTTP/1.1\r\nHost: test\r\nAuthorization: bearer {make_token(acme.name, 'ada')}\r\n".encode()
    bodies = [b'{"op":"send","teams":["eng"],"data":%d}' % number for number in range(3)]
    length = b"Content-Length: %d\r\n\r\n" % len(bodies[0])
    upgrade = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n"
    chunked = b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(bodies[1]), bodies[1])
    for rest in upgrade + length + bodies[0], chunked, upgrade + chunked:
        writer.write(head + rest)
        await reader.readuntil(b'{"op":"ok"}')
    for offer in b"", upgrade:
        writer.write(head + offer + b"Expect: 100-continue\r\n" + length)
        await reader.readuntil(b"HTTP/1.1 100")
        writer.write(bodies[2])
        await reader.readuntil(b'{"op":"ok"}')
    writer.write((head + length + bodies[0]) * 2)
    assert (await reader.read()).count(b"HTTP/1.1 200") == 1
    writer.close()
    assert await bob.data(acme) == [0, 1, 1, 2, 2, 0]


async def test_only_a_stream_that_promised_to_confirm_is_dropped_for_silence(acme, strict_node, other_node, stream):
    stock = await stream(strict_node, acme, "ada")
    answering = await stream(strict_node, acme, "ada", "confirm=true", post_to=other_node)

    async def answer():
        while (frame := await answering.receive())["op"] == "confirm":
            await answering.send(**frame)
        return frame

    last = asyncio.create_task(answer())
    silent = await stream(strict_node, acme, "bob", "confirm=true")
    assert await silent.close_code() == 1006
    await acme.publish("still here", teams=["eng"])
    assert (await last)["data"] == (await stock.receive())["data"] == "still here"
    assert stock.socket.comments


async def test_a_slow_reader_learns_why_and_resumes_without_loss(shared_redis, acme, start_node, stream):
    node = start_node(shared_redis.url, "--max-unsent-bytes", 500_000, "--close-timeout", 30)
    slow = await stream(node, acme, "ada")
    slow.socket.transport.pause_reading()
    await acme.publish_many({"all": True, "data": [number, "x" * 100_000]} for number in range(150))
    await settles_on(lambda: acme.online("eng"), [])
    slow.socket.transport.resume_reading()
    assert await slow.close_code() == 4408
    rest = await (await stream(node, acme, "ada", last_event_id=slow.socket.last_event_id)).data(acme)
    assert 0 < len(rest) < 150 and [number for number, _ in rest] == [*range(150 - len(rest), 150)]


async def test_a_draining_node_says_so_and_waits_for_no_idle_connection(shared_redis, acme, start_node, stream):
    node = start_node(shared_redis.url, "--max-sockets-per-user", 1, "--drain-timeout", 1000)
    ada = await stream(node, acme, "ada")
    assert await (await open_stream(node, make_token(acme.name, "ada"))).close_code() == 4429
    async with http_client(node, make_token(acme.name, "bob")) as bob:
        await bob.post("/sse", json={"op": "typing", "team": "eng"})
        await eventually(lambda: node.metric("gateway_sockets") == 1)
        node.process.send_signal(signal.SIGINT)
        assert await ada.close_code() == 1012
        assert await asyncio.to_thread(node.process.wait, 30) == 0


@pytest.mark.parametrize("restarts", [False, True], ids=["link cut", "Redis restarted"])
async def test_a_stream_whose_node_has_lost_redis_has_not_ended(rig, firm, stream, restarts):
    ada = await stream(rig.node, firm, "ada", post_to=rig.other_node)
    await rig.cut_off()
    if restarts:
        await asyncio.sleep(2)  # Redis gives its uptime in whole seconds, and must be seen to be younger than the node
        rig.redis.kill()
        rig.redis.start()
        await eventually(rig.other_node.is_ready)
    async with http_client(rig.other_node, ada.socket.token) as client:

        async def status():
            return (await client.post("/sse", json={"op": "ping", "stream": ada.socket.stream})).status_code

        async def is_answered():
            answered = await status()
            assert answered in (200, 503)
            return answered == 200

        for _ in range(10):
            assert await status() == 503
            await asyncio.sleep(0.05)
        rig.relay.heal()
        await eventually(is_answered)


async def test_pings_and_confirmations_pass_a_user_at_their_limit(backend, acme, shared_redis, start_node, stream):
    node = start_node(shared_redis.url, "--max-frames", 5)
    tabs = [await stream(node, acme, "ada", "confirm=true") for _ in range(2)]
    async with (
        backend.events("test", tenants=[acme.name], kinds=["missed"]),
        http_client(node, tabs[0].socket.token) as ada,
    ):

        async def is_limited():
            return (await ada.post("/sse", json={"op": "typing", "team": "eng"})).status_code == 429

        await eventually(is_limited)
        for number in range(12):
            await acme.publish(number, users=["ada"], notify_offline=True)
            for tab in tabs:
                assert (
                    await ada.post("/sse", json=await tab.until("confirm") | {"stream": tab.socket.stream})
                ).is_success
        assert [(await tab.socket.post(op="ping"))[0] for tab in tabs] == [200, 200]
        strays = [await ada.post("/sse", json={"op": "ping", "stream": "none"}) for _ in range(30)]
        assert {stray.status_code for stray in strays} == {404, 429}


async def test_tabs_filters_and_who_is_here_work_over_a_stream(acme, node, other_node, stream):
    await acme.grant("writers", ["doc:1", "doc:2", "chat:é"])
    ada = await stream(node, acme, "ada", "tab=k3&team=eng&prefix=chat%3A", post_to=other_node)
    bob = await stream(other_node, acme, "bob", "subscribe=true", post_to=node)
    assert (ada.welcome["teams"], ada.welcome["writable"], bob.welcome["teams"]) == (["chat:é", "eng"], ["eng"], [])
    await acme.publish("earlier", teams=["doc:1"])
    for tab in "k3", "k4":
        await acme.publish(tab, all=True, tab=tab)
    assert await ada.data(acme) == ["k3"]

    status, answer = await ada.socket.post(op="subscribe", teams=["doc:1"], cursor=ada.welcome["cursor"])
    caught_up, same_answer = await ada.frames(acme)
    assert (status, answer["teams"], same_answer, caught_up["data"]) == (200, ["doc:1"], answer, "earlier")

    state = {"x": 1, "cursor": "forged"}
    _, answer = await ada.socket.post(op="enter", team="doc:2", state=state)
    assert answer == await ada.receive() == {"op": "ok", "here": [{"user": "ada", "tab": "k3", "state": state}]}
    assert ada.socket.last_event_id == await acme.cursor()
    assert await ada.socket.post(op="enter", team="doc:2", state=2) == (200, {"op": "ok"})
    assert (await bob.socket.post(op="enter", team="doc:2"))[0] == 200
    assert (await ada.socket.post(op="exit", team="doc:2"))[0] == 200
    while {"user": "ada", "tab": "k3"} not in (await bob.until("here"))["left"]:
        pass


async def test_only_a_stream_that_answers_has_confirmed_a_delivery(backend, acme, node, other_node, stream):
    ada = await stream(node, acme, "ada", "confirm=true", post_to=other_node)
    await stream(node, acme, "bob")
    async with backend.events("test", tenants=[acme.name], kinds=["missed"]) as consumer:
        await acme.publish("urgent", teams=["eng"], notify_offline=True)
        assert (await ada.receive())["data"] == "urgent"
        assert await ada.socket.post(**await ada.receive()) == (200, {"op": "ok"})
        assert (await receive(consumer))[0].users == ["bob"]
