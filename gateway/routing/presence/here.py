"""Who is here: the tabs that have entered a team, and their states."""

import asyncio
import itertools
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec

from gateway.protocol import frames
from gateway.protocol.errors import BadRequest, Forbidden
from gateway.protocol.events import HereChanged
from gateway.routing.presence.tracking import (
    PacedTask,
    PipelineView,
    Spawn,
    require_access,
    require_live,
    restarting_on_failure,
)
from gateway.routing.settings import RoutingSettings
from gateway.routing.sockets import Fanout, Socket
from gateway.routing.turns import run_in_turns
from gateway.store import here as stored

MAX_ENTERED_TEAMS = 100
_PAUSE = 0.02
"""Changes gather for so long on their way to Redis, and again on their way to the sockets. The first goes at once."""
_WRITES_PER_CALL = 200

Tabs = dict[str, str]
"""The JSON of each tab, by its `Write.tab`. Among changes, it is empty for a tab that has left."""


@dataclass(slots=True, eq=False)
class _Visit:
    """One socket's stay in one team."""

    write: stored.Write
    """What Redis is to have."""
    written: asyncio.Future[bool] | None = None
    """Says whether the team had room, once Redis has been told."""
    told: Tabs | None = None
    """What the socket knew when it lost its pipeline."""


@dataclass(slots=True, eq=False)
class _Team:
    visits: dict[Socket, _Visit] = field(default_factory=dict)
    audience: set[Socket] = field(default_factory=set)
    """Those who have been given the list, and so get its changes."""
    tabs: Tabs | None = None
    """None until it has been read."""
    changes: Tabs = field(default_factory=dict)
    """Not yet in `tabs`, nor told."""
    reading: asyncio.Lock = field(default_factory=asyncio.Lock)


class Here:
    """Redis has each team's list, and announces its changes in the tenant's order. Nodes mirror the lists."""

    def __init__(self, fanout: Fanout, settings: RoutingSettings, spawn: Spawn) -> None:
        self._fanout = fanout
        self._settings = settings
        self._pipeline: PipelineView | None = None
        self._teams: dict[str, _Team] = {}
        self.teams = self._teams.keys()
        self._by_socket: dict[Socket, dict[str, _Visit]] = {}
        self._unwritten: dict[_Visit, None] = {}
        self._untold: dict[str, None] = {}
        self._writer = PacedTask(spawn, self._write, _PAUSE)
        self._announcer = PacedTask(spawn, self._tell_all, _PAUSE)

    async def enter(self, socket: Socket, ref: frames.Ref, name: str, state: msgspec.Raw, with_list: bool) -> None:
        """Entering again is answered without waiting for Redis, and only if it has a `ref`."""
        if len(state) > (most := self._settings.max_state_bytes):
            raise BadRequest(f"The state is {len(state)} bytes; the limit (max_state_bytes) is {most}.")
        pipeline = require_live(self._pipeline, socket)
        tab = stored.TabEntry(socket.identity.user, socket.tab or self._make_up_tab(socket), state)
        json, team = msgspec.json.encode(tab).decode(), self._teams.get(name)
        if team and socket in team.audience:
            write = team.visits[socket].write
            write.json, write.is_restore = json, False
            self._schedule(team.visits[socket])
            if ref is None:
                return
        else:
            write = stored.Write(name, f"{tab.user}\n{tab.tab}", secrets.token_hex(8), json, False)
            team = await self._begin(pipeline, socket, _Visit(write))
        if with_list:
            socket.answer(frames.ok_here(ref, ((team.tabs or {}) | {write.tab: json}).values()))
        else:
            socket.answer(frames.ok(ref))

    async def exit(self, socket: Socket, ref: frames.Ref, name: str) -> None:
        if visit := self._by_socket.get(socket, {}).get(name):
            self.end(socket, [name])
            await self._wait_for_write(visit)
        socket.answer(frames.ok(ref))

    def end(self, socket: Socket, teams: Iterable[str] | None = None) -> None:
        """Without `teams`, all that the socket has entered."""
        if (visits := self._by_socket.get(socket)) is None:
            return
        for name in [*visits] if teams is None else teams:
            if visit := visits.pop(name, None):
                team = self._teams[name]
                del team.visits[socket]
                team.audience.discard(socket)
                if not team.visits:
                    del self._teams[name]
                visit.write.json = ""
                self._schedule(visit)
        if not visits:
            del self._by_socket[socket]

    def teams_of(self, socket: Socket) -> Iterable[str]:
        return self._by_socket.get(socket, ())

    def sockets_in(self, name: str) -> list[Socket]:
        return [*self._teams[name].visits] if name in self._teams else []

    def apply(self, event: HereChanged) -> None:
        for name, tab, json in event.changes if self._teams else ():
            if team := self._teams.get(name):
                team.changes[tab] = json
                self._untold[name] = None
        if self._untold:
            self._announcer.wake()

    def attach(self, pipeline: PipelineView | None) -> None:
        """A new pipeline takes over the entries at once, before those of the last are cleared away."""
        self._pipeline = pipeline
        for team in self._teams.values():
            for socket, visit in team.visits.items():
                if socket in team.audience:
                    visit.told = team.tabs
                if pipeline and visit.told is not None:
                    visit.write.is_restore = True
                    self._schedule(visit)
            team.audience, team.tabs, team.changes = set(), None, {}

    async def restore(self, pipeline: PipelineView, socket: Socket) -> None:
        """Tells a socket what has changed while it was without a pipeline. Its access must have been checked."""
        for name, visit in [*self._by_socket.get(socket, {}).items()]:
            if (told := visit.told) is None:
                continue
            self._schedule(visit)  # the first attempt may have come at a moment without access
            if team := await self._join(pipeline, socket, visit):
                visit.told, tabs = None, team.tabs or {}
                changes = dict.fromkeys(told.keys() - tabs.keys(), "") | dict(tabs.items() - told.items())
                if changes:
                    socket.send(frames.here(name, changes))

    def _make_up_tab(self, socket: Socket) -> str:
        """A socket that named no tab keeps one id for as long as it is in any team."""
        for visit in self._by_socket.get(socket, {}).values():
            return visit.write.tab.partition("\n")[2]
        return secrets.token_hex(6)

    async def _begin(self, pipeline: PipelineView, socket: Socket, visit: _Visit) -> _Team:
        name = visit.write.team
        entered = self._by_socket.get(socket, {})
        if len(entered) >= MAX_ENTERED_TEAMS and name not in entered:
            raise BadRequest(f"A socket may enter {MAX_ENTERED_TEAMS} teams. Exit one first.")

        def register() -> None:
            self.end(socket, [name])
            self._teams.setdefault(name, _Team()).visits[socket] = visit
            self._by_socket.setdefault(socket, {})[name] = visit

        await require_access(pipeline, socket, name, register)
        try:
            if not await self._wait_for_write(visit):
                most = self._settings.max_tabs_here
                raise BadRequest(f"The team is full: the limit (max_tabs_here) is {most} tabs. Try again later.")
            if team := await self._join(pipeline, socket, visit):
                return team
            raise Forbidden("You may not read that team.")
        except BaseException:
            self.end(socket, [name])
            raise

    async def _join(self, pipeline: PipelineView, socket: Socket, visit: _Visit) -> _Team | None:
        """Makes the team's list current and adds the socket to its audience, unless the visit ends meanwhile."""
        name = visit.write.team
        if (team := self._teams.get(name)) is None:
            return None
        if team.tabs is not None:
            await pipeline.barrier()
        async with team.reading:
            if team.tabs is None:
                tabs = await stored.read_json(pipeline.attachment, name)
                # After this, the changes that were gathered meanwhile reach past the reading, so they may override it.
                await pipeline.barrier()
                team.tabs = tabs
        pipeline.inbox.check()
        if team.visits.get(socket) is not visit:
            return None
        self._tell(name)
        team.audience.add(socket)
        return team

    def _schedule(self, visit: _Visit, *, urgent: bool = False) -> None:
        self._unwritten[visit] = None
        self._writer.wake(urgent=urgent)

    async def _wait_for_write(self, visit: _Visit) -> bool:
        visit.written = asyncio.get_running_loop().create_future()
        self._schedule(visit, urgent=True)
        return await visit.written

    async def _write(self) -> None:
        visits = [*itertools.islice(self._unwritten, _WRITES_PER_CALL)]
        waiters = {visit.write.visit: visit.written for visit in visits if visit.written}
        for visit in visits:
            del self._unwritten[visit]
            visit.written = None
        if self._unwritten:
            self._writer.wake(urgent=True)
        full: list[str] = []

        async def write(pipeline: PipelineView) -> None:
            writes = [visit.write for visit in visits]
            full.extend(await stored.write(pipeline.attachment, writes, self._settings.max_tabs_here))

        if (pipeline := self._pipeline) and not pipeline.stale:
            await restarting_on_failure(pipeline, lambda: write(pipeline))
        for name, waiter in waiters.items():
            if not waiter.done():
                waiter.set_result(name not in full)

    async def _tell_all(self) -> None:
        names, self._untold = self._untold, {}
        await run_in_turns(map(self._tell, names))

    def _tell(self, name: str) -> None:
        if (team := self._teams.get(name)) is None or (tabs := team.tabs) is None:
            return
        changes = {tab: json for tab, json in team.changes.items() if json != tabs.get(tab, "")}
        team.changes = {}
        for tab, json in changes.items():
            if json:
                tabs[tab] = json
            else:
                del tabs[tab]
        if changes and team.audience:
            self._fanout.broadcast(team.audience, frames.here(name, changes))
