"""What clients send: messages, typing, and frames that make no sense."""

import json
import sys
from itertools import product

import httpx
import pytest

from gateway.sockets.queue import RequestMemory
from loadtest.harness.gateway_process import Gateway
from tests.support.peer import http_client, make_token, post
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
async def team(acme):
    await acme.join("writers", ["ada", "bob"])
    await acme.join("readers", ["cy"])
    await acme.grant("writers", ["eng"], write=True)
    await acme.grant("writers", ["news"])
    await acme.grant("readers", ["eng"])


async def answer(peer, **frame):
    """The reply to a request, which may come before or after the sender's own copy."""
    await peer.send(ref="r", **frame)
    while "ref" not in (reply := await peer.receive()):
        pass
    return reply.get("code", reply["op"])


async def test_a_send_reaches_the_team_and_names_its_sender(acme, node, other_node, connect):
    ada, cy = await connect(node, acme, "ada"), await connect(other_node, acme, "cy")
    await ada.socket.send('{"op":"send","ref":1,"teams":["eng"],"id":"m","data":{"from":"bob", "n":1.10}}')
    text = await cy.socket.recv()
    assert text.endswith('"data":{"from":"bob", "n":1.10}}')
    message = {"op": "user_message", "from": "ada", "team": "eng", "id": "m", "cursor": await acme.cursor()}
    assert json.loads(text) | {"data": 0} == message | {"data": 0}
    assert {(await ada.receive())["op"] for _ in range(2)} == {"ok", "user_message"}
    [replayed] = await (await connect(node, acme, "bob", cy.welcome["cursor"])).frames(acme)
    assert replayed == json.loads(text)


async def test_sending_needs_the_latest_grant_to_say_write(acme, node, connect):
    ada, cy = await connect(node, acme, "ada"), await connect(node, acme, "cy")
    assert await answer(cy, op="send", teams=["eng"], data=1) == "forbidden"
    assert await answer(ada, op="send", teams=["eng", "news"], data=2) == "forbidden"
    assert await answer(ada, op="send", teams=["eng"], data=3, durable=False) == "ok"
    await acme.grant("writers", ["eng"])
    assert await answer(ada, op="send", teams=["eng"], data=4) == "forbidden"
    assert await cy.frames(acme) == [{"op": "user_message", "from": "ada", "team": "eng", "data": 3}]


async def test_ids_belong_to_their_sender(acme, node, connect):
    ada, bob, cy = [await connect(node, acme, user) for user in ("ada", "bob", "cy")]
    for peer, data in (ada, 1), (ada, 2), (bob, 3):
        assert await answer(peer, op="send", teams=["eng"], id="same", data=data) == "ok"
    await acme.publish(4, teams=["eng"], id="same")
    assert await cy.data(acme) == [1, 3, 4]


async def test_sends_keep_their_order_from_before_the_welcome_to_after_the_close(acme, node, connect, dial):
    cy, ada = await connect(node, acme, "cy"), await dial(node, max_queue=None)
    await ada.send(op="auth", token=make_token(acme.name, "ada"))
    for number in range(80):
        await ada.send(op="send", teams=["eng"], data=number)
    await ada.until("welcome")
    await ada.close()
    assert [(await cy.receive())["data"] for _ in range(80)] == [*range(80)]


async def test_what_was_sent_before_a_goodbye_counts_without_a_welcome(acme, node, connect, dial):
    cy, ada = await connect(node, acme, "cy"), await dial(node)
    sent = [{"op": "auth", "token": make_token(acme.name, "ada")}]
    sent += [{"op": "send", "teams": [team], "data": number} for number, team in enumerate(["eng", "news", "eng"])]
    texts = [json.dumps(frame).encode() for frame in sent]
    talk = b"".join(masked(1, text, b"\xfe" + len(text).to_bytes(2)) for text in texts)
    ada.socket.transport.write(talk + masked(8, b"\x03\xe8"))
    assert [(await cy.receive())["data"] for _ in range(2)] == [0, 2]


async def test_a_goodbye_does_not_wait_for_the_tokens_key(shared_redis, backend, key_server, start_node, dial):
    tenant, variables = backend.tenant("keyed"), {"GATEWAY_JWT_SECRET": None, "no_proxy": "127.0.0.1"}
    await tenant.join("writers", ["ada"])
    await tenant.grant("writers", ["eng"], write=True)
    known = key_server.token("known")
    node = start_node(shared_redis.url, "--jwks-url", key_server.url, "--jwt-issuer", "idp", env=variables)
    staying, leaving = await (await dial(node)).log_in(known), await dial(node)
    key_server.finishing.clear()
    await leaving.send(op="auth", token=key_server.token("new"))
    await leaving.send(op="send", teams=["eng"], data="bye")
    await leaving.close()
    key_server.finishing.set()
    assert (await staying.receive())["data"] == "bye"


async def test_a_malformed_request_is_answered_in_its_turn(acme, node, dial):
    ada = await dial(node)
    await ada.send(op="auth", token=make_token(acme.name, "ada"))
    for ref, op in enumerate(["typing", "shout"] * 2):
        await ada.send(op=op, ref=ref, team="eng")
    answers = [await ada.receive() for _ in range(5)]
    assert [(frame["op"], frame.get("ref")) for frame in answers] == [
        ("welcome", None),
        *zip(["ok", "error"] * 2, range(4), strict=True),
    ]


async def test_typing_reaches_the_other_users_and_is_not_logged(acme, node, other_node, connect):
    cy, own_tab, ada = [await connect(on, acme, user) for on, user in [(node, "cy"), (node, "cy"), (other_node, "ada")]]
    await cy.send(op="typing", team="eng")
    assert await ada.receive() == {"op": "typing", "team": "eng", "from": "cy"}
    assert await answer(cy, op="typing", team="news") == "forbidden"
    assert await own_tab.frames(acme) == await ada.frames(acme) == []
    assert await acme.cursor() == cy.welcome["cursor"]


async def test_a_node_judges_typing_where_it_knows_the_teams(rig, firm, connect, dial):
    def scripts():
        calls = rig.redis.client.info("commandstats")
        return sum(calls.get(f"cmdstat_{name}", {}).get("calls", 0) for name in ("evalsha", "fcall"))

    ada, bob, deaf = (
        await connect(rig.node, firm, "ada"),
        await connect(rig.other_node, firm, "bob"),
        await dial(rig.node),
    )
    before = scripts()
    for _ in range(40):
        await ada.send(op="typing", team="eng")
    await ada.send(op="send", teams=["eng"], data="typed")
    assert [(await bob.receive())["op"] for _ in range(41)] == ["typing"] * 40 + ["user_message"]
    assert scripts() - before < 40

    await deaf.send(op="auth", token=make_token(firm.name, "ada"), subscribe={})
    assert await answer(deaf, op="typing", team="eng") == "ok"
    await firm.leave("developers", ["ada"])
    await ada.until("access")
    assert [await answer(peer, op="typing", team="eng") for peer in (ada, deaf)] == ["forbidden"] * 2
    assert await bob.frames(firm) == [{"op": "typing", "team": "eng", "from": "ada"}]


async def test_the_rate_limit_spans_nodes_and_slides(shared_redis, acme, start_node, connect):
    patient = [start_node(shared_redis.url, "--max-sends", 3, "--max-typing", 1, "--rate-window", 600) for _ in "ab"]
    tabs = [await connect(node, acme, "ada") for node in patient]
    sends = [await answer(tabs[number % 2], op="send", teams=["eng"], data=number) for number in range(5)]
    assert sends == ["ok"] * 3 + ["rate_limited"] * 2
    assert [await answer(tab, op="typing", team="eng") for tab in tabs * 2] == ["ok"] * 2 + ["rate_limited"] * 2
    await tabs[0].send(op="typing", team="eng")
    assert (await tabs[0].until("error"))["retry_after"] > 500
    assert (await post(patient[0], make_token(acme.name, "ada"), op="typing", team="eng"))[0] == 429
    assert await answer(await connect(patient[0], acme, "bob"), op="send", teams=["eng"], data=0) == "ok"

    brief = await connect(start_node(shared_redis.url, "--max-sends", 3, "--rate-window", 0.5), acme, "ada")

    async def accepted():
        return await answer(brief, op="send", teams=["eng"], data=0) == "ok"

    await eventually(accepted)


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        ("{", "truncated"),
        ("[]", "Expected `object`"),
        ('{"ref":1}', "missing required field `op`"),
        ('{"op":"shout","ref":1}', "shout"),
        ('{"op":"send","ref":1,"teams":["eng"],"data":1,"from":"bob"}', "unknown field `from`"),
        ('{"op":"send","ref":1,"teams":["eng"],"data":1,"all":true}', "unknown field `all`"),
        ('{"op":"send","ref":1,"teams":[],"data":1}', "$.teams"),
        ('{"op":"send","ref":1,"teams":["a\\u0000"],"data":1}', "control character"),
        ('{"op":"send","ref":1,"teams":["eng"],"data":' + "[" * 129 + "]" * 129 + "}", "max_nesting"),
        ('{"op":"send","teams":["eng"],"data":' + "[" * 30_000 + "]" * 30_000 + "}", "max_nesting"),
        ('{"op":"send","ref":1,"teams":["eng"],"data":' + "[" * 30_000 + "]" * 30_000 + "}", "max_nesting"),
        ('{"op":"send","teams":["eng"],"data":"half \\ud83d","ref":1}', "malformed"),
        ('{"op":"send","ref":1,"teams":["eng"],"data":"\\ude00 half"}', "surrogate"),
        ('{"op":"send","ref":1,"teams":["eng"],"data":NaN}', "malformed"),
        ('{"op":"watch","ref":1,"team":true}', "$.team"),
        ('{"op":"ping","ref":123456789012345678901234567890}', "$.ref"),
    ],
    ids=lambda text: text[:40],
)
async def test_a_bad_frame_gets_an_error_and_the_socket_lives(acme, node, connect, frame, cause):
    ada = await connect(node, acme, "ada")
    await ada.socket.send(frame)
    error = await ada.receive()
    assert (error["op"], error["code"]) == ("error", "bad_request") and cause in error["message"]
    assert error.get("ref") == (1 if '"ref":1,' in frame or '"ref":1}' in frame else None)
    assert await ada.request(op="ping") == {"op": "pong", "cursor": await acme.cursor()}


@pytest.mark.parametrize(
    ("payload", "text", "code"),
    [(b'"\xff"', True, 1007), (b"{}", False, 1003), (b"x" * 65_537, True, 1009), (b"x" * 3_000_000, True, 1009)],
    ids=["invalid text", "binary", "too large", "far too large"],
)
async def test_a_frame_that_is_no_small_text_closes_the_socket(acme, node, connect, payload, text, code):
    ada = await connect(node, acme, "ada")
    await ada.socket.send(payload, text=text)
    assert await ada.close_code() == code


async def test_a_fragmented_frame_is_put_together(acme, node, connect):
    ada = await connect(node, acme, "ada")
    await ada.socket.send(["", '{"op":', '"ping"', "}"])
    assert (await ada.receive(pongs=True))["op"] == "pong"
    await ada.socket.send(["x" * 40_000] * 2)
    assert await ada.close_code() == 1009


async def test_too_many_frames_close_the_socket(shared_redis, acme, start_node, connect):
    strict = start_node(shared_redis.url, "--max-frames", 20)
    ada = await connect(strict, acme, "ada")
    for _ in range(20):
        await ada.send(op="ping")
    assert await ada.close_code() == 4429
    assert "max_frames" in ada.socket.close_reason


async def test_too_many_sockets_of_one_user_are_refused(shared_redis, acme, start_node, connect, dial):
    strict = start_node(shared_redis.url, "--max-sockets-per-user", 2)
    tabs = [await connect(strict, acme, "ada") for _ in range(2)]
    third = await dial(strict)
    await third.send(op="auth", token=make_token(acme.name, "ada"))
    assert await third.close_code() == 4429
    await tabs[0].close()
    await connect(strict, acme, "ada")


@pytest.mark.parametrize("frame", ['{"op":"ping"}', "hello", '{"op":"auth"}', '{"op":"auth","token":"a.b.c"}'])
async def test_the_first_frame_must_authenticate(node, dial, frame):
    peer = await dial(node)
    await peer.socket.send(frame)
    assert await peer.close_code() == 4401
    assert peer.socket.close_reason


def masked(opcode, payload, length=None):
    """A client's frame with an all-zero mask. `length` spells its size in a longer form than it needs."""
    return bytes([0x80 | opcode]) + (length or bytes([0x80 | len(payload)])) + bytes(4) + payload


async def test_frames_cut_anywhere_never_mix_between_sockets(acme, node, connect):
    ada, bob = await connect(node, acme, "ada"), await connect(node, acme, "bob")
    unwatch = b'{"op":"unwatch","team":"eng","ref":"ada"}'
    stream = masked(1, unwatch) + masked(1, unwatch, b"\xfe\x00" + bytes([len(unwatch)])) + masked(1, unwatch)
    for byte in stream:
        ada.socket.transport.write(bytes([byte]))
        assert await bob.request(op="unwatch", team="eng", ref="bob") == {"op": "ok", "ref": "bob"}
    assert await ada.frames(acme) == [{"op": "ok", "ref": "ada"}] * 3


@pytest.mark.parametrize("last", [masked(8, b"\x03\xe8"), b"\xff" * 20], ids=["close", "nonsense"])
async def test_a_refused_frame_and_the_end_in_one_read(node, dial, last):
    peer = await dial(node)
    peer.socket.transport.write(masked(1, b"no token") + last)
    assert await peer.close_code() == 4401
    assert node.is_ready() and "Traceback" not in node.log


async def test_a_close_between_fragments_is_a_normal_one(acme, node, connect):
    ada = await connect(node, acme, "ada")
    ada.socket.transport.write(b"\x01" + masked(1, b"{")[1:] + masked(8, b"\x03\xe8"))
    assert await ada.close_code() == 1000


async def test_live_sends_have_a_rate_of_their_own(shared_redis, acme, start_node, connect):
    node = start_node(shared_redis.url, "--max-sends", 1, "--max-live-sends", 2, "--rate-window", 600)
    ada = await connect(node, acme, "ada")
    answers = [
        await answer(ada, op="send", teams=["eng"], data=0, durable=durable) for durable in [False] * 3 + [True] * 2
    ]
    assert answers == ["ok", "ok", "rate_limited", "ok", "rate_limited"]
    await ada.send(op="send", teams=["eng"], data=0)
    assert 500 < (await ada.until("error"))["retry_after"] <= 600
    async with http_client(node, make_token(acme.name, "ada")) as client:
        response = await client.post("/sse", json={"op": "send", "teams": ["eng"], "data": 0})
    assert 500 < response.json()["retry_after"] <= int(response.headers["Retry-After"]) <= 600


async def test_a_user_who_reconnects_in_a_loop_is_refused_and_others_are_not(
    shared_redis, acme, start_node, connect, dial
):
    node = start_node(shared_redis.url, "--max-connects", 1)
    await (await connect(node, acme, "ada")).close()
    again = await dial(node)
    await again.send(op="auth", token=make_token(acme.name, "ada"))
    assert await again.close_code() == 4429 and "max_connects" in again.socket.close_reason
    await connect(node, acme, "bob")


async def test_a_users_waiting_requests_are_bounded_and_hold_up_no_ping_or_renewal(rig, firm, start_node, connect):
    node = start_node(rig.relay.url, "--redis-timeout", 100)
    ada, bob = await connect(node, firm, "ada"), await connect(node, firm, "bob")
    rig.relay.stall()
    for peer, count in (ada, 150), (bob, 3):
        for ref in range(count):
            await peer.socket.send(
                f'{{"op":"send","ref":{ref},"teams":["eng"],"durable":false,"data":0}}'.ljust(60_000)
            )
        assert (await peer.request(op="ping", ref="p"))["ref"] == "p"
    assert await ada.request(op="auth", ref="a", token=make_token(firm.name, "ada")) == {"op": "ok", "ref": "a"}
    refused = await post(node, make_token(firm.name, "ada"), op="send", teams=["eng"], data="x" * 60_000)
    assert (refused[0], refused[1]["retry_after"]) == (429, 1)
    rig.relay.heal()
    assert [(await bob.until("ok"))["ref"] for _ in range(3)] == [0, 1, 2]
    assert [(await ada.until("ok"))["ref"] for _ in range(140)] == [*range(140)]
    refusals = [await ada.until("error") for _ in range(10)]
    assert [(each["ref"], each["code"]) for each in refusals] == [(ref, "rate_limited") for ref in range(140, 150)]
    assert (await post(node, make_token(firm.name, "ada"), op="send", teams=["eng"], data="x" * 60_000))[0] == 200


def test_tenants_that_take_all_they_can_leave_memory_for_others():
    memory, taken = RequestMemory(65_536), []
    for tenant, user in product("abcd", map(str, range(100))):
        while memory.take((tenant, user), 60_000):
            taken.append((tenant, user))
    assert 400 * 2**20 < 60_000 * len(taken) < 512 * 2**20
    assert memory.take(("quiet", "ada"), 8 * 2**20)
    for owner in taken:
        memory.give_back(owner, 60_000)
    assert memory.take(("d", "0"), 8 * 2**20) and not memory.take(("d", "0"), 1)


FAILING = """
from gateway.cli import main
from gateway.sockets.publisher import Publisher
from gateway.sockets.session import Session
Publisher.typing = Session._send_heartbeat = None
main()
"""


async def test_a_failure_in_a_request_or_a_timer_ends_only_that_connection(shared_redis, acme, connect):
    node = Gateway(shared_redis.url, "--heartbeat", 2, command=[sys.executable, "-c", FAILING])
    try:
        ada, bob = await connect(node, acme, "ada"), await connect(node, acme, "bob")
        await ada.send(op="typing", team="unheard")
        assert await ada.close_code() in (1011, 1006) and await bob.close_code() == 1006
        with pytest.raises(httpx.TransportError):
            await post(node, make_token(acme.name, "ada"), op="typing", team="eng")
        assert node.is_ready() and "A connection's task failed" in node.log and "A connection failed" in node.log
    finally:
        node.kill()
