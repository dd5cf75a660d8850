"""Which of its user's teams a socket listens to."""

from collections.abc import Iterable
from dataclasses import dataclass

from gateway.protocol.errors import BadRequest
from gateway.protocol.ids import parse_id, parse_ids
from gateway.protocol.limits import MAX_FILTER_PREFIXES, MAX_FILTER_TEAMS


@dataclass(frozen=True, slots=True)
class Filter:
    """The teams that a socket asks to hear. It hears only those that its user can also read."""

    teams: frozenset[str] = frozenset()
    prefixes: tuple[str, ...] = ()

    def within_limits(self) -> "Filter":
        """Refuses a filter that is larger than a client may ask for."""
        for what, count, limit in (
            ("teams", len(self.teams), MAX_FILTER_TEAMS),
            ("prefixes", len(self.prefixes), MAX_FILTER_PREFIXES),
        ):
            if count > limit:
                raise BadRequest(f"The socket would subscribe to {count} {what}; the limit is {limit}.")
        return self

    def select(self, teams: Iterable[str]) -> set[str]:
        if "" in self.prefixes:
            return set(teams)
        if not self.prefixes:
            return set(self.teams.intersection(teams))
        return {team for team in teams if team in self.teams or team.startswith(self.prefixes)}

    def __or__(self, other: "Filter") -> "Filter":
        return Filter(self.teams | other.teams, (*{*self.prefixes, *other.prefixes},))

    def __sub__(self, other: "Filter") -> "Filter":
        return Filter(self.teams - other.teams, (*{*self.prefixes}.difference(other.prefixes),))


UNFILTERED = Filter(prefixes=("",))
"""Of a socket that gave no filter. It is told apart by identity."""


def parse_filter(teams: Iterable[object] | None, prefixes: Iterable[str] | None) -> Filter:
    checked = {prefix and parse_id(prefix, "team prefix") for prefix in prefixes or ()}
    return Filter(frozenset(parse_ids(teams or [], "team")), (*checked,)).within_limits()
