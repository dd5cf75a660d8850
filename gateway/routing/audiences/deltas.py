"""What the deltas of a change of access mean, live and replayed. No other module reads a delta's kind."""

from collections.abc import Callable, Iterable, Iterator, Set
from typing import NamedTuple

from gateway.protocol.events import Delta


class Effect(NamedTuple):
    """How one user's teams stand after some deltas. It may repeat what was so before them."""

    gained: set[str]
    lost: set[str]
    writable: set[str]
    unwritable: set[str]
    rerouted: set[str]
    """One of the user's grants of these has changed. Only Redis knows whether another still lets them write."""


def net_effect(deltas: Iterable[Delta], select: Callable[[Iterable[str]], set[str]]) -> Effect:
    """Of one user's deltas, on the teams that `select` keeps.

    A script may take a team away through one group and give it through another. No message lies between its deltas,
    so the last one that names a team decides.
    """
    gained, lost, writable, unwritable, rerouted = effect = Effect(set(), set(), set(), set(), set())
    for delta in deltas:
        teams = select(delta.teams)
        match delta.kind:
            case "gained":
                gained |= teams
                lost -= teams
            case "lost":
                lost |= teams
                gained -= teams
                unwritable |= teams
                writable -= teams
            case "writable":
                writable |= teams
                unwritable -= teams
            case "rerouted":
                rerouted |= teams
    return effect


def changed_readers(
    deltas: Iterable[Delta], teams: Set[str], writers_count: Callable[[str], bool]
) -> Iterator[tuple[str, set[int] | None]]:
    """Those of the teams that gained or lost readers, each with their indexes, or None if they are many.

    In a team for which `writers_count`, a change of who may write counts too.
    """
    for delta in deltas:
        of_reading = delta.kind in ("gained", "lost")
        if named := [team for team in delta.teams if team in teams and (of_reading or writers_count(team))]:
            indexes = {*map(int, delta.listed.split())} or None
            yield from ((team, indexes) for team in named)


class AccessHistory(list[tuple[int, Delta]]):
    """One user's gains and losses in a stretch of the log, each with the seq of the message before it."""

    __slots__ = ("_public",)

    def __init__(self, public: Iterable[str] = ()) -> None:
        """The socket could read these `public` teams all along, whatever its user's grants were."""
        self._public = tuple(public)

    def rewind(self, teams: set[str]) -> tuple[set[str], list[tuple[int, str, bool]]]:
        """For teams that the user reads at the end of the stretch: those that they read at its start, and the changes.

        A change says after which seq they read which team, or no longer do.
        """
        granted = teams.difference(self._public) if self._public else teams
        changes = [
            (seq, team, delta.kind == "gained") for seq, delta in self for team in granted.intersection(delta.teams)
        ]
        first_change = {team: reads for _, team, reads in reversed(changes)}
        return teams.difference(team for team, reads in first_change.items() if reads) if changes else teams, changes

    def unchanged(self, teams: set[str]) -> set[str]:
        return teams.difference(*(delta.teams for _, delta in self)) | teams.intersection(self._public)
