"""How often a user may do something on one process."""

import math
import time

from gateway.protocol.errors import RateLimited
from gateway.protocol.limits import Rate
from gateway.protocol.tokens import Identity

_ROUNDING = 1e-6


class RateLimiter:
    """A token bucket per user, kept as the time at which it will be full again. A full bucket takes no memory."""

    def __init__(self, rate: Rate, what: str, setting: str, whose: str = "a user's") -> None:
        self._refusal = f"The limit on {whose} {what} is {rate.count} in {rate.seconds:g} s ({setting})."
        self._seconds = rate.seconds
        self._cost = rate.seconds / rate.count
        self._full_at: dict[int, float] = {}
        """By the hash of the tenant and the user, which takes less memory while a crowd connects."""

    def count(self, identity: Identity) -> None:
        """Counts one action, or raises `RateLimited`."""
        user, now = hash((identity.tenant, identity.user)), time.monotonic()
        full_at = max(self._full_at.get(user, now), now) + self._cost
        if (wait := full_at - now - self._seconds) > _ROUNDING:
            raise RateLimited(self._refusal, math.ceil(wait * 1000) / 1000)
        self._full_at[user] = full_at

    def charge(self, identity: Identity, actions: int) -> None:
        """Counts further actions that have been done already."""
        user, now = hash((identity.tenant, identity.user)), time.monotonic()
        self._full_at[user] = max(self._full_at.get(user, now), now) + actions * self._cost

    def refund(self, identity: Identity) -> None:
        if (user := hash((identity.tenant, identity.user))) in self._full_at:
            self._full_at[user] -= self._cost

    def forget_idle_users(self, now: float) -> None:
        self._full_at = {user: full_at for user, full_at in self._full_at.items() if full_at > now}
