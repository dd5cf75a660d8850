"""A tenant's writer and its clients."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from inspect import isawaitable
from itertools import cycle
from random import Random
from time import monotonic

from gateway import Backend, Unavailable
from loadtest.chaos.access import PREFIXES, TABS, TEAMS, USERS
from loadtest.chaos.client import Client, try_revoked_tokens
from loadtest.chaos.entries import find_untruth
from loadtest.chaos.history import History, Transcript
from loadtest.chaos.items import stored_items
from loadtest.chaos.writer import Writer
from loadtest.generator.connections import UNFILTERED, Filter

LOG_MESSAGES = {"acme": None, "globex": None, "initech": 150}  # one log is short enough for cursors to expire
CLIENTS = [*USERS[:-2], *USERS[:3]]  # some users have two, and some none
RECOVERY_SECONDS = 30

Outcome = bool | str
"""True, or what has not come about."""


class Stuck(Exception):
    """The deployment did not recover."""


class Traffic:
    def __init__(
        self, backend: Backend, tenant: str, ports: Sequence[int], seed: int, tasks: asyncio.TaskGroup
    ) -> None:
        self.history = History(
            tenant, LOG_MESSAGES[tenant], transcripts=[*map(Transcript, CLIENTS, cycle([*TABS, None]))]
        )
        filters = cycle([UNFILTERED, Filter(), UNFILTERED, Filter(prefixes=frozenset(PREFIXES[:1]))])
        self._clients = [
            Client(tenant, transcript, next(filters), ports, Random(f"{seed} {tenant} {number}"))
            for number, transcript in enumerate(self.history.transcripts)
        ]
        self._writer = Writer(backend, self.history, self._clients, Random(f"{seed} {tenant}"))
        self._ports, self._random, self._tasks = ports, Random(seed), tasks
        self._writing = tasks.create_task(self._writer.run())
        self._reading = self._start_reading()

    async def start(self) -> None:
        await self._until(lambda: all(each.visits for each in self.history.transcripts) or "not all were welcomed")

    async def progress(self, steps: int) -> None:
        goal = self._writer.step + steps
        while self._writer.step < goal:
            await self._await_step_after(self._writer.step)

    @asynccontextmanager
    async def without_sockets(self) -> AsyncIterator[None]:
        self._stop_reading()
        await self.progress(30)
        yield
        await self.progress(30)
        self._reading = self._start_reading()

    async def settle(self) -> None:
        """Stops the traffic. The teams must open, the clients catch up, and presence and items become true."""
        writer, history, clients = self._writer, self.history, self._clients
        writer.stopping = True
        for client in clients:
            client.restless = False

        async def all_caught_up() -> Outcome:
            await writer.publish("durable", [{"teams": [], "all": True}])
            return all(client.latest >= end for client in clients) or "not all clients caught up"

        async def presence_is_true() -> Outcome:
            online = set((await writer.tenant.recipients(all=True)).online) - {
                each.user for each in history.disconnects
            }
            return online == set(CLIENTS) or f"presence was wrong about {online ^ set(CLIENTS)}"

        async def entries_are_true() -> Outcome:
            for team in TEAMS:
                listed = {(each.user, each.tab): each.state for each in await writer.tenant.here(team)}
                if untruth := find_untruth(history, team, listed, [client.entries for client in clients]):
                    return untruth
            return True

        async def items_are_true() -> Outcome:
            for team in TEAMS:
                stored = await stored_items(writer.tenant, team)
                for client in clients:
                    if (seen := client.observed.get(team, stored)) != stored:
                        return f"{client.transcript.user} sees {seen}, but {team} has {stored}"
            return True

        await self._until(lambda: self._writing.done() or "the writer did not finish")
        end = len(history.messages)
        for goal in all_caught_up, presence_is_true, entries_are_true, items_are_true:
            await self._until(goal)

    def go_on(self) -> None:
        self._writer.stopping = False
        self._writing = self._tasks.create_task(self._writer.run())
        for client in self._clients:
            client.restless = True

    def close(self) -> None:
        self._writing.cancel()
        self._stop_reading()

    def _start_reading(self) -> list[asyncio.Task[None]]:
        jobs = [try_revoked_tokens(self.history, self._ports, self._random), *(each.run() for each in self._clients)]
        return [*map(self._tasks.create_task, jobs)]

    def _stop_reading(self) -> None:
        for task in self._reading:
            task.cancel()

    async def _await_step_after(self, step: int) -> None:
        await self._until(lambda: self._writer.step > step or "the writer was held up")

    async def _until(self, goal: Callable[[], Outcome | Awaitable[Outcome]]) -> None:
        deadline = monotonic() + RECOVERY_SECONDS
        outcome: Outcome = "Redis was unavailable"
        while monotonic() < deadline:
            with suppress(Unavailable):
                if (outcome := await result if isawaitable(result := goal()) else result) is True:
                    return
            await asyncio.sleep(0.05)
        raise Stuck(f"{self.history.tenant} at {monotonic():.3f}: for {RECOVERY_SECONDS} s, {outcome}")
