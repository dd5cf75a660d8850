"""Handing a batch of rows over to Redis, each once.

Every write stores, in the same step, which rows of its batch are done. Whoever claims the tenant next reads that and
takes those rows out of the outbox. A batch leaves the outbox before the next begins, so Redis need remember only one.

A new kind of row needs a function in `setup.sql`, and a method in `_HANDLERS`.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby, takewhile
from typing import NamedTuple, TypeVar

import msgspec
import structlog

from gateway.follow import edges
from gateway.follow.outbox import OutboxTable
from gateway.follow.queries import on_thread
from gateway.follow.rows import APPLY, DISCONNECT, ERASE, ITEM, PUBLISH, REFRESH, REPAIR, RETRACT, Completed, OutboxRow
from gateway.follow.schedule import Schedule
from gateway.protocol.changes import Change
from gateway.protocol.errors import BadRequest, OverQuota
from gateway.protocol.limits import KIB, Limits
from gateway.sdk.tenant import Tenant
from gateway.store import withdrawal
from gateway.store.access.changes import apply_changes
from gateway.store.claims import Claim
from gateway.store.items import changes as items
from gateway.store.messages import publishing
from gateway.store.tenants import removal

T = TypeVar("T")

_BYTES_WITHOUT_THREAD = 64 * KIB
_BYTES_PER_EDGE = 16

_log = structlog.get_logger()


class RowFailed(Exception):
    """A row that may remove access cannot take effect, so the tenant's later messages must wait."""

    def __init__(self, id: int, cause: object) -> None:
        super().__init__(str(cause))
        self.id = id


class QuotaSpent(Exception):
    """The row with this id, and all after it, must wait for the tenant's quota."""

    def __init__(self, id: int, refusal: OverQuota) -> None:
        super().__init__(str(refusal))
        self.id, self.seconds, self.share = id, refusal.retry_after, refusal.share


class _BatchProgress(msgspec.Struct, array_like=True):
    newest: float
    rows: list[int]
    applying: tuple[int, int] | None = None
    """The id of the row whose changes are under way, and the position of the first of these."""


def parse_progress(stored: str) -> Completed:
    progress = msgspec.json.decode(stored, type=_BatchProgress)
    changes = {progress.applying[0]: [*range(progress.applying[1])]} if progress.applying else {}
    return Completed(progress.newest, progress.rows, changes)


class _RowChange(NamedTuple):
    id: int
    position: int
    change: Change


@dataclass
class Handover:
    tenant: Tenant
    claim: Claim
    outbox: OutboxTable
    limits: Limits
    schedule: Schedule
    _done: Completed = field(default_factory=lambda: Completed(0))
    _rows: list[OutboxRow] = field(default_factory=list)
    _withdrawn: set[str | None] = field(default_factory=set)
    """The users of whom Redis holds no words, since an erasing of this batch has taken them."""

    async def run(self, rows: list[OutboxRow]) -> None:
        """The refreshes among the rows must be in the schedule."""
        self._done.newest = max(row.queued_at for row in rows)
        self._rows = rows = [row for row in rows if row.id not in self.schedule.postponed]
        try:
            for handler, alike in groupby(rows, lambda row: _HANDLERS.get(row.kind, Handover._refuse)):
                await handler(self, [*alike])
        except (RowFailed, QuotaSpent):
            await self._settle()
            raise
        await self._settle()

    async def _settle(self) -> None:
        if ids := self.schedule.with_postponed(self._done.rows):
            await self.outbox.settle(self.tenant.name, Completed(self._done.newest, ids))
            self.schedule.forget(ids)

    async def _refuse(self, rows: list[OutboxRow]) -> None:
        raise RowFailed(rows[0].id, f"The kind {rows[0].kind!r} is unknown. Upgrade bitmap-gateway, or delete the row.")

    async def _publish(self, rows: list[OutboxRow]) -> None:
        ids, batch = [], []
        for row in rows:
            try:
                batch.append(publishing.prepare(row.body.encode(), self.limits))
                ids.append(row.id)
            except BadRequest as error:
                await self._set_aside(row.id, "A message", error)
        self._withdrawn -= {outgoing.message.author for outgoing in batch}
        for part in publishing.slices(batch):  # a slice is one step in Redis
            await self._write(ids[: len(part)], part, partial(publishing.publish_many, self.tenant.scope))
            del ids[: len(part)]

    async def _write(self, ids: list[int], content: list[T], write: Callable[[list[T]], Awaitable[object]]) -> None:
        """Completes the rows in one step, or under a quota in several. A refusal leaves the step's rows undone."""
        self._done.rows += ids
        self._store_with_next_write()
        try:
            await write(content)
        except (BadRequest, OverQuota) as error:
            del self._done.rows[-len(ids) :]
            self._store_with_next_write()
            if isinstance(error, OverQuota) and error.retry_after:
                raise QuotaSpent(ids[0], error) from None
            if isinstance(error, BadRequest) and len(ids) == 1:  # there is no room for the item
                await self._set_aside(ids[0], "A change of an item", error)
                return
            size = error.share if isinstance(error, OverQuota) else 1
            for start in range(0, len(ids), size):
                await self._write(ids[start : start + size], content[start : start + size], write)

    async def _change_items(self, rows: list[OutboxRow]) -> None:
        ids, posts = [], []
        for row in rows:
            try:
                posts.append(row.item_change(self.limits))
                ids.append(row.id)
            except BadRequest as error:
                await self._set_aside(row.id, "A change of an item", error)
        self._withdrawn -= {getattr(change, "author", None) for post in posts for change in post.changes}
        while posts:
            count = items.count_for_one_call(posts)
            await self._write(
                ids[:count], posts[:count], partial(items.change_all, self.tenant.scope, limits=self.limits)
            )
            del ids[:count], posts[:count]

    async def _retract(self, rows: list[OutboxRow]) -> None:
        for row in rows:
            await withdrawal.retract(self.tenant.scope, *self._begin_step(row, row.retraction))

    async def _disconnect(self, rows: list[OutboxRow]) -> None:
        for row in rows:
            await removal.disconnect(self.tenant.scope, self._begin_step(row, row.user))

    def _begin_step(self, row: OutboxRow, read: Callable[[], T]) -> T:
        """Reads a row that the next write completes."""
        asked = _read_or_fail(row, read)
        self._done.rows.append(row.id)
        self._store_with_next_write()
        return asked

    async def _erase(self, rows: list[OutboxRow]) -> None:
        """An erasing takes many steps in Redis, so it counts as done only with the write that follows it."""
        for row in rows:
            user = _read_or_fail(row, row.user)
            self._store_with_next_write()
            await removal.forget_user(self.tenant.scope, user)
            if user not in self._withdrawn:
                await self._withdraw_words(user, after=row.id)
            self._done.rows.append(row.id)

    async def _withdraw_words(self, user: str, after: int) -> None:
        """It reads the whole log and all events, so it also does so for the batch's later erasings.

        It passes no retraction, which would then find no message to announce.
        """
        later = set[str]()
        for row in takewhile(lambda row: row.kind != RETRACT, (row for row in self._rows if row.id > after)):
            with suppress(BadRequest):
                later |= {row.user()} if row.kind == ERASE else set()
        for other in (later := later - self._withdrawn - {user}):
            await removal.disconnect(self.tenant.scope, other)  # or they could send more until their turn
        await withdrawal.erase_words(self.tenant.scope, [user, *later])
        self._withdrawn |= {user, *later}

    async def _set_aside(self, id: int, what: str, cause: BadRequest) -> None:
        await self.outbox.set_aside(self.tenant.name, id, str(cause))
        _log.error(f"{what} was set aside", tenant=self.tenant.name, row=id, cause=str(cause))

    async def _change_access(self, rows: list[OutboxRow]) -> None:
        size = sum(len(row.body) + _BYTES_PER_EDGE * len(self.schedule.moves_at(row.id)) for row in rows)
        is_large = size > _BYTES_WITHOUT_THREAD  # other tenants must not wait while it is read
        groups, failure = await on_thread(self._read_changes, rows) if is_large else self._read_changes(rows)
        ids = [row.id for row in rows if not failure or row.id < failure.id]
        for group in groups:
            await self._apply(group, ids)
        self._done.rows += ids
        if failure:
            raise failure

    def _read_changes(self, rows: list[OutboxRow]) -> tuple[list[list[_RowChange]], RowFailed | None]:
        """The changes up to the first row that cannot be read, and that row's failure."""
        found, failure = list[_RowChange](), None
        for row in rows:
            try:
                if row.reads_queries:
                    row.part()  # one that cannot be read is not in the schedule
                changes = {} if row.reads_queries else row.changes()
            except BadRequest as error:
                failure = RowFailed(row.id, error)
                break
            changes.update(enumerate(edges.as_changes(self.schedule.moves_at(row.id)), max(changes, default=-1) + 1))
            found += (_RowChange(row.id, position, change) for position, change in changes.items())
        return [*_repeatable_groups(found)], failure

    async def _apply(self, group: list[_RowChange], unfinished: list[int]) -> None:
        """A group can take many steps in Redis, so it counts as done only with the write that follows it."""
        first = group[0]
        earlier = [id for id in unfinished if id < first.id]
        self._done.rows += earlier
        del unfinished[: len(earlier)]
        self._store_with_next_write((first.id, first.position))
        try:
            await apply_changes(self.tenant.scope, (each.change for each in group))
        except BadRequest as error:
            if first.id == group[-1].id:
                raise RowFailed(first.id, error) from None
            for _, of_row in groupby(group, lambda each: each.id):  # to find out which row it was
                await self._apply([*of_row], unfinished)

    def _store_with_next_write(self, applying: tuple[int, int] | None = None) -> None:
        self.claim.progress = msgspec.json.encode(_BatchProgress(self._done.newest, self._done.rows, applying)).decode()


_HANDLERS: dict[str, Callable[[Handover, list[OutboxRow]], Awaitable[None]]] = {
    PUBLISH: Handover._publish,
    ITEM: Handover._change_items,
    RETRACT: Handover._retract,
    DISCONNECT: Handover._disconnect,
    ERASE: Handover._erase,
    **dict.fromkeys([APPLY, REFRESH, REPAIR], Handover._change_access),
}


def _read_or_fail(row: OutboxRow, read: Callable[[], T]) -> T:
    try:
        return read()
    except BadRequest as error:
        raise RowFailed(row.id, error) from None


def _repeatable_groups(changes: list[_RowChange]) -> Iterator[list[_RowChange]]:
    """Cuts the list wherever an edge would be set twice. Repeating a group after a crash then undoes nothing."""
    group, touched, wildcards = list[_RowChange](), set[edges.Edge](), set[edges.Edge]()
    for each in changes:
        its_edges = edges.effects(each.change).keys()
        its_wildcards = {*map(edges.wildcard, its_edges)}
        if not (
            touched.isdisjoint(its_edges) and touched.isdisjoint(its_wildcards) and wildcards.isdisjoint(its_edges)
        ):
            yield group
            group, touched, wildcards = [], set(), set()
        group.append(each)
        touched.update(its_edges)
        wildcards |= its_wildcards
    if group:
        yield group
