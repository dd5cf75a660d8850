"""The users of one tenant who are live on this node."""

from collections.abc import Iterable
from dataclasses import dataclass

from gateway.routing.sockets import Socket


@dataclass(slots=True, eq=False)
class Member:
    index: int
    teams: tuple[str, ...]
    """As their sockets have been told."""
    sockets: list[Socket]


class Roster:
    def __init__(self) -> None:
        self.by_user: dict[str, Member] = {}
        self.by_index: dict[int, Member] = {}
        self.sockets: set[Socket] = set()

    def add(self, socket: Socket, index: int, teams: tuple[str, ...]) -> Member:
        """A further socket of a user takes the teams of the first, which the pipeline keeps current."""
        user = socket.identity.user
        if (member := self.by_user.get(user)) is None:
            member = self.by_user[user] = self.by_index[index] = Member(index, teams, [socket])
        else:
            member.sockets.append(socket)
        self.sockets.add(socket)
        return member

    def remove(self, socket: Socket) -> Member:
        self.sockets.remove(socket)
        member = self.by_user[socket.identity.user]
        member.sockets.remove(socket)
        if not member.sockets:
            del self.by_user[socket.identity.user], self.by_index[member.index]
        return member

    def members(self, users: Iterable[str]) -> list[Member]:
        return [*filter(None, map(self.by_user.get, users))]

    def sockets_of(self, users: Iterable[str]) -> set[Socket]:
        return {socket for member in map(self.by_user.get, users) if member for socket in member.sockets}

    def can_read(self, socket: Socket, team: str) -> bool:
        return socket in self.sockets and team in self.by_user[socket.identity.user].teams
