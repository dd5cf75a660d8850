"""The Python client and the JavaScript client, held to the same behaviour."""

import asyncio
import json
import random
import time

import pytest

from gateway import BadRequest, Client, Forbidden, Raw, Unavailable
from tests.clients.conftest import go_offline, javascript_only, on_every_transport, python_only, receive, until
from tests.support.peer import make_token
from tests.support.waiting import eventually, settles_on


def two_seconds():
    """The claims of a token that is renewed after a second or so."""
    return {"iat": time.time(), "exp": time.time() + 2}


@on_every_transport
async def test_it_sends_types_and_receives_text_unchanged(start, node, acme, connect):
    ada, bob = await start(), await connect(node, acme, "bob")
    await ada.typing("eng")
    assert await bob.receive() == {"op": "typing", "team": "eng", "from": "ada"}
    id = await ada.send({"text": "hé"}, teams=["eng"])
    for frame in await bob.receive(), await receive(ada):
        assert (frame["from"], frame["id"], frame["data"]) == ("ada", id, {"text": "hé"})
    await acme.publish(Raw("[1.10, 123456789012345678901]"), all=True, durable=False)
    assert (await receive(ada)).text == '{"op":"message","data":[1.10, 123456789012345678901]}'


@on_every_transport
async def test_a_retraction_comes_live_and_after_a_break(start, relay, acme):
    ada = await start()
    await acme.retract(await ada.send("oops", teams=["eng"], id="first"), "ada")
    live = await until(ada, "retracted")
    assert live == {"op": "retracted", "team": "eng", "id": "first", "from": "ada", "cursor": await acme.cursor()}
    await go_offline(ada, relay)
    await acme.publish("unseen", teams=["eng"], id="second")
    await acme.retract("second")
    relay.refusing = False
    await until(ada, "welcome")
    assert await receive(ada) == {"op": "retracted", "team": "eng", "id": "second", "cursor": await acme.cursor()}


async def test_a_refused_send_fails_alone_at_once_and_names_its_id(start, relay):
    ada = await start()
    deep = json.loads("[" * 200 + "]" * 200)
    refusals = [
        ("no", "ops", Forbidden, "may not write"),
        ("x" * 70_000, "eng", BadRequest, "max_frame_bytes"),
        ("é" * 35_000, "eng", BadRequest, "max_frame_bytes"),
        ("half \ud83d", "eng", BadRequest, "surrogate"),
        ({"\udc00": 1}, "eng", BadRequest, "surrogate"),
        (deep, "eng", BadRequest, "max_nesting"),
        ("no", "\ud83d", BadRequest, "team id"),
    ]
    sends = [ada.send(data, teams=[team]) for data, team, *_ in refusals]
    *errors, _ = await asyncio.gather(*sends, ada.send("yes 😀", teams=["eng"]), return_exceptions=True)
    for error, (*_, kind, cause) in zip(errors, refusals, strict=True):
        assert isinstance(error, kind) and cause in str(error) and len(error.id) == 32
    assert (await receive(ada))["data"] == "yes 😀"
    assert relay.accepted == 1


@on_every_transport
async def test_nothing_is_lost_repeated_or_reordered_while_the_link_keeps_breaking(start, relay, node, acme, connect):
    ada, bob = await start(), await connect(node, acme, "bob")
    chance = random.Random(4)
    sends = []
    for number in range(40):
        sends.append(asyncio.create_task(ada.send(["ada", number], teams=["eng"])))
        await acme.publish(["backend", number], teams=["eng"])
        await asyncio.sleep(chance.random() / 100)
        if number % 5 == 0:
            await eventually(lambda: ada.connected)
            relay.cut()
    await asyncio.gather(*sends)
    seen = await bob.data(acme)
    assert [number for sender, number in seen if sender == "ada"] == [*range(40)]
    await acme.publish("end", teams=["eng"])
    received = []
    while (frame := await receive(ada)).get("data") != "end":
        received += [frame["data"]] if "data" in frame else []
    assert received == seen
    assert relay.accepted > 2


async def test_a_send_whose_answer_was_lost_is_published_once(start, relay, node, acme, connect):
    ada, bob = await start(), await connect(node, acme, "bob")
    relay.connections[0].replies.stall()
    sending = asyncio.create_task(ada.send("once", teams=["eng"]))
    assert (await bob.receive())["data"] == "once"
    relay.cut()
    await sending
    assert await bob.data(acme) == []


async def test_a_send_that_timed_out_is_not_sent_later(start, relay, node, acme, connect):
    ada, bob = await start(timeout=2), await connect(node, acme, "bob")
    await go_offline(ada, relay)
    with pytest.raises(Unavailable, match="not confirmed"):
        await ada.send("late", teams=["eng"])
    relay.heal()
    await until(ada, "welcome")
    await ada.send("new", teams=["eng"])
    assert await bob.data(acme) == ["new"]


async def test_it_starts_from_a_cursor_or_reports_a_gap(start, acme):
    cursor = await acme.cursor()
    await acme.publish("since", all=True)
    assert (await receive(await start(cursor=cursor)))["data"] == "since"
    assert (await receive(await start(cursor="never issued")))["op"] == "gap"


@on_every_transport
async def test_changes_of_access_and_presence_during_a_break_are_told(start, relay, node, acme, connect):
    await acme.join("admins", ["ada"])
    await acme.grant("admins", ["ops"])
    ada, bob = await start(), await connect(node, acme, "bob")
    assert await ada.watch("eng") == {"ada", "bob"}
    await ada.watch("ops")
    await go_offline(ada, relay)
    await bob.close()
    cy = await connect(node, acme, "cy")
    await acme.set_teams("admins", ["billing"])
    await settles_on(lambda: acme.online("eng"), ["cy"])
    relay.heal()
    await until(ada, "welcome")
    assert await receive(ada) == {"op": "access", "granted": ["billing"], "revoked": ["ops"]}
    assert await receive(ada) == {"op": "presence", "team": "eng", "online": ["cy"], "offline": ["bob"]}
    await cy.close()
    assert (await receive(ada))["offline"] == ["cy"]
    await ada.unwatch("eng")
    relay.cut()
    await until(ada, "welcome")
    await connect(node, acme, "bob")
    await ada.send("end", teams=["eng"])
    assert (await receive(ada))["op"] == "user_message"


async def test_renewing_the_most_watches_stays_under_the_frame_limit(
    start, relay, node, shared_redis, start_node, acme, connect
):
    teams = [f"team-{number}" for number in range(1000)]
    await acme.grant("developers", teams)
    relay.target_port = start_node(shared_redis.url, "--max-frames", 2000).port
    ada = await start()
    for team in teams:
        await ada.watch(team)
    await go_offline(ada, relay)
    await connect(node, acme, "bob")
    relay.target_port = node.port
    relay.heal()
    await until(ada, "welcome")
    frames = [await receive(ada) for _ in teams]
    assert {frame.get("team") for frame in frames if frame.get("online") == ["bob"]} == set(teams)
    assert relay.accepted == 2


@on_every_transport
async def test_a_dead_link_is_replaced(start, relay, acme):
    ada = await start(timeout=2)
    relay.connections[0].stall()
    await acme.publish("during", all=True)
    assert (await until(ada, "message"))["data"] == "during"


async def test_a_quiet_link_is_kept(start, relay):
    await start(timeout=2)
    [connection] = relay.connections
    for _ in range(3):
        before = connection.replies.passed
        await eventually(lambda: connection.replies.passed > before)  # noqa: B023
    assert relay.accepted == 1


@javascript_only
async def test_timers_far_slower_than_the_timeout_do_not_close_a_healthy_socket(start, relay):
    await start(timeout=0.05, slow_timers=0.5)
    [connection] = relay.connections
    for _ in range(2):
        before = connection.replies.passed
        await eventually(lambda: connection.replies.passed > before)  # noqa: B023
    assert relay.accepted == 1


@on_every_transport
async def test_the_token_is_renewed_on_the_open_link_even_after_a_failure(start, acme):
    calls, breaks = [], []

    def token():
        calls.append(time.time())
        if len(calls) == 2:
            raise OSError("The backend is down.")
        now = int(time.time())
        # The first is within the leeway, and nearly at its end.
        times = {"iat": now - 6, "exp": now - 5} if len(calls) == 1 else {}
        return make_token(acme.name, "ada", **times)

    ada = await start(token, on_disconnect=breaks.append)
    await eventually(lambda: len(calls) == 3 and time.time() > calls[0] + 5.5)
    await ada.send("still here", teams=["eng"])
    assert (breaks, len(calls)) == ([], 3)


async def test_a_reconnect_asks_for_a_token_only_when_the_last_is_refused(start, relay, acme):
    now = int(time.time())
    # Its long life puts the renewal far off, as when the device's clock is wrong.
    tokens = [make_token(acme.name, "ada", iat=now - 3600, exp=now - 6), make_token(acme.name, "ada")]
    causes = []
    ada = await start(lambda: tokens.pop(0), on_disconnect=causes.append)
    await until(ada, "welcome")
    relay.cut()
    await until(ada, "welcome")
    assert len(causes) == 2 and "4401" in str(causes[0])


@on_every_transport
async def test_a_kick_is_final_and_so_is_a_bad_fixed_token(start, acme):
    breaks = []
    with pytest.raises(Forbidden, match="4401"):
        await start("not a token", on_disconnect=breaks.append)
    ada = await start(lambda: make_token(acme.name, "ada"), on_disconnect=breaks.append)
    await acme.disconnect("ada")
    with pytest.raises(Forbidden, match="4403"):
        await receive(ada)
    with pytest.raises(Forbidden, match="4403"):
        await ada.send("too late", teams=["eng"])
    assert not breaks


async def test_a_user_who_signs_in_again_just_after_a_disconnect_gets_in(start, acme):
    await acme.disconnect("ada")
    # The gateway refuses tokens issued in the 10 s after it. The last stands for one from when those have passed.
    tokens = [make_token(acme.name, "ada")] * 2

    def token():
        return tokens.pop() if tokens else make_token(acme.name, "ada", iat=time.time() + 9.99)

    await start(token)
    assert not tokens


@pytest.mark.parametrize("other", ["user", "tenant"])
async def test_a_waiting_send_does_not_go_out_as_someone_else(start, relay, node, backend, acme, connect, other):
    tenant, user = (acme, "bob") if other == "user" else (backend.tenant(f"{acme.name}-2"), "ada")
    await tenant.join("developers", ["ada", "cy"])
    await tenant.grant("developers", ["eng"], write=True)
    cy, signed_in, issued = await connect(node, tenant, "cy"), [acme.name, "ada"], []

    def token():
        issued.append(tuple(signed_in))
        return make_token(*signed_in, **two_seconds())

    ada = await start(token)
    await go_offline(ada, relay)
    sending = asyncio.create_task(ada.send("private", teams=["eng"]))
    signed_in[:] = tenant.name, user
    await eventually(lambda: (tenant.name, user) in issued)
    relay.heal()
    with pytest.raises(Forbidden, match="another user or tenant"):
        await sending
    with pytest.raises(Forbidden, match="another user or tenant"):
        await receive(ada)
    assert await cy.data(tenant) == []


@on_every_transport
async def test_a_renewal_with_someone_elses_token_ends_the_client(start, acme):
    users = ["bob", "ada"]
    ada = await start(lambda: make_token(acme.name, users.pop(), **two_seconds()))
    with pytest.raises(Forbidden, match="another user or tenant"):
        await receive(ada)
    await settles_on(lambda: acme.online("eng"), [])


async def test_two_callers_share_a_watch(start, node, acme, connect):
    ada = await start()
    assert await asyncio.gather(ada.watch("eng", ["bob"]), ada.watch("eng"), ada.watch("eng")) == [
        set(),
        *[{"ada"}] * 2,
    ]
    await ada.unwatch("eng")
    cy = await connect(node, acme, "cy")
    assert (await receive(ada))["online"] == ["cy"]
    await ada.unwatch("eng")
    assert (await receive(ada))["offline"] == ["ada", "cy"]
    await cy.close()
    await connect(node, acme, "bob")
    assert await receive(ada) == {"op": "presence", "team": "eng", "online": ["bob"], "offline": []}
    with pytest.raises(Forbidden):
        await ada.watch("ops")


async def test_an_unwatch_ends_only_the_watch_of_its_users(start, node, acme, connect):
    ada = await start()
    await ada.watch("eng", ["cy"])
    await ada.watch("eng", ["ada", "bob"])
    await ada.unwatch("eng", ["nobody"])
    await ada.unwatch("eng", ["bob", "ada"])
    await connect(node, acme, "bob")
    await connect(node, acme, "cy")
    while not (online := (await receive(ada))["online"]) or online == ["ada"]:
        pass
    assert online == ["cy"]


@python_only
async def test_a_client_is_opened_only_once(start):
    ada = await start()
    await ada.close()
    with pytest.raises(BadRequest, match="only once"):
        await ada.__aenter__()


@pytest.mark.parametrize("option", [{"token": b"bytes"}, {"timeout": 0}, {"min_delay": float("nan")}], ids=str)
def test_options_that_could_never_work_are_refused(option):
    with pytest.raises(BadRequest, match="must be"):
        Client("ws://127.0.0.1/ws", **{"token": "a token", **option})


async def test_retries_come_after_growing_delays(start, relay):
    moments = []
    ada = await start(min_delay=0.001, max_delay=0.4, on_disconnect=lambda _: moments.append(time.monotonic()))
    await go_offline(ada, relay)
    await eventually(lambda: len(moments) > 20)
    # A busy machine only lengthens these. Without growth they would add up to 0.01 s.
    assert moments[20] - moments[10] > 0.3


async def test_a_null_token_signs_out(start):
    with pytest.raises(Forbidden, match="token function returned"):
        await start(lambda: None)


@python_only
async def test_a_slow_consumer_can_still_send_and_its_cursor_covers_only_what_it_took(start, acme):
    cursor = await acme.cursor()
    await acme.publish_many({"all": True, "data": [number, "x" * 500_000]} for number in range(12))
    ada = await start(cursor=cursor)
    await ada.send("reply", teams=["eng"])
    assert (await receive(ada))["data"][0] == 0
    assert (await receive(await start(cursor=ada.cursor)))["data"][0] == 1


@python_only
async def test_closing_ends_the_iteration(start):
    ada = await start()

    async def read():
        return [frame async for frame in ada]

    reading = asyncio.create_task(read())
    await ada.close()
    assert await reading == []
    with pytest.raises(Unavailable, match="closed"):
        await ada.send("no", teams=["eng"])
