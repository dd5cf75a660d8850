"""Access from two queries on PostgreSQL."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from gateway.protocol.errors import BadRequest, Misconfigured, Unavailable
from gateway.sdk.acl.access import Access, CheckedSource, Table, read_tables
from gateway.sdk.acl.columns import DIRECT, GRANTS, MEMBERS, Columns, meaning

if TYPE_CHECKING:
    import psycopg

_ROWS_PER_FETCH = 10_000
_CONNECT_SECONDS = 10
# libpq ends the login at the first @ or /. It takes the rest of a password for the host or port, which errors quote.
_AMBIGUOUS_LOGIN = re.compile(r"postgres(?:ql)?://[^/@]*[/@][^?]*@")

# With row security off, a policy that would hide rows makes the query fail, where it would have removed their access.
BEGIN_SNAPSHOT = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL row_security = off;"


@dataclass(frozen=True)
class PostgresQueries(CheckedSource):
    """Queries for `user, group`, `group, team[, write]` and `team, user[, write]`, run read-only on one snapshot."""

    url: str = field(repr=False)
    members: str | None = None
    grants: str | None = None
    direct: str | None = None

    def read(self) -> Access:
        options = connection_options(self.url)
        import psycopg

        try:
            connection = psycopg.connect(**options, autocommit=True)
            connection.execute(BEGIN_SNAPSHOT)
        except psycopg.Error as error:
            raise Unavailable(f"Cannot use the database: {str(error).strip()}") from None

        def table(name: str, query: str | None, columns: Columns) -> Table | None:
            if query is None:
                return None
            return Table(f"The {name} query, row", enumerate(_rows(connection, name, query, columns), 1))

        with closing(connection):
            return read_tables(
                table("members", self.members, MEMBERS),
                table("grants", self.grants, GRANTS),
                table("direct", self.direct, DIRECT),
            )


def connection_options(url: str) -> dict[str, Any]:
    """The arguments of psycopg's `connect`."""
    try:
        import psycopg
    except ImportError:
        raise Misconfigured('Queries need the postgres extra: pip install ".[postgres]" in a clone.') from None
    if _AMBIGUOUS_LOGIN.match(url):
        raise BadRequest("The database URL is malformed. In a name or password, percent-encode @ as %40 and / as %2F.")
    try:
        return {"connect_timeout": _CONNECT_SECONDS, **psycopg.conninfo.conninfo_to_dict(url)}
    except psycopg.Error:  # its text may quote the password
        raise BadRequest("The database URL is malformed. Expected postgresql://user:password@host/name.") from None


def _rows(connection: "psycopg.Connection[Any]", name: str, query: str, columns: Columns) -> Iterator[Sequence[Any]]:
    import psycopg

    try:
        with connection.cursor(name) as cursor:
            cursor.execute(query.encode())
            order = positions([column.name for column in cursor.description or ()], columns)
            while page := cursor.fetchmany(_ROWS_PER_FETCH):
                yield from ([row[position] for position in order] for row in page)
    except (psycopg.Error, BadRequest) as error:
        failure = Unavailable if isinstance(error, psycopg.OperationalError) else BadRequest
        raise failure(f"The {name} query failed: {str(error).strip()}{cure_for(error)}") from None


def cure_for(error: Exception) -> str:
    """What to add to a query's error, if row security caused it."""
    import psycopg

    if isinstance(error, psycopg.Error) and error.diag.source_function == "check_enable_rls":  # in any language
        return " (Choose the rows in the query, and use a role with BYPASSRLS or a view whose owner has it.)"
    return ""


def positions(names: list[str], columns: Columns) -> Sequence[int]:
    """Finds the columns by name if all are named as expected, and else by order, unless a name contradicts it."""
    order = columns.required + columns.optional
    if columns.are_named_in(names) and len(found := columns.locate(names)) == len(names):
        return found
    if not 2 <= len(names) <= len(order) or any(
        meaning(name) not in (None, column) for name, column in zip(names, order, strict=False)
    ):
        raise BadRequest(f"It gives the columns {','.join(names)}; expected {columns}.")
    return range(len(names))
