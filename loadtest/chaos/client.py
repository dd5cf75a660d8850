"""A client that keeps coming back, to any node and on either transport, with the last cursor that it saw."""

import asyncio
import itertools
from collections import deque
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, suppress
from random import Random
from time import monotonic

from gateway import create_token
from loadtest.chaos.access import PREFIXES, TEAMS
from loadtest.chaos.entries import Entries
from loadtest.chaos.history import MESSAGE_OPS, History, Request, Transcript, Visit
from loadtest.chaos.items import Observed
from loadtest.generator.connections import UNFILTERED, Closed, Connection, Filter, Frame, open_socket, open_stream
from loadtest.harness.gateway_process import SECRET

STAYS = (0.05, 0.5, 2, 5, 20)
ABSENCES = (0.02, 0.1, 0.3, 3)
STREAM_SHARE = 0.3


class Client:
    def __init__(
        self, tenant: str, transcript: Transcript, filter: Filter, ports: Sequence[int], random: Random
    ) -> None:
        self.transcript = transcript
        self.restless = True
        """Whether the client leaves, subscribes, enters and observes teams at random. It stops when the run settles."""
        self.latest = -1
        """The number of the last message received."""
        self.entries = Entries()
        self.observed = Observed()
        self._tenant = tenant
        self._filter = filter
        self._ports = ports
        self._random = random
        self._cursor: str | None = None
        self._recent: deque[Frame] = deque(maxlen=30)
        """Durable messages, from whose cursors a subscription can catch up."""
        self._connection: Connection | None = None
        self._refs = itertools.count()
        self._answers: dict[int, asyncio.Future[Frame]] = {}

    @property
    def is_connected(self) -> bool:
        return self._connection is not None

    async def run(self) -> None:
        random = self._random
        while True:
            visit = Visit(random.randrange(len(self._ports)), monotonic(), self._filter, random.random() < STREAM_SHARE)
            with suppress(OSError):
                await self._visit(visit)
            await asyncio.sleep(random.random() * random.choice(ABSENCES) if self.restless else 0.05)

    async def request(self, frame: Frame, ref: int | None = None) -> Frame:
        """Waits for ever if no answer comes."""
        if not self._connection:
            raise Closed(None)
        ref = next(self._refs) if ref is None else ref
        answer = self._answers[ref] = asyncio.Future[Frame]()
        try:
            return await self._connection.send(frame | {"ref": ref}) or await answer
        finally:
            del self._answers[ref]

    def _open(self, visit: Visit) -> AbstractAsyncContextManager[Connection]:
        token = create_token(SECRET, self._tenant, self.transcript.user, lifetime=86400)
        login = self._ports[visit.node], token, self._cursor, self.transcript.tab, visit.filter
        return open_stream(*login, lambda: self._random.choice(self._ports)) if visit.is_stream else open_socket(*login)

    async def _visit(self, visit: Visit) -> None:
        leaves_at = monotonic() + self._random.random() * self._random.choice(STAYS)
        async with self._open(visit) as connection:
            if (first := await connection.receive()).get("reason") == "revoked":
                return  # the token is refused, and the socket about to be closed
            self._note(visit, first)
            self.transcript.visits.append(visit)
            self._connection = connection
            asking = asyncio.create_task(self._keep_asking(visit))
            try:
                while not self.restless or monotonic() < leaves_at:
                    self._note(visit, await connection.receive())
            except Closed as closed:
                visit.dropped = monotonic(), closed.code
            finally:
                self._connection = None
                self.entries.clear()
                self.observed.clear()
                asking.cancel()

    async def _keep_asking(self, visit: Visit) -> None:
        """One request at a time, and none after one whose outcome is unknown."""
        draws = [self._draw_observation, *[self._draw_subscription] * (visit.filter != UNFILTERED)]
        draws += [self._draw_entry] * bool(self.transcript.tab)

        async def ask(request: Request) -> None:
            visit.requests[ref := next(self._refs)] = request
            await self.request(request.frame, ref)

        with suppress(Closed):
            for team in visit.frames[0][1]["teams"]:
                await ask(Request(monotonic(), {"op": "observe", "team": team}))
            while True:
                await asyncio.sleep(self._random.uniform(0, 1 / len(draws)))
                if self.restless:
                    await ask(self._random.choice(draws)())

    def _draw_subscription(self) -> Request:
        random = self._random
        names = {"teams": random.sample(TEAMS, 2)} if random.random() < 0.7 else {"prefixes": [random.choice(PREFIXES)]}
        if random.random() < 0.5:
            return Request(monotonic(), {"op": "unsubscribe", **names})
        if self._recent and random.random() < 0.7:
            last = random.choice(self._recent)
            return Request(monotonic(), {"op": "subscribe", **names, "cursor": last["cursor"]}, last["data"]["number"])
        return Request(monotonic(), {"op": "subscribe", **names})

    def _draw_entry(self) -> Request:
        team = self._random.choice(TEAMS)
        state = {"of": [self._tenant, team, self.transcript.user, self.transcript.tab], "number": next(self._refs)}
        frame = {"op": "enter", "state": state} if self._random.random() < 0.8 else {"op": "exit"}
        return Request(monotonic(), {**frame, "team": team})

    def _draw_observation(self) -> Request:
        team = self._random.choice(TEAMS)
        return Request(monotonic(), {"op": "unobserve" if team in self.observed else "observe", "team": team})

    def _note(self, visit: Visit, frame: Frame) -> None:
        visit.frames.append((monotonic(), frame))
        self._cursor = frame.get("cursor", self._cursor)
        self.entries.note(frame, request := visit.requests.get(frame.get("ref", -1)))
        self.observed.note(frame, request)
        if frame["op"] in MESSAGE_OPS and "position" not in frame:
            self.latest = frame["data"]["number"]
            self._recent += [frame] * ("cursor" in frame)
        elif request and frame["op"] == "ok":
            self._filter = self._filter.after(request.frame)
        if (answer := self._answers.get(frame.get("ref", -1))) and not answer.done():
            answer.set_result(frame)


async def try_revoked_tokens(history: History, ports: Sequence[int], random: Random) -> None:
    """Keeps presenting the old tokens of the users who were disconnected last, and notes each that is welcomed."""
    while True:
        await asyncio.sleep(0.1)
        if history.disconnects:
            disconnect, opened = random.choice(history.disconnects[-3:]), monotonic()
            with suppress(OSError):
                async with open_socket(random.choice(ports), disconnect.token) as connection:
                    if (await connection.receive())["op"] == "welcome":
                        history.readmissions.append((disconnect, opened))
