"""Which of this node's sockets hear each team, at the place in the tenant's order that the pipeline has reached."""

import sys
from collections import Counter, OrderedDict
from collections.abc import Collection, Iterable, Iterator
from itertools import islice

from gateway.routing import metrics
from gateway.routing.audiences.roster import Listener, Roster, changed
from gateway.routing.audiences.segments import SegmentCache
from gateway.routing.sockets import Audience
from gateway.store.audiences.resolver import decode_indexes, resolve_some
from gateway.store.script import Scope

_TEAMS_PER_STEP = 5000


class Audiences:
    """The one owner of a socket's place in the audiences. Until `trim` it keeps all that a batch needs."""

    def __init__(self, attachment: Scope, roster: Roster, capacity: int) -> None:
        self.segments = SegmentCache(attachment, roster, capacity)
        self._attachment = attachment
        self._roster = roster
        self._capacity = capacity
        self._cache: OrderedDict[str, Audience] = OrderedDict()
        self._sizes = Counter[str]()
        """Of every team's audience, cached or not."""
        self.of = self._cache.__getitem__

    def add(self, listener: Listener) -> None:
        self.segments.came_or_went(listener)
        self._enter(listener, listener.teams)

    def remove(self, listener: Listener) -> None:
        """Of very many teams it takes only some, and leaves the others in `listener.teams` for the next call."""
        self.segments.came_or_went(listener)
        if len(listener.teams) > _TEAMS_PER_STEP:
            self.change(listener, (), [*islice(listener.teams, _TEAMS_PER_STEP)])
        else:
            self._leave(listener, listener.teams)
            listener.teams = ()

    def change(self, listener: Listener, gained: Collection[str], lost: Collection[str]) -> None:
        """It must not hear any of `gained` yet, and must hear all of `lost`."""
        listener.teams = changed(listener.teams, gained, lost)
        self._enter(listener, gained)
        self._leave(listener, lost)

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
                self._cache[team] = Audience()
        if hits:
            metrics.CACHE_HITS.inc(hits)
        if missing:
            metrics.CACHE_MISSES.inc(len(missing))
        return missing

    async def resolve(self, missing: list[str]) -> Iterator[None]:
        """Takes some teams off the list and asks Redis for them. The steps that it returns put them into the cache."""
        replies = await resolve_some(self._attachment, missing)
        teams, missing[: len(replies)] = missing[: len(replies)], []
        return map(self._remember, teams, map(decode_indexes, replies))

    def trim(self) -> None:
        self.segments.trim()
        while len(self._cache) > self._capacity:
            self._cache.popitem(last=False)

    def _remember(self, team: str, readers: list[int]) -> None:
        """Redis answers from a later place in the order, so the answer is wound back to the pipeline's place."""
        # Interned, so that looking a team up compares identity and not text.
        team = sys.intern(team)
        sockets = [listener.socket for listener in self._roster.at(readers) if team in listener.teams]
        if len(sockets) < self._sizes[team]:  # some have lost the team in a change that is still to come here
            sockets = [socket for socket, listener in self._roster.listeners.items() if team in listener.teams]
        self._cache[team] = Audience(sockets)

    def _enter(self, listener: Listener, teams: Collection[str]) -> None:
        self.segments.forget_teams(teams)
        self._sizes.update(teams)
        for team in teams:
            if (audience := self._cache.get(team)) is not None:
                audience.add(listener.socket)

    def _leave(self, listener: Listener, teams: Collection[str]) -> None:
        self.segments.forget_teams(teams)
        for team in teams:
            if size := self._sizes.pop(team) - 1:
                self._sizes[team] = size
            if audience := self._cache.get(team):
                audience.discard(listener.socket)
