"""`gateway stats` and `gateway usage`."""

from collections.abc import Iterable, Iterator

import msgspec
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from gateway.cli.options import Redis, Switch, open_tenant
from gateway.protocol.stats import Actives, Cohort, Stats

_DAYS_LATER = (1, 3, 7, 14, 28)


async def stats(
    tenant: str,
    /,
    *,
    days: int = 30,
    team: str | None = None,
    top: int = 10,
    json: Switch = False,
    store: Redis = None,
) -> None:
    """Show actives, retention, churn and the busiest teams.

    Args:
        tenant: The tenant to report on.
        days: How many UTC days to show, today included.
        team: Count only this team and its present readers.
        top: How many of the busiest teams to show.
        json: Print JSON, with the whole retention grid.
    """
    async with open_tenant(tenant, store) as target:
        report = await target.stats(days=days, team=team, top=top)
    if json:
        print(msgspec.json.encode(report).decode())
    else:
        Console().print(*_tables(report))


async def usage(tenant: str, /, *, days: int = 30, json: Switch = False, store: Redis = None) -> None:
    """Show messages, deliveries and sockets by day, newest first.

    Args:
        tenant: The tenant to report on.
        days: How many UTC days to show, today included.
        json: Print JSON.
    """
    async with open_tenant(tenant, store) as target:
        report = await target.usage(days)
    if json:
        print(msgspec.json.encode(report).decode())
    else:
        headers = ["Day (UTC)", "Messages", "Deliveries", "Bytes", "Peak sockets", "Socket minutes"]
        rows = ([*msgspec.structs.astuple(day)[:-1], f"{day.socket_minutes:,.1f}"] for day in report.days)
        Console().print(_table("Usage", headers, rows))


def _tables(report: Stats) -> Iterator[Table]:
    later = [days for days in _DAYS_LATER if days < len(report.actives)]
    yield _table(
        "Active users, and how many of the new were active again N days later",
        ["Day (UTC)", "Daily", "Weekly", "Monthly", "New", *(f"+{days}" for days in later)],
        (_day_row(actives, cohort, later) for actives, cohort in zip(report.actives, report.retention, strict=True)),
    )
    yield _table(
        "Churn",
        ["Period", "Active in the one before", "Lost since", "Rate"],
        ([f"{churn.days} days", churn.before, churn.lost, _share(churn.lost, churn.before)] for churn in report.churn),
    )
    if report.busiest_teams:
        yield _table(
            "Busiest teams",
            ["Team", "Durable messages", "Senders (estimate)"],
            map(msgspec.structs.astuple, report.busiest_teams),
        )


def _day_row(actives: Actives, cohort: Cohort, later: list[int]) -> list[object]:
    shares = (_share(cohort.retained[days], cohort.size) for days in later if days < len(cohort.retained))
    return [*msgspec.structs.astuple(actives), cohort.size, *shares]


def _share(part: int, whole: int) -> str:
    return f"{(200 * part + whole) // (2 * whole)}%" if whole else ""  # halves round up, as in the console


def _table(title: str, headers: list[str], rows: Iterable[Iterable[object]]) -> Table:
    columns = [Column(header, justify="right" if i else "left", overflow="fold") for i, header in enumerate(headers)]
    table = Table(*columns, title=title, title_justify="left", box=box.SIMPLE_HEAD, collapse_padding=True)
    for row in rows:
        # As `Text`, so that a team's id is never read as markup.
        table.add_row(*(Text(f"{cell:,}" if isinstance(cell, int) else str(cell)) for cell in row))
    return table
