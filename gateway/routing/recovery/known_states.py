"""What a witness remembers: each tenant's latest state, and earlier ones that Redis may have lost."""

import math
import time
from dataclasses import dataclass

from msgspec.structs import replace

from gateway.routing import metrics
from gateway.routing.warnings import warn
from gateway.store.recovery.states import Seen

_FORMER_MS = 3_600_000


@dataclass(slots=True)
class _Known:
    latest: Seen
    changed: float
    """When this node last heard of another state than it knew, by its monotonic clock."""
    former: Seen | None = None
    """The last state before an erasing or a flush. A replica may yet bring that data back."""
    former_until: int = 0


class KnownStates:
    def __init__(self) -> None:
        self.unverified: dict[str, list[Seen]] = {}
        """States that a later one has replaced, though Redis may have lost them in between."""
        self._known: dict[str, _Known] = {}
        self._stale: set[str] = set()
        self._next_expiry = math.inf

    def of(self, tenant: str) -> list[Seen]:
        known = self._known.get(tenant)
        return [*filter(None, (known.former, *self.unverified.get(tenant, ()), known.latest))] if known else []

    def changed_since(self, moment: float) -> list[str]:
        return [tenant for tenant, known in self._known.items() if known.changed >= moment]

    def hear(self, tenant: str, seen: Seen, same_history: bool) -> None:
        """`same_history` says that the state which this one replaces is known to be in the same server's data."""
        known = self._known.get(tenant)
        if known and not (same_history and seen.may_follow(known.latest)) and not _is_same(seen, known.latest):
            self.unverified.setdefault(tenant, []).append(known.latest)
        self._remember(tenant, seen)

    def note_review(self, tenant: str, verified: list[Seen], seen: Seen) -> None:
        """Redis has compared its data with the `verified` states, and then had the state `seen`."""
        if rest := [state for state in self.unverified.pop(tenant, ()) if state not in verified]:
            self.unverified[tenant] = rest
        if (known := self._known.get(tenant)) is None or known.latest in verified:  # else a notice has come meanwhile
            self._remember(tenant, seen)

    def forget_expired(self, now: int) -> list[str]:
        """Returns the tenants that are gone, and whose revoked tokens have all expired. `now` is Redis's time."""
        if now < self._next_expiry:
            return []
        self._next_expiry, forgotten = math.inf, []
        for tenant, known in [*self._known.items()]:
            if known.former_until <= now:
                known.former = None
            if _expiry(known) <= now and tenant not in self.unverified:
                del self._known[tenant]
                forgotten.append(tenant)
            else:
                self._next_expiry = min(self._next_expiry, _expiry(known))
        return forgotten

    def _remember(self, tenant: str, seen: Seen) -> None:
        if (known := self._known.get(tenant)) is None:
            if not seen.epoch and not seen.revoked:
                return
            known = self._known[tenant] = _Known(seen, time.monotonic())
        elif not _is_same(seen, known.latest):
            known.changed = time.monotonic()
            if known.latest.epoch and known.latest.epoch != seen.epoch:
                known.former, known.former_until = known.latest, seen.at + _FORMER_MS
        known.latest = seen
        self._next_expiry = min(self._next_expiry, _expiry(known))
        if bool(seen.stale) != (tenant in self._stale):
            self._stale ^= {tenant}
            metrics.STALE_TENANTS.set(len(self._stale))
            if seen.stale:
                warn("Tenant is stale: its teams are closed until `acl sync` or `acl trust`", "error", tenant=tenant)


def _is_same(seen: Seen, other: Seen) -> bool:
    return replace(seen, at=other.at) == other


def _expiry(known: _Known) -> float:
    """When there is next something to forget of the tenant, by Redis's clock."""
    if known.former:
        return known.former_until
    return math.inf if known.latest.epoch else known.latest.revoked_tokens_expire
