"""Access from two queries on PostgreSQL."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from gateway.protocol.errors import BadRequest, Misconfigured, Unavailable
from gateway.sdk.acl.access import Access, Table, read_tables
from gateway.sdk.acl.columns import GRANTS, MEMBERS, Columns, meaning

if TYPE_CHECKING:
    import psycopg

_ROWS_PER_FETCH = 10_000
_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class PostgresQueries:
    """Queries for `user, group` and for `group, team[, write]`, which run read-only on one snapshot."""

    url: str = field(repr=False)
    members: str | None = None
    grants: str | None = None

    def read(self) -> Access:
        try:
            import psycopg
        except ImportError:
            raise Misconfigured('Queries need the postgres extra: pip install ".[postgres]" in a clone.') from None
        try:
            options: dict[str, Any] = psycopg.conninfo.conninfo_to_dict(self.url)
        except psycopg.Error:  # its text may quote the password
            raise BadRequest("The database URL is malformed. Expected postgresql://user:password@host/name.") from None
        options.setdefault("connect_timeout", _CONNECT_SECONDS)
        try:
            connection = psycopg.connect(**options)
        except psycopg.Error as error:
            raise Unavailable(f"Cannot use the database: {str(error).strip()}") from None
        with closing(connection):
            connection.isolation_level, connection.read_only = psycopg.IsolationLevel.REPEATABLE_READ, True
            return read_tables(
                Table("The members query, row", enumerate(_rows(connection, "members", self.members, MEMBERS), 1)),
                Table("The grants query, row", enumerate(_rows(connection, "grants", self.grants, GRANTS), 1)),
            )


def _rows(
    connection: "psycopg.Connection[Any]", name: str, query: str | None, columns: Columns
) -> Iterator[Sequence[Any]]:
    import psycopg

    if query is None:
        return
    try:
        with connection.cursor(name) as cursor:
            cursor.execute(query.encode())
            positions = _positions([column.name for column in cursor.description or ()], columns)
            while page := cursor.fetchmany(_ROWS_PER_FETCH):
                yield from ([row[position] for position in positions] for row in page)
    except (psycopg.Error, BadRequest) as error:
        failure = Unavailable if isinstance(error, psycopg.OperationalError) else BadRequest
        raise failure(f"The {name} query failed: {str(error).strip()}") from None


def _positions(names: list[str], columns: Columns) -> Sequence[int]:
    """By name if the names say it all, and else in order, as long as no name says otherwise."""
    order = columns.required + columns.optional
    if columns.are_named_in(names) and len(positions := columns.locate(names)) == len(names):
        return positions
    if not 2 <= len(names) <= len(order) or any(
        meaning(name) not in (None, column) for name, column in zip(names, order, strict=False)
    ):
        raise BadRequest(f"It gives the columns {','.join(names)}; expected {columns}.")
    return range(len(names))
