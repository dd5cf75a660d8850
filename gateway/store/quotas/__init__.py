"""What a tenant may use, and what it has used."""

from gateway.protocol.stats import DayOfUsage, Usage, date_of
from gateway.store.script import Scope, Script

_SET = Script("quotas/set", bool)
_READ = Script("quotas/read", list[tuple[int, int, int, int, int, int]])


async def set_quota(scope: Scope, sockets: int | None, messages_per_second: float | None) -> None:
    await scope.run(_SET, {"sockets": sockets, "rate": messages_per_second})


async def usage(scope: Scope, days: int) -> Usage:
    rows = await scope.run(_READ, {"days": days})
    return Usage(
        [
            DayOfUsage(date_of(day), messages, deliveries, size, peak, round(ms / 60_000, 4))
            for day, messages, deliveries, size, peak, ms in rows
        ]
    )
