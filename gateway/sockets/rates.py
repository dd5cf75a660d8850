"""Limits on how often a user may do something on this process."""

import math
import time

from gateway.protocol.errors import RateLimited
from gateway.protocol.limits import Rate
from gateway.protocol.tokens import Identity

_ROUNDING = 1e-6


class RateLimiter:
    """A token bucket per user, kept as the time at which it will be full again. A full bucket takes no memory."""

    def __init__(self, rate: Rate, what: str, setting: str) -> None:
        self._refusal = f"The limit on a user's {what} is {rate.count} in {rate.seconds:g} s ({setting})."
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

    def forget_idle_users(self, now: float) -> None:
        self._full_at = {user: full_at for user, full_at in self._full_at.items() if full_at > now}
