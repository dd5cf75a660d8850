"""One tenant's rows, in order. A failure holds this tenant only, and it always recovers by claiming it again."""

import copy
import math
import time
from itertools import takewhile
from typing import Literal

import anyio
import psycopg
import structlog

from gateway.follow.database import LeaseLost, cause_of
from gateway.follow.handover import Handover, QuotaSpent, RowFailed, parse_progress
from gateway.follow.outbox import BATCH_ROWS, NewRows, OutboxPosition
from gateway.follow.passing import Passing
from gateway.follow.queries import Queries, QueryFailed, on_thread
from gateway.follow.refresh import Refresher
from gateway.follow.resources import WorkerResources
from gateway.follow.rows import OutboxRow
from gateway.follow.schedule import Schedule
from gateway.protocol.errors import BadRequest, Conflict, GatewayError, RedisFull, Stale, TooManyRemovals, Unavailable
from gateway.scheduling.backoff import Backoff
from gateway.sdk.tenant import Tenant
from gateway.store import claims
from gateway.store.access.changes import finish_interrupted

_SECONDS_AFTER_RESET = 0.5
"""For the nodes to attach again. What is published before that is covered by the reset, and not delivered."""
_LONGEST_QUOTA_WAIT = 0.5
"""So soon does the follower notice a new quota, and rows that may pass."""

Finding = Literal["missing", "outdated"]
"""Redis has no such tenant; or it is unclaimed, is not loaded, has lost a write, or its failed sync is due again."""

_log = structlog.get_logger()


class TenantWorker:
    """It has a task only while it has work."""

    def __init__(self, resources: WorkerResources, name: str) -> None:
        self.name = name
        self.is_followed = False
        """Whether its access comes from the queries. The follower syncs no other tenant by itself."""
        self.is_busy = False
        self.has_sockets = False
        self.waiting_since = math.inf
        self.failure: str | None = None
        """Why its rows are held."""
        self.alarm: str | None = None
        """Why its last sync failed."""
        self._resources = resources
        self._log = _log.bind(tenant=name)
        self._tenant: Tenant | None = None
        """Writes under the claim. None until it is claimed and loaded, and again after any failure."""
        self._claim: claims.Claim | None = None
        self._schedule = Schedule()
        self._sync_at = math.inf
        """When a sync is due, on the monotonic clock."""
        self._sync_backoff: Backoff | None = None
        self._has_lost_writes = False
        """Until a sync has made up for them."""
        self._is_blocked = False
        """Its next row cannot go on for a reason that may last, though Redis still takes removals."""
        self._passing: Passing | None = None
        """From when rows have had to wait, until none is left."""
        self._batch_rows = BATCH_ROWS
        self._first: int | None = None
        """The lowest id that is still to be read, apart from those in `_arrived`."""
        self._arrived: int | None = None
        """The lowest id that has arrived since the step under way began."""
        self._arrived_since = math.inf

    def offer(self, new: NewRows) -> None:
        self._arrived = _lowest(self._arrived, new.first)
        if self._passing:
            self._passing.offer(new.first)
        self._arrived_since = min(self._arrived_since, time.monotonic() - new.age)
        self.waiting_since = min(self.waiting_since, self._arrived_since)
        self._resources.syncs.prioritize(self.name)
        self._start()

    def reclaim(self) -> None:
        """Has the tenant claimed again before its next row, and loaded or synced if it turns out to need that."""
        self._tenant = None
        self._start()

    def request_sync(self) -> None:
        self._sync_at = -math.inf
        self.reclaim()

    async def inspect(self) -> Finding | None:
        """Looks at the tenant in Redis, and says why it needs claiming again if it does."""
        tenant, claim = self._tenant, copy.copy(self._claim)
        state = await claims.read_state(self._resources.backend.store.tenant(self.name))
        if state.exists:  # a flush also takes the record of who had sockets
            self.has_sockets = state.has_sockets
        if self.has_sockets:
            self._resources.syncs.prioritize(self.name)
        if tenant is not self._tenant or (self.is_busy and not tenant):
            return None
        if not state.exists:
            return "missing"
        is_loaded = not state.stale and (state.synced or self.alarm or not self.is_followed)
        is_current = tenant and claim and claim.is_intact(state) and is_loaded
        return None if is_current and time.monotonic() < self._sync_at else "outdated"

    def _start(self) -> None:
        if not self.is_busy:
            self.is_busy = True
            self._resources.tasks.start_soon(self._run, name=f"follow {self.name}")

    async def _run(self) -> None:
        backoffs: tuple[Backoff, Backoff] | None = None
        while not self._tenant or self._first is not None or self._arrived is not None:
            try:
                await (self._next_batch(self._tenant) if self._tenant else self._recover())
            except LeaseLost:
                raise
            except Exception as error:  # whatever it is, other tenants go on
                self._tenant = None
                self._is_blocked = isinstance(error, RowFailed | RedisFull | TooManyRemovals)
                self._report(error)
                for_servers, for_rows = backoffs = backoffs or (Backoff(0.02, 1), Backoff(0.02, 5))
                await (for_servers if isinstance(error, Unavailable | Conflict | psycopg.Error) else for_rows).sleep()
        self.is_busy, self.failure = False, None

    def _report(self, error: Exception) -> None:
        if (cause := cause_of(error)) != self.failure:
            is_expected = isinstance(error, GatewayError | RowFailed | psycopg.Error)
            self._log.error("The tenant's rows are held", cause=cause, exc_info=not is_expected)
            self._passing = None
        self.failure = cause

    def _position(self) -> OutboxPosition:
        self._first, self._arrived, self._arrived_since = _lowest(self._first, self._arrived), None, math.inf
        return OutboxPosition(self.name, self._first, self._resources.outbox.snapshot)

    def _backlog_position(self) -> OutboxPosition:
        position = self._position()
        return position._replace(first=_lowest(position.first, *self._schedule.postponed))

    async def _next_batch(self, tenant: Tenant) -> None:
        resources, schedule = self._resources, self._schedule
        try:
            async with resources.batches:
                rows, has_more = await resources.outbox.read(self._position(), self._batch_rows)
                if batch := [*takewhile(lambda row: not schedule.needs_plan(row), rows)]:
                    await self._hand_over(tenant, batch)
                unplanned = rows[len(batch) : len(batch) + 1]
                del rows, batch  # a plan may take long, and this memory is counted only while the semaphore is held
            if unplanned:
                await self._plan(tenant, *unplanned)
        except RowFailed as failed:
            await resources.outbox.set_aside(self.name, failed.id, str(failed))
            raise
        except QuotaSpent as spent:
            # Reading whole batches for the few rows that the quota takes would cost the other tenants.
            self.failure, self._is_blocked, self._batch_rows = None, False, min(3 * spent.share, BATCH_ROWS)
            await self._pass_waiting_rows(tenant, with_applies=True)
            await anyio.sleep(min(spent.seconds, _LONGEST_QUOTA_WAIT))
            return
        self._batch_rows = min(2 * self._batch_rows, BATCH_ROWS)
        if not (unplanned or has_more):
            self._first, self.waiting_since, self._passing = None, self._arrived_since, None
        if not unplanned:
            self.failure, self._is_blocked = None, False

    async def _hand_over(self, tenant: Tenant, batch: list[OutboxRow]) -> None:
        resources, stop = self._resources, None
        assert self._claim
        try:
            await Handover(tenant, self._claim, resources.outbox, resources.backend.limits, self._schedule).run(batch)
        except (RowFailed, QuotaSpent) as error:
            stop = error
        self._first = first = stop.id if stop else batch[-1].id + 1
        tried = [row for row in batch if row.id <= first]
        self.waiting_since = max(self.waiting_since, time.monotonic() - time.time() + tried[-1].queued_at)
        if self._passing:
            await self._passing.repeat_undone(tenant, tried, first)
        if stop:
            raise stop

    async def _pass_waiting_rows(self, tenant: Tenant, *, with_applies: bool) -> None:
        resources = self._resources
        assert self._claim
        if not self._passing or self._passing.with_applies != with_applies:
            self._passing = Passing(resources.outbox, resources.queries, resources.backend.limits, with_applies)
        if await self._passing.run(tenant, self._claim, self._backlog_position()) and self._schedule.holds_moves:
            self._forget_schedule()

    def _forget_schedule(self) -> None:
        self._first, self._schedule = self._backlog_position().first, Schedule()

    async def _plan(self, tenant: Tenant, row: OutboxRow) -> None:
        if not (queries := self._resources.queries):
            raise RowFailed(row.id, "A refresh needs the queries. Start gateway follow with --members and --grants.")
        if not self.is_followed:
            await self._mark_followed()
            self.reclaim()
            return
        refresher = self._refresher(tenant, queries)
        try:
            if not await refresher.plan(self._backlog_position()):
                async with self._resources.syncs.take(self.name, urgent=True):
                    await refresher.sync(self._backlog_position())
                self._end_alarm()
        except (BadRequest, QueryFailed) as error:
            raise RowFailed(row.id, error) from None

    def _refresher(self, tenant: Tenant, queries: Queries) -> Refresher:
        return Refresher(tenant, queries, self._resources.outbox, self._schedule)

    async def _mark_followed(self) -> None:
        await self._resources.outbox.remember_tenants([self.name])
        self.is_followed = True

    async def _recover(self) -> None:
        resources = self._resources
        self._forget_schedule()
        tenant = resources.backend.tenant(self.name)
        scope, before, progress = await claims.take(tenant.scope, self._claim)
        is_reset = before.stale or bool(self._claim and not self._claim.is_intact(before))
        tenant.scope, self._claim = scope, scope.claim
        if is_reset:
            self._has_lost_writes, self._sync_at, self._passing = True, -math.inf, None
        if progress:
            await resources.outbox.settle(self.name, parse_progress(progress))
        if before.exists:
            await finish_interrupted(scope)
        if self._is_blocked:
            await self._pass_waiting_rows(tenant, with_applies=False)
        if resources.queries and (before.needs_load or time.monotonic() >= self._sync_at):
            async with resources.syncs.take(self.name, self.has_sockets or self.waiting_since < math.inf):
                await self._sync(self._refresher(tenant, resources.queries), before)
        if is_reset:
            await anyio.sleep(_SECONDS_AFTER_RESET)
        self._tenant = tenant

    async def _sync(self, refresher: Refresher, before: claims.ClaimState) -> None:
        """Raises if it fails and the tenant cannot be served as it is."""
        try:
            if not self.is_followed and await on_thread(refresher.queries.tenants, [self.name]) >= {self.name}:
                await self._mark_followed()
            if self.is_followed:
                position = self._backlog_position()
                await refresher.sync(position, is_load=before.needs_load, has_lost_writes=self._has_lost_writes)
                if before.stale and (await claims.read_state(refresher.tenant.scope)).stale:
                    raise Stale("The tenant is still stale. Give --direct, or run `gateway acl trust`.")
        except (BadRequest, QueryFailed, Stale) as error:
            self._raise_alarm(error)
            if before.stale or not (before.synced or isinstance(error, TooManyRemovals)):
                raise
        else:
            self._has_lost_writes = False
            self._end_alarm()

    def _raise_alarm(self, error: Exception) -> None:
        if str(error) != self.alarm:
            self._log.error("The tenant could not be synced", cause=str(error))
        self._sync_backoff = self._sync_backoff or Backoff(1, 60)
        self.alarm, self._sync_at = str(error), time.monotonic() + self._sync_backoff.next_delay()

    def _end_alarm(self) -> None:
        if self.alarm:
            self._log.info("The tenant is synced again")
        self.alarm, self._sync_backoff, self._sync_at = None, None, math.inf


def _lowest(*ids: int | None) -> int | None:
    return min((id for id in ids if id is not None), default=None)
