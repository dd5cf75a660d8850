"""Writing the outboxes: each in one call, a slice of sockets per loop turn, the tenants taking turns.

There is no timer. When idle a frame leaves at once; under load a round takes longer, so each write carries more.
"""

import asyncio
import itertools
from array import array
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import cast

from gateway.protocol.frames import Payload
from gateway.routing.sockets import Fanout, FanoutOf
from gateway.sockets.encodings import Encoder
from gateway.sockets.outbox import PIECE_BYTES, Outbox
from gateway.sockets.session import Confirmation, Session

_SOCKETS_PER_TURN = 64
_IDLE_TURN = 8
"""The turn of a tenant that has written already counts as this many sockets, since it lets the tenant route again."""
_VISITS_PER_WRITE = 48
"""Passing over this many empty outboxes costs little beside one write."""
_STRIDES_PER_ROUND = 24
"""A long round of writes lets routing run only this many times, so that its batches are larger and cheaper."""

_MOST_SEARCHES = 32
"""After so many departures an audience gathers its queues anew, so that a crowd does not take quadratic time."""

_join = b"".join
_ping_numbers = itertools.count(1)


class _SessionSet(set[Session]):
    """Sessions that hear many messages, with their queues of frames in plain lists.

    A broadcast's time goes into waiting for memory, so it walks these lists and touches no session.
    """

    __slots__ = ("_searches", "groups")

    def __init__(self, sessions: Iterable[Session]) -> None:
        super().__init__(sessions)
        self._searches = 0
        self.groups: tuple[tuple[Encoder, list[list[bytes]], array[int]], ...] = ()
        """For each encoding its queues, and their ids, by which one is found: all empty queues are equal."""

    def gather(self) -> None:
        self._searches = 0
        for encode in {session.encode for session in self}:
            # By address, so that a broadcast walks through memory in one direction.
            queues = sorted((session.frames for session in self if session.encode is encode), key=id)
            self.groups += ((encode, queues, array("Q", map(id, queues))),)

    def add(self, session: Session) -> None:
        if session in self:
            return
        super().add(session)
        for encode, queues, ids in self.groups:
            if encode is session.encode:
                queues.append(session.frames)
                ids.append(id(session.frames))
                return
        self.groups = ()

    def discard(self, session: Session) -> None:  # type: ignore[override]
        if session not in self:
            return
        super().discard(session)
        for encode, queues, ids in self.groups:
            if encode is session.encode and len(queues) > 1 and self._searches < _MOST_SEARCHES:
                self._searches += 1
                place = ids.index(id(session.frames))
                del queues[place], ids[place]
                return
        self.groups = ()


class Writer:
    def __init__(self, max_queued_bytes: int) -> None:
        self.max_queued_bytes = max_queued_bytes
        self._loop = asyncio.get_running_loop()
        self.active: deque[TenantWriter] = deque()
        """The tenants that have something to write."""

    def for_tenant(self) -> Fanout:
        fanout: FanoutOf[Session] = TenantWriter(self)
        return cast(Fanout, fanout)  # routing hands back only the sockets that it was given, and those are sessions

    def activate(self, tenant: "TenantWriter") -> None:
        if not self.active:
            self._loop.call_soon(self._turn)
        self.active.append(tenant)

    def _turn(self) -> None:
        tenants, quota = self.active, _SOCKETS_PER_TURN
        try:
            while tenants and quota > 0:
                quota -= tenants[0].write(quota) or _IDLE_TURN
                if tenants[0].active:
                    tenants.rotate(-1)
                else:
                    tenants.popleft()
        finally:
            if tenants:
                self._loop.call_soon(self._turn)


class TenantWriter:
    """One tenant's share of the writer. A round visits each of its sockets that has frames once."""

    def __init__(self, writer: Writer) -> None:
        self.active = False
        self._writer = writer
        # Side by side, so that a round finds the outboxes with frames without touching the others. A new socket takes
        # the slot that was freed last, as allocators do, so a round tends to walk through memory in order.
        self._outboxes: list[Outbox | None] = []
        self._queues: list[list[bytes] | None] = []
        self._free_slots: list[int] = []
        self._round: Iterator[Outbox | None] | None = None
        self._stride = 0
        self._until_stride = 0
        self._largest_before = 0
        self._progress: asyncio.Future[None] | None = None
        # Since the current round began:
        self._dirty: set[Session] | None = set()
        """None once it is cheaper to visit every socket than to note which got something."""
        self._bytes = 0
        self._largest = 0

    def add(self, socket: Session) -> None:
        slot = socket.slot = self._free_slots.pop() if self._free_slots else len(self._queues)
        self._outboxes[slot : slot + 1], self._queues[slot : slot + 1] = [socket.outbox], [socket.frames]

    def remove(self, socket: Session) -> None:
        self._outboxes[socket.slot] = self._queues[socket.slot] = None
        self._free_slots.append(socket.slot)

    def audience(self, sockets: Iterable[Session]) -> set[Session]:
        return _SessionSet(sockets)

    def broadcast(self, sockets: Collection[Session], payload: Payload, skipped: Collection[Session] = ()) -> None:
        # The interpreter turns these appends into one instruction, which beats mapping `list.append` from C.
        if type(sockets) is _SessionSet:
            if not sockets.groups:
                sockets.gather()
            for encode, queues, _ in sockets.groups:
                frame = encode(payload)
                for frames in queues[:]:  # copying fetches them into the CPU's cache side by side, not one by one
                    frames.append(frame)
        elif len(sockets) == 1:
            [socket] = sockets
            socket.frames.append(socket.encode(payload))
        else:
            encoded: dict[Encoder, bytes] = {}
            current: Encoder | None = None
            for socket in sockets:
                if socket.encode is not current:
                    current = socket.encode
                    frame = encoded[current] = encoded.get(current) or current(payload)
                socket.frames.append(frame)
        if skipped:  # few are skipped, so taking their frame back beats testing every socket
            for socket in skipped:
                socket.frames.pop()
        size = len(payload.json)
        self._bytes += size * len(sockets)
        if size > self._largest:
            self._largest = size
        if self._dirty is not None:
            self._mark(self._dirty, sockets)

    def confirm(self, sockets: Collection[Session], on_confirmed: Callable[[Session], None]) -> None:
        confirmation = Confirmation(next(_ping_numbers), on_confirmed)
        for socket in sockets:
            socket.queue_ping(confirmation)
        if self._dirty is not None:
            self._mark(self._dirty, sockets)

    def end_batch(self, *, caught_up: bool) -> None:
        long_round = self._round and self._stride > _SOCKETS_PER_TURN
        is_crowded = len(self._writer.active) > _SOCKETS_PER_TURN
        if caught_up and self.active and (long_round or is_crowded):
            if is_crowded and len(self._queues) < _SOCKETS_PER_TURN:
                # A small tenant writes now, while all is in the CPU's cache, and waits for its turn to route again.
                self.write(_SOCKETS_PER_TURN)
                self.active = True
            self._next_stride()

    async def room(self) -> None:
        if self._progress:
            await self._progress
        while self._bytes > self._writer.max_queued_bytes:
            await self._next_stride()

    def write(self, quota: int) -> int:
        """Writes up to `quota` outboxes of the round, and returns how many."""
        written = 0
        # About so many frames fit in one piece without being measured.
        most = PIECE_BYTES // max(self._largest, self._largest_before, 1)
        for outbox in self._round or self._begin_round():
            if outbox is None or not (frames := outbox.frames):
                continue
            if outbox.stall or len(frames) > most:
                outbox.flush()
            else:
                piece = _join(frames)
                frames.clear()
                # `socket.send` costs a little less, but gives up the GIL, which a busy API thread then keeps.
                try:  # noqa: SIM105 (a context manager would cost every write)
                    outbox.transport.write(piece)
                except RuntimeError:  # the transport has just closed, and is about to say so
                    pass
            written += 1
            if written == quota:
                break
        else:
            self._round = None
            self.active = self._dirty != set()
        self._until_stride -= written
        if self._progress and (self._until_stride <= 0 or not self._round):
            if not self._progress.done():
                self._progress.set_result(None)
            self._progress = None
        return written

    def _mark(self, dirty: set[Session], sockets: Collection[Session]) -> None:
        """Notes that the next round must visit these sockets."""
        if (len(dirty) + len(sockets)) * _VISITS_PER_WRITE > len(self._queues):
            self._dirty = None
        else:
            dirty.update(sockets)
        if not self.active:
            self.active = True
            self._writer.activate(self)

    def _begin_round(self) -> Iterator[Outbox | None]:
        if self._dirty is None:
            # Visiting all keeps one order from round to round, so that no frame waits for longer than a round.
            self._round, count = itertools.compress(self._outboxes, self._queues), len(self._queues)
        else:
            self._round, count = iter([socket.outbox for socket in self._dirty]), len(self._dirty)
        self._stride = count // _STRIDES_PER_ROUND
        self._dirty, self._largest_before = set(), self._largest
        self._bytes = self._largest = 0
        return self._round

    def _next_stride(self) -> asyncio.Future[None]:
        self._until_stride = self._stride
        self._progress = asyncio.get_running_loop().create_future()
        return self._progress
