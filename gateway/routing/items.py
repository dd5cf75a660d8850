"""Observing a team's items."""

import asyncio
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
from orjson import Fragment, dumps

from gateway.protocol import frames
from gateway.protocol.events import ChannelEvent, ItemsChanged, ItemsDropped, ItemsRead
from gateway.protocol.frames import Payload
from gateway.protocol.items import CHANGES, AppendText, DeleteItem, FinishItem, Item, SetItem
from gateway.routing.feeds import Feed, SharedList
from gateway.routing.order.pipeline import Pipeline, TenantContext, require_live
from gateway.routing.sockets import Socket
from gateway.store.items import listing

_SHORTEST_WAIT = 0.02
_LONGEST_WAIT = 30
"""Redis tells nobody when it evicts a key, so a sweep looks after so many seconds at the latest."""
_NULL = msgspec.Raw(b"null")


class Contents:
    """A team's items."""

    def __init__(self, items: Iterable[Item]) -> None:
        self.items = {item.key: item for item in items}
        self._appended: dict[str, bytearray] = {}
        """Text that its item does not have yet. Adding to a `str` would copy it."""
        self._json: bytes | None = None

    def apply(self, changes: bytes) -> None:
        self._json = None
        for change in CHANGES.decode(changes):
            key = str(change.key)
            if isinstance(change, AppendText):
                if (appended := self._appended.get(key)) is None:
                    appended = self._appended[key] = bytearray()
                    self.items.setdefault(key, Item(key, _NULL)).status = "open"
                appended += change.text.encode()
            elif isinstance(change, FinishItem):
                self.items[key].status = change.status
            else:
                self._appended.pop(key, None)
                if isinstance(change, SetItem):
                    self.items[key] = Item(key, change.data.copy())
                else:
                    del self.items[key]

    def json(self) -> bytes:
        if self._json is None:
            for key, appended in self._appended.items():
                self.items[key].text = (self.items[key].text or "") + appended.decode()
            self._appended.clear()
            self._json = msgspec.json.encode([self.items[key] for key in sorted(self.items)])
        return self._json


@dataclass(slots=True, eq=False)
class _Team(SharedList[Contents]):
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    reading: str | None = None
    """Names the reading that is under way."""
    since_reading: list[bytes | None] | None = None
    """The changes after that reading's place in the order, once it is reached. None among them drops all items."""


class Items(Feed[Contents, _Team]):
    """Nodes mirror the teams that they observe. Redis has no timers, so they also have it expire what is due."""

    most_teams = 100
    too_many_teams = f"A socket may observe {most_teams} teams. Unobserve one first."

    def __init__(self, tenant: TenantContext) -> None:
        super().__init__(tenant)
        self._timer: asyncio.TimerHandle | None = None
        self._sweep_at = 0.0

    async def observe(self, socket: Socket, ref: frames.Ref, name: str) -> int:
        """Returns the size of the list."""
        pipeline = require_live(self._tenant.pipeline, socket)
        team = await self._join(pipeline, socket, _Team(name), lambda _: None)
        await self._serve(pipeline, socket, team)
        assert team.entries
        public: dict[str, Any] = {"public": True} if pipeline.settings.public_among([name]) else {}
        socket.answer(frames.ok(ref, items=Fragment(listed := team.entries.json()), **public))
        return len(listed)

    def apply(self, event: ChannelEvent) -> None:
        if isinstance(event, ItemsRead):
            for team in self._by_team.get(event.team, {}).values():
                if team.reading == event.reading:
                    team.since_reading = []

    def change(self, event: ItemsChanged | ItemsDropped) -> Iterator[None]:
        """Like `apply`, in a step for each team."""
        if isinstance(event, ItemsDropped):
            for lists in [*self._by_team.values()]:
                for team in [*lists.values()]:
                    self._change(team, None)
                    yield
        elif self._by_team:
            self._sweep_after(event.wait)
            for name, changes in event.teams:
                if name in self._by_team:
                    self._change(self._by_team[name][None], changes.encode())
                    yield

    def _change(self, team: _Team, changes: bytes | None) -> None:
        if team.entries is None:
            if team.since_reading is not None:
                team.since_reading.append(changes)
        elif changes or team.entries.items:
            changes = changes or msgspec.json.encode([*map(DeleteItem, team.entries.items)])
            team.entries.apply(changes)
            self._announce(team, frame := _frame(team.team, changes=changes))
            if pipeline := self._tenant.pipeline:
                pipeline.meter.count_deliveries(len(team.audience), len(team.audience) * len(frame.json))

    async def _read(self, pipeline: Pipeline, lists: list[_Team]) -> None:
        for team in lists:
            async with team.lock:
                if team.entries is None:
                    await self._read_one(pipeline, team)

    async def _read_one(self, pipeline: Pipeline, team: _Team) -> None:
        team.reading = secrets.token_hex(8)
        try:
            items, wait = await listing.read(pipeline.attachment, team.team, team.reading)
            await pipeline.barrier()
            team.entries = Contents(items)
            for changes in team.since_reading or ():
                self._change(team, changes)
        finally:
            team.reading = team.since_reading = None
        self._sweep_after(wait)

    def _difference(self, team: str, before: Contents, now: Contents) -> Payload:
        return _frame(team, items=now.json())

    def _lose(self, socket: Socket, teams: Iterable[str]) -> None:
        """A socket gets no `access` frame for a team that it does not hear, and would keep showing old items."""
        pipeline, ended = self._tenant.pipeline, self._by_socket.get(socket, {}).keys() & teams
        self.end(socket, ended)
        if pipeline and (unheard := ended - pipeline.roster.listeners[socket].filter.select(ended)):
            self._tenant.fanout.broadcast((socket,), frames.access((), unheard, (), ()))

    def _left(self, socket: Socket, shared: _Team) -> None:
        if self._timer and not self._by_team:
            self._timer.cancel()
            self._timer = None

    def _sweep_after(self, wait: listing.Wait) -> None:
        if wait is False or not self._by_team:
            return
        loop, seconds = asyncio.get_running_loop(), min(max(wait / 1000, _SHORTEST_WAIT), _LONGEST_WAIT)
        if self._timer:
            if self._sweep_at <= loop.time() + seconds + _SHORTEST_WAIT:
                return
            self._timer.cancel()
        self._timer, self._sweep_at = loop.call_later(seconds, self._begin_sweep), loop.time() + seconds

    def _begin_sweep(self) -> None:
        """Without a pipeline nothing happens, and the next one's readings set the timer again."""
        self._timer = None
        self._tenant.spawn(partial(self._tenant.with_pipeline, self._sweep))

    async def _sweep(self, pipeline: Pipeline) -> None:
        self._sweep_after(await listing.sweep(pipeline.attachment))


def _frame(team: str, **field: bytes) -> Payload:
    [(name, json)] = field.items()
    return Payload(dumps({"op": "items", "team": team, name: Fragment(json)}))
