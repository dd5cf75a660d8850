"""What the leading follower does: it passes new rows to their tenants' workers, and watches over every tenant."""

import math
import time
from contextlib import suppress

import anyio
import psycopg
import structlog

from gateway.follow import edges, monitoring
from gateway.follow.database import cause_of
from gateway.follow.queries import Queries, QueryFailed, on_thread
from gateway.follow.resources import WorkerResources
from gateway.follow.settings import FollowSettings
from gateway.follow.worker import Finding, TenantWorker
from gateway.protocol.errors import BadRequest, GatewayError
from gateway.protocol.ids import parse_tenant
from gateway.store import claims

_QUICK_INSPECTIONS, _IDLE_INSPECTIONS = 1000, 25
"""Tenants a second: after a sign of trouble, and without one. A few are enough to notice a flush."""
_MOST_DIFFERENCES_TO_REPAIR = 10_000
_SHORTEST_PAUSE = 0.004

_log = structlog.get_logger()


class Leader:
    def __init__(self, resources: WorkerResources, settings: FollowSettings) -> None:
        self._resources = resources
        self._settings = settings
        self._workers: dict[str, TenantWorker] = {}
        self._listing_failure: str | None = None
        self._bad_names: set[str] = set()
        self._suspects = 0
        """How many tenants are still to be inspected at the quick pace."""

    async def run(self) -> None:
        resources = self._resources
        if resources.queries:
            for name in await resources.outbox.remembered_tenants():
                self._worker(name).is_followed = True
            resources.tasks.start_soon(self._watch, resources.queries)
        resources.tasks.start_soon(self._vacuum)
        await self._dispatch()

    def update_metrics(self) -> None:
        now, busy = time.monotonic(), [worker for worker in self._workers.values() if worker.is_busy]
        monitoring.LAG.set(now - min([now, *(worker.waiting_since for worker in busy)]))
        monitoring.HELD.set(sum(bool(worker.failure) for worker in busy))
        monitoring.ALARMS.set(
            sum(bool(worker.alarm) for worker in self._workers.values()) + bool(self._listing_failure)
        )

    def _worker(self, name: str) -> TenantWorker:
        if not (worker := self._workers.get(name)):
            worker = self._workers[name] = TenantWorker(self._resources, name)
        return worker

    async def _dispatch(self) -> None:
        """It polls, because NOTIFY would make the application's commits take turns under one lock."""
        last_poll = last_rows = time.monotonic()
        while True:
            found, now = await self._resources.outbox.poll(), time.monotonic()
            for new in found:
                last_rows = now
                if self._is_valid(new.tenant):
                    self._worker(new.tenant).offer(new)
            commit_rate, last_poll = sum(new.commits for new in found) / max(now - last_poll, _SHORTEST_PAUSE), now
            await anyio.sleep(min(_pause(commit_rate, now - last_rows), self._settings.poll_seconds))

    async def _vacuum(self) -> None:
        while True:
            began = time.monotonic()
            with suppress(psycopg.errors.QueryCanceled):  # the role may have a short statement_timeout
                await self._resources.outbox.vacuum_if_due()
            await anyio.sleep(max(1, 10 * (time.monotonic() - began)))

    async def _watch(self, queries: Queries) -> None:
        """Finds the tenants that are new, flushed or stale, or of which Redis has lost writes."""
        await self._list_tenants(queries)
        self._resources.tasks.start_soon(self._compare_all, queries)
        workers, known_servers = list[TenantWorker](), set[str]()
        while True:
            servers = await self._redis_servers()
            if servers != known_servers or any(worker.alarm for worker in self._workers.values()):
                self._suspect_all()
            workers, known_servers = workers or [*self._workers.values()], servers
            count = _QUICK_INSPECTIONS if self._suspects > 0 else _IDLE_INSPECTIONS
            batch, workers = workers[:count], workers[count:]
            self._suspects -= len(batch)
            if not await self._inspect(queries, batch):
                await anyio.sleep(1)

    def _suspect_all(self) -> None:
        self._suspects = len(self._workers)

    async def _redis_servers(self) -> set[str]:
        """The ids of the primaries that answer. A restart or failover changes them, and may harm only a few tenants."""
        store, servers = self._resources.backend.store, set[str]()
        for address in store.topology.primaries:
            with suppress(GatewayError), anyio.move_on_after(1):
                servers.add((await store.links.get(address)).server_id)
        return servers

    async def _inspect(self, queries: Queries, workers: list[TenantWorker]) -> bool:
        """Returns whether most of them needed claiming, so that the next are likely to as well."""
        findings: dict[TenantWorker, Finding] = {}

        async def inspect(worker: TenantWorker) -> None:
            try:
                if finding := await worker.inspect():
                    findings[worker] = finding
                    self._suspect_all()
            except GatewayError:  # Redis is away, and readiness says so
                self._suspect_all()

        async with anyio.create_task_group() as tasks:
            for worker in workers:
                tasks.start_soon(inspect, worker)
        if missing := {worker.name for worker, finding in findings.items() if finding == "missing"}:
            with suppress(QueryFailed, psycopg.Error):  # each tenant's load then says why
                await self._forget(missing - await on_thread(queries.tenants, missing))
        for worker in sorted(findings, key=lambda worker: not worker.has_sockets):
            if self._workers.get(worker.name) is worker:
                worker.reclaim()
        return len(findings) > len(workers) / 2

    async def _forget(self, names: set[str]) -> None:
        """Neither Redis nor the queries have these tenants. Loading them would bring an erased one back."""
        if idle := [name for name in names if not self._workers[name].is_busy]:
            for name in idle:
                del self._workers[name]
            await self._resources.outbox.forget_tenants(idle)

    async def _list_tenants(self, queries: Queries) -> None:
        try:
            names = await on_thread(queries.tenants)
        except (QueryFailed, psycopg.Error) as error:
            if (cause := cause_of(error)) != self._listing_failure:
                _log.error("The tenants could not be listed", cause=cause)
            self._listing_failure = cause
            return
        self._listing_failure = None
        if new := [worker for name in filter(self._is_valid, names) if not (worker := self._worker(name)).is_followed]:
            for worker in new:
                worker.is_followed = True
            self._suspect_all()
            await self._resources.outbox.remember_tenants([worker.name for worker in new])

    def _is_valid(self, name: str) -> bool:
        try:
            parse_tenant(name)
        except BadRequest as error:
            if name not in self._bad_names:
                _log.error("A tenant is left out", cause=str(error))
            self._bad_names.add(name)
        return name not in self._bad_names

    async def _compare_all(self, queries: Queries) -> None:
        """Finds what no row reported, such as an expired guest. Comparing holds up no message."""
        while True:
            for worker in [*self._workers.values()]:
                if worker.is_followed and not worker.alarm:  # a failed sync is tried again anyway
                    try:
                        await self._compare(queries, worker)
                    except QueryFailed:
                        worker.request_sync()  # which raises the alarm if it fails too
                    except (GatewayError, psycopg.Error) as error:
                        _log.warning("The tenant could not be compared", tenant=worker.name, cause=cause_of(error))
            await anyio.sleep(min(self._settings.sync_seconds, 5 if self._listing_failure else math.inf))
            await self._list_tenants(queries)

    async def _compare(self, queries: Queries, worker: TenantWorker) -> None:
        tenant = self._resources.backend.tenant(worker.name)
        if (state := await claims.read_state(tenant.scope)).needs_load:
            self._suspect_all()
            return
        report = await tenant.sync(reading := await on_thread(queries.read, worker.name), dry_run=True)
        if self._workers.get(worker.name) is not worker:
            return
        is_guarded = report.refusal and state.source != reading.source
        if is_guarded or not state.source or report.differences > _MOST_DIFFERENCES_TO_REPAIR:
            worker.request_sync()  # only a sync records the source, or raises the alarm
        elif report.differences:
            await self._resources.outbox.queue_repair(worker.name, edges.part_with(edges.differences(report)))


def _pause(commit_rate: float, quiet_seconds: float) -> float:
    """Between two polls. It grows while no row comes, and also under load, where larger batches spare the database.

    It is 40 ms after two quiet seconds, and from 4,000 commits a second.
    """
    return max(_SHORTEST_PAUSE, quiet_seconds / 50, min(commit_rate / 100_000, 0.04))
