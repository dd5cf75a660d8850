"""What routing needs from the sockets that it feeds."""

from array import array
from collections.abc import Callable, Collection, Iterable
from typing import Literal, Protocol

from gateway.protocol.frames import Close
from gateway.protocol.tokens import Identity

Encoder = Callable[[bytes], bytes]
"""Turns a JSON payload into the bytes that carry it on one kind of connection. Each call makes a new object."""

MOST_CHOICES = 3

_MOST_SEARCHES = 32
"""After so many departures an audience gathers its queues anew, so that a crowd does not take quadratic time."""


class Socket(Protocol):
    """A client's session, on whichever transport. Its methods take the payloads that `protocol.frames` makes."""

    identity: Identity
    tab: str | None
    encode: Encoder
    frames: list[bytes]
    """Encoded and queued for it. Only its `Fanout` adds to them."""
    opened_at: float
    """By the monotonic clock."""

    @property
    def transport_name(self) -> Literal["websocket", "sse"]: ...

    def welcome(self, teams: Iterable[str], cursor: str, **fields: object) -> None: ...

    def admitted(self, revoked_until: float) -> None:
        """Its `welcome` has been sent. Tokens issued up to that time must not renew it."""

    def send(self, payload: bytes) -> None: ...

    def answer(self, payload: bytes, *, ahead: bool = False) -> None:
        """Sends the `ok` or the `error` for the request that is being performed, perhaps `ahead` of held frames."""

    def close(self, code: Close, reason: str) -> None:
        """Leaves its tenant's hub before this returns."""

    def close_revoked(self, revoked_until: float) -> None:
        """Its token is revoked, but one that is issued after that time would get in."""

    def hold(self) -> None:
        """Keeps back all later frames, except those sent ahead, until `release`."""

    def send_ahead(self, payloads: list[bytes], on_written: Callable[["Socket"], None]) -> None: ...

    def release(self) -> None: ...


QueueGroup = tuple[Encoder, list[list[bytes]], "array[int]"]
"""The queues of an audience's sockets that share an encoding, and their ids. A plain tuple is quickest to unpack.

The ids find a queue without touching the others, and by identity: all empty queues are equal.
"""


class Audience(set[Socket]):
    """Sockets that hear many messages. Change it only by `add` and `discard`.

    A broadcast's time goes into waiting for memory, so it walks plain lists of their queues and touches nothing else.
    """

    __slots__ = ("_searches", "groups")

    _searches: int

    def __init__(self, sockets: Iterable[Socket] = ()) -> None:
        super().__init__(sockets)
        self.groups: tuple[QueueGroup, ...] = ()

    def gather_queues(self) -> tuple[QueueGroup, ...]:
        self.groups, self._searches = (), 0
        for encode in {socket.encode for socket in self}:
            # By address, so that a broadcast walks through memory in one direction.
            queues = sorted((socket.frames for socket in self if socket.encode is encode), key=id)
            self.groups += ((encode, queues, array("Q", map(id, queues))),)
        return self.groups

    def add(self, socket: Socket) -> None:
        if socket in self:
            return
        super().add(socket)
        if group := self._group_of(socket):
            _, queues, ids = group
            queues.append(socket.frames)
            ids.append(id(socket.frames))
        else:
            self.groups = ()

    def discard(self, socket: Socket) -> None:  # type: ignore[override]
        if socket not in self:
            return
        super().discard(socket)
        if (group := self._group_of(socket)) and self._searches < _MOST_SEARCHES:
            _, queues, ids = group
            self._searches += 1
            place = ids.index(id(socket.frames))
            del queues[place], ids[place]
            self.groups = self.groups if queues else ()
        else:
            self.groups = ()

    def _group_of(self, socket: Socket) -> QueueGroup | None:
        for group in self.groups:
            if group[0] is socket.encode:
                return group
        return None


class Fanout(Protocol):
    """Writes one tenant's frames."""

    def add(self, socket: Socket) -> None: ...

    def remove(self, socket: Socket) -> None: ...

    def broadcast(self, sockets: Collection[Socket], payload: bytes) -> None:
        """Encodes the payload once for each encoding among the sockets. Never waits."""

    def broadcast_first(self, choices: Iterable[tuple[Audience, bytes]]) -> int:
        """Of up to `MOST_CHOICES`, each socket gets the first whose audience it is in. Returns how many got one."""

    def confirm(self, sockets: Collection[Socket], on_confirmed: Callable[[Socket], None]) -> None:
        """Calls back once for each socket whose client shows that it has all that is now queued or held for it."""

    async def room(self, *, caught_up: bool) -> None:
        """Waits while too much is queued; and, if little waits to be routed, until routing is worth its while."""
