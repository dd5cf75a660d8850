"""Delivery, replay and withdrawal under random operations that overlap in time, judged by a plain model."""

import asyncio
import json
import random
from dataclasses import dataclass, field
from itertools import pairwise, product
from math import inf

import pytest

from gateway import Raw

USERS = [f"user-{number}" for number in range(6)]
GROUPS = [f"group-{number}" for number in range(3)]
PUBLIC = ["public:0", "public:1"]
TEAMS = ["team-0", "team-1", "team-2", *PUBLIC]
AUTHORS = ["author-0", "author-1"]
WORKERS = 8
STEPS = 120


class Access:
    """Who surely and who possibly could read what, at each tick. An edge is in doubt while a call changes it."""

    def __init__(self):
        self.edges, self.in_doubt = set(), set()
        self.history = [(set(), set())]

    def tick(self):
        self.history.append((self._readers(self.edges - self.in_doubt), self._readers(self.edges | self.in_doubt)))
        return len(self.history) - 1

    def surely(self, user, teams, since, until):
        return any(all((user, team) in sure for sure, _ in self.history[since : until + 1]) for team in teams)

    def possibly(self, user, team, since, until):
        return any((user, team) in possible for _, possible in self.history[since : until + 1])

    @staticmethod
    def _readers(edges):
        return {(u, t) for u, g, t in product(USERS, GROUPS, TEAMS) if (g, u) in edges and (g, t) in edges}


@dataclass
class Published:
    teams: list
    users: list
    exclude: list
    data: bytes
    began: int
    ended: int = 0
    is_logged: bool = False
    author: str | None = None
    withdrawing: float = inf
    withdrawn: float = inf
    """The ticks at which the first call that withdraws it began, and returned."""


@dataclass
class Tab:
    user: str
    peer: object
    welcomed: int
    teams: set
    received: list = field(default_factory=list)
    """Message number, team and tick."""


class Run:
    def __init__(self, seed, tenant, nodes, connect, visit, redis):
        self.random, self.tenant, self.nodes, self.connect, self.redis = (
            random.Random(seed),
            tenant,
            nodes,
            connect,
            redis,
        )
        self.access = Access()
        self.open_visit, self.visitors = visit, []
        self.messages, self.open, self.tabs = [], [], []
        self.retractions, self.replays = {}, []
        """The number of each announcement, by the id that it names; and what each replay gave."""

    async def work(self):
        for _ in range(STEPS):
            steps = {self.change: 4, self.publish: 8, self.arrive: 1.3, self.depart: 1}
            steps |= {self.retract: 0.7, self.erase: 0.1, self.replay: 0.2, self.visit: 0.2}
            [step] = self.random.choices([*steps], [*steps.values()])
            await step()

    async def change(self):
        group, other = edge = self.random.choice(GROUPS), self.random.choice(USERS + TEAMS)
        if edge in self.access.in_doubt:
            return
        add, remove = ("join", "leave") if other in USERS else ("grant", "revoke")
        adding = self.random.random() < 0.5
        self.access.in_doubt.add(edge)
        self.access.tick()
        await getattr(self.tenant, add if adding else remove)(group, [other])
        (self.access.edges.add if adding else self.access.edges.discard)(edge)
        self.access.in_doubt.remove(edge)
        self.access.tick()

    async def publish(self):
        pick, number = self.random, len(self.messages)
        targets = {
            "teams": pick.sample(TEAMS, pick.choice([1, 1, 2, 3])),
            "users": pick.sample(USERS, pick.choice([0, 0, 0, 1])),
            "exclude": pick.sample(USERS, pick.choice([0, 0, 0, 2])),
        }
        data = b'[%d , %d.10, "%b"]' % (number, pick.getrandbits(80), "é".encode() * pick.randrange(200))
        self.messages.append(message := Published(**targets, data=data, began=self.access.tick()))
        if pick.random() < 0.3:
            payload = json.dumps(targets).encode()[:-1] + b',"data":%b}' % data
            await asyncio.to_thread(self.redis.execute_command, "SPUBLISH", f"messages:{{{self.tenant.name}}}", payload)
        else:
            message.is_logged, message.author = pick.random() < 0.7, pick.choice([None, None, *AUTHORS])
            await self.tenant.publish(Raw(data), **targets, durable=message.is_logged, id=number, author=message.author)
        message.ended = self.access.tick()

    async def retract(self):
        """Only messages without an author, so that no erasing takes one first."""
        logged = [n for n, m in enumerate(self.messages) if m.is_logged and m.ended and m.data and not m.author]
        if kept := [number for number in logged if str(number) not in self.retractions]:
            message = self.messages[number := self.random.choice(kept)]
            self.retractions[str(number)], message.withdrawing = len(self.messages), self.access.tick()
            told = Published(message.teams, message.users, message.exclude, b"", message.withdrawing, is_logged=True)
            self.messages.append(told)
            assert await self.tenant.retract(number)
            message.withdrawn = told.ended = self.access.tick()

    async def erase(self):
        author, began = self.random.choice(AUTHORS), self.access.tick()
        await self.tenant.erase_user(author)
        ended = self.access.tick()
        for message in (each for each in self.messages if each.author == author):
            message.withdrawing = min(message.withdrawing, began)
            if 0 < message.ended < began:
                message.withdrawn = min(message.withdrawn, ended)

    async def replay(self):
        """From the start, for a user who reads all teams."""
        began = self.access.tick()
        peer = await self.connect(self.random.choice(self.nodes), self.tenant, "auditor", self.start)
        frames = [frame for frame in await peer.frames(self.tenant) if "cursor" in frame]
        self.replays.append((began, [*map(self.number_in, frames)], self.access.tick()))
        peer.abort()

    def number_in(self, frame):
        return self.retractions[frame["id"]] if frame["op"] == "retracted" else frame["data"][0]

    async def arrive(self):
        user = self.random.choice(USERS)
        peer = await self.connect(self.random.choice(self.nodes), self.tenant, user)
        tab = Tab(user, peer, self.access.tick(), set(peer.welcome["teams"]))
        self.tabs.append(tab)
        self.open.append((tab, asyncio.create_task(self.read(tab))))

    async def visit(self):
        """Asks for any teams, by name and by prefix, and perhaps for all that they have had."""
        pick, cursor = self.random, self.random.choice([None, self.start])
        named = {pick.choice(PUBLIC), *pick.sample(TEAMS, 2)}
        prefixes = pick.sample(["", "team-", "public:"], pick.randrange(3))
        began = self.access.tick()
        peer = await self.open_visit(pick.choice(self.nodes), self.tenant, *named, prefixes=prefixes, cursor=cursor)
        assert {*peer.welcome["teams"]} == named & {*PUBLIC}
        tab = Tab(None, peer, self.access.tick(), named & {*PUBLIC})
        self.visitors.append((tab, began if cursor else None, asyncio.create_task(self.read(tab))))

    async def depart(self):
        if self.open:
            tab, reader = self.open.pop(self.random.randrange(len(self.open)))
            if reader.done():
                reader.result()
            reader.cancel()
            if self.random.random() < 0.5:
                await tab.peer.socket.send(b"a binary frame, which makes the gateway close it")
            else:
                tab.peer.abort()

    async def read(self, tab):
        while True:
            text = await tab.peer.socket.recv(decode=False)
            frame = json.loads(text)
            assert tab.user or frame["op"] == "pong" or (frame["team"] in PUBLIC and b"team-" not in text)
            if frame["op"] == "access":
                assert tab.teams.isdisjoint(frame["granted"]) and tab.teams.issuperset(frame["revoked"])
                tab.teams = tab.teams.union(frame["granted"]).difference(frame["revoked"])
            elif frame["op"] != "pong":
                if frame.get("data") == "end":
                    return
                data = self.messages[number := self.number_in(frame)].data
                assert text.endswith(b'"data":%b}' % data) if data else "data" not in frame
                assert frame.get("team") in {None, *tab.teams}
                tab.received.append((number, frame.get("team"), self.access.tick()))

    def check(self, tab, order, stayed):
        """Returns how many deliveries the tab was owed for certain."""
        places = [order[number] for number, _, _ in tab.received]
        assert places == sorted(set(places)), "repeated or out of order"
        for number, team, tick in tab.received:
            message = self.messages[number]
            assert tab.user not in message.exclude
            if team is None:
                assert tab.user in message.users
            else:
                assert team in message.teams and self.access.possibly(tab.user, team, message.began, tick)
            earlier = message.teams[: message.teams.index(team)] if team else message.teams
            assert not self.access.surely(tab.user, earlier, message.began, tick)

        owed, got = 0, {number for number, _, _ in tab.received}
        for number, message in enumerate(self.messages):
            # Its delivery was over by the time that it or a later message arrived.
            later = [tick for other, _, tick in tab.received if order[other] >= order[number]]
            if message.began < tab.welcomed or tab.user in message.exclude or not (later or stayed):
                continue
            until = later[0] if later else len(self.access.history)
            if tab.user in message.users or self.access.surely(tab.user, message.teams, message.began, until):
                assert number in got
                owed += 1
        return owed

    def check_visitor(self, tab, order, resumed_at):
        """Returns how many messages it was owed. It stays to the end, so it must have them all."""
        numbers = [number for number, _, _ in tab.received]
        for number, team, _ in tab.received:
            assert team == next(team for team in self.messages[number].teams if team in tab.teams)
        heard = {number: each for number, each in enumerate(self.messages) if tab.teams.intersection(each.teams)}
        owed = {number for number, message in heard.items() if message.began > tab.welcomed}
        if resumed_at:
            logged = {number: message for number, message in heard.items() if message.is_logged}
            owed |= {number for number, message in logged.items() if message.withdrawing == inf}
            assert not any(logged[number].withdrawn < resumed_at for number in logged.keys() & numbers)
        assert numbers == sorted(set(numbers), key=order.get) and owed.issubset(numbers)
        return len(owed)

    def check_replay(self, order, began, numbers, ended):
        """Returns how many messages it had to leave out."""
        assert numbers == sorted(got := set(numbers), key=order.get)
        gone = {number for number, message in enumerate(self.messages) if message.withdrawn < began}
        owed = {n for n, m in enumerate(self.messages) if m.is_logged and m.ended < began and m.withdrawing > ended}
        assert owed <= got and gone.isdisjoint(got)
        return len(gone)


@pytest.mark.parametrize("seed", range(3))
async def test_overlapping_operations_keep_the_promises(seed, shared_redis, acme, node, other_node, connect, visit):
    run = Run(seed, acme, [node, other_node], connect, visit, shared_redis.client)
    await acme.join("observers", ["observer", "auditor"])
    await acme.grant("observers", TEAMS)
    observer = await connect(node, acme, "observer")
    run.start = await acme.cursor()

    await asyncio.gather(*(run.work() for _ in range(WORKERS)))
    await run.replay()
    await run.visit()
    numbers = [*map(run.number_in, await observer.frames(acme))]
    await acme.publish("end", all=True, teams=PUBLIC)
    await asyncio.gather(*(reader for *_, reader in run.open + run.visitors))

    assert sorted(numbers) == [*range(len(run.messages))]
    for first, second in pairwise(numbers):
        assert run.messages[second].ended > run.messages[first].began
    order = {number: place for place, number in enumerate(numbers)}
    assert sum(run.check_replay(order, *replay) for replay in run.replays) > 20
    assert sum(run.check_visitor(tab, order, resumed_at) for tab, resumed_at, _ in run.visitors) > 100
    stayed = [tab for tab, _ in run.open]
    assert sum(run.check(tab, order, any(tab is other for other in stayed)) for tab in run.tabs) > 100
    for tab in stayed:
        assert tab.teams == {team for user, team in run.access.history[-1][0] if user == tab.user}
