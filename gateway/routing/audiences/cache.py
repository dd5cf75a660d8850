"""Which of this node's sockets hear each team, at the place in the tenant's order that the pipeline has reached."""

import sys
from collections import Counter, OrderedDict
from collections.abc import Collection, Iterable, Iterator
from itertools import chain

from gateway.routing import metrics
from gateway.routing.audiences.listener import Listener, hearing
from gateway.routing.audiences.roster import Roster
from gateway.routing.audiences.segments import MakeAudience, ReadAhead, SegmentCache
from gateway.routing.sockets import Socket
from gateway.routing.turns import run_in_turns
from gateway.store.audiences.resolver import decode_indexes, resolve_some
from gateway.store.script import Scope

_TEAMS_PER_STEP = 5000
_TURN_SECONDS = 0.01


class Audiences:
    """Caches the teams that have had messages. Until `trim` it keeps all that a batch needs."""

    def __init__(
        self, attachment: Scope, roster: Roster, capacity: int, make_audience: MakeAudience, read_ahead: ReadAhead
    ) -> None:
        self._make_audience = make_audience
        self.segments = SegmentCache(attachment, roster, capacity, make_audience, read_ahead)
        self.departed: list[Listener] = []
        """Closed sockets that are still in audiences. A crowd may leave at once, so `pace` takes them out in turns."""
        self.seconds_paused = 0.0
        self._attachment = attachment
        self.roster = roster
        self._capacity = capacity
        self._cache: OrderedDict[str, set[Socket]] = OrderedDict()
        self._sizes = Counter[str]()
        """How many sockets hear each team, cached or not."""
        self.of = self._cache.__getitem__

    def add(self, listener: Listener) -> None:
        self.segments.came_or_went(listener)
        self.move(listener.socket, listener.teams, ())

    async def pace(self, steps: Iterable[object] = ()) -> None:
        """Runs a pipeline's short steps in turns with other tasks. No step finds a closed socket in an audience."""
        paused = await run_in_turns(self._between_departures(steps), _TURN_SECONDS)
        self.seconds_paused += paused

    def move(self, socket: Socket, entered: Collection[str], left: Collection[str]) -> None:
        """Only the socket's `Listener` calls this."""
        if entered:
            self.segments.forget_teams(entered)
            self._sizes.update(entered)
        for team in entered:
            if (audience := self._cache.get(team)) is not None:
                audience.add(socket)
        self.segments.forget_teams(left)
        for team in left:
            if size := self._sizes.pop(team) - 1:
                self._sizes[team] = size
            if audience := self._cache.get(team):
                audience.discard(socket)

    def find_missing(self, teams: Iterable[str]) -> list[str]:
        """Those of a batch's teams that `resolve` must be asked for."""
        missing, hits = [], 0
        for team in teams:
            if team in self._cache:
                self._cache.move_to_end(team)
                hits += 1
            elif team in self._sizes:
                missing.append(team)
            else:
                self._cache[team] = self._make_audience(())
        if hits:
            metrics.CACHE_HITS.inc(hits)
        if missing:
            metrics.CACHE_MISSES.inc(len(missing))
        return missing

    async def resolve(self, missing: list[str]) -> Iterator[None]:
        """Takes some teams off the list and asks Redis for them. The steps that it returns put them into the cache."""
        replies = await resolve_some(self._attachment, missing)
        teams, missing[: len(replies)] = missing[: len(replies)], []
        return map(self.remember, teams, map(decode_indexes, replies))

    def trim(self) -> None:
        self.segments.trim()
        while len(self._cache) > self._capacity:
            self._cache.popitem(last=False)

    def remember(self, team: str, readers: list[int]) -> None:
        """Redis names the `readers` at a later place in the order, so each socket's own teams have the last word."""
        # Interned, so that looking a team up compares identity and not text.
        team = sys.intern(team)
        sockets = hearing(team, self.roster.at(readers))
        if len(sockets) < self._sizes[team]:  # some have no user, or lose the team in a change that is still to come
            sockets = hearing(team, self.roster.listeners.values())
        self._cache[team] = self._make_audience(sockets)

    def _between_departures(self, steps: Iterable[object]) -> Iterator[None]:
        departed = self.departed
        for _ in chain([None], steps) if departed else steps:
            yield
            while departed:
                self.segments.came_or_went(listener := departed[-1])
                listener.leave_teams(_TEAMS_PER_STEP, self)
                if not listener.teams:
                    departed.pop()
                yield
