"""A tenant whose access lives in PostgreSQL, and whose sockets stay. Each must get exactly what a model says."""

import asyncio
import itertools
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from random import Random
from time import monotonic
from typing import Any

from aiohttp import web

from gateway import Client, Tenant, create_token
from loadtest.chaos.history import Items
from loadtest.chaos.items import fold
from loadtest.generator.connections import UNFILTERED, Connection, Filter, Frame, open_socket, open_stream
from loadtest.outbox.history import Link
from loadtest.outbox.writers import QUERIES, SET_LINK, report
from loadtest.outbox.writers import Connection as Database
from loadtest.soak.events import EventChecker
from loadtest.soak.tally import PATIENCE_SECONDS, Tally

TENANT = "followed"
USERS, GROUPS, TEAMS = [f"u{number}" for number in range(9)], ["g1", "g2"], ["t1", "t2", "t3"]
LOBBY = "lobby"
"""A team in which all may always write."""
PUBLIC = "public:status"
AMPLE_QUOTA = {"sockets": 1_000_000, "messages_per_second": 100_000}
"""Every tenant has it, so that all is counted and nothing refused."""
PADDING = "long enough to be compressed " * 50
VERDICTS = ("allow", "rewrite", "exclude", "refuse")
FOLLOWER_OPTIONS = (
    *("--members", QUERIES["members"], "--direct", QUERIES["direct"]),
    *("--grants", f"SELECT *, b = '{LOBBY}' FROM ({QUERIES['grants']}) grants"),
)

_LINKS: list[Link] = [
    *(("members", user, group) for user in USERS for group in GROUPS),
    *(("grants", group, team) for group in GROUPS for team in TEAMS),
    *(("direct", team, user) for team in TEAMS for user in USERS[::2]),
]


def approve(send: dict[str, Any]) -> web.Response:
    """Gives the verdict that the message asks for."""
    match send["data"]:
        case {"verdict": "rewrite", "number": number}:
            return web.json_response({"data": {"number": number}})
        case {"verdict": "exclude"}:
            return web.json_response({"exclude": USERS[:2]})
        case {"verdict": "refuse"}:
            return web.json_response({"message": "Refused."}, status=403)
    return web.json_response({})


@dataclass(eq=False)
class Resident:
    user: str
    tab: str
    filter: Filter
    is_stream: bool
    """An event stream never confirms a delivery."""
    connection: Connection
    teams: set[str]
    """As its `welcome` and `access` frames have it."""
    messages: list[object] = field(default_factory=list)
    """The data of those that have not been checked."""
    items: dict[str, Items] = field(default_factory=dict)
    """Of the teams that it observes."""


Feature = Callable[["Residents", int], Awaitable[None]]
"""Takes a number that is new."""


class Residents:
    def __init__(self, tenant: Tenant, database: Database, events: EventChecker, tally: Tally, random: Random) -> None:
        self.tenant = tenant
        self.all: list[Resident] = []
        self._database, self._events, self._tally, self.random = database, events, tally, random
        self._links = set(random.sample(_LINKS, len(_LINKS) // 2))
        self._numbers = itertools.count()
        self._port, self._secret = 0, ""

    async def prepare(self) -> None:
        for link in *self._links, ("grants", "all", LOBBY), *(("members", user, "all") for user in USERS):
            await self._database.execute(SET_LINK, (TENANT, *link, True))
        await self._database.commit()

    @asynccontextmanager
    async def connected(self, port: int, secret: str) -> AsyncIterator[int]:
        """Gives the number of sockets. Some users get two, and the last ones none."""
        self._port, self._secret = port, secret
        async with AsyncExitStack() as stack:
            for number, user in enumerate([*USERS[:-2], *USERS[:3]]):
                tab, is_stream = "ab"[number % 2], number % 3 == 2
                filter = Filter(frozenset({LOBBY}), frozenset(TEAMS[:2])) if number % 4 == 1 else UNFILTERED
                login = port, create_token(secret, TENANT, user, lifetime=7 * 86400), None, tab, filter
                opening = open_stream(*login, lambda: port) if is_stream else open_socket(*login)
                connection = await stack.enter_async_context(opening)
                teams = set((await connection.receive())["teams"])
                self.all.append(Resident(user, tab, filter, is_stream, connection, teams))
            yield len(self.all)

    async def run(self, seconds: float, rate: float, features: Sequence[Feature]) -> None:
        """One round at a time, because a refresh may take effect ahead of the messages that wait."""
        began = monotonic()
        for number in range(max(1, round(seconds * rate))):
            await asyncio.sleep(began + number / rate - monotonic())
            async with asyncio.timeout(PATIENCE_SECONDS):
                await self._transact()
                await self._send()
                feature = features[self._tally.checked["transactions"] % len(features)]
                await feature(self, next(self._numbers))
                self._tally.checked[feature.__name__] += 1
            if monotonic() > began + seconds:
                break

    async def call(self, function: str, *arguments: object) -> None:
        """Of SQL, for this tenant, and commits."""
        values = [TENANT, *(json.dumps(each) if isinstance(each, dict) else each for each in arguments)]
        await self._database.execute(f"SELECT gateway.{function}({', '.join(['%s'] * len(values))})", values)
        await self._database.commit()

    async def ask(self, resident: Resident, op: str, **fields: Any) -> Frame:
        answer = await resident.connection.send({"op": op, "ref": (ref := next(self._numbers)), **fields})
        while not answer or answer.get("ref") != ref:
            answer = await self._receive(resident)
        if "items" in answer:
            resident.items[fields["team"]] = fold({}, answer)
        return answer

    async def check(self, what: str, data: object = None, hearers: Sequence[Resident] = ()) -> None:
        """Since the last check, just the `hearers` must have got one message, with this data."""
        await self.call("publish", {"all": True, "data": (end := next(self._numbers))})
        await self._check(what, data, hearers, end)

    async def replay(self, user: str, cursor: str) -> list[object]:
        """The data that a new socket gets from the cursor on."""
        await self.call("publish", {"all": True, "data": (end := next(self._numbers))})
        await self._check("the end of a replay", None, (), end)
        async with open_socket(self._port, create_token(self._secret, TENANT, user), cursor) as connection:
            newcomer = Resident(user, "", UNFILTERED, False, connection, set())
            while end not in newcomer.messages:
                await self._receive(newcomer)
            await connection.close()
        return newcomer.messages

    def visitor(self) -> Client:
        return Client(f"ws://127.0.0.1:{self._port}/ws", tenant=TENANT, subscribe={"teams": [PUBLIC, LOBBY]})

    def expect(self, condition: bool, fault: str) -> None:
        self._tally.fail(fault, not condition)

    def hearers(self, team: str) -> list[Resident]:
        return [each for each in self.all if team in self._heard_by(each)]

    async def _transact(self) -> None:
        """Changes access and publishes, after a transaction that does the same and is rolled back."""
        random, database = self.random, self._database
        for commits in False, True:
            link, team, tab = random.choice(_LINKS), random.choice(TEAMS), random.choice((None, None, "a"))
            data = {"number": (number := next(self._numbers)), "text": PADDING}
            await database.execute(SET_LINK, (TENANT, *link, link not in self._links))
            await report(database, TENANT, link, link not in self._links, random)
            message = {"teams": [team], "tab": tab, "notify_offline": True, "data": data}
            for each in message, {"all": True, "data": number}:
                await database.execute("SELECT gateway.publish(%s, %s)", (TENANT, json.dumps(each)))
            if commits:
                self._links ^= {link}
                readers = [user for user in USERS if team in self.teams_of(user)]
                hearers = [each for each in self.hearers(team) if tab in (None, each.tab)]
                confirming = {each.user for each in hearers if not each.is_stream}
                self._events.expect("missed", number, set(readers) - confirming)
            await (database.commit if commits else database.rollback)()
        await self._check("a message from PostgreSQL", data, hearers, number)
        self._tally.fail("wrong teams after a change", sum(self._heard_by(r) != r.teams for r in self.all))
        self._tally.checked["transactions"] += 1

    async def _send(self) -> None:
        sender, number = self.random.choice(self.all), next(self._numbers)
        verdict = VERDICTS[self._tally.checked["approvals"] % len(VERDICTS)]
        data = {"number": number, "verdict": verdict, "text": PADDING}
        self._events.expect("send", number, [sender.user] * (verdict != "refuse"))
        answer = await self.ask(sender, "send", teams=[LOBBY], data=data)
        if answer.get("code", "ok") != ("forbidden" if verdict == "refuse" else "ok"):
            self._tally.fail(f"the verdict {verdict} was answered with {answer.get('code', 'ok')}")
        left_out = {"refuse": USERS, "exclude": USERS[:2]}.get(verdict, [])
        hearers = [each for each in self.all if each.user not in left_out]
        owed = {"number": number} if verdict == "rewrite" else data
        await self.check(f"a send with the verdict {verdict}", owed, hearers)
        self._tally.checked["approvals"] += 1

    async def _check(self, what: str, data: object, hearers: Sequence[Resident], end: int) -> None:
        """Reads each socket up to the message to all whose data is `end`."""
        for resident in self.all:
            while end not in resident.messages:
                await self._receive(resident)
            if resident.messages != [*[data] * (resident in hearers), end]:
                self._tally.fail(f"{what} was lost, changed, repeated or delivered wrongly")
            resident.messages.clear()

    async def _receive(self, resident: Resident) -> Frame:
        frame = await resident.connection.receive()
        if frame["op"] == "access":
            resident.teams = resident.teams - set(frame["revoked"]) | set(frame["granted"])
            resident.items = {team: items for team, items in resident.items.items() if team not in frame["revoked"]}
        elif frame["op"] == "items" and frame["team"] in resident.items:
            fold(resident.items[frame["team"]], frame)
        elif frame["op"] == "items":
            self._tally.fail("items came to a socket that does not observe their team")
        elif frame["op"] == "retracted":
            resident.messages.append({"retracted": frame["id"]})
        elif frame["op"] == "gap":
            self._tally.fail(f"a gap ({frame['reason']})")
        elif "data" in frame:
            resident.messages.append(frame["data"])
        return frame

    def teams_of(self, user: str) -> set[str]:
        groups = [group for group in GROUPS if ("members", user, group) in self._links]
        ways = {team: {("direct", team, user), *(("grants", group, team) for group in groups)} for team in TEAMS}
        return {LOBBY, *(team for team in TEAMS if ways[team] & self._links)}

    def _heard_by(self, resident: Resident) -> set[str]:
        return resident.filter.select(self.teams_of(resident.user))
