"""A tenant at a glance."""

import msgspec

from gateway.store.script import Scope, Script


class Status(msgspec.Struct, frozen=True, kw_only=True):
    """Times are Unix times in seconds, by Redis's clock."""

    users: int = 0
    groups: int = 0
    """Those with members."""
    teams: int = 0
    """Those that have a group or a direct member."""
    online: int = 0
    published: int = 0
    """The entries that the log has ever taken: durable messages and announced retractions. `usage` counts all."""
    log_bytes: int = 0
    oldest_logged: float | None = None
    keep_seconds: float | None = None
    keep_messages: int | None = None
    keep_bytes: int | None = None
    quota_sockets: int | None = None
    quota_messages_per_second: float | None = None
    last_sync: float | None = None
    last_reset: float | None = None
    stale: bool


_STATUS = Script("tenants/status", Status)
_EXISTS = Script("tenants/exists", bool)
_IS_STALE = Script("tenants/is_stale", bool)


async def status(scope: Scope) -> Status:
    return await scope.run(_STATUS, {})


async def exists(scope: Scope) -> bool:
    return await scope.run(_EXISTS, {})


async def is_stale(scope: Scope) -> bool:
    return await scope.run(_IS_STALE, {})
