"""What a socket may hear and do, live and replayed, against a plain model. No process and no Redis take part."""

import json
import random
from collections import defaultdict
from itertools import product

import msgspec
import pytest
from bitarray import bitarray

from gateway.protocol import frames
from gateway.protocol.cursors import Cursor
from gateway.protocol.events import Delta
from gateway.protocol.messages import parse_accepted
from gateway.protocol.recipients import RecipientRule
from gateway.protocol.subscriptions import UNFILTERED, Filter
from gateway.protocol.tokens import Identity
from gateway.routing.audiences.cache import Audiences
from gateway.routing.audiences.listener import Listener, frozen
from gateway.routing.audiences.roster import Roster
from gateway.routing.catchup.ranges import ReplayRange, route_page
from gateway.routing.order.access import AccessUpdates
from gateway.routing.order.lobby import Lobby
from gateway.routing.order.lookups import Lookups
from gateway.routing.settings import RoutingSettings
from gateway.sockets.writer import Writer

USERS = [f"user-{index}" for index in range(6)]
TEAMS = [f"{kind}:{number}" for kind, number in product("ab", range(20))]
PUBLIC = {"a:0", "b:0"}
TABS = None, "left", "right"


def plain(payload):
    return payload.json


def padded(payload):
    return payload.json + b" "


class Client:
    """Stands in for a session. `user` is None for one that has none."""

    def __init__(self, user, tab, filter, encode):
        self.user, self.tab, self.filter, self.encode = user, tab, filter, encode
        self.identity = Identity("acme", user or "", 0, 0)
        self.frames = []

    def take(self):
        taken = [*map(json.loads, self.frames)]
        self.frames.clear()
        return taken


def finish(steps):
    try:
        while True:
            next(steps)
    except StopIteration as stop:
        return stop.value


class World:
    def __init__(self, seed):
        self.random = pick = random.Random(seed)
        self.reads = {user: set(pick.sample(TEAMS, pick.choice([2, 20, 38]))) for user in USERS} | {None: PUBLIC}
        self.writes = defaultdict(set)
        self.log, self.deltas = [], []
        """Each message with who read what at the time, and each gain or loss with the seq before it."""
        self.fanout = Writer(10**9).for_tenant()
        self.fanout.active = True  # so the frames stay in their queues
        self.roster = Roster()
        self.audiences = Audiences(None, self.roster, pick.choice([0, 5, 100]), self.fanout.audience, None)
        self.access = AccessUpdates(
            self.audiences, Lookups(Lobby(), None, self.roster, None, RoutingSettings()), self.fanout, lambda *_: 0
        )

    def hears(self, client):
        return client.filter.select(self.reads[client.user])

    def owed(self, client, message, teams):
        """The team under which the client gets the message, in a list that is empty if it does not."""
        if client.user in message.exclude or (message.tab and (client.tab != message.tab or not client.user)):
            return []
        direct = [None] if client.user and (message.all or client.user in message.users) else []
        return [*(team for team in message.teams if team in teams), *direct][:1]

    def some_filter(self):
        prefixes = self.random.choice([(), (), ("a:",), ("b:1",)])
        return Filter(frozenset(self.random.sample(TEAMS, 6)), prefixes)

    def some_teams(self):
        return self.random.sample(self.random.choice([TEAMS, TEAMS[:4]]), self.random.randint(1, 4))

    def connect(self):
        pick = self.random
        user, filter = pick.choice([*USERS, None]), pick.choice([UNFILTERED, self.some_filter()])
        client = Client(user, pick.choice(TABS), filter, pick.choice([plain, padded]))
        teams = self.hears(client)
        index = USERS.index(user) if user else None
        listener = Listener(client, index, filter, frozen(teams), frozen(teams & self.writes[user]))
        self.roster.add(listener)
        self.audiences.add(listener)

    def close(self):
        if len(self.roster.listeners) > 8:
            self.audiences.departed.append(self.roster.remove(self.random.choice([*self.roster.sockets])))
            finish(self.audiences._between_departures(()))

    def resubscribe(self):
        listener, other = self.random.choice([*self.roster.listeners.values()]), self.some_filter()
        if (client := listener.socket).filter is UNFILTERED:
            return
        if self.random.random() < 0.5:
            client.filter -= other
            listener.unsubscribe(other, self.audiences)
        else:
            before, readable = self.hears(client), other.select(self.reads[client.user])
            client.filter |= other
            new = listener.subscribe(other, readable, readable & self.writes[client.user], self.audiences)
            assert new == self.hears(client) - before

    def change_access(self):
        """One script, whose deltas may undo each other."""
        before = {client: (self.hears(client), set(self.writes[client.user])) for client in self.roster.sockets}
        deltas = []
        for _ in range(self.random.randint(1, 6)):
            kind = self.random.choice(["gained", "lost", "writable"])
            for team in self.some_teams():
                users = [
                    user for user in self.random.sample(USERS, 3) if (team in self.reads[user]) != (kind == "gained")
                ]
                for user in users:
                    if kind == "lost":
                        self.reads[user].remove(team)
                        self.writes[user].discard(team)
                    else:
                        (self.reads if kind == "gained" else self.writes)[user].add(team)
                deltas += [self.delta(kind, team, users)] if users else []
        self.deltas += [(len(self.log), delta) for delta in deltas if delta.kind != "writable"]
        finish(self.access.apply(deltas))
        for client, (heard, wrote) in before.items():
            hears, writes = self.hears(client), self.writes[client.user]
            told = {"granted": hears - heard, "revoked": heard - hears}
            told |= {"writable": (writes - wrote) & hears, "read_only": (wrote - writes) & hears}
            got = [{name: set(frame.get(name, ())) for name in told} for frame in client.take()]
            assert got == ([told] if any(told.values()) else [])

    def delta(self, kind, team, users):
        if self.random.random() < 0.5:
            return Delta(kind, [team], " ".join(str(USERS.index(user)) for user in users), msgspec.Raw())
        bits = bitarray([user in users for user in USERS], endian="big")
        return Delta(kind, [team], "", msgspec.Raw(b"\xa1" + bits.tobytes()))

    def publish(self):
        pick = self.random
        fields = {"data": len(self.log) + 1, "teams": pick.choice([self.some_teams(), pick.sample(TEAMS, 12), []])}
        extras = {"users": pick.sample(USERS, 2), "exclude": pick.sample(USERS, 2), "all": True, "tab": "left"}
        fields |= {name: value for name, value in extras.items() if pick.random() < 0.2}
        message = parse_accepted(json.dumps(fields))
        self.log.append((message, {user: set(teams) for user, teams in self.reads.items()}))

        for team in self.audiences.find_missing(message.teams):
            # Redis is ahead of the pipeline, so it may name anyone.
            self.audiences.remember(team, pick.sample(range(len(USERS)), pick.randint(0, len(USERS))))
        rule = RecipientRule(self.audiences.of, self.roster, self.audiences.segments.narrow)
        for team, sockets, skipped in rule.of_one_target(message) or finish(rule.unite(message)):
            self.fanout.broadcast(sockets, frames.message(message, team), skipped)
        self.audiences.trim()
        for client in self.roster.sockets:
            assert [frame.get("team") for frame in client.take()] == self.owed(client, message, self.hears(client))

    def run(self):
        for _ in range(12):
            self.connect()
        steps = self.connect, self.close, self.resubscribe, self.change_access, self.publish
        for step in self.random.choices(steps, [1, 1, 1, 2, 4], k=150):
            step()
            for client, listener in self.roster.listeners.items():
                hears = self.hears(client)
                assert (set(listener.teams), set(listener.writable)) == (hears, hears & self.writes[client.user])


@pytest.mark.parametrize("seed", range(12))
async def test_live_sockets_hear_and_are_told_what_the_model_says(seed):
    World(seed).run()


@pytest.mark.parametrize("seed", range(12))
async def test_a_replay_gives_what_a_socket_could_read_both_then_and_now(seed):
    world = World(seed)
    world.run()
    ranges, end = [], Cursor("", len(world.log), "")
    for listener in world.roster.listeners.values():
        start = Cursor("", world.random.randrange(end.seq), "")
        ranges.append(owed := ReplayRange(listener, start, end, listener.teams, None))
        owed.history += [entry for entry in world.deltas if entry[1].among({listener.index} - {None})]

    payloads, messages = defaultdict(list), [message for message, _ in world.log]
    for first in range(0, end.seq, 10):
        page = messages[first : first + 10]
        finish(route_page(world.roster, world.audiences.segments, ranges, first + 1, page, payloads))

    for owed in ranges:
        client = owed.listener.socket
        expected = [
            (seq, team)
            for seq, (message, reads) in enumerate(world.log, 1)
            for team in world.owed(client, message, reads[client.user] & world.hears(client))
            if seq > owed.start.seq
        ]
        replayed = [json.loads(payload.json) for payload in payloads[client]]
        assert [(frame["data"], frame.get("team")) for frame in replayed] == expected
    assert sum(map(len, payloads.values())) > 20
