"""A message goes to exactly those who were entitled at its place in the order, however far a node lags."""

import asyncio
import json
import random
import signal
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product

import pytest

from tests.support.access_model import AccessModel, interrupt, names, random_change
from tests.support.peer import make_token
from tests.support.segment_model import NOBODY_IN_ANY, change_segments, passes, random_narrowing
from tests.support.waiting import settles_on

USERS = names("u", 8)
CROWD = names("extra", 700)
"""Makes groups into bitmaps, and changes of them into slices."""
GROUPS = names("g", 3)
TEAMS = ["chat:0", "chat:1", "doc:0", "doc:1", "doc:10"]
FILLER = names("a-filler-", 150)
FILTERS = [
    None,
    None,
    {},
    {"teams": ["doc:1"]},
    {"prefixes": ["chat:"], "teams": ["doc:0"]},
    {"prefixes": ["doc:1", "x", "y"]},
]


@contextmanager
def paused(node):
    node.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        node.process.send_signal(signal.SIGCONT)


@pytest.fixture
def lagging_node(shared_redis, start_node, node):
    """Takes a node's options. The shared `node` runs beside it, to confirm removals while it is paused."""
    return lambda *options: start_node(shared_redis.url, "--lease-seconds", 120, "--max-lag", 120, *options)


@dataclass
class Published:
    fields: dict
    readers: dict
    """Of each team, at its place."""
    members: dict
    """Of each flag and bucket, at its place."""
    cursor: str | None


@dataclass
class Tab:
    user: str
    id: str
    filter: dict | None
    peer: object = None
    teams: set = field(default_factory=set)
    writable: set = field(default_factory=set)
    received: set = field(default_factory=set)

    def hears(self, readers):
        wanted = self.filter
        return {
            team
            for team, users in readers.items()
            if self.user in users
            and (wanted is None or team in wanted.get("teams", ()) or team.startswith((*wanted.get("prefixes", ()),)))
        }

    def frame_for(self, message, teams):
        """Its data and its team, if the message is for this tab, which hears `teams`."""
        fields = message.fields
        team = next((team for team in fields["teams"] if team in teams), None)
        wanted = self.user not in fields["exclude"] and fields.get("tab", self.id) == self.id
        wanted = wanted and passes(self.user, fields, message.members)
        return (fields["data"], team) if wanted and (team or self.user in fields.get("users", ())) else None

    async def read(self, tenant):
        """Each message so far, with the teams that the `access` frames before it have left."""
        heard = []
        for frame in await self.peer.frames(tenant):
            if frame["op"] == "access":
                assert self.teams.isdisjoint(frame["granted"]) and self.teams.issuperset(frame["revoked"])
                self.teams = self.teams.union(frame["granted"]).difference(frame["revoked"])
                self.writable = self.teams & self.writable.union(frame.get("writable", ()))
                self.writable.difference_update(frame.get("read_only", ()))
            else:
                self.received.add(frame["data"])
                heard.append(((frame["data"], frame.get("team")), self.teams))
        return heard


class Run:
    def __init__(self, seed, tenant, stored, dial, node):
        self.random, self.tenant, self.stored, self.dial, self.node = random.Random(seed), tenant, stored, dial, node
        self.model, self.readers, self.messages, self.unfinished = AccessModel(), {}, [], None
        self.members, self.checked = NOBODY_IN_ANY, 0

    async def change(self):
        if self.unfinished:
            change, self.unfinished = self.unfinished, None
        else:
            change = random_change(self.random, USERS, GROUPS, TEAMS, direct=True)
            if "users" in change and self.random.random() < 0.25:
                change["users"] = self.random.sample(change["users"] + CROWD, len(change["users"] + CROWD))
            if change["op"] == "grant" and self.random.random() < 0.3:
                change["teams"] = FILLER + change["teams"]
            if await interrupt(self.tenant, change):
                # Half-way through a change, access is what the bits say.
                self.unfinished, self.readers = change, self.stored.sets("teams")
                return
        await self.tenant.apply([change])
        self.model.apply(change)
        self.readers = self.model.readers()

    async def change_segments(self):
        users = self.random.sample(USERS, 3) + (CROWD if self.random.random() < 0.1 else [])
        self.members = await change_segments(self.random, self.tenant, self.members, users)

    async def publish(self):
        pick = self.random
        fields = {"data": len(self.messages), "teams": pick.sample(TEAMS, pick.choice([1, 1, 2]))}
        fields["exclude"] = pick.sample(USERS, pick.choice([0, 0, 2]))
        fields |= pick.choice([{}, {}, {}, {"users": pick.sample(USERS, 2)}, {"tab": pick.choice("ab")}])
        fields |= random_narrowing(pick) if pick.random() < 0.5 else {}
        cursor = None
        if (way := pick.choice(["raw", "live", "durable", "durable"])) == "raw":
            self.stored.client.execute_command("SPUBLISH", self.stored.key("messages"), json.dumps(fields))
        else:
            [(cursor, _)] = await self.tenant.publish_many([{**fields, "durable": way == "durable"}])
        self.messages.append(Published(fields, self.readers, self.members, cursor))

    async def open(self, after=None):
        """A new tab, which resumes if it is given the number of a durable message."""
        tab = Tab(self.random.choice(USERS), self.random.choice("ab"), self.random.choice(FILTERS))
        tab.peer, options = await self.dial(self.node), {} if tab.filter is None else {"subscribe": tab.filter}
        cursor = None if after is None else self.messages[after].cursor
        token = make_token(self.tenant.name, tab.user)
        tab.peer.welcome = await tab.peer.request(op="auth", token=token, tab=tab.id, cursor=cursor, **options)
        tab.teams, tab.writable = set(tab.peer.welcome["teams"]), set(tab.peer.welcome["writable"])
        assert tab.teams == tab.hears(self.readers)
        missed = [] if after is None else [message for message in self.messages[after + 1 :] if message.cursor]
        owed = [tab.frame_for(message, tab.hears(message.readers) & tab.teams) for message in missed]
        assert [frame for frame, _ in await tab.read(self.tenant)] == [*filter(None, owed)]
        self.checked += sum(map(bool, owed))
        return tab

    async def resubscribe(self, tab, after):
        """Swaps the tab's filter for another, and catches up on the teams that it did not hear before."""
        before, new = tab.filter, self.random.choice(FILTERS[2:])
        assert await tab.read(self.tenant) == []
        await tab.peer.send(op="subscribe", ref=1, cursor=self.messages[after].cursor, **new)
        caught_up = []
        while (frame := await tab.peer.receive())["op"] != "ok":
            assert frame["position"] == self.messages[frame["data"]].cursor and "cursor" not in frame
            caught_up.append((frame["data"], frame["team"]))
        tab.filter = new
        fresh = tab.hears(self.readers) - tab.teams
        owed = [tab.frame_for(m, tab.hears(m.readers) & fresh) for m in self.messages[after + 1 :] if m.cursor]
        owed = [frame for frame in owed if frame and frame[1]]
        assert caught_up == [frame for frame in owed if frame in caught_up or frame[0] not in tab.received]
        tab.received.update(number for number, _ in caught_up)
        tab.teams, tab.writable = set(frame["teams"]), set(frame["writable"])
        assert tab.teams == tab.hears(self.readers)
        dropped = {kind: [name for name in before[kind] if name not in new.get(kind, ())] for kind in before}
        assert await tab.peer.request(op="unsubscribe", ref=2, **dropped) == {"op": "ok", "ref": 2}

    async def check_traces(self, first, online):
        for message, user in product(self.messages[first:], USERS):
            if message.cursor:
                tab = Tab(user, message.fields.get("tab"), None)
                teams = tab.hears(message.readers)
                is_target = user in message.fields.get("users", ()) or not teams.isdisjoint(message.fields["teams"])
                outcome = "entitled" if tab.frame_for(message, teams) else "excluded" if is_target else "no_access"
                traced = await self.tenant.trace(user, cursor=message.cursor)
                assert (traced.outcome, traced.online) == (outcome, user in online)
                is_unread = not all(message.readers.get(team) for team in message.fields["teams"])
                assert ("no reader at all" in traced.reason) == (is_unread and outcome == "no_access")

    async def check_live(self, tab, first):
        owed = [(tab.frame_for(m, teams := tab.hears(m.readers)), teams) for m in self.messages[first:]]
        owed = [(frame, teams) for frame, teams in owed if frame]
        assert await tab.read(self.tenant) == owed
        assert tab.teams == tab.hears(self.readers)
        self.checked += len(owed)

        async def writable():
            assert await tab.read(self.tenant) == []
            return tab.writable

        if not self.unfinished:
            await settles_on(writable, tab.hears(self.model.readers(write=True)))


@pytest.mark.parametrize(("seed", "cache_size", "large"), [(0, 100, False), (1, 0, False), (2, 2, True), (3, 0, True)])
async def test_a_paused_node_agrees_with_the_model_on_every_delivery(
    acme, stored, dial, lagging_node, seed, cache_size, large
):
    run = Run(seed, acme, stored, dial, lagging_node("--cache-size", cache_size))
    await acme.cursor()
    if large:
        stored.make_large()
    tabs = [await run.open() for _ in range(6)]
    for _ in range(4):
        first, online = len(run.messages), {tab.user for tab in tabs}
        with paused(run.node):
            for _ in range(100):
                await run.random.choice([run.change, run.change, run.change_segments, *[run.publish] * 3])()
        for tab in tabs:
            await run.check_live(tab, first)
        durable = [number for number, message in enumerate(run.messages) if message.cursor]
        for tab in tabs:
            if tab.filter is not None and not run.unfinished:
                await run.resubscribe(tab, run.random.choice(durable))
        tabs += [await run.open(run.random.choice(durable)) for _ in range(3)]
        await run.check_traces(first, online)
    assert run.checked > 100


async def test_a_removal_right_after_a_message_does_not_withhold_it(acme, node, other_node, connect):
    await acme.grant("developers", ["eng"])
    peers = [await connect(place, acme, "ada") for place in (node, other_node)]
    for number in range(50):
        await acme.publish("before the join", teams=["eng"])
        await acme.join("developers", ["ada"])
        await acme.publish(number, teams=["eng"])
        await acme.leave("developers", ["ada"])
    for peer in peers:
        story = [frame.get("data", frame.get("granted")) for frame in await peer.frames(acme)]
        assert story == [item for number in range(50) for item in (["eng"], number, [])]


async def test_welcome_and_send_go_by_the_bit_while_a_change_is_in_slices(acme, stored, node, connect):
    teams = sorted(names("t", 900))
    await acme.grant("staff", teams, write=True)

    async def agrees():
        readable = {team for team, users in stored.sets("teams").items() if "u0" in users}
        peer = await connect(node, acme, "u0")
        assert (
            0 < len(readable) < len(teams) and set(peer.welcome["teams"]) == set(peer.welcome["writable"]) == readable
        )
        for team in teams[0], teams[-1]:
            await peer.send(op="send", ref=1, teams=[team], data=0)
            await peer.until("ok" if team in readable else "error")

    for op in "join", "leave":
        change = {"op": op, "group": "staff", "users": names("u", 20)}
        assert await interrupt(acme, change)
        await agrees()
        await acme.apply([change])


async def test_write_access_ends_at_the_slice_that_passes_a_team(acme, node, connect):
    teams = sorted(names("t", 900))
    for group in "editors", "viewers":
        await acme.join(group, names("u", 20))
        await acme.grant(group, teams, write=group == "editors")
    assert await interrupt(acme, {"op": "leave", "group": "editors", "users": names("u", 20)})
    peer = await connect(node, acme, "u0")
    assert peer.welcome["teams"] == teams
    assert teams[0] not in peer.welcome["writable"] and teams[-1] in peer.welcome["writable"]


async def test_welcome_and_send_go_by_the_bit_while_a_revoke_is_in_slices(acme, stored, node, connect):
    await acme.join("crowd", names("u", 2500))
    await acme.apply([{"op": "grant", "group": group, "teams": ["all"], "write": True} for group in names("g", 100)])
    await acme.grant("crowd", ["all"], write=True)
    assert await interrupt(acme, {"op": "revoke", "group": "crowd", "teams": ["all"]})
    for user, teams, answer in ("u0", [], "error"), ("u2499", ["all"], "ok"):
        peer = await connect(node, acme, user)
        assert peer.welcome["teams"] == peer.welcome["writable"] == teams
        await peer.send(op="send", ref=1, teams=["all"], data=0)
        await peer.until(answer)


async def test_a_user_of_many_pages_of_teams_is_welcomed_exactly_amid_changes(acme, node, connect):
    groups = names("g", 12)
    await acme.set_groups("bot", groups)
    await acme.apply([{"op": "grant", "group": group, "teams": names(f"{group}-", 2100)} for group in groups])
    await acme.grant(groups[-1], ["moving"], write=True)

    async def churn():
        for number in range(30):  # "moving" is never lost, but keeps changing from the last group to the first
            gains, loses = (groups[0], groups[-1])[:: -1 if number % 2 else 1]
            await acme.grant(gains, ["moving", f"new-{number}"], write=True)
            await acme.revoke(loses, ["moving"])
            await acme.revoke("g1", [f"g1-{number}"])

    async def arrive(count):
        return [await connect(node, acme, "bot") for _ in range(count)]

    _, peers = await asyncio.gather(churn(), arrive(4))
    expected = {team for teams in (await acme.export()).grants.values() for team in teams}
    for peer in peers:
        tab = Tab("bot", "", None, peer, set(peer.welcome["teams"]))
        assert "moving" in tab.teams
        await tab.read(acme)
        assert tab.teams == expected


async def test_a_send_to_many_teams_through_many_groups_is_checked_in_slices(acme, node, connect):
    teams, groups = names("t", 300), names("a-long-name-of-a-group-", 400)
    await acme.set_groups("bot", [*groups[:300], "zz"])
    await acme.apply([{"op": "grant", "group": group, "teams": teams} for group in groups[250:310]])
    await acme.grant("zz", teams[:-1], write=True)
    peer = await connect(node, acme, "bot")
    assert (await peer.request(op="send", ref=1, teams=teams, data="refused"))["code"] == "forbidden"
    await peer.send(op="send", ref=2, teams=teams[:-1], data="taken")
    frames = [await peer.receive(), await peer.receive()]
    assert {frame.get("data", frame["op"]) for frame in frames} == {"ok", "taken"}


@pytest.mark.parametrize("imported", [300, 3000])
async def test_only_those_whom_forgotten_changes_touched_lose_their_cursors(acme, node, connect, imported):
    await acme.set_retention(max_bytes=2000)
    await acme.publish("first", users=["nobody"])
    await acme.join("developers", ["ada", "bob"])
    await acme.join("newcomers", ["cy", *names("u", imported)])
    await acme.grant("developers", ["eng"])
    cursor = await acme.cursor()
    await acme.publish("before the import", teams=["eng"])
    await acme.grant("newcomers", ["eng"])
    for group in names("more", 30):
        await acme.apply(
            [{"op": "grant", "group": group, "teams": [group]}, {"op": "join", "group": group, "users": ["bob"]}]
        )
    later = await acme.cursor()
    await acme.publish("after it", teams=["eng"])

    async def story(user, cursor):
        frames = await (await connect(node, acme, user, cursor)).frames(acme)
        return [frame.get("data", frame.get("reason")) for frame in frames]

    assert await story("ada", cursor) == ["before the import", "after it"]
    assert await story("bob", cursor) == await story("cy", cursor) == ["expired"]
    assert await story("bob", later) == await story("cy", later) == ["after it"]


async def test_an_evicted_access_log_expires_cursors_instead_of_leaking(acme, stored, node, connect):
    await acme.grant("developers", ["eng"])
    cursor = await acme.cursor()
    await acme.publish("secret", teams=["eng"])
    await acme.join("developers", ["ada"])
    stored.client.delete(stored.key("access-log"))
    for _ in range(2):
        frames = await (await connect(node, acme, "ada", cursor)).frames(acme)
        assert [frame.get("reason") for frame in frames] == ["expired"]
        await acme.join("developers", ["bob"])


async def test_a_tenant_that_begins_anew_does_not_read_its_earlier_access_log(acme, stored, node, connect):
    await acme.publish_many([{"all": True, "data": "old"}] * 3)
    await acme.add("eng", ["ada"])
    stored.client.delete(stored.key("users"))
    await acme.add("eng", ["ada"])
    cursor = await acme.cursor()
    await acme.publish_many([{"teams": ["eng"], "data": number} for number in range(5)])
    assert await (await connect(node, acme, "ada", cursor)).data(acme) == [*range(5)]
