"""Subscriptions, who is here, one tab as the target and writable teams, in both clients."""

import asyncio
import inspect
import random
import secrets
from collections import Counter

import pytest

from gateway import BadRequest, Forbidden, Unavailable
from gateway.store.events import missed
from tests.clients.conftest import go_offline, on_every_transport, receive, until
from tests.support.waiting import eventually, settles_on


async def heard(client, tenant):
    """The data of the messages that it has been sent so far."""
    await tenant.publish("end", all=True)
    data = []
    while (frame := await receive(client)).get("data") != "end":
        data += [frame["data"]] if "data" in frame else []
    return data


async def publish_to_each(tenant, *teams):
    await tenant.publish_many({"teams": [team], "data": team} for team in teams)


@on_every_transport
async def test_subscriptions_are_counted_and_restored(start, relay, acme):
    teams = ["eng", "doc:1", "doc:2", "chat:a"]
    await acme.grant("developers", teams[1:])
    ada = await start(subscribe={"teams": ["eng"]})
    assert (ada.teams, ada.writable) == ({"eng"}, {"eng"})
    calls = ada.subscribe(teams=["doc:1"]), ada.subscribe(teams=["doc:1", "secret"], prefixes=["chat:"])
    assert await asyncio.gather(*calls) == [{"doc:1"}, {"doc:1", "chat:a"}]
    await ada.unsubscribe(teams=["doc:1", "eng", "never subscribed"])
    assert (ada.teams, ada.writable) == ({"doc:1", "chat:a"}, set())
    await go_offline(ada, relay)
    await publish_to_each(acme, *teams)
    relay.heal()
    assert (await receive(ada))["teams"] == ["chat:a", "doc:1"]
    assert [(await receive(ada))["data"] for _ in range(2)] == ["doc:1", "chat:a"]
    await ada.unsubscribe(teams=["doc:1"])
    await publish_to_each(acme, *teams)
    assert await heard(ada, acme) == ["chat:a"]


@on_every_transport
async def test_overlapping_calls_and_breaks_leave_exactly_the_counted_subscriptions(start, relay, acme):
    chance, teams, counts = random.Random(13), [f"doc:{number}" for number in range(6)], Counter()
    await acme.grant("developers", teams)
    ada = await start(subscribe={})
    for _ in range(6):
        calls = []
        for _ in range(15):
            named = chance.sample(teams, chance.randint(1, 3))
            if chance.random() < 0.45:
                calls.append(asyncio.create_task(ada.subscribe(teams=named)))
                counts += Counter(named)
            else:
                calls.append(asyncio.create_task(ada.unsubscribe(teams=named)))
                counts -= Counter(named)
            await asyncio.sleep(chance.choice([0, 0, 0.002]))
            if chance.random() < 0.1:
                relay.cut()
        await asyncio.gather(*calls)

        async def heard_teams():
            await publish_to_each(acme, *teams)
            return await heard(ada, acme)

        await settles_on(heard_teams, sorted(counts))
        await ada.unsubscribe()
        assert ada.teams == set(counts)


async def test_a_subscription_made_during_a_break_takes_effect_after_it(start, relay, acme):
    await acme.grant("developers", ["doc"])
    ada = await start(subscribe={"teams": ["eng"]}, timeout=1)
    await go_offline(ada, relay)
    await ada.unsubscribe(teams=["eng"])
    cursor = await acme.cursor()
    await publish_to_each(acme, "eng", "doc")
    with pytest.raises(Unavailable, match="takes effect once"):
        await ada.subscribe(teams=["doc"], cursor=cursor)
    relay.heal()
    assert (await until(ada, "message"))["data"] == "doc"
    assert await heard(ada, acme) == []


async def test_a_refused_subscription_does_not_count(start, acme):
    ada = await start(subscribe={})
    with pytest.raises(BadRequest, match="100"):
        await ada.subscribe(teams=["eng"], prefixes=[f"p{number}" for number in range(101)])
    assert await ada.subscribe(teams=["eng"], cursor="never issued") == {"eng"}
    assert await receive(ada) == {"op": "gap", "reason": "reset", "teams": ["eng"]}
    await ada.unsubscribe(teams=["eng"])
    await publish_to_each(acme, "eng")
    assert await heard(ada, acme) == []
    with pytest.raises(BadRequest, match="hears every team"):
        await (await start()).unsubscribe(teams=["eng"])


@on_every_transport
async def test_a_client_that_hears_every_team_can_add_a_public_one(start, relay, acme):
    cursor = await acme.cursor()
    await acme.publish("before", teams=["public:status", "eng"])
    ada = await start()
    await acme.publish("through eng", teams=["public:status", "eng"])
    await acme.publish("unheard", teams=["public:status"])
    assert await heard(ada, acme) == ["through eng"]
    assert await ada.subscribe(teams=["public:status"], cursor=cursor) == {"public:status"}
    assert await heard(ada, acme) == ["before", "unheard"]

    await go_offline(ada, relay)
    await acme.grant("developers", ["ops"])
    await publish_to_each(acme, "eng", "ops", "public:status")
    relay.refusing = False
    assert await heard(ada, acme) == ["eng", "ops", "public:status"]
    await ada.unsubscribe(teams=["public:status"])
    await publish_to_each(acme, "eng", "public:status")
    assert await heard(ada, acme) == ["eng"]
    assert ada.teams == {"eng", "ops"}


@on_every_transport
@pytest.mark.parametrize("is_away", [False, True])
async def test_the_items_of_a_public_team_outlast_a_grant(start, relay, acme, is_away):
    teams = "eng", "public:status"
    await acme.grant("developers", teams)
    ada = await start()
    for team in teams * 2:
        await ada.observe(team)
    for team in teams:
        await ada.unobserve(team)
    if is_away:
        await go_offline(ada, relay)
    await acme.leave("developers", ["ada"])
    relay.refusing = False
    while not (await until(ada, "access"))["revoked"]:
        pass
    for team in teams:
        await acme.set_item(team, "api", "up")

    async def shown():
        return [await items if inspect.isawaitable(items := ada.items(team)) else items for team in teams]

    await settles_on(shown, [[], [{"key": "api", "data": "up"}]])


@on_every_transport
async def test_a_catch_up_that_is_cut_short_gives_each_message_once(start, relay, acme):
    cursor = await acme.cursor()
    await acme.publish_many({"teams": ["eng"], "data": [number, secrets.token_hex(10_000)]} for number in range(200))
    ada = await start(subscribe={})
    relay.delay = 0.05  # so that the cut comes long before the end
    subscribing = asyncio.create_task(ada.subscribe(teams=["eng"], cursor=cursor))
    first = await receive(ada)
    assert "position" in first and "cursor" not in first
    relay.cut()
    assert not subscribing.done()
    relay.heal()
    await acme.publish([200], teams=["eng"])
    await subscribing
    await eventually(lambda: ada.connected)
    relay.cut()
    assert [data[0] for data in [first["data"], *await heard(ada, acme)]] == [*range(201)]


@on_every_transport
async def test_a_cursor_for_a_team_that_is_heard_gives_a_gap_only_if_it_had_a_message(start, relay, acme):
    async def told(*calls):
        await asyncio.gather(*calls)
        await acme.publish("end", all=True)
        frames = []
        while (frame := await receive(ada)).get("data") != "end":
            frames.append(frame.get("data", frame))
        return frames

    def gap(*teams):
        return {"op": "gap", "reason": "expired", "teams": [*teams]}

    await acme.grant("developers", ["doc:1", "doc:2", "new", "newer"])
    early = await acme.cursor()
    await publish_to_each(acme, "eng", "doc:1", "new", "newer")
    ada = await start(subscribe={"teams": ["eng"], "prefixes": ["doc:"]})
    assert await told(ada.subscribe(teams=["eng", "doc:1"], cursor=await acme.cursor())) == []
    assert await told(ada.subscribe(teams=["doc:2"], cursor=early)) == []
    assert await told(ada.subscribe(teams=["eng", "new"], cursor=early)) == ["new", gap("eng")]
    assert await told(ada.subscribe(prefixes=["do"], cursor=early)) == [gap("doc:1")]
    # Two components that mount together share one catch-up.
    assert await told(*(ada.subscribe(teams=["newer"], cursor=early) for _ in range(2))) == ["newer"]

    # Asking during a break takes nothing from those who hear the team already.
    late = await acme.cursor()
    await go_offline(ada, relay)
    asking = asyncio.create_task(ada.subscribe(teams=["eng"], cursor=late))
    await publish_to_each(acme, "eng")
    relay.heal()
    assert (await told(asking))[1:] == ["eng", gap("eng")]


@on_every_transport
async def test_a_filter_too_large_for_one_frame_or_url_is_restored_whole(start, relay, acme):
    teams = [f"{number:03}" + "é" * 100 for number in range(400)]
    await acme.grant("developers", teams)
    ada = await start(subscribe={})
    for first in range(0, 400, 200):
        await ada.subscribe(teams=teams[first : first + 200])
    await go_offline(ada, relay)
    await publish_to_each(acme, *teams)
    await acme.revoke("developers", teams[-1:])
    relay.heal()
    frames = [await receive(ada) for _ in range(401)]
    assert sorted(frame["data"] for frame in frames if "data" in frame) == teams[:-1]
    assert [frame["revoked"] for frame in frames if frame["op"] == "access"] == [teams[-1:]]


async def test_a_cursor_given_during_a_break_hides_no_loss_from_a_filter_that_is_restored_in_parts(start, relay, acme):
    teams = [f"{number:03}" + "é" * 100 for number in range(200)]
    await acme.grant("developers", teams[-1:])
    ada = await start(subscribe={})
    await ada.subscribe(teams=teams)
    await go_offline(ada, relay)
    await publish_to_each(acme, teams[-1])
    asking = asyncio.create_task(ada.subscribe(teams=teams[-1:], cursor=await acme.cursor()))
    await asyncio.sleep(0)
    await ada.typing("eng")  # by its return, the client has taken the call before it
    relay.heal()
    await asking
    await until(ada, "welcome")
    while (frame := await receive(ada))["op"] not in ("message", "gap"):  # whichever request came first
        pass
    assert teams[-1] in frame.get("teams", [frame.get("data")])


async def test_a_message_to_a_tab_reaches_only_that_client_also_after_a_break(start, relay, acme):
    one, other = await start(), await start(tab="chosen")
    assert one.tab != other.tab == "chosen"
    await go_offline(one, relay)
    await acme.publish_many({"users": ["ada"], "tab": client.tab, "data": client.tab} for client in (one, other))
    relay.heal()
    assert [await heard(client, acme) for client in (one, other)] == [[one.tab], ["chosen"]]


async def test_writable_teams_follow_changes_also_those_during_a_break(start, relay, acme):
    ada = await start()
    await acme.grant("developers", ["eng"])
    assert (await receive(ada))["read_only"] == ["eng"]
    assert (ada.teams, ada.writable) == ({"eng"}, set())
    await go_offline(ada, relay)
    await acme.grant("developers", ["eng"], write=True)
    relay.heal()
    assert await until(ada, "access") == {"op": "access", "granted": [], "revoked": [], "writable": ["eng"]}
    await acme.revoke("developers", ["eng"])
    await receive(ada)
    assert (ada.teams, ada.writable) == (set(), set())


@on_every_transport
async def test_it_confirms_what_it_has_received(start, relay, shared_redis, acme, monkeypatch):
    def unconfirmed():
        return shared_redis.client.keys(f"missed-*{acme.name}*")

    monkeypatch.setattr(missed, "CONFIRM_SECONDS", 3600)
    await start()
    relay.stall()
    await acme.publish_many({"users": ["ada"], "notify_offline": True, "data": number} for number in range(20))
    assert unconfirmed()
    relay.heal()
    await eventually(lambda: not unconfirmed())


async def states(client):
    here = await client.call("here", "eng") if hasattr(client, "call") else client.here("eng")
    return {entry["user"]: entry["state"] for entry in here}


async def until_here(peer, change, **fields):
    """Until it is told that ada's tab "a" has "entered" or "left"."""
    while {"user": "ada", "tab": "a", **fields} not in (await peer.until("here"))[change]:
        pass


@on_every_transport
async def test_tabs_see_each_others_newest_state_across_a_break(start, relay, other_node, acme, connect):
    ada, bob = await start(tab="a"), await connect(other_node, acme, "bob")
    assert await ada.enter("eng", {"x": 0}) == [{"user": "ada", "tab": "a", "state": {"x": 0}}]
    await bob.request(op="enter", ref=1, team="eng", state="reading")
    # More than a socket's rate limit, so they must have been merged.
    await asyncio.gather(*(ada.enter("eng", {"x": x}) for x in range(1, 1201)))
    await until_here(bob, "entered", state={"x": 1200})
    await settles_on(lambda: states(ada), {"ada": {"x": 1200}, "bob": "reading"})
    with pytest.raises(BadRequest, match="state"):
        await ada.enter("eng", "x" * 2000)

    await go_offline(ada, relay)
    await until_here(bob, "left")
    await bob.close()
    cy = await connect(other_node, acme, "cy")
    await cy.request(op="enter", ref=1, team="eng", state="new")
    relay.heal()
    await settles_on(lambda: states(ada), {"ada": {"x": 1200}, "cy": "new"})
    await until_here(cy, "entered", state={"x": 1200})  # or her entry and her exit could merge into nothing
    await ada.exit("eng")
    await until_here(cy, "left")
    assert await states(ada) == {}


async def test_an_entry_ends_with_access(start, acme):
    ada = await start()
    with pytest.raises(Forbidden):
        await ada.enter("ops")
    await ada.enter("eng")
    await acme.leave("developers", ["ada"])
    await until(ada, "access")
    assert await states(ada) == {}
