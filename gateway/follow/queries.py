"""The application's queries, each narrowed to a tenant or to a part of it. They block, so they run on threads."""

import hashlib
import re
import reprlib
from collections.abc import Callable, Collection, Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import anyio.to_thread
import msgspec
import psycopg
from psycopg import sql
from psycopg_pool import ConnectionPool

from gateway.follow.database import AFTER_OUTBOX, BEFORE_OUTBOX, cause_of
from gateway.follow.outbox import OutboxPosition
from gateway.follow.rows import OutboxRow, Part
from gateway.follow.schedule import WaitingRows
from gateway.follow.settings import FollowSettings
from gateway.protocol.errors import BadRequest, GatewayError
from gateway.sdk.acl.access import Access, CheckedSource, Table, read_tables
from gateway.sdk.acl.columns import DIRECT, GRANTS, MEMBERS, Columns
from gateway.sdk.acl.postgres import BEGIN_SNAPSHOT, cure_for, positions

T = TypeVar("T")

_ROWS_PER_FETCH = 10_000
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_FINAL_SEMICOLON = re.compile(r";\s*(?:--.*\s*)*+$")  # possessive, or a line of dashes takes exponential time
_BEGIN = BEGIN_SNAPSHOT + "SET LOCAL statement_timeout = {}; SET LOCAL jit = off;"
# A failover keeps all of these. A dump that is restored, elsewhere or in place, does not.
_IDENTITY = """
    SELECT system_identifier, oid, 'gateway.outbox'::regclass::oid, current_schemas(false)::text
    FROM pg_control_system(), pg_database WHERE datname = current_database()
"""


async def on_thread(function: Callable[..., T], *arguments: object) -> T:
    return await anyio.to_thread.run_sync(function, *arguments, abandon_on_cancel=True)


class QueryFailed(GatewayError):
    """One of the application's queries failed, or gave a row that is no access."""


@dataclass
class Reading(CheckedSource):
    """What one snapshot showed."""

    access: Access
    backlog: WaitingRows
    source: str = ""
    """For a whole tenant, a digest of the queries' text and the database's identity."""

    def read(self) -> Access:
        return self.access


class _Column(NamedTuple):
    name: sql.Identifier
    type: str

    def is_among(self, ids: Collection[str]) -> sql.Composed:
        """Compares in the column's own type where it can, so that an index is used. An id is the column's text."""
        if self.type in ("int2", "int4", "int8"):
            numbers = [id for id in ids if _INTEGER.fullmatch(id) and -(2**63) <= int(id) < 2**63]
            return sql.SQL("{} = ANY({}::int8[])").format(self.name, numbers)
        if self.type == "uuid":
            return sql.SQL("{} = ANY({}::uuid[])").format(self.name, [*filter(_UUID.fullmatch, ids)])
        return sql.SQL("{}::text = ANY({}::text[])").format(self.name, [*ids])


@dataclass
class _AccessQuery:
    name: str
    text: str
    expected: Columns
    _columns: dict[str, _Column] | None = None

    def forget_columns(self) -> None:
        self._columns = None

    def describe(self, connection: psycopg.Connection[Any]) -> dict[str, _Column]:
        if described := self._columns:
            return described
        found = connection.execute(sql.SQL("SELECT * FROM {} LIMIT 0").format(self._subquery(0))).description or []
        try:
            order = [0, *(1 + position for position in positions([column.name for column in found[1:]], self.expected))]
        except BadRequest:
            names = ",".join(column.name for column in found)
            raise BadRequest(f"It gives the columns {names}; expected tenant,{self.expected}.") from None
        types = [known.name if (known := connection.adapters.types.get(column.type_code)) else "" for column in found]
        roles = ["tenant", *self.expected.required, *self.expected.optional]
        self._columns = columns = {
            role: _Column(sql.Identifier(f"column{position}"), types[position])
            for role, position in zip(roles, order, strict=False)
        }
        return columns

    def select(self, connection: psycopg.Connection[Any], tenant: str, part: Part | None) -> Iterator[sql.Composed]:
        """One statement for each kind of id, because a condition with OR often keeps a view from using its indexes."""
        columns = self.describe(connection)
        texts = sql.SQL(", ").join(sql.SQL("{}::text").format(column.name) for column in [*columns.values()][1:])
        rows = sql.SQL("SELECT {} FROM {} WHERE {}")
        statement = rows.format(texts, self._subquery(len(columns)), columns["tenant"].is_among([tenant]))
        if part is None:
            yield statement
            return
        for role, ids in ("user", part.users), ("group", part.groups), ("team", part.teams):
            if ids and role in columns:
                yield sql.SQL("{} AND {}").format(statement, columns[role].is_among(ids))

    def select_tenants(self, connection: psycopg.Connection[Any], among: Collection[str] | None) -> sql.Composed:
        columns = self.describe(connection)
        tenant, rows = columns["tenant"], self._subquery(len(columns))
        if among and len(among) == 1:
            return sql.SQL("SELECT {}::text FROM {} WHERE {} LIMIT 1").format(tenant.name, rows, tenant.is_among(among))
        condition = sql.SQL("true") if among is None else tenant.is_among(among)
        return sql.SQL("SELECT DISTINCT {}::text FROM {} WHERE {}").format(tenant.name, rows, condition)

    def _subquery(self, width: int) -> sql.Composed:
        names = f"({', '.join(f'column{position}' for position in range(width))})" if width else ""
        text = _FINAL_SEMICOLON.sub("", self.text)
        return sql.SQL("({}\n) AS query {}").format(sql.SQL(text), sql.SQL(names))  # the text may end in a comment


class Queries:
    """Each method reads one snapshot. It raises `QueryFailed`, or psycopg's own error if the connection is lost."""

    def __init__(self, pool: ConnectionPool[psycopg.Connection[Any]], settings: FollowSettings) -> None:
        self._pool = pool
        self._begin = sql.SQL(_BEGIN).format(min(int(settings.query_timeout * 1000) + 1, 2**31 - 1))
        given = ("members", settings.members, MEMBERS), ("grants", settings.grants, GRANTS)
        self._queries = [
            _AccessQuery(name, text, columns)
            for name, text, columns in (*given, ("direct", settings.direct, DIRECT))
            if text
        ]
        self.has_direct = bool(settings.direct)

    def check(self) -> None:
        """Fails if a query cannot run, or has the wrong columns."""
        with self._snapshot() as connection:
            for query in self._queries:
                with self._reporting_failure(query, connection):
                    query.describe(connection)

    def tenants(self, among: Collection[str] | None = None) -> set[str]:
        """The tenants that have any row."""
        found: set[str] = set()
        with self._snapshot() as connection:
            for query in self._queries:
                if among is None or not found.issuperset(among):
                    with self._reporting_failure(query, connection):
                        found.update(
                            tenant for (tenant,) in connection.execute(query.select_tenants(connection, among))
                        )
        return found - {None}

    def read(self, tenant: str, part: Part | None = None) -> Reading:
        """Leaves the backlog empty."""
        with self._snapshot() as connection:
            return self._reading(connection, tenant, part, WaitingRows((), (), self.has_direct))

    def read_whole(self, position: OutboxPosition, planned: Container[int]) -> Reading:
        with self._snapshot() as connection:
            return self._reading(connection, position.tenant, None, self._backlog(connection, position, planned))

    def read_new_part(self, position: OutboxPosition, planned: Container[int]) -> Reading:
        """Reads the backlog's `part`, or no access if that is the whole tenant."""
        with self._snapshot() as connection:
            backlog = self._backlog(connection, position, planned)
            return self._reading(connection, position.tenant, backlog.part or Part(), backlog)

    def _backlog(
        self, connection: psycopg.Connection[Any], position: OutboxPosition, planned: Container[int]
    ) -> WaitingRows:
        cursor = connection.execute(sql.SQL(BEFORE_OUTBOX) + position.backlog() + sql.SQL(f"; {AFTER_OUTBOX}"))
        while cursor.rownumber is None:
            cursor.nextset()
        return WaitingRows(map(OutboxRow._make, cursor), planned, self.has_direct)

    def _reading(
        self, connection: psycopg.Connection[Any], tenant: str, part: Part | None, backlog: WaitingRows
    ) -> Reading:
        reading = Reading(self._read(connection, tenant, part), backlog)
        if part is None:
            source = connection.execute(_IDENTITY).fetchall(), [query.text for query in self._queries]
            reading.source = hashlib.sha256(msgspec.json.encode(source)).hexdigest()
        return reading

    def _read(self, connection: psycopg.Connection[Any], tenant: str, part: Part | None) -> Access:
        row = None

        def rows(query: _AccessQuery) -> Iterator[Any]:
            nonlocal row
            with self._reporting_failure(query, connection):
                for statement in query.select(connection, tenant, part):
                    cursor = connection.execute(statement)
                    while page := cursor.fetchmany(_ROWS_PER_FETCH):
                        for row in page:  # noqa: UP028
                            yield row

        tables = [Table(f"The {query.name} query, row", enumerate(rows(query), 1)) for query in self._queries]
        try:
            return read_tables(*tables)
        except BadRequest as error:
            raise QueryFailed(f"{error} The row is {reprlib.repr(row)}.") from None

    @contextmanager
    def _snapshot(self) -> Iterator[psycopg.Connection[Any]]:
        with self._pool.connection() as connection:  # which ends the transaction
            connection.execute(self._begin)
            yield connection

    @contextmanager
    def _reporting_failure(self, query: _AccessQuery, connection: psycopg.Connection[Any]) -> Iterator[None]:
        try:
            yield
        except (psycopg.Error, BadRequest) as error:
            if connection.broken:
                raise
            query.forget_columns()  # a migration may have changed them
            raise QueryFailed(f"The {query.name} query failed: {cause_of(error)}{cure_for(error)}") from None
