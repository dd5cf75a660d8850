"""Letting what takes something away pass the rows that wait.

A removal of access may come early. Its row stays, and is applied again at its place. A withdrawal is done once, so it
first takes out of the rows before it what they would bring back.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from gateway.follow import edges
from gateway.follow.handover import Handover
from gateway.follow.outbox import OutboxPosition, OutboxTable
from gateway.follow.queries import Queries, on_thread
from gateway.follow.refresh import Refresher
from gateway.follow.rows import APPLY, ERASE, ITEM, PUBLISH, RETRACT, WITHDRAWALS, Completed, OutboxRow
from gateway.follow.schedule import Schedule
from gateway.protocol.changes import Add, Change, Grant, Join, SetGroups
from gateway.protocol.errors import BadRequest
from gateway.protocol.limits import Limits
from gateway.protocol.messages import Audience, MessageJson
from gateway.sdk.tenant import Tenant
from gateway.store.access.changes import apply_removals
from gateway.store.claims import Claim
from gateway.store.messages import publishing

_Latest = dict[str, int]
"""For each name, the id of the last row that withdraws it."""


@dataclass
class Passing:
    """Examines each of a tenant's waiting rows once."""

    outbox: OutboxTable
    queries: Queries | None
    limits: Limits
    with_applies: bool
    """An `apply`'s removals pass rows that wait for a quota. Behind a failure they keep their place."""
    _unexamined: int | None = 0
    """The lowest id of a row that may not have been examined."""
    _passed: set[int] = field(default_factory=set)
    _removed: dict[edges.Edge, tuple[int, Change]] = field(default_factory=dict)
    """The last row and change that has taken each edge away early."""

    def offer(self, first: int) -> None:
        self._unexamined = first if self._unexamined is None else min(first, self._unexamined)

    async def run(self, tenant: Tenant, claim: Claim, position: OutboxPosition) -> bool:
        """Returns whether that may have outdated the additions which are scheduled."""
        first, self._unexamined, is_outdated = self._unexamined, None, False
        if first is None or position.first is None:
            return False
        try:
            while rows := await self.outbox.read_without_content(position._replace(first=max(first, position.first))):
                first, rows = rows[-1].id + 1, [row for row in rows if row.id not in self._passed]
                await self._remove(tenant, [row for row in rows if self.with_applies or row.kind != APPLY])
                await self._withdraw(tenant, claim, position, rows)
                self._passed.update(row.id for row in rows if row.kind == APPLY)
                is_outdated |= any(row.reads_queries or row.kind == ERASE for row in rows)
        except BaseException:
            self.offer(0)
            raise
        return is_outdated

    async def repeat_undone(self, tenant: Tenant, tried: list[OutboxRow], first_waiting: int) -> None:
        """Call it after rows have had their turn, since they may have given back what a later one took away early."""
        undone: dict[int, Change] = {}
        for row_id, change in await _read_changes(tried):
            for edge in edges.effects(change):
                for key in edge, edges.wildcard(edge):
                    if (found := self._removed.get(key)) and found[0] < first_waiting:
                        del self._removed[key]
                    elif found and found[0] > row_id:
                        undone[id(found[1])] = found[1]
        self._passed.difference_update(row.id for row in tried if row.id < first_waiting)
        if undone:
            await apply_removals(tenant.scope, undone.values())

    async def _remove(self, tenant: Tenant, rows: list[OutboxRow]) -> None:
        if found := [each for each in await _read_changes(rows) if _may_remove(each[1])]:
            await apply_removals(tenant.scope, [change for _, change in found])
            self._removed |= {edge: each for each in found for edge in edges.effects(each[1])}
        if self.queries:
            refresher = Refresher(tenant, self.queries, self.outbox, Schedule())
            async for row in refresher.remove_early([row for row in rows if row.reads_queries]):
                self._passed.add(row.id)
            if any(row.reads_queries and row.id not in self._passed for row in rows):  # too many failed for one try
                self.offer(rows[0].id)

    async def _withdraw(self, tenant: Tenant, claim: Claim, position: OutboxPosition, rows: list[OutboxRow]) -> None:
        readable, ids, users = [], _Latest(), _Latest()
        for row in (row for row in rows if row.kind in WITHDRAWALS):
            with suppress(BadRequest):  # it fails at its place
                if row.kind != RETRACT:
                    user = row.user()
                    users |= {user: row.id} if row.kind == ERASE else {}
                elif not (retraction := row.retraction()).sender:
                    ids[retraction.id] = row.id
                readable.append(row)
        if not readable:
            return
        while (ids or users) and (named := await self.outbox.read_naming(position, readable[-1].id, [*ids, *users])):
            position = position._replace(first=named[-1].id + 1)
            if dropped := [row for row in named if self._is_withdrawn(row, ids, users)]:
                for place, new in (await on_thread(_with_audiences, readable, dropped)).items():
                    await self.outbox.rewrite(tenant.name, readable[place].id, new)
                    readable[place] = readable[place]._replace(body=new)
                newest = max(row.queued_at for row in named)
                await self.outbox.settle(tenant.name, Completed(newest, [row.id for row in dropped]))
            for row in named:
                if row.kind == APPLY and (body := await on_thread(_without_erased, row, users)):
                    await self.outbox.rewrite(tenant.name, row.id, body)
        await Handover(tenant, claim, self.outbox, self.limits, Schedule()).run(readable)

    def _is_withdrawn(self, row: OutboxRow, ids: _Latest, users: _Latest) -> bool:
        with suppress(BadRequest):
            if row.kind == PUBLISH:
                message = publishing.prepare(row.body.encode(), self.limits).message
                return row.id < max(ids.get(message.id or "", 0), users.get(message.author or "", 0))
            if row.kind == ITEM:
                return row.id < users.get(getattr(row.item_change(self.limits).changes[0], "author", ""), 0)
        return False


async def _read_changes(rows: list[OutboxRow]) -> list[tuple[int, Change]]:
    def read() -> Iterator[tuple[int, Change]]:
        for row in applies:
            with suppress(BadRequest):  # it fails at its place
                yield from ((row.id, change) for change in row.changes().values())

    applies = [row for row in rows if row.kind == APPLY]
    return await on_thread(list, read()) if applies else []


def _may_remove(change: Change) -> bool:
    return not (isinstance(change, Join) or (isinstance(change, Grant | Add) and change.write))


def _with_audiences(withdrawals: list[OutboxRow], dropped: list[OutboxRow]) -> dict[int, str]:
    """New bodies, by their places, for the retractions that would have announced the dropped messages."""
    by_id = defaultdict[str, list[int]](list)
    retractions = {place: row.retraction() for place, row in enumerate(withdrawals) if row.kind == RETRACT}
    for place, retraction in retractions.items():
        if retraction.announce and not retraction.sender:
            by_id[retraction.id].append(place)
    changed = set[int]()
    for row in (row for row in dropped if row.kind == PUBLISH):
        id = msgspec.json.decode(row.body, type=MessageJson).id
        later = (place for place in by_id[str(id)] if withdrawals[place].id > row.id)
        if id is None or (first := next(later, None)) is None:
            continue
        audience, known = msgspec.json.decode(row.body, type=Audience), retractions[first].unpublished
        if audience not in known:
            retractions[first] = retractions[first]._replace(unpublished=[*known, audience])
            changed.add(first)
    return {place: msgspec.json.encode(retractions[place]).decode() for place in changed}


def _without_erased(row: OutboxRow, users: _Latest) -> str | None:
    """The body of an `apply` that gives nothing to those who are erased after it. Each change keeps its position."""
    try:
        changes = [*row._replace(changes_done=[]).changes().values()]
    except BadRequest:
        return None
    before = msgspec.json.encode(changes)
    for position, change in enumerate(changes):
        if isinstance(change, Join | Add):
            change.users = [user for user in change.users if users.get(user, 0) < row.id]
        elif isinstance(change, SetGroups) and users.get(change.user, 0) > row.id:
            changes[position] = SetGroups(change.user, [])
    return None if (after := msgspec.json.encode(changes)) == before else after.decode()
