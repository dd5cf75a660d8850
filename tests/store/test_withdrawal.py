"""Retracting a message and erasing a user's: what is withdrawn is gone, and everything around it is as it was."""

import asyncio
import json
import time
from functools import partial

import pytest

from gateway import Backend, BadRequest, Conflict, Unavailable
from gateway.protocol.limits import Limits, Rate
from gateway.store.messages.publishing import Sender, prepare, publish_one
from gateway.store.tenants.removal import forget_user
from gateway.store.withdrawal import erase_words
from loadtest.harness.gateway_process import run_gateway
from tests.support.events import drain, publish_and_die, receive, summary
from tests.support.keys import keys_with
from tests.support.peer import make_token
from tests.support.rig import fill, story
from tests.support.waiting import eventually


@pytest.fixture
async def firm(acme):
    await acme.add("eng", ["ada", "bob", "a/b"], write=True)
    await acme.add("ops", ["cy"])
    return acme


@pytest.fixture
def holding(shared_redis, firm):
    return lambda text: keys_with(shared_redis.client, firm.name, text)


def send(tenant, user, data, **fields):
    sender = Sender(user, time.time(), Rate(10**6, 10))
    return publish_one(tenant.scope, prepare({"teams": ["eng"], "data": data, **fields}, Limits()), sender)


def shown(frames):
    return [frame.get("data", f"{frame['op']} {frame.get('id')}") for frame in frames]


async def test_targets_get_the_frame_live_and_replayed_and_neighbours_stay(firm, node, other_node, connect):
    ada, bob, cy = [await connect(node, firm, user) for user in ("ada", "bob", "cy")]
    start = await firm.cursor()
    receipts = await firm.publish_many({"teams": ["eng"], "exclude": ["bob"], "id": id, "data": id} for id in "abc")
    await send(firm, "ada", "ada's b", id="b")
    assert await firm.retract("b") is True
    assert await firm.retract("b") is False
    assert await firm.retract("b", "ada") is True

    *_, first, second = await ada.frames(firm)
    assert first == {"op": "retracted", "team": "eng", "id": "b", "cursor": first["cursor"]}
    assert second == {"op": "retracted", "team": "eng", "id": "b", "from": "ada", "cursor": await firm.cursor()}
    assert shown(await bob.frames(firm)) == ["ada's b", "retracted b"]
    assert await cy.frames(firm) == []
    for cursor, data in (start, ["a", "c"]), (receipts[0].cursor, ["c"]), (receipts[1].cursor, ["c"]):
        frames = await (await connect(other_node, firm, "ada", cursor)).frames(firm)
        assert shown(frames[:-2]) == data and frames[-2:] == [first, second]


async def in_a_batch(firm, **fields):
    await firm.publish_many([{"all": True, "data": 1}, {"teams": ["eng"], **fields}, {"all": True, "data": 2}])


async def among_sends(firm, **fields):
    await asyncio.gather(*(send(firm, "bob", number) for number in range(3)), send(firm, "a/b", **fields))


async def to_a_crowd(firm, **fields):
    await firm.add("crowd", map(str, range(30_000)))
    await firm.publish(teams=["crowd"], notify_offline=True, **fields)


BY_BACKENDS = {
    "alone": (lambda firm, **fields: firm.publish(teams=["eng"], **fields), {"log"}),
    "in a batch": (in_a_batch, {"log"}),
    "missed": (lambda firm, **fields: firm.publish(teams=["eng"], notify_offline=True, **fields), {"log", "events"}),
    "missed by a crowd": (to_a_crowd, {"log", "events"}),
    "live and missed": (lambda firm, **f: firm.publish(all=True, durable=False, notify_offline=True, **f), {"events"}),
    "unfinished": (lambda firm, **fields: publish_and_die(firm, teams=["eng"], **fields), {"log", "missed-jobs"}),
}
BY_CLIENTS = {
    "sent": (lambda firm, **fields: send(firm, "a/b", **fields), {"log", "events"}),
    "among sends": (among_sends, {"log", "events"}),
    "sent live": (lambda firm, **fields: send(firm, "a/b", durable=False, **fields), {"events"}),
}


@pytest.mark.parametrize("way", ["retract", "erase"])
@pytest.mark.parametrize("kind", [*BY_BACKENDS, *BY_CLIENTS])
async def test_no_key_has_a_withdrawn_text_and_no_consumer_misses_it(firm, backend, holding, kind, way):
    publish, kinds = (BY_BACKENDS | BY_CLIENTS)[kind]
    sender = "a/b" if kind in BY_CLIENTS else None
    await send(firm, "ada", "before", id="m")
    await publish(firm, data="hunter2", id="m", **{} if sender else {"author": "a/b"})
    assert holding("hunter2") == kinds

    if way == "retract":
        assert await firm.retract("m", sender)
    else:
        await firm.erase_user("a/b")
    assert holding("hunter2") == set()
    assert holding("before") == {"log", "events"}
    assert "before" in (listed := repr(await firm.log())) and "hunter2" not in listed
    await send(firm, "ada", "after")
    async with backend.events("archive", kinds=["send", "missed"], tenants=[firm.name]) as consumer:
        assert summary(await drain(consumer, firm)) == ["before", *range(3 * (kind == "among sends")), "after"]


async def test_erasing_takes_only_that_users_words_and_is_not_announced(firm, node, connect, holding):
    start, cy = await firm.cursor(), await connect(node, firm, "cy")
    await firm.publish_many(
        [
            b'{"all":true,"\\u0061uthor":42,"data":"theirs"}',
            {"all": True, "author": "420", "data": "42"},
            {"users": ["42", "cy"], "data": {"author": "42"}, "notify_offline": True},
        ]
    )
    assert "author" not in (await cy.frames(firm))[0]
    await firm.erase_user(42)
    assert holding("theirs") == set() and holding('"data":{"author":"42"}') >= {"log", "events"}
    assert await cy.frames(firm) == []
    assert shown(await (await connect(node, firm, "cy", start)).frames(firm)) == ["42", {"author": "42"}]


@pytest.mark.parametrize("user", ['a",', '","cursor":', "\\", "],", "é/%a"])
async def test_erasing_tells_any_id_from_those_like_it(firm, holding, user):
    for name, text in (user, "hunter2"), (user + "x", "longer"), (user[:-1] or "a", "shorter"):
        await firm.add("eng", [name], write=True)
        await send(firm, name, text)
        await firm.publish(text, users=[name], author=name, notify_offline=True)
    await firm.erase_user(user)
    assert [*map(holding, ["hunter2", "longer", "shorter"])] == [set(), {"log", "events"}, {"log", "events"}]


async def test_erasing_takes_items_and_ends_their_streams(firm, holding):
    async def has_text(text):
        return (await firm.items("doc"))[0].text == text

    for team in "eng", "ops":
        changes = [{"op": "set", "key": key, "data": "hunter2", "author": "mallory"} for key in range(450)]
        await firm.change_items(team, changes)
    await firm.set_item("eng", "other", "bob's", author="bob")
    for text in "", "hunter2":
        with pytest.raises(Conflict):
            async with firm.stream_item("doc", "answer", author="mallory") as answer:
                answer.append(text)
                await eventually(partial(has_text, text))
                await firm.erase_user("mallory")
                assert holding("hunter2") == holding("mallory") == set()
                answer.append("hunter2")
    assert holding("hunter2") == set() and len(await firm.items("eng")) == 1


async def test_http_and_the_command_line(firm, api, shared_redis, node, connect, holding):
    def gateway(command, *arguments):
        done = run_gateway(command, firm.name, *arguments, GATEWAY_REDIS=shared_redis.url)
        assert done.returncode == 0, done.stderr
        return done.stdout

    ada, path = await connect(node, firm, "ada"), f"/v1/tenants/{firm.name}"
    await api.post(f"{path}/messages", json={"teams": ["eng"], "id": 1, "data": "hunter2"})
    await api.post(f"{path}/messages", json={"teams": ["eng"], "author": "bob", "data": "hunter2"})
    await send(firm, "ada", "hunter2", id=2)
    for found in True, False:
        assert (await api.post(f"{path}/retract", json={"id": 1})).json() == {"retracted": found}
    for bad in {}, {"id": ""}, {"id": 1, "sender": ""}, {"id": 1, "teams": "eng"}, {"id": 1, "announce": "no"}:
        assert (await api.post(f"{path}/retract", json=bad)).status_code == 400
    assert json.loads(gateway("retract", 2, "--sender", "ada", "--no-announce")) == {"retracted": True}
    gateway("erase-user", "bob")
    assert shown(await ada.frames(firm)) == [*["hunter2"] * 3, "retracted 1"] and holding("hunter2") == set()


async def test_a_replay_under_way_does_not_bring_it_back(firm, node, dial):
    """The replay is far larger than what the kernel holds for a client that does not read."""
    start = await firm.cursor()
    await firm.publish_many([{"teams": ["eng"], "data": "x" * 500_000}] * 40)
    await firm.publish("hunter2", teams=["eng"], id="m")
    await send(firm, "bob", "hunter2")
    await firm.publish("last", teams=["eng"])
    ada = await (await dial(node, max_queue=1)).log_in(make_token(firm.name, "ada"), start)
    await ada.receive()
    await firm.retract("m")
    await firm.erase_user("bob")
    assert shown(await ada.frames(firm)) == [*["x" * 500_000] * 39, "last", "retracted m"]


@pytest.mark.parametrize("way", ["unannounced retraction", "erasing"])
async def test_a_redis_that_loses_the_withdrawal_replays_nothing_from_before(rig, connect, way):
    async with Backend(rig.redis.url) as backend:
        firm = await fill(backend.tenant(f"loses an {way}"))
        start = await firm.cursor()
        await firm.publish("hunter2", teams=["eng"], id="m", author="dee")
        await firm.set_item("eng", "k", "hunter2", author="dee")
        if way == "erasing":
            await forget_user(firm.scope, "dee")  # so that only its last part is lost
        rig.redis.snapshot()
        await (erase_words(firm.scope, ["dee"]) if way == "erasing" else firm.retract("m", announce=False))
        rig.redis.restart()
        assert await story(await connect(rig.node, firm, "ada", start), firm) == ["gap reset"]
        assert "hunter2" not in repr(await firm.log())
        assert await firm.items("eng") == [] and not (await firm.status()).stale
        async with backend.events("archive", kinds=["reset"], tenants=[firm.name]) as consumer:
            assert (await receive(consumer))[0].kind == "reset"
        assert await firm.retract("m") and keys_with(rig.redis.client, firm.name, "hunter2") == set()


async def test_a_step_of_an_erasing_that_arrives_after_its_retry_takes_nothing_newer(firm, holding, monkeypatch):
    def note(*attempt):
        attempts.append(attempt)
        return run_on(*attempt)

    attempts, run_on = [], firm.scope.store.run_on
    with monkeypatch.context() as patched:
        patched.setattr(firm.scope.store, "run_on", note)
        await firm.erase_user("bob")
    await firm.set_item("eng", "k", "signed up again", author="bob")
    await firm.publish("signed up again", all=True, author="bob")
    with pytest.raises(Unavailable, match="overtook"):
        await run_on(*attempts[-1])
    assert holding("signed up again") == {"items", "log"}


async def test_erasing_goes_through_a_long_log_and_leaves_no_id(firm, node, connect, holding):
    start = await firm.cursor()
    for _ in range(8):
        await asyncio.gather(*(send(firm, user, f"by {user}", id=f"{time.time_ns()}") for user in ["ada", "bob"] * 200))
    await firm.erase_user("bob")
    assert holding("bob") == set()
    assert shown(await (await connect(node, firm, "ada", start)).frames(firm)) == ["by ada"] * 1600


async def test_a_retracted_id_stays_out(firm, holding):
    first = await firm.publish("hunter2", teams=["eng"], id=1)
    assert await firm.retract(1) and not await firm.retract("early") and not await firm.retract("early", "ada")
    assert await firm.publish("hunter2", teams=["eng"], id="1") == (first.cursor, True)
    assert await firm.publish("hunter2", teams=["eng"], id="early") == (None, True)
    assert (await send(firm, "ada", "hunter2", id="early")).duplicate
    assert holding("hunter2") == set()
    assert not (await send(firm, "bob", "his own", id="early")).duplicate


async def test_an_id_is_known_for_as_long_as_a_quiet_stream_can_hold_its_message(firm, stored):
    await send(firm, "ada", "hunter2", id="m")
    assert stored.client.ttl(stored.key("message-ids")) > 2 * stored.client.ttl(stored.key("events")) > 0


async def test_a_tenant_that_does_not_exist_yet(acme):
    await acme.erase_user("ada")
    assert not await acme.retract("early")
    assert (await acme.publish(1, all=True, id="early")).duplicate


async def test_where_a_retraction_is_announced(firm, node, connect):
    await firm.set_retention(messages=2)
    await send(firm, "ada", "only in the events", id="old")
    for id in "quiet", "logged", "both":
        await firm.publish(id, teams=["eng"], id=id)
    ada, cy = await connect(node, firm, "ada"), await connect(node, firm, "cy")
    with pytest.raises(BadRequest, match="`announce` must be"):
        await firm.retract("both", None, ["ops"])
    assert await firm.retract("both", teams=["ops"])
    assert await firm.retract("old", "ada")
    assert not await firm.retract("gone", teams=["ops"])
    assert not await firm.retract("unknown")
    await firm.publish("edited", teams=["eng"], id="edit")
    assert await firm.retract("edit", announce=False, teams=["ops"])
    assert shown(await ada.frames(firm)) == ["retracted both", "retracted old", "edited"]
    assert shown(await cy.frames(firm)) == ["retracted gone"]


async def test_rewritten_entries_age_out_with_the_others(firm, stored, node, connect, holding):
    await firm.set_retention(messages=10)
    start = await firm.cursor()
    await in_a_batch(firm, id="m", data="hunter2")
    await firm.publish("neighbour", teams=["eng"])
    await firm.retract("m", announce=False)
    assert 0 < stored.client.ttl(stored.key("log") + ":rewritten") <= 3900
    for number in range(12):
        await firm.publish(number, teams=["eng"])
    assert not stored.client.exists(stored.key("log") + ":rewritten") and holding("neighbour") == set()
    assert shown(await (await connect(node, firm, "ada", start)).frames(firm)) == ["gap None"]


@pytest.mark.parametrize(("suffix", "replayed"), [(":rewritten", ["first", "gap None"]), ("", ["gap None"])])
async def test_an_evicted_part_of_the_log_is_a_gap(firm, stored, node, connect, suffix, replayed):
    start = await firm.cursor()
    await firm.publish("first", all=True)
    await in_a_batch(firm, id="m", data="hunter2")
    await firm.retract("m")
    stored.client.delete(stored.key("log") + suffix)
    assert shown(await (await connect(node, firm, "ada", start)).frames(firm)) == replayed


async def test_a_consumer_gives_out_nothing_that_it_had_fetched_ahead(firm, backend):
    for id in "abc":
        await send(firm, "ada", id, id=id)
    async with backend.events("archive", kinds=["send", "missed"], tenants=[firm.name]) as consumer:
        assert summary(await receive(consumer)) == ["a"]
        await firm.retract("b", "ada")
        assert summary(await drain(consumer, firm)) == ["c"]


async def test_trimmed_counts_only_what_was_lost(firm, backend):
    await firm.set_event_retention(count=5)
    for number in range(8):
        await send(firm, "ada", number, id=number)
    await firm.retract(5, "ada")
    await send(firm, "ada", 8)
    async with backend.events("archive", kinds=["send", "missed"], tenants=[firm.name]) as consumer:
        assert summary(await drain(consumer, firm)) == ["3 trimmed", 3, 4, 6, 7, 8]


async def test_events_that_outlive_their_tenant_can_be_retracted(firm, stored, holding):
    await send(firm, "ada", "hunter2", id="m")
    stored.client.delete(stored.key("grants"))
    assert await firm.retract("m", "ada")
    assert holding("hunter2") == set()
