"""Lending a tenant's events to consumer groups."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from gateway.protocol.limits import MIB
from gateway.store.script import Scope, Script
from gateway.store.slices import batches

_ACKS_PER_CALL = 2000


class Terms(NamedTuple):
    """What a consumer asks for. See `take.lua`."""

    group: str
    kinds: list[str]
    lease_ms: int
    limit: int = 200
    max_bytes: int = 2 * MIB
    ordered: bool = False


class Entry(NamedTuple):
    id: str
    kind: str
    data: str


class Loan(msgspec.Struct):
    entries: list[Entry]
    deadline: int = 0
    """By Redis's clock. It also tells this loan from a later one of the same events."""
    has_job: bool = False
    wait_ms: int | None = None
    """When to ask again even without a notification."""


_TAKE = Script("events/take", Loan)
_SETTLE = Script("events/settle", bool)
_RETAIN = Script("events/retain", bool)
_DELETE_GROUP = Script("events/delete_group", bool)


async def take(scope: Scope, terms: Terms) -> Loan:
    return await scope.run(_TAKE, terms._asdict())


async def acknowledge(scope: Scope, group: str, ids: Sequence[str]) -> None:
    for batch in batches(ids, _ACKS_PER_CALL):
        await scope.run(_SETTLE, {"group": group, "ids": batch})


async def give_back(scope: Scope, group: str, ids: Sequence[str], deadline: int, delay_ms: int | None = None) -> None:
    await scope.run(_SETTLE, {"group": group, "ids": ids, "deadline": deadline, "delay_ms": delay_ms})


async def set_retention(scope: Scope, ms: int | None, count: int | None, size: int | None) -> None:
    keep = {"events_ms": ms, "events_count": count, "events_bytes": size}
    while not await scope.run(_RETAIN, {"keep": {name: value for name, value in keep.items() if value}}):
        pass


async def delete_group(scope: Scope, group: str) -> None:
    await scope.run(_DELETE_GROUP, {"group": group})


class _Search(msgspec.Struct):
    cursor: str = ""
    search: dict[str, str] = {}
    """How far it has got, while there is no cursor."""


_UNACKNOWLEDGED = Script("events/unacknowledged", _Search)


async def cursor_before_unacknowledged(scope: Scope, group: str) -> str:
    """How far a database that is filled from `send` events lags the log."""
    found = await scope.run(_UNACKNOWLEDGED, {"group": group})
    while not found.cursor:
        found = await scope.run(_UNACKNOWLEDGED, {"group": group, "search": found.search})
    return found.cursor
