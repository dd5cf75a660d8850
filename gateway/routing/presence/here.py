"""Who is here: the tabs that have entered a team, and their states."""

import asyncio
import itertools
import secrets
from dataclasses import dataclass, field

import msgspec

from gateway.protocol import frames
from gateway.protocol.errors import BadRequest
from gateway.protocol.events import ChannelEvent, HereChanged
from gateway.protocol.frames import Payload
from gateway.routing.feeds import Feed, SharedList
from gateway.routing.order.pipeline import Pipeline, TenantContext, require_live
from gateway.routing.sockets import Socket
from gateway.routing.tasks import PacedTask
from gateway.routing.turns import run_in_turns
from gateway.store import here as stored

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


@dataclass(slots=True, eq=False)
class _TeamTabs(SharedList[Tabs]):
    visits: dict[Socket, _Visit] = field(default_factory=dict)
    changes: Tabs = field(default_factory=dict)
    """Not yet in `entries`, nor told."""
    reading: asyncio.Lock = field(default_factory=asyncio.Lock)


class Here(Feed[Tabs, _TeamTabs]):
    """Redis has each team's list, and announces its changes in the tenant's order. Nodes mirror the lists."""

    most_teams = 100
    too_many_teams = f"A socket may enter {most_teams} teams. Exit one first."

    def __init__(self, tenant: TenantContext) -> None:
        super().__init__(tenant)
        self.nobody = {}
        self._unwritten: dict[_Visit, None] = {}
        self._untold: dict[_TeamTabs, None] = {}
        self._writer = PacedTask(tenant.spawn, self._write, _PAUSE)
        self._announcer = PacedTask(tenant.spawn, self._tell_all, _PAUSE)

    async def enter(self, socket: Socket, ref: frames.Ref, name: str, state: msgspec.Raw, with_list: bool) -> None:
        """Entering again is answered without waiting for Redis, and only if it has a `ref`."""
        if len(state) > (most := self._tenant.settings.max_state_bytes):
            raise BadRequest(f"The state is {len(state)} bytes; the limit (max_state_bytes) is {most}.")
        pipeline = require_live(self._tenant.pipeline, socket)
        tab = stored.TabEntry(socket.identity.user, socket.tab or self._make_up_tab(socket), state)
        json, team = msgspec.json.encode(tab).decode(), self._by_socket.get(socket, {}).get(name)
        if team and socket in team.audience:
            write = team.visits[socket].write
            write.json, write.is_restore = json, False
            self._schedule(team.visits[socket])
            if ref is None:
                return
        else:
            write = stored.Write(
                name, f"{tab.user}\n{tab.tab}", secrets.token_hex(8), json, False, self._needs_writing(name)
            )
            team = await self._begin(pipeline, socket, _Visit(write))
        if with_list:
            socket.answer(frames.ok_here(ref, ((team.entries or {}) | {write.tab: json}).values()))
        else:
            socket.answer(frames.ok(ref))

    async def exit(self, socket: Socket, ref: frames.Ref, name: str) -> None:
        if team := self._by_socket.get(socket, {}).get(name):
            visit = team.visits[socket]
            self.end(socket, [name])
            await self._wait_for_write(visit)
        socket.answer(frames.ok(ref))

    def apply(self, event: ChannelEvent) -> None:
        for name, tab, json in event.changes if self._by_team and isinstance(event, HereChanged) else ():
            if lists := self._by_team.get(name):
                lists[None].changes[tab] = json
                self._untold[lists[None]] = None
        if self._untold:
            self._announcer.wake()

    def pipeline_changed(self) -> None:
        """A new pipeline writes the tabs again at once, before those of the last are cleared away."""
        super().pipeline_changed()
        for lists in self._by_team.values():
            lists[None].changes = {}
        for socket, teams in self._told.items() if self._tenant.pipeline else ():
            for team in teams:
                team.visits[socket].write.is_restore = True
                self._schedule(team.visits[socket])

    async def _resume(self, pipeline: Pipeline, socket: Socket, lists: list[_TeamTabs]) -> None:
        for team in lists:
            self._schedule(team.visits[socket])  # Redis refused the first write if the user had no access just then
        await super()._resume(pipeline, socket, lists)

    async def _read(self, pipeline: Pipeline, lists: list[_TeamTabs]) -> None:
        if any(team.entries is not None for team in lists):
            await pipeline.barrier()
        for team in lists:
            async with team.reading:
                if team.entries is None:
                    tabs = await stored.read_json(pipeline.attachment, team.team)
                    # Past the barrier, the changes that have gathered are at least as new as the reading.
                    await pipeline.barrier()
                    team.entries = tabs
            self._tell(team)

    def _difference(self, team: str, before: Tabs, now: Tabs) -> Payload | None:
        changes = dict.fromkeys(before.keys() - now.keys(), "") | dict(now.items() - before.items())
        return frames.here(team, changes) if changes else None

    def _left(self, socket: Socket, shared: _TeamTabs) -> None:
        visit = shared.visits.pop(socket)
        visit.write.json = ""
        self._schedule(visit)

    def _make_up_tab(self, socket: Socket) -> str:
        """A socket that named no tab keeps one id for as long as it is in any team."""
        for team in self._by_socket.get(socket, {}).values():
            return team.visits[socket].write.tab.partition("\n")[2]
        return secrets.token_hex(6)

    async def _begin(self, pipeline: Pipeline, socket: Socket, visit: _Visit) -> _TeamTabs:
        team = await self._join(
            pipeline, socket, _TeamTabs(visit.write.team), lambda to: to.visits.update({socket: visit})
        )
        if not await self._wait_for_write(visit):
            self.end(socket, [team.team])
            most = self._tenant.settings.max_tabs_here
            raise BadRequest(f"The team is full: the limit (max_tabs_here) is {most} tabs. Try again later.")
        await self._serve(pipeline, socket, team)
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

        async def write(pipeline: Pipeline) -> None:
            writes = [visit.write for visit in visits]
            full.extend(await stored.write(pipeline.attachment, writes, self._tenant.settings.max_tabs_here))

        await self._tenant.with_pipeline(write)
        for name, waiter in waiters.items():
            if not waiter.done():
                waiter.set_result(name not in full)

    async def _tell_all(self) -> None:
        teams, self._untold = self._untold, {}
        await run_in_turns(map(self._tell, teams))

    def _tell(self, team: _TeamTabs) -> None:
        if (tabs := team.entries) is None:
            return
        changes = {tab: json for tab, json in team.changes.items() if json != tabs.get(tab, "")}
        team.changes = {}
        for tab, json in changes.items():
            if json:
                tabs[tab] = json
            else:
                del tabs[tab]
        if changes:
            self._announce(team, frames.here(team.team, changes))
