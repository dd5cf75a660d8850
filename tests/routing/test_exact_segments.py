"""Flags and buckets judge a user as they were when Redis accepted the message."""

import asyncio
import random

import pytest

from tests.support.access_model import names
from tests.support.events import drain, publish_and_die, receive
from tests.support.indexes import scatter
from tests.support.segment_model import NOBODY_IN_ANY, change_segments, passes, random_narrowing

USERS = names("u", 8)


@pytest.fixture
def story(acme, node, connect):
    async def story(user, cursor):
        frames = await (await connect(node, acme, user, cursor)).frames(acme)
        return [frame.get("data", frame.get("reason")) for frame in frames]

    return story


async def test_a_reload_shows_what_the_open_tab_showed(acme, node, connect, story):
    await acme.add("eng", ["ada"])
    cursor, ada = await acme.cursor(), await connect(node, acme, "ada")
    for text, change in (("heard", acme.set_flag), ("muted", acme.clear_flag), ("heard again", acme.set_flag)):
        await acme.publish(text, teams=["eng"], unless=["flag:muted"])
        await change("muted", ["ada"])
    assert await ada.data(acme) == await story("ada", cursor) == ["heard", "heard again"]


async def test_a_team_with_the_name_of_a_flag_is_another_thing(acme, story):
    await acme.add("flag:beta", ["ada"])
    cursor = await acme.cursor()
    await acme.publish("to the team", teams=["flag:beta"])
    await acme.publish("to the flag", all=True, only=["flag:beta"])
    await acme.set_flag("beta", ["ada"])
    await acme.add("flag:beta", ["bob"])
    assert [await story(user, cursor) for user in ("ada", "bob")] == [["to the team"], []]


async def test_a_large_experiment_is_deleted_in_slices_that_a_replay_undoes(shared_redis, acme, stored, story):
    await scatter(shared_redis, acme, USERS, range(0, 4_000_000, 500_000))
    for user in USERS:
        await acme.set_bucket("home", user, [user])
    cursor = await acme.cursor()
    await acme.publish_many({"all": True, "only": [f"bucket:home={user}"], "data": user} for user in USERS)
    await acme.delete_experiment("home")
    assert (await acme.experiments(), stored.keys("buckets")) == ({}, [])
    assert [await story(user, cursor) for user in USERS] == [[user] for user in USERS]


async def test_changes_during_a_long_replay_do_not_reach_back(acme, node, connect):
    await acme.set_flag("beta", USERS[::2])
    cursor = await acme.cursor()
    await acme.publish_many(
        {"all": True, "only" if number % 2 else "unless": ["flag:beta"], "data": [number, "x" * 30_000]}
        for number in range(200)
    )
    peers = await asyncio.gather(*(connect(node, acme, user, cursor) for user in USERS[:2]))
    for number in range(5):  # meanwhile the replays wait for their clients to read
        await acme.set_flag("beta", [USERS[1 - number % 2]])
        await acme.clear_flag("beta", [USERS[number % 2]])
    for peer, first in zip(peers, (1, 0), strict=True):
        assert [data[0] for data in await peer.data(acme)] == [*range(first, 200, 2)]


async def test_a_flag_for_a_crowd_expires_only_its_users_whose_messages_named_it(acme, story):
    await acme.set_retention(max_bytes=20_000)
    await acme.add("eng", ["ada", "in-eng", "in-both"])
    await acme.add("ops", ["in-both"])
    cursor = await acme.cursor()
    await acme.publish("unmuted", teams=["eng"], unless=["flag:muted"])
    await acme.publish("old editor", teams=["ops"], unless=["flag:beta"])
    await acme.add("eng", ["bob"])
    await acme.add("ops", ["cy"])
    await acme.set_flag("muted", ["ada"])
    await acme.set_flag("beta", [*names("u", 4000), "in-eng", "in-both", *names("v", 1000)])
    await acme.set_flag("muted", ["in-eng"])
    later = await acme.cursor()
    await acme.publish("new editor", all=True, only=["flag:beta"])
    await acme.clear_flag("muted", ["in-eng"])

    assert await story("ada", cursor) == ["unmuted"]
    assert await story("bob", cursor) == await story("cy", cursor) == []
    assert await story("in-eng", cursor) == ["unmuted", "new editor"]
    assert await story("u3999", cursor) == await story("in-both", later) == ["new editor"]
    assert await story("in-both", cursor) == ["expired"]


@pytest.mark.parametrize("seed", range(2))
async def test_a_small_access_log_gives_the_truth_or_a_gap(acme, stored, story, seed):
    rng, members, published = random.Random(seed), NOBODY_IN_ANY, []
    await acme.set_retention(max_bytes=12_000)
    cursors = [await acme.cursor()]
    for number in range(40):
        fields = random_narrowing(rng)
        cursors.append((await acme.publish(number, all=True, **fields)).cursor)
        published.append((fields, members))
        crowd = names("extra", 300) if rng.random() < 0.2 else []
        members = await change_segments(rng, acme, members, rng.sample(USERS, 2) + crowd)
        await acme.add(f"{number}{'-' * 50}", ["someone else"])  # these push the oldest entries out
    assert stored.client.memory_usage(stored.key("access-log")) < 16_000

    is_whole = []
    for user, first in zip(USERS * 4, rng.choices(range(40), k=32), strict=True):
        owed = [number for number in range(first, 40) if passes(user, *published[number])]
        told = await story(user, cursors[first])
        assert told in (owed, ["expired"])
        is_whole.append(told == owed)
    assert any(is_whole) and not all(is_whole)


@pytest.mark.parametrize("crowd", [0, 700], ids=["sets", "bitmaps"])
async def test_missed_goes_by_the_segments_of_the_publishing_step(backend, acme, crowd):
    rng, members, owed = random.Random(crowd), NOBODY_IN_ANY, {}
    everyone = USERS + names("extra", crowd)
    await acme.add("eng", everyone)
    for number in range(40):
        members = await change_segments(rng, acme, members, rng.sample(everyone, len(everyone) * 3 // 4))
        fields = random_narrowing(rng) | rng.choice([{"teams": ["eng"]}, {"users": [*USERS, "stranger"]}])
        await publish_and_die(acme, **fields, data=number, durable=rng.random() < 0.5)
        if users := sorted(user for user in fields.get("users", everyone) if passes(user, fields, members)):
            owed[number] = users
    async with backend.events("workers", tenants=[acme.name], kinds=["missed"]) as consumer:
        pages = await receive(consumer, len(owed))
        assert await drain(consumer, acme) == []
    assert {page.data: page.users for page in pages} == owed
