"""One `gateway follow` process. It stands by until it can lead, and starts over whenever it loses the database."""

import logging
import math
import secrets
import signal
import socket
import sys
import time
from contextlib import AsyncExitStack, suppress
from typing import Any

import anyio
import psycopg
import structlog
from psycopg import sql
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from gateway.follow import monitoring
from gateway.follow.database import LeaseLost, cause_of, connect_options, fetch, release_lease, renew_lease
from gateway.follow.leader import Leader
from gateway.follow.outbox import OutboxTable
from gateway.follow.queries import Queries, QueryFailed, on_thread
from gateway.follow.resources import SYNCS_AT_ONCE, WorkerResources
from gateway.follow.settings import FollowSettings
from gateway.follow.setup import SETUP_VERSION
from gateway.protocol.errors import GatewayError, Misconfigured
from gateway.sdk.backend import Backend
from gateway.store import claims

_RUN_SETUP = "Run the SQL that `gateway follow --setup` prints."
_SILENT_SECONDS = 5
_OUTBOX_CONNECTIONS = 4
_QUERY_CONNECTIONS = SYNCS_AT_ONCE + 4  # syncs and the comparison always leave some for refreshes

_log = structlog.get_logger()


class Follower:
    def __init__(self, database: str, backend: Backend, settings: FollowSettings) -> None:
        self._options = connect_options(database)
        self._backend = backend
        self._settings = settings
        self._pause = min(0.5, settings.leader_seconds / 5)
        self._id = f"{socket.gethostname()} {secrets.token_hex(4)}"
        self._leader: Leader | None = None
        self._is_checked = False
        self._failures: dict[str, str | None] = {}
        self._answered_at = {"PostgreSQL": -math.inf, "Redis": -math.inf}

    async def run(self, listener: socket.socket | None) -> None:
        """Until SIGTERM or SIGINT. Raises `Misconfigured` if it finds at its start that it could never work."""
        logging.getLogger("psycopg.pool").setLevel(logging.ERROR)  # its warnings only repeat the follower's own
        async with AsyncExitStack() as stack:
            stack.callback(self._backend.abandon)
            signals = stack.enter_context(anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT))
            if sys.platform != "win32":
                signal.signal(
                    signal.SIGHUP, signal.SIG_IGN
                )  # nodes reload their secrets on it, and the follower has none
            if listener:
                await stack.enter_async_context(monitoring.serving(listener, self._why_unready, self._update_metrics))
            try:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._check_redis)
                    tasks.start_soon(self._follow)
                    await anext(signals)
                    tasks.cancel_scope.cancel()
            except* Misconfigured as errors:
                raise _first(errors) from None
            finally:
                await self._release_lease()

    def _why_unready(self) -> str | None:
        for server, answered_at in self._answered_at.items():
            if self._failures.get(server) or time.monotonic() - answered_at > _SILENT_SECONDS:
                return f"{server} cannot be used."
        return None

    def _update_metrics(self) -> None:
        monitoring.LEADER.set(bool(self._leader))
        if self._leader:
            self._leader.update_metrics()
        else:
            for gauge in monitoring.LAG, monitoring.HELD, monitoring.ALARMS:
                gauge.set(0)

    def _record_health(self, server: str, error: BaseException | None = None) -> None:
        cause = cause_of(error) if error else None
        if cause and cause != self._failures.get(server):
            _log.error(f"Waiting for {server}", cause=cause)
        elif not cause and self._failures.get(server):
            _log.info(f"{server} is back")
        self._failures[server] = cause
        if not cause:
            self._answered_at[server] = time.monotonic()

    async def _check_redis(self) -> None:
        while True:
            try:
                await claims.read_state(self._backend.store.tenant("readiness"))  # a script that only reads
                self._record_health("Redis")
            except GatewayError as error:
                if isinstance(error, Misconfigured) and self._answered_at["Redis"] < 0:
                    raise
                self._record_health("Redis", error)
            await anyio.sleep(1)

    async def _follow(self) -> None:
        while True:
            try:
                async with await psycopg.AsyncConnection.connect(**self._options) as connection:
                    if not self._is_checked:
                        await self._check_setup(connection)
                    while not await self._renew(connection):
                        await anyio.sleep(self._pause)
                    await self._lead(connection)
            except* LeaseLost:
                _log.warning("Another follower has taken over")
            except* psycopg.Error as errors:
                self._record_health("PostgreSQL", _first(errors))
            await anyio.sleep(0.5)

    async def _check_setup(self, connection: psycopg.AsyncConnection[Any]) -> None:
        try:
            await connection.execute(
                "SELECT FROM gateway.outbox, gateway.leader, gateway.tenants, gateway.set_aside LIMIT 0"
            )
            [(version,)] = await fetch(connection, sql.SQL("SELECT gateway.setup_version()"))
        except psycopg.errors.UndefinedFunction:
            version = 1
        except psycopg.errors.InsufficientPrivilege as error:
            cure = "Grant the role USAGE on the schema gateway, and ALL on its tables."
            raise Misconfigured(f"The outbox cannot be read: {cause_of(error)}. {cure}") from None
        except psycopg.ProgrammingError as error:
            raise Misconfigured(f"The database has no outbox: {cause_of(error)}. {_RUN_SETUP}") from None
        if version < SETUP_VERSION:
            raise Misconfigured(f"The outbox was set up by an older version. {_RUN_SETUP} It keeps the waiting rows.")
        async with AsyncExitStack() as stack:
            try:
                if queries := self._open_queries(stack):
                    await on_thread(queries.check)
            except QueryFailed as error:
                raise Misconfigured(str(error)) from None
        self._is_checked = True
        _log.info("Following the database", follower=self._id)

    async def _renew(self, connection: psycopg.AsyncConnection[Any]) -> bool:
        if not self._failures.get("Redis"):
            leads = await renew_lease(connection, self._id, self._settings.leader_seconds)
        else:  # a lease of no time lets any follower that reaches Redis take over
            leads = bool(self._leader) and await renew_lease(connection, self._id, 0)
        [(count,)] = await fetch(connection, sql.SQL("SELECT count(*) FROM gateway.set_aside"))
        monitoring.SET_ASIDE.set(count)
        self._record_health("PostgreSQL")
        return leads

    async def _lead(self, connection: psycopg.AsyncConnection[Any]) -> None:
        async with AsyncExitStack() as stack:
            pool = AsyncConnectionPool(kwargs=self._options, min_size=2, max_size=_OUTBOX_CONNECTIONS, open=False)
            stack.push_async_callback(_close, pool)
            await pool.open()
            queries = self._open_queries(stack)
            tasks = await stack.enter_async_context(anyio.create_task_group())
            resources = WorkerResources(self._backend, OutboxTable(pool, self._id), queries, tasks)
            self._leader = Leader(resources, self._settings)
            stack.callback(setattr, self, "_leader", None)
            _log.info("Leading")
            tasks.start_soon(self._leader.run)
            while await self._renew(connection):
                await anyio.sleep(self._pause)
            raise LeaseLost

    def _open_queries(self, stack: AsyncExitStack) -> Queries | None:
        if not self._settings.members:
            return None
        pool = ConnectionPool(kwargs=self._options, min_size=1, max_size=_QUERY_CONNECTIONS, open=True)
        stack.callback(pool.close, timeout=0)
        return Queries(pool, self._settings)

    async def _release_lease(self) -> None:
        """Spares the next leader the wait for the lease to end."""
        with anyio.move_on_after(2, shield=True), suppress(psycopg.Error):
            async with await psycopg.AsyncConnection.connect(**self._options) as connection:
                await release_lease(connection, self._id)


async def _close(pool: AsyncConnectionPool[Any]) -> None:
    with anyio.CancelScope(shield=True):
        await pool.close(timeout=1)


def _first(errors: BaseException) -> BaseException:
    return _first(errors.exceptions[0]) if isinstance(errors, BaseExceptionGroup) else errors
