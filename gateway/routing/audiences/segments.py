"""Narrowing audiences by segments, which are resolved in Redis, and cached if they are used again."""

import sys
from array import array
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable, Set
from dataclasses import dataclass, field
from itertools import islice

from bitarray import bitarray

from gateway.protocol.events import SegmentChanged
from gateway.protocol.limits import KIB
from gateway.protocol.segments import Bucket, Flag, Narrowing, Segment
from gateway.routing.audiences.listener import Listener
from gateway.routing.audiences.roster import Roster
from gateway.routing.sockets import Socket
from gateway.store.audiences.resolver import EVERYONE, resolve_segments
from gateway.store.script import Scope

# The budget of the cached segments, and again of the narrowed audiences. It grows with a tenant's sockets, so the
# process's total is bounded however many tenants it has.
_BYTES_PER_TENANT, _BYTES_PER_SOCKET = 64 * KIB, 4 * KIB
_ENTRY_BYTES = 800
_MOST_RECHECKS = 500
"""A segment is resolved anew once more users than this have changed in it, or have come or gone."""
_MOST_EXPANDED = 16
_INDEXES_PER_STEP = 50_000
_BLOOM_BITS = 1 << 17
_BLOOM_KEYS = _BLOOM_BITS // 16
"""The filter is emptied after this many keys, when its false positives have reached 1.4%."""

MakeAudience = Callable[[Iterable[Socket]], set[Socket]]


@dataclass(slots=True)
class _Entry:
    position: int
    """The cache's count of arrivals and departures when this entry was last brought up to date."""
    sockets: set[Socket] = field(default_factory=set)
    changed: set[int] = field(default_factory=set)
    """Users who have entered or left it since. Redis is asked about them before its next use."""
    size: int = 0


class SegmentCache:
    """Between `prepare` and `trim` it holds all that a batch needs."""

    def __init__(self, attachment: Scope, roster: Roster, capacity: int, make_audience: MakeAudience) -> None:
        self._make_audience = make_audience
        self._attachment = attachment
        self._roster = roster
        self._capacity = capacity
        self._seen = _SeenBefore()
        self._entries: OrderedDict[Segment, _Entry] = OrderedDict()
        self._entry_bytes = 0
        self._in_use: dict[Segment, set[Socket]] = {}
        """The batch's cached segments, which stay here even if they are evicted meanwhile."""
        self._uncached: dict[Segment, array[int]] = {}
        """The users in the batch's other segments, in a fraction of the memory that their sockets would take."""
        self._expanded: dict[Segment, set[Socket]] = {}
        """The sockets of the last few uncached segments that were used."""
        self._narrowed: dict[str, dict[Narrowing, set[Socket]]] = {}
        """Teams' audiences after each narrowing, so that a message costs no set operation."""
        self._narrowed_bytes = 0
        self._position = 0
        self._latest: deque[Listener] | None = None
        """The last to come or go. An entry looks at them when it is next used, so a connect touches no entry."""

    def came_or_went(self, listener: Listener) -> None:
        self._position += 1
        if self._latest is not None:
            self._latest.append(listener)
            self._evict_outdated()
        self.forget_teams([EVERYONE])

    def forget_teams(self, teams: Iterable[str]) -> None:
        """Call it when their audiences may have changed."""
        for team in teams if self._narrowed else ():
            if known := self._narrowed.pop(team, None):
                self._narrowed_bytes -= sum(map(_size_of, known.values()))

    async def prepare(self, narrowings: Iterable[Narrowing], changes: Iterable[SegmentChanged] = ()) -> None:
        self._in_use, self._uncached, self._expanded = {}, {}, {}
        for change in changes:
            self._invalidate(change)
        segments = iter({segment for narrowing in narrowings for segment in narrowing.segments})
        per_step = max(1, min(_INDEXES_PER_STEP // (len(self._roster.by_index) + 1), 256))
        while some := [*islice(segments, per_step)]:
            await self._resolve(some)

    def trim(self) -> None:
        if self._in_use or self._uncached:
            self._in_use, self._uncached, self._expanded = {}, {}, {}
        while self._entries and (self._entry_bytes > self._budget or len(self._entries) > self._capacity):
            self._evict(next(iter(self._entries)))
        if self._narrowed_bytes > self._budget:
            self._narrowed, self._narrowed_bytes = {}, 0

    def narrow(self, sockets: Set[Socket], narrowing: Narrowing, team: str | None = None) -> Set[Socket]:
        """If these are a team's whole live audience, naming the `team` lets the result be remembered."""
        if team is None:
            return self._filter(sockets, narrowing)
        known = self._narrowed.get(team)
        if known is not None and (narrowed := known.get(narrowing)) is not None:
            return narrowed
        if self._narrowed_bytes > self._budget or not self._admits((team, narrowing), narrowing.segments):
            return self._filter(sockets, narrowing)
        narrowed = self._make_audience(self._filter(sockets, narrowing))
        self._narrowed.setdefault(team, {})[narrowing] = narrowed
        self._narrowed_bytes += _size_of(narrowed)
        return narrowed

    @property
    def _budget(self) -> int:
        return _BYTES_PER_TENANT + _BYTES_PER_SOCKET * len(self._roster.sockets)

    def _admits(self, key: Hashable, segments: Iterable[Segment]) -> bool:
        return self._capacity > 0 and all(segment.lasting for segment in segments) and self._seen.check_and_add(key)

    async def _resolve(self, segments: list[Segment]) -> None:
        asked: dict[Segment, list[int] | None] = {}
        for segment in segments:
            if entry := self._entries.get(segment):
                self._entries.move_to_end(segment)
                if rechecks := self._take_rechecks(entry):
                    asked[segment] = rechecks
            else:
                asked[segment] = None
                if self._entry_bytes <= self._budget and self._admits(segment, [segment]):
                    entry = self._entries[segment] = _Entry(self._position)
                    self._latest = self._latest or deque(maxlen=_MOST_RECHECKS)
            if entry:
                self._in_use[segment] = entry.sockets
        resolved = await resolve_segments(self._attachment, asked)
        for (segment, users), found in zip(asked.items(), resolved, strict=True):
            if (sockets := self._in_use.get(segment)) is None:
                self._uncached[segment] = array("I", found)
                continue
            sockets.difference_update(self._roster.sockets_at(users or ()))
            sockets.update(self._roster.sockets_at(found))
            if entry := self._entries.get(segment):
                self._entry_bytes += (size := _size_of(sockets)) - entry.size
                entry.size = size

    def _take_rechecks(self, entry: _Entry) -> list[int]:
        for listener in islice(reversed(self._latest or ()), self._position - entry.position):
            entry.sockets.discard(listener.socket)
            if listener.index is not None:
                entry.changed.add(listener.index)
        users, entry.changed, entry.position = [*entry.changed], set(), self._position
        return users

    def _filter(self, audience: Set[Socket], narrowing: Narrowing) -> Set[Socket]:
        for segment in narrowing.only:
            audience = audience & self._members(segment)
        for segment in narrowing.unless:
            if not (members := self._members(segment)).isdisjoint(audience):
                audience = audience - members
        return audience

    def _members(self, segment: Segment) -> set[Socket]:
        if segment in self._in_use:
            return self._in_use[segment]
        if segment not in self._expanded:
            if len(self._expanded) == _MOST_EXPANDED:
                del self._expanded[next(iter(self._expanded))]
            self._expanded[segment] = set(self._roster.sockets_at(self._uncached[segment]))
        return self._expanded[segment]

    def _invalidate(self, change: SegmentChanged) -> None:
        local = None if change.indexes is None else self._roster.by_index.keys() & change.indexes
        segments: list[Segment] = [Bucket(change.name, name) for name in change.buckets] or [Flag(change.name)]
        for segment in segments:
            if entry := self._entries.get(segment):
                entry.changed |= local or set()
                if local is None or len(entry.changed) > _MOST_RECHECKS:
                    self._evict(segment)
        if local is None or local:
            self._narrowed, self._narrowed_bytes = {}, 0

    def _evict_outdated(self) -> None:
        """The least recently used entry is also the one that is furthest behind."""
        while self._entries and self._position - next(iter(self._entries.values())).position > _MOST_RECHECKS:
            self._evict(next(iter(self._entries)))

    def _evict(self, segment: Segment) -> None:
        self._entry_bytes -= self._entries.pop(segment).size
        if not self._entries:
            self._latest = None


class _SeenBefore:
    """A small Bloom filter, which keeps what is used only once out of the cache."""

    __slots__ = ("_bits", "_count")

    def __init__(self) -> None:
        self._bits = bitarray()
        self._count = _BLOOM_KEYS

    def check_and_add(self, key: Hashable) -> bool:
        if self._count == _BLOOM_KEYS:
            self._bits, self._count = bitarray(_BLOOM_BITS), 0
        rest, first = divmod(hash(key), _BLOOM_BITS)
        if self._bits[first] and self._bits[rest % _BLOOM_BITS]:
            return True
        self._bits[first] = self._bits[rest % _BLOOM_BITS] = 1
        self._count += 1
        return False


def _size_of(sockets: set[Socket]) -> int:
    """With room for the queues that the writer keeps beside an audience."""
    return _ENTRY_BYTES + sys.getsizeof(sockets) + 16 * len(sockets)
