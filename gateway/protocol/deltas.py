"""What the deltas of a change of access mean, live and replayed. No other module reads a delta's kind."""

from collections.abc import Callable, Iterable, Iterator, Set
from typing import NamedTuple

from gateway.protocol.events import Delta
from gateway.protocol.segments import Segment, parse_segment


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


def reader_changes(deltas: Iterable[Delta], teams: Set[str]) -> Iterator[tuple[str, int]]:
    """By how many readers each delta makes those of the teams that it names grow."""
    for delta in deltas:
        if delta.kind in ("gained", "lost"):
            yield from (
                (team, delta.count() * (1 if delta.kind == "gained" else -1)) for team in teams & {*delta.teams}
            )


def segment_moves(deltas: Iterable[Delta]) -> Iterator[tuple[Segment, bool, Delta]]:
    """Each flag or bucket that changed, with whether the delta's users entered or left it."""
    for delta in deltas:
        if delta.kind in ("entered", "left"):
            yield from ((parse_segment(name), delta.kind == "entered", delta) for name in delta.teams)


class AccessHistory(list[tuple[int, Delta]]):
    """One user's gains and losses in a stretch of the log, each with the seq of the message before it."""

    __slots__ = ("_public",)

    def __init__(self, public: Iterable[str] = ()) -> None:
        """The socket could read these `public` teams all along, whatever its user's grants were."""
        self._public = tuple(public)

    def rewind(self, teams: set[str]) -> tuple[set[str], list[tuple[int, str, bool]]]:
        """For teams that the user reads at the stretch's end: those that they read at its start, and the changes."""
        changes = self.team_changes(teams)
        first_change = {team: reads for _, team, reads in reversed(changes)}
        return teams.difference(team for team, reads in first_change.items() if reads) if changes else teams, changes

    def team_changes(self, teams: set[str]) -> list[tuple[int, str, bool]]:
        """After which seq the user gained or lost which of these."""
        granted = teams.difference(self._public) if self._public else teams
        return [
            (seq, team, delta.kind == "gained")
            for seq, delta in self
            if delta.kind in ("gained", "lost")
            for team in granted.intersection(delta.teams)
        ]

    def segment_changes(self, segments: Set[Segment]) -> list[tuple[int, Segment, bool]]:
        """After which seq the user entered or left which of these."""
        moves = ((seq, *move) for seq, delta in self for move in segment_moves([delta]))
        return [(seq, segment, enters) for seq, segment, enters, _ in moves if segment in segments]

    def unchanged(self, teams: set[str]) -> set[str]:
        return teams.difference(team for _, team, _ in self.team_changes(teams))
