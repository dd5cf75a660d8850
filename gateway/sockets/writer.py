"""Writing the outboxes: each in one call, a slice of sockets per loop turn, the tenants taking turns.

There is no timer. When idle a frame leaves at once; under load a round takes longer, so each write carries more.
"""

import asyncio
from collections import deque
from collections.abc import Collection
from typing import Any

from gateway.routing.sockets import Audience
from gateway.sockets.outbox import PIECE_BYTES, Outbox

_SOCKETS_PER_TURN = 64

_join = b"".join


class Writer:
    def __init__(self, max_queued_bytes: int) -> None:
        self.max_queued_bytes = max_queued_bytes
        self._loop = asyncio.get_running_loop()
        self._lanes: deque[Lane] = deque()

    def lane(self, everyone: Collection[Any]) -> "Lane":
        return Lane(self, everyone)

    def activate(self, lane: "Lane") -> None:
        if not self._lanes:
            self._loop.call_soon(self._turn)
        self._lanes.append(lane)

    def _turn(self) -> None:
        lanes, quota = self._lanes, _SOCKETS_PER_TURN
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
        self._round: list[Outbox] = []
        self._dirty: set[Outbox] = set()
        self._all_dirty = False
        # Since the current round began:
        self._deliveries = 0
        self._bytes = 0
        self._largest = 0
        self._largest_before = 0
        self._round_began: asyncio.Event | None = None

    def broadcast(self, sockets: Collection[Any], frame: bytes) -> None:
        # The interpreter turns this append into one instruction, which beats mapping `list.append` from C.
        if type(sockets) is Audience:
            for frames in sockets.queues or sockets.gather_queues():
                frames.append(frame)
        else:
            for socket in sockets:
                socket.frames.append(frame)
        size, count = len(frame), len(sockets)
        self._deliveries += count
        self._bytes += size * count
        if size > self._largest:
            self._largest = size
        # Past this it is cheaper to look at every socket than to note which got something.
        if self._deliveries <= len(self._everyone):
            self._dirty.update(sockets)
        else:
            self._all_dirty = True
        if not self.active:
            self.active = True
            self._writer.activate(self)

    async def room(self) -> None:
        if self._bytes > self._writer.max_queued_bytes:
            self._round_began = asyncio.Event()
            await self._round_began.wait()

    def write(self, quota: int) -> int:
        """Writes up to `quota` outboxes of the round, and returns how many."""
        if not self._round:
            self._begin_round()
        outboxes = self._round[-quota:]
        del self._round[-quota:]
        # So many frames fit in one piece without being measured.
        most = PIECE_BYTES // max(self._largest, self._largest_before, 1)
        for outbox in outboxes:
            frames = outbox.frames
            if outbox.stall or len(frames) > most:
                outbox.flush()
            elif frames:
                piece = _join(frames)
                frames.clear()
                try:  # noqa: SIM105 (a context manager would cost every write)
                    outbox.transport.write(piece)
                except RuntimeError:  # the transport has just closed, and is about to say so
                    pass
        self.active = bool(self._round or self._deliveries)
        return len(outboxes)

    def _begin_round(self) -> None:
        self._round = [outbox for outbox in self._everyone if outbox.frames] if self._all_dirty else [*self._dirty]
        self._dirty, self._all_dirty = set(), False
        self._largest_before = self._largest
        self._deliveries = self._bytes = self._largest = 0
        if self._round_began:
            self._round_began.set()
            self._round_began = None
