"""What routing needs from the sockets that it feeds."""

from array import array
from collections.abc import Callable, Collection, Iterable
from typing import Protocol

from gateway.protocol.frames import Close
from gateway.protocol.tokens import Identity

_LONGEST_SEARCH = 2000
"""A larger audience gathers its queues anew, so that a crowd leaving it does not take quadratic time."""


class Socket(Protocol):
    identity: Identity
    frames: list[bytes]
    """Queued for it. Only its `Fanout` adds to them."""

    def admitted(self, revoked_until: float) -> None:
        """Its `welcome` has been sent. Tokens issued up to that time must not renew it."""

    def send(self, frame: bytes) -> None: ...

    def close(self, code: Close, reason: str) -> None:
        """Leaves its tenant's hub before this returns."""

    def hold(self) -> None:
        """Keeps back all later frames, except those sent ahead, until `release`."""

    def send_ahead(self, frames: list[bytes], on_written: Callable[["Socket"], None]) -> None: ...

    def release(self) -> None: ...


class Audience(set[Socket]):
    """Sockets that hear many messages. Change it only by `add` and `discard`.

    A broadcast's time goes into waiting for memory, so it walks a plain list of their queues and touches nothing else.
    """

    __slots__ = ("_ids", "queues")

    _ids: "array[int]"
    """Finds a queue without touching the others, and by identity: all empty queues are equal."""

    def __init__(self, sockets: Iterable[Socket] = ()) -> None:
        super().__init__(sockets)
        self.queues: list[list[bytes]] | None = None

    def gather_queues(self) -> list[list[bytes]]:
        self.queues = [socket.frames for socket in self]
        self._ids = array("Q", map(id, self.queues))
        return self.queues

    def add(self, socket: Socket) -> None:
        if self.queues is not None and socket not in self:
            self.queues.append(socket.frames)
            self._ids.append(id(socket.frames))
        super().add(socket)

    def discard(self, socket: Socket) -> None:  # type: ignore[override]
        if socket not in self:
            return
        super().discard(socket)
        if self.queues and len(self.queues) <= _LONGEST_SEARCH:
            place = self._ids.index(id(socket.frames))
            del self.queues[place], self._ids[place]
        else:
            self.queues = None


class Fanout(Protocol):
    """Writes one tenant's frames."""

    def broadcast(self, sockets: Collection[Socket], frame: bytes) -> None:
        """Never waits."""

    async def room(self, *, caught_up: bool) -> None:
        """Waits while too much is queued; and, if little waits to be routed, until routing is worth its while."""
