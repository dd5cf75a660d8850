"""All of a tenant's memberships and grants, and how rows become them."""

import reprlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from gateway.protocol.errors import BadRequest
from gateway.protocol.ids import parse_id

# Spreadsheets save a checkbox in their own language.
_WRITE_WORDS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1", "x", "write", "rw", "wahr", "vrai", "verdadero"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0", "", "read", "ro", "falsch", "faux", "falso"], False),
}


@dataclass
class Access:
    members: dict[str, set[str]] = field(default_factory=dict)
    """For each group, its users."""
    grants: dict[str, dict[str, bool]] = field(default_factory=dict)
    """For each group its teams, and whether it may write to them."""

    @property
    def membership_count(self) -> int:
        return sum(map(len, self.members.values()))

    @property
    def grant_count(self) -> int:
        return sum(map(len, self.grants.values()))

    def read(self) -> "Access":
        """So one tenant's export can be another's source."""
        members = ((user, group) for group, users in self.members.items() for user in users)
        grants = ((group, *grant) for group, teams in self.grants.items() for grant in teams.items())
        return Rows(members, grants).read()


class Source(Protocol):
    def read(self) -> Access:
        """Runs on a worker thread, and may block. Raises `BadRequest` for a bad row."""


class Table(NamedTuple):
    """Rows of `user, group` or of `group, team[, write]`."""

    place: str
    """Goes before a row's number in an error, as in "members.csv, line"."""
    rows: Iterable[tuple[int, Sequence[Any]]]


@dataclass(frozen=True)
class Rows:
    """`(user, group)` and `(group, team)` or `(group, team, write)` tuples.

    Give a sync iterables that fetch their rows only once they are iterated, such as generators or Django's querysets.
    """

    members: Iterable[Sequence[object]] = ()
    grants: Iterable[Sequence[object]] = ()

    def read(self) -> Access:
        members, grants = enumerate(self.members, 1), enumerate(self.grants, 1)
        return read_tables(Table("members, row", members), Table("grants, row", grants))


def read_tables(members: Table, grants: Table, read_id: Callable[[Any, str], str] = parse_id) -> Access:
    access = Access()

    def add_member(row: Sequence[Any]) -> None:
        if isinstance(row, str | dict) or len(row) != 2:
            raise BadRequest(f"Expected a user and a group, not {reprlib.repr(row)}.")
        user, group = read_id(row[0], "user"), read_id(row[1], "group")
        access.members.setdefault(group, set()).add(user)

    def add_grant(row: Sequence[Any]) -> None:
        if isinstance(row, str | dict) or len(row) not in (2, 3):
            raise BadRequest(f"Expected a group, a team and optionally write, not {reprlib.repr(row)}.")
        group, team, write = read_id(row[0], "group"), read_id(row[1], "team"), _read_write(*row[2:])
        if access.grants.setdefault(group, {}).setdefault(team, write) != write:
            raise BadRequest(f"The group {group!r} is granted {team!r} both with and without write. Keep one row.")

    for table, add in (members, add_member), (grants, add_grant):
        for number, row in table.rows:
            try:
                add(row)
            except (BadRequest, TypeError) as error:
                raise BadRequest(f"{table.place} {number}: {error}") from None
    return access


def _read_write(value: object = None) -> bool:
    if (write := _WRITE_WORDS.get("" if value is None else str(value).strip().casefold())) is None:
        raise BadRequest(f"Write must be true, false or empty, not {reprlib.repr(value)}.")
    return write
