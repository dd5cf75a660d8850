"""Reading items, and letting their time pass."""

from typing import NamedTuple

import msgspec

from gateway.protocol.items import Item, Status
from gateway.store.script import Scope, Script

Wait = int | bool
"""The ms until one of the tenant's items may expire or be abandoned, or False if it has none."""


class _StoredItem(msgspec.Struct, array_like=True, gc=False):
    key: str
    data: str
    text: str | None = None
    status: Status | None = None


class _Listing(NamedTuple):
    entries: list[_StoredItem]
    wait: Wait


_READ = Script("items/read", _Listing)
_SWEEP = Script[Wait]("items/sweep", Wait)  # type: ignore[arg-type]


async def read(scope: Scope, team: str, reading: str | None = None) -> tuple[list[Item], Wait]:
    """Each item's data is `Raw`. An attachment names its `reading`, and gets an `ItemsRead` at that place."""
    entries, wait = await scope.run(_READ, {"team": team, "reading": reading})
    return [Item(entry.key, msgspec.Raw(entry.data), entry.text, entry.status) for entry in entries], wait


async def sweep(scope: Scope) -> Wait:
    return await scope.run(_SWEEP, {})
