"""How far a database that is filled from `send` events lags the log."""

import msgspec

from gateway.store.script import Scope, Script


class _Search(msgspec.Struct):
    cursor: str = ""
    search: dict[str, str] = {}
    """How far it has got, while there is no cursor."""


_UNACKNOWLEDGED = Script("events/unacknowledged", _Search)


async def cursor_before_unacknowledged(scope: Scope, group: str) -> str:
    found = await scope.run(_UNACKNOWLEDGED, {"group": group})
    while not found.cursor:
        found = await scope.run(_UNACKNOWLEDGED, {"group": group, "search": found.search})
    return found.cursor
