"""Telling sockets who is online in the teams that they watch."""

import asyncio
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from gateway.protocol import frames
from gateway.protocol.errors import BadRequest, Forbidden
from gateway.protocol.events import AccessChanged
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
from gateway.store import watches as stored
from gateway.store.audiences import resolver
from gateway.store.script import Scope

MAX_WATCHES_PER_SOCKET = 1000
MAX_WATCHED_USERS = 1000
_LEAST_SIZE = 10
"""A view costs about as much as this many users in it."""
_PAUSE = 0.02

Online = dict[int, str]
"""Users' ids by their index."""


@dataclass(slots=True, eq=False)
class _View:
    """A team, or some of its users, shared by all who watch just that."""

    team: str
    users: frozenset[str] | None
    size: int
    online: Online = field(default_factory=dict)
    sockets: set[Socket] = field(default_factory=set)
    audience: set[Socket] = field(default_factory=set)
    """Those of the sockets that have been given the list, and so get its changes."""


@dataclass(slots=True)
class _Usage:
    """One user's views, each with the number of their sockets that have it."""

    views: Counter[_View] = field(default_factory=Counter)
    size: int = 0


class Watches:
    """Reads presence, waits for the pipeline to catch up, and only then tells.

    So a watcher who lost the team before the reading never hears of it.
    """

    def __init__(self, fanout: Fanout, settings: RoutingSettings, spawn: Spawn) -> None:
        self._fanout = fanout
        self._settings = settings
        self._pipeline: PipelineView | None = None
        self._by_team: dict[str, dict[frozenset[str] | None, _View]] = {}
        self.teams = self._by_team.keys()
        self._by_socket: dict[Socket, dict[str, _View]] = {}
        self._by_user: dict[str, _Usage] = {}
        self._unchecked: set[Socket] = set()
        """Watchers whose access is not known, because they come from an earlier pipeline."""
        # What the next refresh has to read:
        self._unread: set[_View] = set()
        self._changed_users: set[str] = set()
        self._changed_readers = defaultdict[str, set[int]](set)
        self._refreshed: asyncio.Event | None = None
        self._worker = PacedTask(spawn, self._refresh, _PAUSE)

    async def watch(self, socket: Socket, ref: frames.Ref, team: str, users: list[str] | None) -> None:
        """Answers the socket itself, so that no change can fall between the list and the first `presence` frame."""
        watched = self._by_socket.get(socket, {})
        if len(watched) >= MAX_WATCHES_PER_SOCKET and team not in watched:
            raise BadRequest(f"A socket may watch {MAX_WATCHES_PER_SOCKET} teams. Unwatch one first.")
        if users and len(users) > MAX_WATCHED_USERS:
            raise BadRequest(f"The watch names {len(users)} users; the limit is {MAX_WATCHED_USERS}.")
        pipeline = require_live(self._pipeline, socket)
        named = None if users is None else frozenset(users)
        size = await resolver.team_size(pipeline.attachment, team) if named is None else len(named)
        await require_access(pipeline, socket, team, lambda: self._add(socket, team, named, size))

        self._refreshed = refreshed = self._refreshed or asyncio.Event()
        self._worker.wake(urgent=True)
        await refreshed.wait()
        if pipeline.inbox.failure:
            self.end(socket, [team])
            pipeline.inbox.check()
        if (view := self._by_socket.get(socket, {}).get(team)) is None:
            raise Forbidden("You may not read that team.")
        view.audience.add(socket)
        socket.answer(frames.ok(ref, online=sorted(view.online.values())))

    def end(self, socket: Socket, teams: Iterable[str] | None = None) -> None:
        """Without `teams`, all of the socket's watches."""
        if (watched := self._by_socket.get(socket)) is None:
            return
        for team in [*watched] if teams is None else teams:
            if view := watched.pop(team, None):
                self._leave(socket, view)
        if not watched:
            del self._by_socket[socket]
            self._unchecked.discard(socket)

    def teams_of(self, socket: Socket) -> Iterable[str]:
        return self._by_socket.get(socket, ())

    def sockets_in(self, team: str) -> list[Socket]:
        return [socket for view in self._by_team.get(team, {}).values() for socket in view.sockets]

    def presence_changed(self, users: list[str]) -> None:
        if self._by_team:
            self._changed_users.update(users)
            self._worker.wake()

    def access_changed(self, change: AccessChanged) -> None:
        for delta in change.deltas if self._by_team else ():
            if delta.kind in ("gained", "lost") and (teams := self.teams & delta.teams):
                indexes = {*map(int, delta.listed.split())}
                for team in teams:
                    if indexes:
                        self._changed_readers[team] |= indexes
                    else:
                        self._unread.update(self._by_team[team].values())
                self._worker.wake()

    def attach(self, pipeline: PipelineView | None) -> None:
        self._pipeline = pipeline
        self._unchecked = set(self._by_socket)

    def restore(self, socket: Socket) -> None:
        """Its access has been checked. Anything may have changed while it was without a pipeline."""
        if socket in self._unchecked:
            self._unchecked.remove(socket)
            self._unread.update(self._by_socket[socket].values())
            self._worker.wake()

    def _add(self, socket: Socket, team: str, users: frozenset[str] | None, size: int) -> None:
        if users is None and size > (most := self._settings.max_watched_members):
            raise BadRequest(
                f'The team has {size} members; the limit (max_watched_members) is {most}. Name the "users" to watch.'
            )
        view = self._by_team.get(team, {}).get(users) or _View(team, users, max(size, _LEAST_SIZE))
        earlier = self._by_socket.get(socket, {}).get(team)
        usage = self._by_user.get(socket.identity.user) or _Usage()
        if view not in usage.views:
            total = usage.size + view.size - (earlier.size if earlier and usage.views[earlier] == 1 else 0)
            if total > (most := self._settings.max_watched_total):
                raise BadRequest(
                    f"Your watches would cover {total} users; the limit (max_watched_total) is {most}. Unwatch some."
                )
        if view is earlier:
            return
        if earlier:
            self._leave(socket, earlier)
        if not view.sockets:
            self._by_team.setdefault(team, {})[users] = view
            self._unread.add(view)
        view.sockets.add(socket)
        self._by_socket.setdefault(socket, {})[team] = view
        self._by_user[socket.identity.user] = usage
        usage.size += 0 if view in usage.views else view.size
        usage.views[view] += 1

    def _leave(self, socket: Socket, view: _View) -> None:
        view.sockets.remove(socket)
        view.audience.discard(socket)
        if not view.sockets:
            self._unread.discard(view)
            del self._by_team[view.team][view.users]
            if not self._by_team[view.team]:
                del self._by_team[view.team]
        usage = self._by_user[socket.identity.user]
        usage.views[view] -= 1
        if not usage.views[view]:
            del usage.views[view]
            usage.size -= view.size
        if not usage.views:
            del self._by_user[socket.identity.user]

    async def _refresh(self) -> None:
        unread, users, readers, refreshed = self._unread, self._changed_users, self._changed_readers, self._refreshed
        self._unread, self._changed_users, self._changed_readers, self._refreshed = set(), set(), defaultdict(set), None

        async def refresh(pipeline: PipelineView) -> None:
            await self._note_teams_of(pipeline.attachment, users, readers)
            found = await stored.find_online(pipeline.attachment, readers)
            whole = await _read(pipeline.attachment, unread)
            await pipeline.barrier()
            await run_in_turns(self._tell_changes(readers, found, whole))

        if (pipeline := self._pipeline) and not pipeline.stale:
            await restarting_on_failure(pipeline, lambda: refresh(pipeline))
        if refreshed:
            refreshed.set()

    async def _note_teams_of(self, attachment: Scope, users: set[str], readers: defaultdict[str, set[int]]) -> None:
        """Goes through a user's teams or through the watched ones, whichever are fewer."""
        found = await resolver.profiles(attachment, [*users], max_teams=min(len(self.teams), 500) + 20)

        def note(user: resolver.Profile) -> None:
            for team in self.teams if isinstance(user.teams, bool) else self.teams & user.teams:
                readers[team].add(user.user_index)

        await run_in_turns(map(note, found))

    def _tell_changes(
        self, checked: dict[str, set[int]], found: dict[str, Online], whole: dict[_View, Online]
    ) -> Iterator[None]:
        for team, indexes in checked.items():
            for view in [*self._by_team.get(team, {}).values()]:
                if view not in whole:
                    self._tell(view, view.online.keys() & indexes, _select(view, found[team]))
                yield
        for view, online in whole.items():
            self._tell(view, view.online.keys(), online)
            yield

    def _tell(self, view: _View, checked: Collection[int], online: Online) -> None:
        """Of the `checked` users who were online, and of any others, these are `online` now."""
        # An unchecked watcher must neither get the frame nor miss it, so the view is read again later.
        if not self._unchecked.isdisjoint(view.audience):
            self._unread.add(view)
            self._worker.wake()
            return
        went = {view.online.pop(index) for index in [*checked] if index not in online}
        came = {index: sys.intern(user) for index, user in online.items() if index not in view.online}
        view.online |= came
        if (came or went) and view.audience:
            self._fanout.broadcast(view.audience, frames.presence(view.team, came.values(), went - {*came.values()}))


def _select(view: _View, online: Online) -> Online:
    return online if view.users is None else {index: user for index, user in online.items() if user in view.users}


async def _read(attachment: Scope, views: Iterable[_View]) -> dict[_View, Online]:
    found: dict[_View, Online] = {}
    for view in views:
        if view.users is None:
            [indexes] = await resolver.resolve(attachment, [view.team], online=True)
        else:
            indexes = [user.user_index for user in await resolver.profiles(attachment, [*view.users]) if user.online]
        found[view] = (await stored.find_online(attachment, {view.team: indexes}))[view.team]
    return found
