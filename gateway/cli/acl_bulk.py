"""The commands of `gateway acl` that deal with all of a tenant's access at once."""

import heapq
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter, validators

from gateway.cli.options import MAY_BE_SQL, Redis, Switch, open_tenant
from gateway.protocol.errors import BadRequest
from gateway.sdk.acl.access import Access, Source
from gateway.sdk.acl.files import CsvFiles
from gateway.sdk.acl.postgres import PostgresQueries
from gateway.sdk.acl.transfer import Progress

DRIFT_FOUND = 3
_FILE_NAME = re.compile(r"[\w./\\-]+")
_NOTHING_NAMED = "Give at least one of --members, --grants and --direct."


@Parameter(name="*", group="Source")
@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    members: Annotated[str | None, MAY_BE_SQL] = None
    """A CSV file of user,group. With --database, a query for them."""
    grants: Annotated[str | None, MAY_BE_SQL] = None
    """A CSV file of group,team[,write]. With --database, a query for them."""
    direct: Annotated[str | None, MAY_BE_SQL] = None
    """A CSV file of team,user[,write]. With --database, a query for them. Without it, a sync leaves them alone."""
    database: Annotated[str | None, Parameter(allow_config=True)] = None
    """A PostgreSQL URL. Keep its password out of the command line with GATEWAY_DATABASE or PGPASSWORD."""
    encoding: str = "utf-8"
    """The encoding of files that have no byte order mark."""
    member_columns: str | None = None
    """For a file without the usual header: the order, as user,group, or the names, as user=Login,group=Role."""
    grant_columns: str | None = None
    """The same for the grants."""
    direct_columns: str | None = None
    """The same for the direct members."""

    def open(self) -> Source:
        if self.database:
            for given in filter(None, (self.members, self.grants, self.direct)):
                if _FILE_NAME.fullmatch(given) or os.path.isfile(given):  # noqa: PTH113 - Path fails on a long query
                    raise BadRequest(
                        f"{given!r} names a file, but with a database it must be a query. "
                        "To read CSV files, leave out --database and unset GATEWAY_DATABASE."
                    )
            return PostgresQueries(self.database, self.members, self.grants, self.direct)
        return CsvFiles(
            self.members,
            self.grants,
            self.encoding,
            direct=self.direct,
            member_columns=self.member_columns,
            grant_columns=self.grant_columns,
            direct_columns=self.direct_columns,
        )


async def import_(tenant: str, /, *, source: SourceOptions | None = None, store: Redis = None) -> None:
    """Add memberships, grants and direct members from CSV files or SQL queries."""
    if not source or not (source.members or source.grants or source.direct):
        raise BadRequest(_NOTHING_NAMED)
    async with open_tenant(tenant, store) as target:
        with _progress_bar() as report_progress:
            imported = await target.import_access(source.open(), progress=report_progress)
    print(f"Imported {_counts(imported)}.")


async def export(
    tenant: str,
    /,
    *,
    members: str | None = None,
    grants: str | None = None,
    direct: str | None = None,
    store: Redis = None,
) -> None:
    """Write memberships, grants and direct members to CSV files.

    Args:
        tenant: The tenant to export.
        members: The file for user,group.
        grants: The file for group,team,write.
        direct: The file for team,user,write.
    """
    if not (members or grants or direct):
        raise BadRequest(_NOTHING_NAMED)
    async with open_tenant(tenant, store) as target:
        access = await target.export()
    if not access.row_count:  # a mistyped name or a flushed Redis must not empty the last export
        raise BadRequest(f"The tenant {tenant!r} has no memberships, grants or direct members, so no file was written.")
    CsvFiles(members, grants, direct=direct).write(access)
    written = Access(
        access.members if members else {}, access.grants if grants else {}, access.direct if direct else {}
    )
    print(f"Exported {_counts(written)}.", file=sys.stderr)  # a file may be standard output
    if access.direct and not direct:
        print(f"Left out {_counts(Access(direct=access.direct))}; name their file with --direct.", file=sys.stderr)


async def sync(
    tenant: str,
    /,
    *,
    source: SourceOptions | None = None,
    dry_run: Switch = False,
    allow_empty: Switch = False,
    allow_removals: Switch = False,
    show: Annotated[int, Parameter(validator=validators.Number(gte=0))] = 20,
    store: Redis = None,
) -> None:
    """Make a tenant's access equal to CSV files or SQL queries.

    Args:
        tenant: The tenant to change.
        dry_run: Report the differences, and change nothing.
        allow_empty: Go ahead even if that removes all memberships, all grants or all direct members.
        allow_removals: Go ahead even if that removes more than half of them, and more than 20.
        show: How many differences of each kind a dry run lists.
    """
    if not (source and source.members and source.grants):
        raise BadRequest("A sync needs both --members and --grants, because it removes whatever they do not list.")
    async with open_tenant(tenant, store) as target:
        with _progress_bar() as report_progress:
            report = await target.sync(
                source.open(),
                dry_run=dry_run,
                allow_empty=allow_empty,
                allow_removals=allow_removals,
                progress=report_progress,
            )
        stays_stale = not dry_run and (await target.status()).stale

    if not report.differences:
        print("The tenant matches the source.")
    for verb, done, sign, access in (
        ("remove", "Removed", "-", report.removed),
        ("add", "Added", "+", report.added),
        ("change", "Changed", "~", report.changed),
    ):
        if access.row_count:
            print(f"Would {verb}" if dry_run else done, f"{_counts(access)}.")
            for line in _examples(access, show if dry_run else 0):
                print(f"  {sign} {line}")
    if report.refusal:
        print(f"Would be refused: {report.refusal}")
    if report.overtaken:
        print(f"Left {report.overtaken:,} of these alone, because they were changed after the sync began.")
    if report.was_stale:
        print("Team messages flow again.")
    if stays_stale:
        cure = "Run it again" if source.direct else "If it has direct members, sync with --direct"
        print(f"The tenant is still stale. {cure}, or accept it as it is with `gateway acl trust`.")


async def verify(tenant: str, /, *, repair: Switch = False, store: Redis = None) -> None:
    """Compare a tenant's bitmaps with its memberships and grants. Exits with 3 if it finds drift.

    Args:
        tenant: The tenant to check, which may be in use.
        repair: Also mend what is found.
    """
    async with open_tenant(tenant, store) as target:
        found = await target.verify(repair=repair)
    for drift in found:
        print(f"{drift.kind.capitalize()} {drift.name}: {drift.problem}.")
    if found:
        print("Repaired." if repair else "Run again with --repair to mend this.")
        sys.exit(DRIFT_FOUND)
    print("No drift.")


@contextmanager
def _progress_bar() -> Iterator[Progress | None]:
    # Imported here, so that the other commands of `gateway acl` start a sixth sooner.
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    if not console.is_terminal:
        yield None
        return
    with progress.Progress(console=console, transient=True) as bar:
        task = bar.add_task("Reading", total=None)
        yield lambda done, total: bar.update(task, description="Applying", completed=done, total=total)


def _counts(access: Access) -> str:
    counts = access.counts
    return " and ".join(f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in counts.items() if count) or "nothing"


def _examples(access: Access, most: int) -> Iterable[str]:
    members = (f"user {user} in group {group}" for group, users in access.members.items() for user in users)
    grants = (
        f"group {group} {'writes to' if write else 'reads'} team {team}"
        for group, teams in access.grants.items()
        for team, write in teams.items()
    )
    direct = (
        f"user {user} {'writes to' if write else 'reads'} team {team}"
        for team, users in (access.direct or {}).items()
        for user, write in users.items()
    )
    return [line for lines in (members, grants, direct) for line in heapq.nsmallest(most, lines)]
