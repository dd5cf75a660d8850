"""Reading the outbox, and taking out what is done.

Rows are handled in the order of their ids. A call draws its id after every transaction that has committed before it, so
that is the promised order. Ids do not commit in order, though, so new rows are found by their transaction instead.
Both are ranges of an index that begin past the deleted rows, which pile up for as long as any snapshot stays open.
"""

import math
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
from psycopg import AsyncConnection, sql
from psycopg_pool import AsyncConnectionPool

from gateway.follow import database, monitoring
from gateway.follow.rows import APPLY, CONTENT, ERASE, REFRESH, REPAIR, Completed, OutboxRow, Part
from gateway.protocol.limits import MIB

BATCH_ROWS = 500
_BATCH_BYTES = 2 * MIB
_BEGINNING = "1:1:"
_FULL_READ_SECONDS = 60
_DELETIONS_PER_VACUUM = 10_000

_COLUMNS = "id, kind, {}, transaction_id::text, date_part('epoch', queued_at), changes_done"
_WAITS = f"(cause IS NULL OR kind NOT IN {CONTENT})"  # content that was set aside is not tried again

# Transactions that are still open are left out before the index is read, or each poll would pass over their rows.
# OFFSET 0 keeps the planner from using the primary key for what the outer query does.
_COMMITTED_SINCE = sql.SQL("""(
    SELECT tenant, id, kind, cause, queued_at, transaction_id FROM gateway.outbox
    WHERE transaction_id >= {next}::xid8 AND transaction_id < (SELECT pg_snapshot_xmax(pg_current_snapshot()))
    UNION ALL
    SELECT tenant, id, kind, cause, queued_at, transaction_id FROM gateway.outbox WHERE transaction_id = ANY(ARRAY(
        SELECT id FROM unnest({open}::xid8[]) id WHERE pg_visible_in_snapshot(id, pg_current_snapshot())
    ))
    OFFSET 0
) committed""")

_NEW_ROWS = sql.SQL(f"""
    SELECT pg_current_snapshot()::text, pg_postmaster_start_time()::text, new.* FROM (SELECT) one LEFT JOIN (
        SELECT tenant, min(id), date_part('epoch', clock_timestamp() - min(queued_at)), count(DISTINCT transaction_id)
        FROM {{}} WHERE {_WAITS} GROUP BY tenant
    ) new ON true
""")

_READ = sql.SQL(f"""
    SELECT {_COLUMNS.format("body")} FROM (
        SELECT *, sum(octet_length(body)) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) - octet_length(body) AS before
        FROM (
            SELECT * FROM gateway.outbox
            WHERE tenant = {{}} AND id >= {{}} AND pg_visible_in_snapshot(transaction_id, {{}}) AND {_WAITS} AND {{}}
            ORDER BY id LIMIT {{}}
        ) next
    ) batch WHERE before < {_BATCH_BYTES} ORDER BY id
""")

_WITHOUT_CONTENT = sql.SQL(f"kind NOT IN {CONTENT}")
# A name may be written with JSON's escapes, so any backslash is a match too.
_NAMING = sql.SQL(f"""
    id < {{}} AND kind IN {(*CONTENT, APPLY)}
        AND EXISTS (SELECT FROM unnest({{}}::text[] || chr(92)) name WHERE strpos(body, name) > 0)
""")

_BACKLOG = sql.SQL(f"""
    SELECT {_COLUMNS.format(f"CASE WHEN kind IN {APPLY, ERASE, REFRESH, REPAIR} THEN body ELSE '' END")}
    FROM gateway.outbox WHERE tenant = {{tenant}} AND {_WAITS}
        AND id >= least({{first}}::bigint, (SELECT min(id) FROM {{committed}} WHERE tenant = {{tenant}}))
    ORDER BY id
""")

# The ids are also given as a range, since the planner may choose to check a list of them outside the index.
# Redis forgets these rows with the next write, so their deletion must reach the disk whatever the server's setting.
_SETTLE = sql.SQL("""
    WITH leads AS (SELECT FROM gateway.leader WHERE follower = {follower}),
    deleted AS (
        DELETE FROM gateway.outbox
        WHERE tenant = {tenant} AND id BETWEEN {lowest} AND {highest} AND id = ANY({rows}::bigint[])
            AND date_part('epoch', queued_at) <= {newest} AND EXISTS (TABLE leads)
        RETURNING id
    ),
    updated AS (
        UPDATE gateway.outbox SET changes_done = ARRAY(
            SELECT unnest(changes_done) UNION SELECT jsonb_array_elements({changes}::jsonb -> id::text)::integer
        )
        WHERE {changes}::jsonb <> '{{}}' AND tenant = {tenant} AND id BETWEEN {lowest} AND {highest}
            AND {changes}::jsonb ? id::text AND date_part('epoch', queued_at) <= {newest} AND EXISTS (TABLE leads)
    )
    SELECT EXISTS (TABLE leads), (SELECT count(*) FROM deleted),
        set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'local'), true)
""")

# After a dump was restored on another server, rows name transactions that have not happened there. 2 is "long ago".
_ADOPT = sql.SQL("""
    UPDATE gateway.outbox SET transaction_id = '2' WHERE transaction_id >= pg_snapshot_xmin(pg_current_snapshot())
        AND NOT pg_visible_in_snapshot(transaction_id, pg_current_snapshot())
""")


class NewRows(NamedTuple):
    tenant: str
    first: int
    """The lowest id among them."""
    age: float
    commits: int


class OutboxPosition(NamedTuple):
    """Of a tenant's rows that were committed in `snapshot`, none with an id below `first` waits."""

    tenant: str
    first: int | None
    """None if none of them waits."""
    snapshot: str

    def backlog(self) -> sql.Composed:
        """The query for all of the tenant's waiting rows. Only those that change access have their body."""
        return _BACKLOG.format(tenant=self.tenant, first=self.first, committed=_committed_since(self.snapshot))


@dataclass
class OutboxTable:
    pool: AsyncConnectionPool[AsyncConnection[Any]]
    follower: str
    snapshot: str = _BEGINNING
    """The transactions whose rows `poll` has reported."""
    _server_started: str | None = None
    _next_full_read: float = -math.inf
    _deletions_until_vacuum: int = _DELETIONS_PER_VACUUM

    async def poll(self) -> list[NewRows]:
        """The tenants with rows that were committed since the last call.

        A restore, or a failover behind a pooler, brings rows whose transactions seem to have been reported. So after
        a change of server, and now and then, it gives all tenants that have rows.
        """
        began, since = time.monotonic(), self.snapshot
        if is_full := began > self._next_full_read:
            since = _BEGINNING
            await self._fetch(_ADOPT)
        found = await self._fetch(_NEW_ROWS.format(_committed_since(since)))
        self.snapshot, server_started = found[0][:2]
        if is_full:  # it passes over the deleted rows, so it is done less often while there are very many
            self._next_full_read = began + max(_FULL_READ_SECONDS, min(1000 * (time.monotonic() - began), 600))
            self._server_started = server_started
        elif server_started != self._server_started:
            self._next_full_read = -math.inf
            return await self.poll()
        return [NewRows(*new) for _, _, *new in found if new[0] is not None]

    async def read(self, position: OutboxPosition, most: int) -> tuple[list[OutboxRow], bool]:
        """The next rows, and whether more may follow."""
        rows = await self._read(position, sql.SQL("true"), most)
        return rows, len(rows) == most or sum(len(row.body.encode()) for row in rows) >= _BATCH_BYTES

    async def read_without_content(self, position: OutboxPosition) -> list[OutboxRow]:
        """The next rows that are neither messages nor items."""
        return await self._read(position, _WITHOUT_CONTENT)

    async def read_naming(self, position: OutboxPosition, before: int, names: list[str]) -> list[OutboxRow]:
        """The next messages, items and changes of access whose text may hold one of the names."""
        return await self._read(position, _NAMING.format(before, names))

    async def _read(
        self, position: OutboxPosition, condition: sql.Composable, most: int = BATCH_ROWS
    ) -> list[OutboxRow]:
        return [*map(OutboxRow._make, await self._fetch(_READ.format(*position, condition, most)))]

    async def rewrite(self, tenant: str, id: int, body: str) -> None:
        query = sql.SQL("UPDATE gateway.outbox SET body = {} WHERE tenant = {} AND id = {}")
        await self._fetch(query.format(body, tenant, id))

    async def settle(self, tenant: str, done: Completed) -> None:
        ids = [*done.rows, *done.changes] or [0]
        statement = _SETTLE.format(
            follower=self.follower,
            tenant=tenant,
            lowest=min(ids),
            highest=max(ids),
            rows=f"{{{','.join(map(str, done.rows))}}}",
            newest=done.newest,
            changes=msgspec.json.encode(done.changes).decode(),
        )
        [(leads, deleted, _)] = await self._fetch(statement)
        if not leads:
            raise database.LeaseLost
        self._deletions_until_vacuum -= deleted
        monitoring.ROWS.inc(deleted)

    async def set_aside(self, tenant: str, id: int, cause: str) -> None:
        query = "UPDATE gateway.outbox SET cause = {0} WHERE tenant = {1} AND id = {2} AND cause IS DISTINCT FROM {0}"
        await self._fetch(sql.SQL(query).format(cause.replace("\0", "\\x00"), tenant, id))

    async def queue_repair(self, tenant: str, part: Part) -> int:
        """Returns the row's id."""
        query = sql.SQL("INSERT INTO gateway.outbox (tenant, kind, body) VALUES ({}, {}, {}) RETURNING id")
        [(id,)] = await self._fetch(query.format(tenant, REPAIR, msgspec.json.encode(part).decode()))
        return int(id)

    async def vacuum_if_due(self) -> None:
        """Makes room for new rows far sooner than autovacuum would. It does nothing unless the role owns the table."""
        if self._deletions_until_vacuum > 0:
            return
        self._deletions_until_vacuum = _DELETIONS_PER_VACUUM
        async with self.pool.connection() as connection:
            await connection.execute("VACUUM (SKIP_LOCKED, TRUNCATE false) gateway.outbox")
        # An old snapshot keeps deleted rows. Waiting for as many again keeps the cost of each deletion level.
        [(kept,)] = await self._fetch(sql.SQL("SELECT pg_stat_get_dead_tuples('gateway.outbox'::regclass)"))
        self._deletions_until_vacuum += kept

    async def remember_tenants(self, tenants: list[str]) -> None:
        query = sql.SQL("INSERT INTO gateway.tenants SELECT unnest({}::text[]) ON CONFLICT DO NOTHING")
        await self._fetch(query.format(tenants))

    async def forget_tenants(self, tenants: list[str]) -> None:
        await self._fetch(sql.SQL("DELETE FROM gateway.tenants WHERE tenant = ANY({}::text[])").format(tenants))

    async def remembered_tenants(self) -> list[str]:
        return [tenant for (tenant,) in await self._fetch(sql.SQL("SELECT tenant FROM gateway.tenants"))]

    async def _fetch(self, statement: sql.Composable) -> list[Any]:
        async with self.pool.connection() as connection:
            return await database.fetch(connection, statement)


def _committed_since(snapshot: str) -> sql.Composed:
    _, next_transaction, then_open = snapshot.split(":")
    return _COMMITTED_SINCE.format(next=next_transaction, open=f"{{{then_open}}}")
