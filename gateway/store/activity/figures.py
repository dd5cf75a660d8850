"""Figures that a process counts in memory, and adds to those in Redis every few seconds."""

import asyncio
import itertools
import secrets
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress

import anyio

from gateway.protocol.errors import GatewayError
from gateway.store.script import Script
from gateway.store.slices import batches

_INTERVAL_SECONDS = 4
_CLOSING_SECONDS = 1
_RETRY_SECONDS = 600
"""Redis remembers a call for longer, so that repeating it adds nothing twice."""
_TENANTS_AT_ONCE = 20
_NAMES_PER_CALL = 500
DAY_MS = 24 * 3600 * 1000

_ADD = Script("activity/add_figures", bool)

_Args = dict[str, object]


class Tally:
    """What a tenant did on one day since the last write."""

    def __init__(self) -> None:
        self.messages = self.deliveries = self.bytes = 0
        self._raw: dict[str, tuple[int, int]] = {}
        self._team_messages = defaultdict[str, int](int)
        self._senders = defaultdict[str, set[str]](set)

    def count_raw(self, since: str, after: int, last: int) -> None:
        """The raw messages with these numbers, which other nodes may report too. See `quotas/usage.lua`."""
        self._raw[since] = self._raw.get(since, (after,))[0], last

    def count_for_teams(self, teams: Sequence[str], sender: str | None) -> None:
        for team in teams if len(teams) == 1 else {*teams}:
            self._team_messages[team] += 1
            if sender:
                self._senders[team].add(sender)

    def calls(self) -> Iterator[_Args]:
        """Its part of the arguments of `add_figures.lua`, for as many calls as keep each short."""
        teams, names = list[tuple[str, int, list[str]]](), 0
        for team, count in self._team_messages.items():
            for part, senders in enumerate(batches([*self._senders.get(team, ())], _NAMES_PER_CALL) or [[]]):
                teams.append((team, 0 if part else count, senders))
                if (names := names + 1 + len(senders)) >= _NAMES_PER_CALL:
                    yield {"teams": teams}
                    teams, names = [], 0
        raw = batches([(since, *numbers) for since, numbers in self._raw.items()], _NAMES_PER_CALL) or [[]]
        usage = {"messages": self.messages, "deliveries": self.deliveries, "bytes": self.bytes}
        yield {"teams": teams, "usage": usage, "raw": raw.pop()}
        for more in raw:
            yield {"raw": more}


class Figures:
    """Each count is added once. Only a process that is killed, or long cut off from Redis, loses any."""

    def __init__(self, run: Callable[[str, Script[bool], Mapping[str, object]], Awaitable[bool]]) -> None:
        self.prompt_writes = 0
        """After so many more publishes the figures are written at once, for a process that may end without notice."""
        self._run = run
        self._tallies: dict[tuple[str, str, int], Tally] = {}
        self._unwritten: dict[str, deque[tuple[float, _Args]]] = {}
        self._caller, self._calls = secrets.token_hex(8), itertools.count(1)
        self._writing = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None

    def tally(self, tenant: str, epoch: str, day: int) -> Tally:
        """Count in it before the next `await`. The day is Redis's."""
        key = tenant, epoch, day
        if (tally := self._tallies.get(key)) is None:
            tally = self._tallies[key] = Tally()
            if self._task is None:
                self._task = asyncio.create_task(self._keep_writing(), name="figures")
        return tally

    async def write(self) -> None:
        """Never fails: what Redis does not take now is tried again."""
        async with self._writing:
            tallies, self._tallies = self._tallies, {}
            for (tenant, epoch, day), tally in tallies.items():
                for args in tally.calls():
                    args |= {"epoch": epoch, "day": day, "caller": self._caller, "call": next(self._calls)}
                    self._unwritten.setdefault(tenant, deque()).append((time.monotonic() + _RETRY_SECONDS, args))
            tenants = iter([*self._unwritten])
            await asyncio.gather(
                *(self._write_each(tenants) for _ in range(min(len(self._unwritten), _TENANTS_AT_ONCE)))
            )

    async def write_promptly(self) -> None:
        self.prompt_writes -= 1
        await self.write_last()

    async def write_last(self) -> None:
        with anyio.move_on_after(_CLOSING_SECONDS + len(self._tallies) / 1000):
            await self.write()

    def close(self) -> None:
        self._tallies.clear()
        self._unwritten.clear()
        if task := self._task:
            self._task = None
            task.cancel()

    async def _write_each(self, tenants: Iterator[str]) -> None:
        for tenant in tenants:
            calls = self._unwritten.get(tenant, deque())
            with suppress(GatewayError):
                while calls:
                    if time.monotonic() < calls[0][0]:
                        await self._run(tenant, _ADD, calls[0][1])
                    calls.popleft()
                self._unwritten.pop(tenant, None)

    async def _keep_writing(self) -> None:
        try:
            while self._tallies or self._unwritten:
                await asyncio.sleep(_INTERVAL_SECONDS)
                await self.write()
        except asyncio.CancelledError:  # as `asyncio.run` ends, in a program that closes nothing
            await self.write_last()
            raise
        finally:
            if self._task is asyncio.current_task():
                self._task = None
