"""What routing allows the sockets that have no user."""

import time
from functools import lru_cache

from gateway.protocol.errors import BadRequest
from gateway.protocol.limits import MAX_VISITOR_TEAMS
from gateway.protocol.subscriptions import Filter
from gateway.routing.settings import RoutingSettings

_REST_PER_WORK = 3
_LONGEST_REST = 1.0

_shared_filter = lru_cache(maxsize=64)(Filter)


def visitor_filter(settings: RoutingSettings, wanted: Filter) -> Filter:
    """Only the public teams that it names. The visitors of one page share the result, which saves each 300 bytes."""
    teams = settings.public_among(wanted.teams)
    if len(teams) > MAX_VISITOR_TEAMS:
        raise BadRequest(f"The visitor would subscribe to {len(teams)} teams; the limit is {MAX_VISITOR_TEAMS}.")
    return _shared_filter(frozenset(teams))


class ReplayPace:
    """Keeps the replays of all tenants' visitors to a third of the process's time."""

    def __init__(self) -> None:
        self._rested_at = 0.0

    def rest_after(self, seconds_worked: float) -> float:
        """Returns the seconds until the caller may serve its next page."""
        now = time.monotonic()
        self._rested_at = max(self._rested_at, now) + min(_REST_PER_WORK * seconds_worked, _LONGEST_REST)
        return self._rested_at - now
