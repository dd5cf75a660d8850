"""The sockets of one tenant that are live on this node, and the teams that each hears."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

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


@dataclass(slots=True)
class HeardSince:
    """After which seq a socket has had each team's messages, so that catching up on a subscription repeats none."""

    start: int
    """For messages to its user or to all, and for the teams that it did not subscribe to later."""
    _teams: dict[str, int] = field(default_factory=dict)

    def of(self, team: str) -> int:
        return self._teams.get(team, self.start)

    def subscribed(self, teams: Iterable[str], seq: int) -> None:
        self._teams |= dict.fromkeys(teams, seq)

    def keep_only(self, teams: Collection[str]) -> None:
        self._teams = {team: seq for team, seq in self._teams.items() if team in teams}


@dataclass(slots=True, eq=False)
class Listener:
    socket: Socket
    index: int
    """Of its user."""
    filter: Filter
    teams: Teams
    """Those that match its filter, of the ones that its user can read. Only `Audiences` changes them."""
    writable: Teams
    since: HeardSince | None = None
    """Kept only for a socket with a filter."""


class Roster:
    def __init__(self) -> None:
        self.listeners: dict[Socket, Listener] = {}
        self.sockets = self.listeners.keys()
        self.by_user: dict[str, tuple[Socket, ...]] = {}
        self.by_index: dict[int, tuple[Socket, ...]] = {}

    def add(self, listener: Listener) -> None:
        self.listeners[socket := listener.socket] = listener
        tabs = (*self.by_index.get(listener.index, ()), socket)
        self.by_user[socket.identity.user] = self.by_index[listener.index] = tabs

    def remove(self, socket: Socket) -> Listener:
        listener, user = self.listeners.pop(socket), socket.identity.user
        if tabs := tuple(tab for tab in self.by_index[listener.index] if tab is not socket):
            self.by_user[user] = self.by_index[listener.index] = tabs
        else:
            del self.by_user[user], self.by_index[listener.index]
        return listener

    def at(self, indexes: Iterable[int]) -> list[Listener]:
        return [*map(self.listeners.__getitem__, self.sockets_at(indexes))]

    def sockets_at(self, indexes: Iterable[int]) -> list[Socket]:
        return [socket for tabs in map(self.by_index.get, indexes) if tabs for socket in tabs]

    def sockets_of(self, users: Iterable[str]) -> set[Socket]:
        return {socket for tabs in map(self.by_user.get, users) if tabs for socket in tabs}
