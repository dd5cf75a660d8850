"""Who is online, and watching it."""

import asyncio
import random
import sys

import pytest

from gateway import Backend
from tests.support.waiting import eventually, settles_on

FAILS_ONCE = """
import structlog
from gateway.cli import main
from gateway.routing import tasks
from gateway.routing.presence import watches

async def fail(*_):
    watches._read_whole = read
    raise KeyError

read, watches._read_whole = watches._read_whole, fail
tasks._log = structlog.wrap_logger(structlog.ReturnLogger())  # a traceback in the log would fail the test
main()
"""


@pytest.fixture
async def team(acme):
    await acme.join("developers", ["ada", "bob", "cy"])
    await acme.grant("developers", ["eng"])


def change(online=(), offline=()):
    return {"op": "presence", "team": "eng", "online": [*online], "offline": [*offline]}


async def test_the_online_bitmap_follows_sockets(shared_redis, acme, team, node, connect):
    bob = await connect(node, acme, "bob")
    assert shared_redis.client.get(f"online-users:{{{acme.name}}}") == bytes([0b0100_0000])
    assert await acme.recipients(teams=["eng"], users=["dee"], exclude=["cy"]) == (["bob"], ["ada", "dee"])
    assert await acme.recipients(all=True) == (["bob"], ["ada", "cy"])
    await bob.close()
    await settles_on(lambda: acme.online("eng"), [])


async def test_several_tabs_are_one_user(acme, team, node, other_node, connect):
    ada = await connect(node, acme, "ada")
    assert await ada.request(op="watch", ref=1, team="eng") == {"op": "ok", "ref": 1, "online": ["ada"]}
    tabs = [await connect(on, acme, "bob") for on in (node, node, other_node)]
    assert await ada.receive() == change(online=["bob"])

    await tabs[0].close()
    tabs[2].abort()
    await connect(other_node, acme, "cy")
    assert await ada.receive() == change(online=["cy"])
    await tabs[1].close()
    assert await ada.receive() == change(offline=["bob"])


async def test_a_watch_follows_access_and_ends_with_it(acme, team, node, other_node, connect):
    ada = await connect(node, acme, "ada")
    dee = await connect(other_node, acme, "dee")
    assert (await dee.request(op="watch", ref=1, team="eng"))["code"] == "forbidden"
    await ada.request(op="watch", team="eng")

    await acme.join("guests", ["dee"])
    await acme.grant("guests", ["eng"])
    assert await ada.receive() == change(online=["dee"])
    await acme.leave("guests", ["dee"])
    assert await ada.receive() == change(offline=["dee"])

    await acme.leave("developers", ["ada"])
    bob = await connect(node, acme, "bob")
    await bob.request(op="watch", team="eng")
    await acme.join("developers", ["ada"])
    assert await bob.receive() == change(online=["ada"])
    assert [frame["op"] for frame in await ada.frames(acme)] == ["access", "access"]


async def test_a_watch_can_be_narrowed_and_ended(acme, team, node, connect):
    ada, bob = await connect(node, acme, "ada"), await connect(node, acme, "bob")
    await connect(node, acme, "outsider")
    assert (await ada.request(op="watch", team="eng", users=["cy", "bob", "outsider"]))["online"] == ["bob"]
    assert (await bob.request(op="watch", team="eng", users=["ada"]))["online"] == ["ada"]
    cy = await connect(node, acme, "cy")
    assert await ada.receive() == change(online=["cy"])

    assert await ada.request(op="unwatch", ref="r", team="eng") == {"op": "ok", "ref": "r"}
    await cy.close()
    await settles_on(lambda: acme.online("eng"), ["ada", "bob"])
    assert (await bob.request(op="watch", team="eng"))["online"] == ["ada", "bob"]
    assert await ada.frames(acme) == []


async def test_a_large_team_is_watched_by_name(acme, team, node, connect):
    await acme.join("developers", range(9_998))
    ada = await connect(node, acme, "ada")
    refusal = await ada.request(op="watch", team="eng")
    assert refusal["code"] == "bad_request" and "10001 members" in refusal["message"]
    assert (await ada.request(op="watch", team="eng", users=["ada", 7]))["online"] == ["ada"]


async def test_a_users_watches_are_limited_over_all_their_sockets(acme, node, connect):
    await acme.join("developers", ["ada", "bob"])
    await acme.grant("developers", range(100))
    first, second, bob = [await connect(node, acme, user) for user in ("ada", "ada", "bob")]
    for team in range(100):
        assert (await first.request(op="watch", team=team, users=[*range(1000)]))["op"] == "ok"
    assert "max_watched_total" in (await second.request(op="watch", team=0, users=["bob"]))["message"]
    assert (await second.request(op="watch", team=0, users=[*range(1000)]))["op"] == "ok"
    assert (await first.request(op="watch", team=1, users=[*range(1, 1001)]))["op"] == "ok"
    assert (await bob.request(op="watch", team=0))["op"] == "ok"
    await first.request(op="unwatch", team=2)
    assert (await second.request(op="watch", team=3, users=["bob"]))["online"] == ["bob"]


async def test_a_user_of_very_many_teams_is_seen_to_come_and_go(acme, team, node, other_node, connect):
    await acme.join("robots", ["bob"])
    await acme.grant("robots", range(2000))
    ada = await connect(node, acme, "ada")
    await ada.request(op="watch", team="eng")
    bob = await connect(other_node, acme, "bob")
    assert await ada.receive() == change(online=["bob"])
    await bob.close()
    assert await ada.receive() == change(offline=["bob"])


async def test_an_erased_user_goes_offline_for_watchers(acme, team, node, other_node, connect):
    ada, _ = await connect(node, acme, "ada"), await connect(other_node, acme, "bob")
    await ada.request(op="watch", team="eng")
    await acme.erase_user("bob")
    assert await ada.receive() == change(offline=["bob"])


async def test_an_unforeseen_error_refuses_the_watch_and_ends_nothing(own_redis, start_node, connect):
    async with Backend(own_redis.url) as backend:
        await (acme := backend.tenant("acme")).join("g", ["ada"])
        await acme.grant("g", ["eng"])
        node = start_node(own_redis.url, command=[sys.executable, "-c", FAILS_ONCE])
        ada = await connect(node, acme, "ada")
        await ada.send(op="watch", team="eng")
        assert (await ada.until("error"))["code"] == "unavailable"
        await ada.until("gap")
        assert (await ada.request(op="watch", team="eng"))["online"] == ["ada"]


@pytest.mark.parametrize("seed", range(3))
async def test_presence_settles_on_the_truth_after_churn(seed, acme, node, other_node, connect):
    pick, users, tabs = random.Random(seed), [f"u{number}" for number in range(12)], []
    await acme.join("all", [*users, "watcher"])
    await acme.grant("all", ["eng"])
    watcher = await connect(node, acme, "watcher")
    shown = set((await watcher.request(op="watch", team="eng"))["online"])

    async def churn():
        for _ in range(30):
            if tabs and pick.random() < 0.48:
                tabs.pop(pick.randrange(len(tabs))).abort()
            else:
                tabs.append(await connect(pick.choice([node, other_node]), acme, pick.choice(users)))

    await asyncio.gather(*(churn() for _ in range(6)))
    online = {"watcher", *(tab.welcome["user"] for tab in tabs)}
    await settles_on(lambda: acme.online("eng"), [user for user in [*users, "watcher"] if user in online])
    while shown != online:
        frame = await watcher.receive()
        assert shown.isdisjoint(frame["online"]) and shown.issuperset(frame["offline"])
        shown = shown.union(frame["online"]).difference(frame["offline"])


async def test_a_survivor_clears_a_killed_node(shared_redis, acme, team, node, start_node, connect):
    doomed = start_node(shared_redis.url, "--lease-seconds", 3)
    ada = await connect(node, acme, "ada")
    for user in "ada", "bob":
        await connect(doomed, acme, user)
    assert (await ada.request(op="watch", team="eng"))["online"] == ["ada", "bob"]
    doomed.kill()
    assert await ada.receive() == change(offline=["bob"])
    assert await acme.online("eng") == ["ada"]


async def test_the_last_node_killed_leaves_no_ghosts(own_redis, start_node, connect):
    only = start_node(own_redis.url, "--lease-seconds", 2)
    async with Backend(own_redis.url) as backend:
        acme = backend.tenant("acme")
        await connect(only, acme, "ada")
        only.kill()
        await settles_on(lambda: acme.recipients(users=["ada"]), ([], ["ada"]))
    assert own_redis.client.keys("*lease*") == own_redis.client.keys("attachment*") == []


async def test_a_tenant_without_sockets_leaves_nothing_running(own_redis, start_node, connect):
    ada = await connect(start_node(own_redis.url), Backend(own_redis.url).tenant("acme"), "ada")
    redis = own_redis.client
    assert redis.pubsub_channels("*{acme}") == [b"messages:{acme}"]
    await ada.close()
    await eventually(
        lambda: not (redis.pubsub_channels("*{acme}") or redis.pubsub_shardchannels() or redis.keys("leased-*"))
    )
    assert redis.keys("attachment*") == []
