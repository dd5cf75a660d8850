"""Sockets that wait to take their place in the tenant's order."""

from dataclasses import dataclass

from gateway.protocol.frames import GapReason
from gateway.protocol.subscriptions import Filter
from gateway.routing.audiences.listener import Listener
from gateway.routing.sockets import Socket


@dataclass(slots=True)
class WaitingSocket:
    cursor: str | None
    """From where it wants messages."""
    filter: Filter
    earlier: Listener | None = None
    """What it was in the last pipeline, and so what it has been told. None before its `welcome`."""
    gap: GapReason | None = None
    is_counted: bool = False


class Lobby:
    """New sockets, and all of them while the tenant has no pipeline."""

    def __init__(self) -> None:
        self.waiting: dict[Socket, WaitingSocket] = {}
        self.pending: dict[Socket, None] = {}
        """Those waiting whose admission has not been asked for, in order."""
        self.pending_visitors: dict[Socket, None] = {}
        self.counted = 0
        """The sockets of users that the quota has let in, whether they still wait or not."""

    def add(self, socket: Socket, cursor: str | None, filter: Filter) -> None:
        self.waiting[socket] = WaitingSocket(cursor, filter)
        self._queue(socket)

    def queue_all(self) -> None:
        self.pending, self.pending_visitors = {}, {}
        for socket in self.waiting:
            self._queue(socket)

    def remove(self, socket: Socket) -> None:
        waiting = self.waiting.pop(socket, None)
        if waiting.is_counted if waiting else not socket.identity.is_visitor:
            self.counted -= 1
        self.pending.pop(socket, None)
        self.pending_visitors.pop(socket, None)

    def count(self, socket: Socket) -> None:
        if waiting := self.waiting.get(socket):
            waiting.is_counted = True
            self.counted += 1

    def leave(self, socket: Socket) -> None:
        del self.waiting[socket]
        if not self.waiting:  # an emptied dict would keep the size of the largest crowd
            self.waiting, self.pending, self.pending_visitors = {}, {}, {}

    def suspend(self, listener: Listener, cursor: str) -> None:
        self.waiting[listener.socket] = WaitingSocket(
            cursor, listener.filter, listener, "link", is_counted=listener.index is not None
        )

    def announce_reset(self) -> None:
        for waiting in self.waiting.values():
            if waiting.gap:
                waiting.gap = "reset"

    def _queue(self, socket: Socket) -> None:
        (self.pending_visitors if socket.identity.is_visitor else self.pending)[socket] = None
