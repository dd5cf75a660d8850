"""The sockets of one tenant that are live on this node, by user."""

from collections.abc import Iterable

from gateway.routing.audiences.listener import Listener
from gateway.routing.sockets import Socket


class Roster:
    def __init__(self) -> None:
        self.listeners: dict[Socket, Listener] = {}
        self.sockets = self.listeners.keys()
        self.by_user: dict[str, tuple[Socket, ...]] = {}
        self.by_index: dict[int, tuple[Socket, ...]] = {}
        self.userless: set[Socket] = set()
        """These hear their teams and nothing else, and no delta concerns them."""
        self.with_user: set[Socket] = set()
        """The others, kept from the first userless socket on. So a crowd of those does not slow a message to all."""
        self.replayed: dict[Socket, set[str]] = {}
        """The teams that each socket has named in a `replay`. It gets all their messages under their own name."""

    def add(self, listener: Listener) -> None:
        self.listeners[socket := listener.socket] = listener
        if listener.index is None:
            if not self.userless and not self.with_user:
                self.with_user = self.sockets - {socket}
            self.userless.add(socket)
        else:
            if self.userless or self.with_user:
                self.with_user.add(socket)
            tabs = (*self.by_index.get(listener.index, ()), socket)
            self.by_user[socket.identity.user] = self.by_index[listener.index] = tabs

    def remove(self, socket: Socket) -> Listener:
        listener = self.listeners.pop(socket)
        self.replayed.pop(socket, None)
        self.with_user.discard(socket)
        if listener.index is None:
            self.userless.remove(socket)
        elif tabs := tuple(tab for tab in self.by_index[listener.index] if tab is not socket):
            self.by_user[socket.identity.user] = self.by_index[listener.index] = tabs
        else:
            del self.by_user[socket.identity.user], self.by_index[listener.index]
        return listener

    def add_replayed(self, listener: Listener, team: str) -> None:
        teams = self.replayed.setdefault(listener.socket, set())
        teams.add(team)
        if len(teams) > 2 * len(listener.teams):  # so that a socket which moves from team to team does not grow
            teams.intersection_update(listener.teams)

    def at(self, indexes: Iterable[int]) -> list[Listener]:
        return [*map(self.listeners.__getitem__, self.sockets_at(indexes))]

    def sockets_at(self, indexes: Iterable[int]) -> list[Socket]:
        return [socket for tabs in map(self.by_index.get, indexes) if tabs for socket in tabs]

    def sockets_of(self, users: Iterable[str]) -> set[Socket]:
        return {socket for tabs in map(self.by_user.get, users) if tabs for socket in tabs}
