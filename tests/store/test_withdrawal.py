"""Retracting a message and erasing a user's: what is withdrawn is gone, and everything around it is as it was."""

import asyncio
import time

import pytest

from gateway.protocol.limits import Limits, Rate
from gateway.store.messages.publishing import Sender, prepare, publish_one
from tests.support.events import drain, publish_and_die, receive, summary
from tests.support.keys import keys_with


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
