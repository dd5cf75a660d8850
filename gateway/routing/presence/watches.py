"""Telling sockets who is online in the teams that they watch."""

import asyncio
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

from gateway.protocol import frames
from gateway.protocol.deltas import changed_readers
from gateway.protocol.errors import BadRequest
from gateway.protocol.events import AccessChanged, ChannelEvent, PresenceChanged
from gateway.protocol.frames import Payload
from gateway.routing.feeds import Feed, SharedList
from gateway.routing.order.pipeline import Pipeline, TenantContext, require_live
from gateway.routing.sockets import Socket
from gateway.routing.tasks import PacedTask
from gateway.routing.turns import run_in_turns
from gateway.store import watches as stored
from gateway.store.audiences import resolver
from gateway.store.script import Scope

MAX_WATCHED_USERS = 1000
_LEAST_SIZE = 10
"""A watch takes about as much memory as this many users in it."""
_PAUSE = 0.02

Online = dict[int, str]
"""Users' ids by their index."""
_Readers = defaultdict[str, set[int]]
"""Users' indexes by team."""


@dataclass(slots=True, eq=False)
class _WatchedTeam(SharedList[Online]):
    part: frozenset[str] | None = None
    """The users that it names, if it is not of the whole team."""
    size: int = 0


@dataclass(slots=True)
class _Usage:
    """One user's watches, each with the number of their sockets that have it."""

    watches: Counter[_WatchedTeam] = field(default_factory=Counter)
    size: int = 0


class Watches(Feed[Online, _WatchedTeam]):
    """An event only says whose presence may have changed. A refresh then reads it, for all watches together."""

    most_teams = 1000
    too_many_teams = f"A socket may watch {most_teams} teams. Unwatch one first."

    def __init__(self, tenant: TenantContext) -> None:
        super().__init__(tenant)
        self.nobody = {}
        self._by_user: dict[str, _Usage] = {}
        # What the next refresh has to read:
        self._unread: set[_WatchedTeam] = set()
        self._changed_users: set[str] = set()
        self._changed_readers = _Readers(set)
        self._refreshed: asyncio.Event | None = None
        self._worker = PacedTask(tenant.spawn, self._refresh, _PAUSE)

    async def watch(self, socket: Socket, ref: frames.Ref, team: str, users: list[str] | None) -> None:
        if users and len(users) > MAX_WATCHED_USERS:
            raise BadRequest(f"The watch names {len(users)} users; the limit is {MAX_WATCHED_USERS}.")
        pipeline = require_live(self._tenant.pipeline, socket)
        named = None if users is None else frozenset(users)
        size = await resolver.team_size(pipeline.attachment, team) if named is None else len(named)
        new = _WatchedTeam(team, named, size=max(size, _LEAST_SIZE))
        watch = await self._join(
            pipeline, socket, new, partial(self._count, socket), partial(self._check, socket, size)
        )
        await self._serve(pipeline, socket, watch)
        socket.answer(frames.ok(ref, online=sorted((watch.entries or {}).values())))

    def apply(self, event: ChannelEvent) -> None:
        if self._by_team and isinstance(event, PresenceChanged):
            self._changed_users.update(event.users)
            self._worker.wake()
        elif self._by_team and isinstance(event, AccessChanged):
            for team, indexes in changed_readers(event.deltas, self._by_team.keys(), self._needs_writing):
                if indexes:
                    self._changed_readers[team] |= indexes
                else:
                    self._unread.update(self._by_team[team].values())
                self._worker.wake()

    async def _read(self, pipeline: Pipeline, lists: list[_WatchedTeam]) -> None:
        self._unread.update(watch for watch in lists if watch.entries is None)
        self._refreshed = refreshed = self._refreshed or asyncio.Event()
        self._worker.wake(urgent=True)
        await refreshed.wait()

    def _difference(self, team: str, before: Online, now: Online) -> Payload | None:
        were, are = {*before.values()}, {*now.values()}
        return frames.presence(team, are - were, were - are) if were != are else None

    def _check(self, socket: Socket, size: int, watch: _WatchedTeam) -> None:
        settings = self._tenant.settings
        if watch.part is None and size > (most := settings.max_watched_members):
            raise BadRequest(
                f'The team has {size} members; the limit (max_watched_members) is {most}. Name the "users" to watch.'
            )
        earlier = self._by_socket.get(socket, {}).get(watch.team)
        usage = self._by_user.get(socket.identity.user) or _Usage()
        total = usage.size + watch.size - (earlier.size if earlier and usage.watches[earlier] == 1 else 0)
        if watch not in usage.watches and total > (most := settings.max_watched_total):
            raise BadRequest(
                f"Your watches would cover {total} users; the limit (max_watched_total) is {most}. Unwatch some."
            )

    def _count(self, socket: Socket, watch: _WatchedTeam) -> None:
        usage = self._by_user.setdefault(socket.identity.user, _Usage())
        usage.size += 0 if watch in usage.watches else watch.size
        usage.watches[watch] += 1

    def _left(self, socket: Socket, shared: _WatchedTeam) -> None:
        usage = self._by_user[socket.identity.user]
        usage.watches[shared] -= 1
        if not usage.watches[shared]:
            del usage.watches[shared]
            usage.size -= shared.size
        if not usage.watches:
            del self._by_user[socket.identity.user]

    async def _refresh(self) -> None:
        unread, users, readers, refreshed = self._unread, self._changed_users, self._changed_readers, self._refreshed
        self._unread, self._changed_users, self._changed_readers, self._refreshed = set(), set(), defaultdict(set), None

        async def refresh(pipeline: Pipeline) -> None:
            await self._note_teams_of(pipeline.attachment, users, readers)
            found = await stored.find_online(pipeline.attachment, readers, self._needs_writing)
            whole = await _read_whole(
                pipeline.attachment, [watch for watch in unread if watch.sockets], self._needs_writing
            )
            await pipeline.barrier()
            await run_in_turns(self._tell_changes(pipeline, readers, found, whole))

        await self._tenant.with_pipeline(refresh)
        if refreshed:
            refreshed.set()

    async def _note_teams_of(self, attachment: Scope, users: set[str], readers: _Readers) -> None:
        """Goes through a user's teams or through the watched ones, whichever are fewer."""
        watched = self._by_team.keys()
        found = await resolver.profiles(attachment, [*users], max_teams=min(len(watched), 500) + 20)

        def note(user: resolver.Profile) -> None:
            for team in watched if isinstance(user.teams, bool) else watched & user.teams:
                readers[team].add(user.user_index)

        await run_in_turns(map(note, found))

    def _tell_changes(
        self, pipeline: Pipeline, checked: _Readers, found: dict[str, Online], whole: dict[_WatchedTeam, Online]
    ) -> Iterator[None]:
        """If the pipeline fails between two steps, the watches belong to the next one."""
        for team, indexes in checked.items():
            for watch in [*self._by_team.get(team, {}).values()]:
                if watch not in whole and watch.entries is not None and not pipeline.has_failed:
                    self._tell(watch, watch.entries.keys() & indexes, _select(watch, found[team]))
                yield
        for watch, online in whole.items():
            if not pipeline.has_failed:
                self._tell(watch, watch.entries or (), online)
            yield

    def _tell(self, watch: _WatchedTeam, checked: Collection[int], online: Online) -> None:
        """`checked` are users who were online. Those of them who are not in `online` have gone."""
        known = watch.entries = watch.entries or {}
        went = {known.pop(index) for index in [*checked] if index not in online}
        came = {index: sys.intern(user) for index, user in online.items() if index not in known}
        known |= came
        if came or went:
            self._announce(watch, frames.presence(watch.team, came.values(), went - {*came.values()}))


def _select(watch: _WatchedTeam, online: Online) -> Online:
    return online if watch.part is None else {index: user for index, user in online.items() if user in watch.part}


async def _read_whole(
    attachment: Scope, watches: Iterable[_WatchedTeam], only_writers: Callable[[str], bool]
) -> dict[_WatchedTeam, Online]:
    found: dict[_WatchedTeam, Online] = {}
    for watch in watches:
        if watch.part is None:
            [indexes] = await resolver.resolve(attachment, [watch.team], online=True)
        else:
            indexes = [user.user_index for user in await resolver.profiles(attachment, [*watch.part]) if user.online]
        found[watch] = (await stored.find_online(attachment, {watch.team: indexes}, only_writers))[watch.team]
    return found
