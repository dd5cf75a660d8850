"""At which of a tenant's waiting rows each difference between Redis and the queries takes effect. It does no I/O.

The queries show the present, while the waiting rows describe the past. Both are read on one snapshot, so whatever made
a difference is among those rows, if it was reported at all. A refresh *covers* the edges of the part that it names.

- A removal takes effect at the first refresh that covers it, and so never late.
- An addition takes effect in the last transaction that covers it, and so never early.
- A waiting `apply` keeps its place. If it is the last to give a covered edge that the queries lack, that is taken back.
- A waiting erasing counts as an `apply` that takes all of the user's edges.
- Of what no row covers, a removal takes effect at once, and an addition after all waiting rows.

A transaction's refreshes with no other call of its own between them count as one, at the place of the last. So nobody
meets its access half changed, even if other transactions' messages lie in between.

The schedule is kept only in memory. A row stays in the outbox until all that is held for it is done, so after a crash
the schedule can be made again.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from operator import attrgetter

from gateway.follow import edges
from gateway.follow.edges import Edge, Vertex
from gateway.follow.rows import APPLY, CONTENT, ERASE, REFRESH, REPAIR, RETRACT, Completed, OutboxRow, Part
from gateway.protocol.changes import Add, Remove
from gateway.protocol.errors import BadRequest
from gateway.sdk.acl.access import Access

Moves = dict[Edge, tuple[int, int]]
"""For each edge its level before, and after."""

_WHOLE_TENANT = "", ""
_ID = attrgetter("id")


@dataclass
class _Refresh:
    """One or more consecutive refreshes of a transaction."""

    transaction: str
    ids: list[int] = field(default_factory=list)
    names: set[Vertex] = field(default_factory=set)
    earliest: int = 0
    """The lowest id in its transaction that is past every other transaction's message before `id`."""

    @property
    def id(self) -> int:
        return self.ids[-1]


class WaitingRows:
    """A tenant's waiting rows. Those that are not in `planned` are new. One that cannot be read counts for nothing."""

    def __init__(self, rows: Iterable[OutboxRow], planned: Container[int], has_direct: bool) -> None:
        self.part: Part | None = Part()
        """What the new refreshes and repairs name, or None for the whole tenant."""
        self.has_calls = False
        """Whether any row is the application's."""
        self.ids: set[int] = set()
        """Of the rows that change access."""
        self.refreshes: list[_Refresh] = []
        self.newly_applied: set[Edge] = set()
        self.replaced_by_load = Completed(0)
        """The rows and changes that are unnecessary once Redis equals the queries."""
        self._has_direct = has_direct
        self._applies: defaultdict[Edge, list[tuple[int, int, bool, int]]] = defaultdict(list)
        """Each as its row's id, its position, whether it names the edge itself, and the level that it sets."""
        self._erasings: defaultdict[Vertex, list[int]] = defaultdict(list)
        self._read(rows, planned)
        self._covers: defaultdict[Vertex, list[_Refresh]] = defaultdict(list)
        for refresh in sorted(self.refreshes, key=_ID):
            for name in refresh.names:
                self._covers[name].append(refresh)

    @property
    def refreshes_whole_tenant(self) -> bool:
        return _WHOLE_TENANT in self._covers

    def applied_edges(self, wanted: Access) -> Iterator[Edge]:
        """The edges that a waiting `apply` sets, apart from those that it omits and `wanted` lacks too."""
        yield from (edge for edge in self._applies if not edges.is_wildcard(edge))
        if any(map(edges.is_wildcard, self._applies)):
            yield from (edge for edge, _ in edges.edges_of(wanted) if edges.wildcard(edge) in self._applies)
        if self._erasings:
            yield from (edge for edge, _ in edges.edges_of(wanted) if not self._erasings.keys().isdisjoint(edge))

    def place(self, edge: Edge, level: int, wanted: int) -> list[tuple[int, int]] | None:
        """At which rows to move the edge from which level to `wanted`. None if no row covers or sets it."""
        covers = [refreshes for name in (*edge, _WHOLE_TENANT) if (refreshes := self._covers.get(name))]
        applies = [each for key in {edge, edges.wildcard(edge)} for each in self._applies.get(key, ())]
        applies += ((id, 0, True, edges.ABSENT) for name in edge for id in self._erasings.get(name, ()))
        applies.sort()
        if not (covers or applies):
            return None
        places, after = [], 0
        for until, _, _, next_level in *applies, (math.inf, 0, False, edges.ABSENT):
            later = [refreshes[i].id for refreshes in covers if (i := _index_after(refreshes, after)) < len(refreshes)]
            if later and level > wanted and min(later) < until:
                places.append((min(later), level))
            elif later and level < wanted and until == math.inf:
                places.append((_place_of_addition(covers, after), level))
            if until < math.inf:
                level, after = next_level, int(until)
            elif covers and not later and level > wanted:
                places.append((after, level))
        return places

    def _read(self, rows: Iterable[OutboxRow], planned: Container[int]) -> None:
        first_ids, unbroken = dict[str, int](), dict[str, _Refresh]()
        last_message, last_publisher, last_message_of_another = 0, "", 0
        for row in rows:
            transaction = row.transaction
            foreign_message = last_message_of_another if transaction == last_publisher else last_message
            earliest = max(first_ids.setdefault(transaction, row.id), foreign_message)
            self.has_calls |= row.kind != REPAIR
            if row.kind != REFRESH:
                unbroken.pop(transaction, None)
            if row.kind in (*CONTENT, RETRACT):
                last_message, last_publisher, last_message_of_another = row.id, transaction, foreign_message
            elif row.kind == ERASE:
                [user] = edges.vertices_of(Part(users={row.body}))
                self._erasings[user].append(row.id)
            elif row.kind == APPLY or row.reads_queries:
                self.ids.add(row.id)
                self.replaced_by_load.newest = max(self.replaced_by_load.newest, row.queued_at)
                with suppress(BadRequest):
                    if row.kind == APPLY:
                        self._add_apply(row, row.id not in planned)
                    elif names := self._add_part(row, row.id not in planned):
                        if not (refresh := unbroken.get(transaction)):
                            self.refreshes.append(refresh := unbroken.setdefault(transaction, _Refresh(transaction)))
                        refresh.ids.append(row.id)
                        refresh.names.update(names)
                        refresh.earliest = earliest

    def _add_part(self, row: OutboxRow, is_new: bool) -> list[Vertex]:
        """Returns the names whose edges the row covers."""
        part = row.part()
        if not self._erasings:  # an erasing comes after the load, and may take what this row gives back
            self.replaced_by_load.rows.append(row.id)
        if is_new and part is None:
            self.part = None
        elif is_new and part and self.part is not None:
            self.part.include(part)
        if row.kind == REPAIR:
            return []
        return [*edges.vertices_of(part)] if part else [_WHOLE_TENANT]

    def _add_apply(self, row: OutboxRow, is_new: bool) -> None:
        for position, change in row.changes().items():
            if self._has_direct or not isinstance(change, Add | Remove):
                self.replaced_by_load.changes.setdefault(row.id, []).append(position)
                for edge, level in edges.effects(change).items():
                    self._applies[edge].append((row.id, position, not edges.is_wildcard(edge), level))
                    if is_new:
                        self.newly_applied.add(edge)


def _index_after(refreshes: list[_Refresh], id: int) -> int:
    return bisect_right(refreshes, id, key=_ID)


def _place_of_addition(covers: list[list[_Refresh]], after: int) -> int:
    """The first covering refresh of the last covering transaction, so that the edge is there for its own messages.

    Another transaction's message may have committed before the last refresh was called, so none may lie in between.
    """
    last = max((refreshes[-1] for refreshes in covers), key=_ID)
    place = last.id
    for refreshes in covers:
        candidates = range(_index_after(refreshes, max(after, last.earliest - 1)), len(refreshes))
        own = (refreshes[i].id for i in candidates if refreshes[i].transaction == last.transaction)
        place = min([place, *islice(own, 1)])
    return place


class Schedule:
    def __init__(self) -> None:
        self._planned: set[int] = set()
        self._held: dict[int, Moves] = {}
        self._merged: dict[int, list[int]] = {}
        """For a refresh, the earlier ones that take effect with it."""
        self.postponed: set[int] = set()
        """Those earlier ones. They stay in the outbox while the rows behind them go on."""

    def __contains__(self, id: object) -> bool:
        return id in self._planned

    @property
    def holds_moves(self) -> bool:
        return bool(self._held)

    def needs_plan(self, row: OutboxRow) -> bool:
        """An `apply` that committed after the last plan is newer than what is held for its edges."""
        return row.id not in self._planned and (row.reads_queries or (row.kind == APPLY and self.holds_moves))

    def plan(self, backlog: WaitingRows, part: Part | None, wanted: Access, differences: Moves) -> tuple[Moves, Moves]:
        """`wanted` is what the queries gave for the part, on the backlog's snapshot.

        Returns what is to be done at once, and the additions to `hold` for a new row behind all that wait.
        """
        names = set() if part is None else set(edges.vertices_of(part))

        def is_in_part(edge: Edge) -> bool:
            return part is None or not names.isdisjoint(edge)

        def is_outdated(edge: Edge) -> bool:
            return is_in_part(edge) or not backlog.newly_applied.isdisjoint((edge, edges.wildcard(edge)))

        self._planned = set(backlog.ids)
        self._merged = {refresh.id: refresh.ids[:-1] for refresh in backlog.refreshes if len(refresh.ids) > 1}
        self.postponed = {id for ids in self._merged.values() for id in ids}
        self._held = {
            id: kept
            for id, moves in self._held.items()
            if id in backlog.ids and (kept := {edge: move for edge, move in moves.items() if not is_outdated(edge)})
        }
        unchanged = {
            edge: (edges.level_in(wanted, edge),) * 2 for edge in backlog.applied_edges(wanted) if is_in_part(edge)
        }
        at_once, behind_all = Moves(), Moves()
        for edge, (level, target) in (unchanged | differences).items():
            if (places := backlog.place(edge, level, target)) is None:
                (behind_all if level < target and backlog.has_calls else at_once)[edge] = level, target
            for id, before in places or ():
                self._held.setdefault(id, {})[edge] = before, target
        return at_once, behind_all

    def hold(self, id: int, moves: Moves) -> None:
        self._planned.add(id)
        self._held[id] = moves

    def moves_at(self, id: int) -> Moves:
        return self._held.get(id, {})

    def with_postponed(self, ids: list[int]) -> list[int]:
        """The rows that are done once these are."""
        return [*ids, *(earlier for id in ids for earlier in self._merged.get(id, ()))]

    def forget(self, ids: list[int]) -> None:
        """For rows that have left the outbox."""
        self._planned.difference_update(ids)
        self.postponed.difference_update(ids)
        for id in ids:
            self._held.pop(id, None)
            self._merged.pop(id, None)
