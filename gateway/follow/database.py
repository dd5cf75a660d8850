"""Talking to PostgreSQL. No connection keeps state between its transactions, so that any pooler will do."""

from typing import Any

import psycopg
from psycopg import sql

from gateway.sdk.acl.postgres import connection_options

# A server that vanishes without closing its connections is noticed in about 15 s.
_DEFAULTS = {
    "application_name": "gateway follow",
    "keepalives_idle": 5,
    "keepalives_interval": 3,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}

# The outbox's statistics are nearly always wrong: it is empty when analysed, and may be full of deleted rows. So the
# planner is left only index scans, and each statement is written so that one index fits it. Times must be printed in
# full, because they are compared with the stored ones again.
BEFORE_OUTBOX = (
    "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off; "
    "SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL extra_float_digits = 3; "
)
AFTER_OUTBOX = (
    "SET LOCAL enable_seqscan TO DEFAULT; SET LOCAL enable_bitmapscan TO DEFAULT; "
    "SET LOCAL max_parallel_workers_per_gather TO DEFAULT"
)
# Under SERIALIZABLE, the follower's statements would abort the application's transactions, and be aborted by them.
_BEGIN = sql.SQL("SET TRANSACTION ISOLATION LEVEL READ COMMITTED; " + BEFORE_OUTBOX)

# The lease is a row with a deadline. A lock would outlast a frozen process, and fail behind a pooler.
_RENEW_LEASE = sql.SQL("""
    INSERT INTO gateway.leader AS leader (follower, lease_ends)
    VALUES ({}, clock_timestamp() + make_interval(secs => {}))
    ON CONFLICT (one_row) DO UPDATE SET follower = excluded.follower, lease_ends = excluded.lease_ends
    WHERE leader.follower = excluded.follower OR leader.lease_ends < clock_timestamp() RETURNING true
""")


class LeaseLost(Exception):
    """Another follower leads now."""


def connect_options(url: str) -> dict[str, Any]:
    fixed = {"autocommit": True, "prepare_threshold": None, "client_encoding": "utf8"}
    return _DEFAULTS | connection_options(url) | fixed


async def fetch(connection: psycopg.AsyncConnection[Any], statement: sql.Composable) -> list[Any]:
    """Runs a statement on the follower's own tables. It is one transaction with its settings, and one round trip."""
    cursor = await connection.execute(_BEGIN + statement)
    while cursor.nextset():
        pass
    return await cursor.fetchall() if cursor.rownumber is not None else []


async def renew_lease(connection: psycopg.AsyncConnection[Any], follower: str, seconds: float) -> bool:
    """Takes the lease if it is free or the follower's own. Returns whether the follower leads."""
    return bool(await fetch(connection, _RENEW_LEASE.format(follower, seconds)))


async def release_lease(connection: psycopg.AsyncConnection[Any], follower: str) -> None:
    await fetch(connection, sql.SQL("DELETE FROM gateway.leader WHERE follower = {}").format(follower))


def cause_of(error: BaseException) -> str:
    """An error's first line. PostgreSQL's further lines quote the statement and its values."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
