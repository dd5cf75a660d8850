"""What one socket may hear and do, at the place in the tenant's order that the pipeline has reached. No I/O."""

from collections.abc import Collection, Iterable
from itertools import islice
from typing import Final, NamedTuple, Protocol

from gateway.protocol.deltas import Effect
from gateway.protocol.errors import BadRequest
from gateway.protocol.limits import MAX_TEAMS_PER_SOCKET
from gateway.protocol.messages import Message
from gateway.protocol.subscriptions import Filter
from gateway.routing.sockets import Socket

_LONGEST_TUPLE = 32

Teams = tuple[str, ...] | frozenset[str] | set[str]
"""A tuple while there are few, which saves memory. A frozenset may be shared among sockets, and a set never is."""


def frozen(teams: Collection[str]) -> tuple[str, ...] | frozenset[str]:
    return tuple(teams) if len(teams) <= _LONGEST_TUPLE else frozenset(teams)


def changed(teams: Teams, added: Collection[str], removed: Collection[str]) -> Teams:
    """May change `teams` in place, so that one more among very many costs no copy."""
    if not added and not removed:
        return teams
    result = teams if isinstance(teams, set) else set(teams)
    result.difference_update(removed)
    result.update(added)
    return tuple(result) if len(result) <= _LONGEST_TUPLE else result


class Difference(NamedTuple):
    """What an `access` frame tells a socket."""

    granted: Collection[str] = ()
    revoked: Collection[str] = ()
    writable: Collection[str] = ()
    read_only: Collection[str] = ()


class TeamIndex(Protocol):
    """The sockets by team. Whatever changes a listener's teams takes it, so that the two cannot differ."""

    def move(self, socket: Socket, entered: Collection[str], left: Collection[str]) -> None: ...


class Listener:
    """A live socket, with the teams that it can read and its filter matches."""

    __slots__ = ("_filter", "_later", "_since", "_teams", "_writable", "index", "socket")

    def __init__(
        self, socket: Socket, index: int | None, filter: Filter, teams: Teams, writable: Teams, since: int = 0
    ) -> None:
        """`index` is its user's, or None if it has no user. It gets the durable messages after the seq `since`."""
        self.socket: Final = socket
        self.index: Final = index
        self._filter = filter
        self._teams = teams
        self._writable = writable
        self._since = since
        self._later: dict[str, int] | None = None
        """In place of `_since`, for the teams that it subscribed to later, so that a catch-up repeats no message."""

    @property
    def filter(self) -> Filter:
        return self._filter

    @property
    def teams(self) -> Collection[str]:
        return self._teams

    @property
    def writable(self) -> Collection[str]:
        """Of `teams`. This is what the socket is told; Redis decides each send."""
        return self._writable

    def apply(self, effect: Effect, audiences: TeamIndex) -> Difference:
        """The effect must be limited to the teams that match the filter."""
        gained = [team for team in effect.gained if team not in self._teams]
        lost = [team for team in effect.lost if team in self._teams]
        self._move(gained, lost, audiences)
        writable = [team for team in effect.writable if team not in self._writable and team in self._teams]
        unwritable = {team for team in effect.unwritable if team in self._writable}
        self._writable = changed(self._writable, writable, unwritable)
        return Difference(gained, lost, writable, unwritable.difference(lost))

    def limit_writing(self, checked: Filter, writable: Iterable[str]) -> Difference:
        """Redis has said which of the `checked` teams the user may write to."""
        read_only = checked.select(self._writable).difference(writable)
        self._writable = changed(self._writable, (), read_only)
        return Difference(read_only=read_only)

    def subscribe(self, more: Filter, readable: Teams, writable: Teams, audiences: TeamIndex) -> set[str]:
        """Takes the user's teams that match `more`, and returns those that the socket did not hear yet."""
        new = {team for team in readable if team not in self._teams}
        if len(self._teams) + len(new) > MAX_TEAMS_PER_SOCKET:
            raise BadRequest(f"A socket may hear {MAX_TEAMS_PER_SOCKET:,} teams. Subscribe to fewer.")
        self._filter |= more
        self._move(new, (), audiences)
        self._writable = changed(self._writable, new.intersection(writable), ())
        return new

    def unsubscribe(self, less: Filter, audiences: TeamIndex, only_public: Iterable[str] = ()) -> set[str]:
        """Returns the teams that it leaves although a prefix still matches them, since only their names gave them."""
        self._filter -= less
        named = less.select(self._teams)
        matched = self._filter.select(named)
        revoked = matched.intersection(only_public)
        dropped = (named - matched) | revoked
        self._move((), dropped, audiences)
        self._writable = changed(self._writable, (), dropped)
        if self._later:
            self._later = {team: seq for team, seq in self._later.items() if team in self._teams}
        return revoked

    def leave_teams(self, most: int, audiences: TeamIndex) -> None:
        """Takes a closed socket out of up to `most` of its teams."""
        if len(self._teams) > most:
            self._move((), [*islice(self._teams, most)], audiences)
        else:
            audiences.move(self.socket, (), self._teams)
            self._teams = ()

    def difference_from(self, earlier: "Listener") -> Difference:
        """From what the socket was in an earlier pipeline."""
        if (earlier._teams, earlier._writable) == (self._teams, self._writable):
            return Difference()
        before, now, wrote, writes = map(set, (earlier._teams, self._teams, earlier._writable, self._writable))
        return Difference(now - before, before - now, writes - wrote, (wrote - writes) & now)

    def continue_from(self, earlier: "Listener") -> None:
        """The socket has had, or will be replayed, all that it was owed in an earlier pipeline."""
        self._since, self._later = earlier._since, earlier._later

    def hear_since(self, seq: int, teams: Iterable[str] | None = None) -> None:
        """The socket has these teams' messages after that seq. Without `teams`, it is known to have no others."""
        if teams is None:
            self._since, self._later = seq, None
        elif teams:
            self._later = self._later or {}
            self._later |= dict.fromkeys(teams, seq)

    def had_directly(self, message: Message, seq: int) -> bool:
        """Whether the socket got the message because it was to its user or to all."""
        is_for_user = self.index is not None and (message.all or self.socket.identity.user in message.users)
        return is_for_user and seq > self._since

    def subscribed_at(self, seq: int, teams: Iterable[str]) -> set[str]:
        """Those of the teams that the socket hears, and has been subscribed to since before that message."""
        start, later = self._since, self._later or {}
        return {team for team in teams if team in self._teams and seq > later.get(team, start)}

    def _move(self, entered: Collection[str], left: Collection[str], audiences: TeamIndex) -> None:
        self._teams = changed(self._teams, entered, left)
        audiences.move(self.socket, entered, left)


def hearing(team: str, listeners: Iterable[Listener]) -> list[Socket]:
    return [listener.socket for listener in listeners if team in listener._teams]
