"""Making a tenant, or a part of it, equal to the queries. `schedule.py` says when each difference takes effect."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from gateway.follow import edges, monitoring
from gateway.follow.outbox import OutboxPosition, OutboxTable
from gateway.follow.queries import Queries, QueryFailed, Reading, on_thread
from gateway.follow.rows import OutboxRow, Part
from gateway.follow.schedule import Moves, Schedule
from gateway.protocol.errors import BadRequest, TooManyRemovals
from gateway.sdk.acl.access import Access
from gateway.sdk.acl.transfer import difference, removals_first
from gateway.sdk.tenant import Tenant
from gateway.store import claims
from gateway.store.access.changes import SyncTicket, apply_changes
from gateway.store.access.part import read_part
from gateway.store.access.sync import RunningSync

_FAILURES_PER_TRY = 50


@dataclass
class Refresher:
    """The tenant is one that writes under the follower's claim."""

    tenant: Tenant
    queries: Queries
    outbox: OutboxTable
    schedule: Schedule

    async def plan(self, position: OutboxPosition) -> bool:
        """Puts the new rows in the schedule. Returns False, and does nothing, if one of them needs a `sync`."""
        reading = await on_thread(self.queries.read_new_part, position, self.schedule)
        if (part := reading.backlog.part) is not None:
            await self._schedule(reading, part, await self._differences(part, reading.access))
        return part is not None

    async def sync(self, position: OutboxPosition, *, is_load: bool = False, has_lost_writes: bool = False) -> None:
        """Like `plan`, for the whole tenant. A load has no past to keep to, so all of it takes effect at once."""
        scope = self.tenant.scope
        async with RunningSync(scope) as running:
            running.ticket.direct = self.queries.has_direct
            reading = await on_thread(self.queries.read_whole, position, self.schedule)
            report = await self.tenant.sync(reading, dry_run=True)
            recorded, is_asked_for = (await claims.read_state(scope)).source, reading.backlog.refreshes_whole_tenant
            if report.refusal and recorded != reading.source and not is_asked_for:
                raise _refusal(report.refusal)
            if is_load:
                await apply_changes(scope, await on_thread(list, removals_first(report)), sync=running.ticket)
                await self.outbox.settle(self.tenant.name, reading.backlog.replaced_by_load)
            else:
                differences = await on_thread(edges.differences, report)
                if has_lost_writes:  # a lost removal is older than all waiting rows, whichever of them covers it
                    await self._move(_removals(differences), running.ticket)
                await self._schedule(reading, None, differences, running.ticket)
            if recorded != reading.source and (is_asked_for or not recorded):
                await claims.record_source(scope, reading.source)
            await running.complete()
        monitoring.SYNCS.inc()

    async def remove_early(self, rows: list[OutboxRow]) -> AsyncIterator[OutboxRow]:
        """Applies the removals of these refreshes ahead of their place. Yields each row that it has dealt with.

        A refresh that fails is found by halving, so that it keeps no other user from being removed.
        """
        batches, failures = [rows] if rows else [], 0
        while batches and failures < _FAILURES_PER_TRY:
            batch = batches.pop()
            try:
                part = _union([row.part() for row in batch])
                wanted = (await on_thread(self.queries.read, self.tenant.name, part)).access
                await self._move(_removals(await self._differences(part, wanted)))
            except (BadRequest, QueryFailed):
                failures += 1
                if half := len(batch) // 2:
                    batches += batch[:half], batch[half:]
                    continue
            for row in batch:
                yield row

    async def _differences(self, part: Part | None, wanted: Access) -> Moves:
        if part is None:
            present = await self.tenant.export()
        else:
            scope, has_direct = self.tenant.scope, self.queries.has_direct
            present = Access(*await read_part(scope, part.users, part.groups, part.teams, has_direct))
        return await on_thread(lambda: edges.differences(difference(present, wanted)))

    async def _schedule(
        self, reading: Reading, part: Part | None, differences: Moves, ticket: SyncTicket | None = None
    ) -> None:
        at_once, behind_all = await on_thread(self.schedule.plan, reading.backlog, part, reading.access, differences)
        await self._move(at_once, ticket)
        if behind_all:
            repair = await self.outbox.queue_repair(self.tenant.name, await on_thread(edges.part_with, behind_all))
            self.schedule.hold(repair, behind_all)

    async def _move(self, moves: Moves, ticket: SyncTicket | None = None) -> None:
        if moves:
            await apply_changes(self.tenant.scope, await on_thread(edges.as_changes, moves), sync=ticket)


def _removals(moves: Moves) -> Moves:
    return {edge: (before, after) for edge, (before, after) in moves.items() if after < before}


def _union(parts: list[Part | None]) -> Part | None:
    union = Part()
    for part in parts:
        if part is None:
            return None
        union.include(part)
    return union


def _refusal(of_sdk: str) -> TooManyRemovals:
    """The SDK's last sentence names its own options, which the follower lacks."""
    return TooManyRemovals(
        f"{of_sdk.rpartition(' If ')[0]} The tenant was not loaded by these queries from this database. "
        "If the removals are meant, call gateway.refresh(tenant)."
    )
