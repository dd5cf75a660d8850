"""Writing the outboxes: each in one call, a slice of sockets per loop turn, the tenants taking turns.

There is no timer. When idle a frame leaves at once; under load a round takes longer, so each write carries more.
"""

import asyncio
from collections import deque
from collections.abc import Collection, Iterator
from typing import Any

from gateway.routing.sockets import Audience
from gateway.sockets.outbox import PIECE_BYTES, Outbox

_SOCKETS_PER_TURN = 64
_VISITS_PER_WRITE = 16
"""Passing over this many empty outboxes costs little beside one write."""
_STRIDES_PER_ROUND = 24
"""During a long round, routing runs only this often. Its batches grow, and the writes do not evict its data."""

_join = b"".join


class Writer:
    def __init__(self, max_queued_bytes: int) -> None:
        self.max_queued_bytes = max_queued_bytes
        self._loop = asyncio.get_running_loop()
        self.lanes: deque[Lane] = deque()

    def lane(self, everyone: Collection[Any]) -> "Lane":
        return Lane(self, everyone)

    def activate(self, lane: "Lane") -> None:
        if not self.lanes:
            self._loop.call_soon(self._turn)
        self.lanes.append(lane)

    def _turn(self) -> None:
        lanes, quota = self.lanes, _SOCKETS_PER_TURN
        try:
            while lanes and quota > 0:
                quota -= lanes[0].write(quota) or 1
                if lanes[0].active:
                    lanes.rotate(-1)
                else:
                    lanes.popleft()
        finally:
            if lanes:
                self._loop.call_soon(self._turn)


class Lane:
    """One tenant's share of the writer."""

    def __init__(self, writer: Writer, everyone: Collection[Outbox]) -> None:
        self.active = False
        self._writer = writer
        self._everyone = everyone
        self._round: Iterator[Outbox] | None = None
        self._stride = 0
        self._until_stride = 0
        self._largest_before = 0
        self._progress: asyncio.Future[None] | None = None
        # Since the current round began:
        self._dirty: set[Outbox] | None = set()
        """None once it is cheaper to visit every socket than to note which got something."""
        self._bytes = 0
        self._largest = 0

    def broadcast(self, sockets: Collection[Any], frame: bytes) -> None:
        # The interpreter turns this append into one instruction, which beats mapping `list.append` from C.
        if type(sockets) is Audience:
            for frames in sockets.queues or sockets.gather_queues():
                frames.append(frame)
        else:
            for socket in sockets:
                socket.frames.append(frame)
        size = len(frame)
        self._bytes += size * len(sockets)
        if size > self._largest:
            self._largest = size
        if self._dirty is not None:
            if (len(self._dirty) + len(sockets)) * _VISITS_PER_WRITE > len(self._everyone):
                self._dirty = None
            else:
                self._dirty.update(sockets)
            if not self.active:
                self.active = True
                self._writer.activate(self)

    async def room(self, *, caught_up: bool) -> None:
        long_round = self._round and self._stride > _SOCKETS_PER_TURN
        if caught_up and self.active and (long_round or len(self._writer.lanes) > _SOCKETS_PER_TURN):
            await self._next_stride()
        while self._bytes > self._writer.max_queued_bytes:
            await self._next_stride()

    def write(self, quota: int) -> int:
        """Writes up to `quota` outboxes of the round, and returns how many."""
        written = 0
        # So many frames fit in one piece without being measured.
        most = PIECE_BYTES // max(self._largest, self._largest_before, 1)
        for outbox in self._round or self._begin_round():
            if not (frames := outbox.frames):
                continue
            if outbox.stall or len(frames) > most:
                outbox.flush()
            else:
                piece = _join(frames)
                frames.clear()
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

    def _begin_round(self) -> Iterator[Outbox]:
        # Visiting everyone keeps one order from round to round, so that no frame waits for longer than a round.
        outboxes = [*(self._everyone if self._dirty is None else self._dirty)]
        self._round, self._stride = iter(outboxes), len(outboxes) // _STRIDES_PER_ROUND
        self._dirty, self._largest_before = set(), self._largest
        self._bytes = self._largest = 0
        return self._round

    def _next_stride(self) -> asyncio.Future[None]:
        self._until_stride = self._stride
        self._progress = asyncio.get_running_loop().create_future()
        return self._progress
