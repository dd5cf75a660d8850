"""What has been heard on a tenant's channels and waits to be routed."""

import asyncio
import time
from collections import deque

from gateway.protocol.errors import Unavailable
from gateway.protocol.limits import MIB
from gateway.routing import metrics

_ITEM_OVERHEAD = 128
_CHUNK_BYTES = MIB
"""About the most that is routed as one batch."""


class Backlog:
    """The bounds that all of a node's inboxes share."""

    def __init__(self, max_bytes: int, max_lag: float) -> None:
        self.max_bytes = max_bytes
        self.max_lag = max_lag
        self.size = 0
        self.inboxes: set[Inbox] = set()


class Inbox:
    """Fails rather than grow without bound. Its sockets then get a gap, and durable messages from the log."""

    def __init__(self, backlog: Backlog) -> None:
        self.chunks: deque[tuple[list[bytes], float]] = deque()
        """The payloads in their order, cut into chunks, each with the time at which its first arrived."""
        self.size = 0
        self.dropped = 0
        """How many payloads came before the first that it holds."""
        self.failure: Unavailable | None = None
        self._backlog = backlog
        self._newest: list[bytes] = []
        self._room = 0
        """The bytes that the newest chunk can still take."""
        self._waiter: asyncio.Future[None] | None = None
        backlog.inboxes.add(self)

    @property
    def oldest(self) -> list[bytes]:
        """The first chunk. It stays until `drop`."""
        return self.chunks[0][0]

    def put(self, payload: bytes, arrived: float) -> None:
        if self._room <= 0:
            if self.failure:
                return
            self._newest, self._room = [], _CHUNK_BYTES
            self.chunks.append((self._newest, arrived))
            self.wake()
        self._newest.append(payload)
        backlog, size = self._backlog, len(payload) + _ITEM_OVERHEAD
        self._room -= size
        self.size += size
        backlog.size += size
        if backlog.size > backlog.max_bytes:
            max(backlog.inboxes, key=lambda inbox: inbox.size)._shed(f"{backlog.max_bytes} bytes (max_backlog_bytes)")

    def drop(self, count: int) -> None:
        """Removes the first so many payloads of `oldest`."""
        payloads = self.oldest
        size = sum(map(len, payloads[:count])) + count * _ITEM_OVERHEAD
        self.dropped += count
        self.size -= size
        self._backlog.size -= size
        del payloads[:count]
        if payloads is self._newest:  # a later payload must not count as having waited since this chunk began
            self._room = 0
        if not payloads:
            self.chunks.popleft()

    def peek(self, position: int) -> list[bytes]:
        """The rest of the chunk of the payload before which so many have come. It is empty if that is yet to come."""
        position -= self.dropped
        for payloads, _ in self.chunks:
            if position < len(payloads):
                return payloads[position:]
            position -= len(payloads)
        self._room = 0  # only a new chunk ends a `wait`
        return []

    def check(self) -> None:
        """Raises what ended this inbox, if anything has."""
        if self.chunks:
            lag = time.monotonic() - self.chunks[0][1]
            metrics.LAG.observe(lag)
            if lag > self._backlog.max_lag:
                self._shed(f"{self._backlog.max_lag:g} s (max_lag)")
        if self.failure:
            raise type(self.failure)(*self.failure.args)

    def fail(self, error: Unavailable) -> None:
        if not self.failure:
            self.failure = type(error)(*error.args)  # its traceback would tie the pipeline into a cycle
            self._backlog.size -= self.size
            self._backlog.inboxes.discard(self)
            self.chunks.clear()
            self._newest, self._room, self.size = [], 0, 0
            self.wake()

    def wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter and not waiter.done():
            waiter.set_result(None)

    async def wait(self) -> None:
        """Until the next payload, failure or `wake`."""
        if not self.failure:
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter

    def _shed(self, limit: str) -> None:
        metrics.DROPS.labels("overload").inc(sum(len(payloads) for payloads, _ in self.chunks))
        self.fail(Unavailable(f"This node fell behind the tenant's channel by more than {limit}."))
