"""Narrowing audiences by segments, which are resolved in Redis, and cached if they are used again.

Flags and buckets are as they were at the place that the pipeline has reached. Redis is ahead of that, so its answer is
rewound by the deltas that are still to come, and then each delta is applied at its place.
"""

import sys
from array import array
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Set
from dataclasses import dataclass, field
from itertools import islice

from bitarray import bitarray

from gateway.protocol.deltas import segment_moves
from gateway.protocol.events import Delta, SegmentChanged
from gateway.protocol.ids import EVERYONE
from gateway.protocol.limits import KIB
from gateway.protocol.segments import Narrowing, Segment
from gateway.routing.audiences.listener import Listener
from gateway.routing.audiences.roster import Roster
from gateway.routing.sockets import Socket
from gateway.routing.turns import run_in_turns
from gateway.store.audiences.resolver import resolve_segments
from gateway.store.script import Scope

# The budget of the cached segments, and again of the narrowed audiences. It grows with a tenant's sockets, so the
# process's total is bounded however many tenants it has.
_BYTES_PER_TENANT, _BYTES_PER_SOCKET = 64 * KIB, 4 * KIB
_ENTRY_BYTES = 800
_MOST_RECHECKS = 500
"""A segment is resolved anew once more users than this have come or gone."""
_MOST_EXPANDED = 16
_INDEXES_PER_STEP = 50_000
_BLOOM_BITS = 1 << 17
_BLOOM_KEYS = _BLOOM_BITS // 16
"""The filter is emptied after this many keys, when its false positives have reached 1.4%."""

MakeAudience = Callable[[Iterable[Socket]], set[Socket]]
ReadAhead = Callable[[str], Awaitable[Iterable[SegmentChanged]]]
"""Gives the changes that wait to be routed, up to the one with this stamp at least. It gives none of them twice."""


@dataclass(slots=True)
class _CachedSegment:
    position: int
    """The cache's count of arrivals and departures when this entry was last brought up to date."""
    sockets: set[Socket] = field(default_factory=set)
    size: int = 0


class SegmentCache:
    """Between `prepare` and `trim` it holds all that a batch needs."""

    def __init__(
        self, attachment: Scope, roster: Roster, capacity: int, make_audience: MakeAudience, read_ahead: ReadAhead
    ) -> None:
        self._read_ahead = read_ahead
        self._upcoming: dict[str, list[tuple[Segment, bool, Delta]]] = {}
        """What the known changes that are still to be applied will do, by their stamps and in their order."""
        self._make_audience = make_audience
        self._attachment = attachment
        self._roster = roster
        self._capacity = capacity
        self._seen = _SeenBefore()
        self._entries: OrderedDict[Segment, _CachedSegment] = OrderedDict()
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
        if listener.index is None:  # a visitor is in no segment, and gets no message to all
            return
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
        await run_in_turns(map(self._expect, changes))
        segments = iter({segment for narrowing in narrowings for segment in narrowing.segments})
        per_step = max(1, min(_INDEXES_PER_STEP // (len(self._roster.by_index) + 1), 256))
        while some := [*islice(segments, per_step)]:
            await self._resolve(some)

    def apply(self, change: SegmentChanged) -> Iterator[None]:
        for segment, enters, delta in self._upcoming.pop(change.stamp):
            if sockets := self._roster.sockets_at(delta.among(self._roster.by_index.keys())):
                self._narrowed, self._narrowed_bytes = {}, 0
                if segment in self._uncached:
                    self._in_use[segment] = self.members(segment)
                entry = self._entries.get(segment)
                if (members := entry.sockets if entry else self._in_use.get(segment)) is not None:
                    (members.update if enters else members.difference_update)(sockets)
                    self._measure(segment)
            yield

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
            return narrowing.apply(sockets, self.members)
        known = self._narrowed.get(team)
        if known is not None and (narrowed := known.get(narrowing)) is not None:
            return narrowed
        if self._narrowed_bytes > self._budget or not self._admits((team, narrowing), narrowing.segments):
            return narrowing.apply(sockets, self.members)
        narrowed = self._make_audience(narrowing.apply(sockets, self.members))
        self._narrowed.setdefault(team, {})[narrowing] = narrowed
        self._narrowed_bytes += _size_of(narrowed)
        return narrowed

    def members(self, segment: Segment) -> set[Socket]:
        """Of a segment that has been prepared."""
        if segment in self._in_use:
            return self._in_use[segment]
        if segment not in self._expanded:
            if len(self._expanded) == _MOST_EXPANDED:
                del self._expanded[next(iter(self._expanded))]
            self._expanded[segment] = set(self._roster.sockets_at(self._uncached[segment]))
        return self._expanded[segment]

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
                    entry = self._entries[segment] = _CachedSegment(self._position)
                    self._latest = self._latest or deque(maxlen=_MOST_RECHECKS)
            if entry:
                self._in_use[segment] = entry.sockets
        members, stamp = await resolve_segments(self._attachment, asked)
        resolved = dict(zip(asked, members, strict=True))
        if stamp and any(segment.lasting for segment in asked):
            await run_in_turns(map(self._expect, await self._read_ahead(stamp)))
            await run_in_turns(self._rewind(resolved))
        for segment, users in asked.items():
            found = resolved[segment]
            if (sockets := self._in_use.get(segment)) is None:
                self._uncached[segment] = array("I", found)
                continue
            sockets.difference_update(self._roster.sockets_at(users or ()))
            sockets.update(self._roster.sockets_at(found))
            self._measure(segment)

    def _expect(self, change: SegmentChanged) -> None:
        if change.stamp not in self._upcoming:
            self._upcoming[change.stamp] = [*segment_moves(change.deltas)]

    def _rewind(self, resolved: dict[Segment, set[int]]) -> Iterator[None]:
        """A user's next change says what they are until then, whether or not Redis had made it when it answered."""
        for moves in reversed(self._upcoming.values()):
            for segment, enters, delta in reversed(moves):
                if (found := resolved.get(segment)) is not None:
                    (found.difference_update if enters else found.update)(delta.among(self._roster.by_index.keys()))
                    yield

    def _measure(self, segment: Segment) -> None:
        if entry := self._entries.get(segment):
            self._entry_bytes += (size := _size_of(entry.sockets)) - entry.size
            entry.size = size

    def _take_rechecks(self, entry: _CachedSegment) -> list[int]:
        users = set[int]()
        for listener in islice(reversed(self._latest or ()), self._position - entry.position):
            entry.sockets.discard(listener.socket)
            if listener.index is not None:
                users.add(listener.index)
        entry.position = self._position
        return [*users]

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
