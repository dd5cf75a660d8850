"""What has been heard on a tenant's channels and waits to be routed."""

import asyncio
import time
from collections import deque
from collections.abc import Generator

from gateway.protocol.errors import Unavailable
from gateway.routing import metrics

_ITEM_OVERHEAD = 128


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
        self.items: deque[tuple[bool, bytes, float]] = deque()
        """Whether it came on the private channel, the payload, and when."""
        self.size = 0
        self.failure: Unavailable | None = None
        self._backlog = backlog
        self._waiter: asyncio.Future[None] | None = None
        backlog.inboxes.add(self)

    def put(self, private: bool, payload: bytes, arrived: float) -> None:
        if self.failure:
            return
        self.items.append((private, payload, arrived))
        backlog, size = self._backlog, len(payload) + _ITEM_OVERHEAD
        self.size += size
        backlog.size += size
        if backlog.size > backlog.max_bytes:
            max(backlog.inboxes, key=lambda inbox: inbox.size)._shed(f"{backlog.max_bytes} bytes (max_backlog_bytes)")
        if self._waiter:
            self.wake()

    def take(self, most_bytes: int) -> Generator[tuple[bool, bytes, float]]:
        """The oldest items. Close it before the next `await`, which settles the account."""
        items, taken = self.items, 0
        try:
            while items and taken < most_bytes:
                item = items.popleft()
                taken += len(item[1]) + _ITEM_OVERHEAD
                yield item
        finally:
            self.size -= taken
            self._backlog.size -= taken

    def check(self) -> None:
        """Raises what ended this inbox, if anything has."""
        if self.items and not self.failure:
            lag = time.monotonic() - self.items[0][2]
            metrics.LAG.observe(lag)
            if lag > self._backlog.max_lag:
                self._shed(f"{self._backlog.max_lag:g} s (max_lag)")
        if self.failure:
            raise type(self.failure)(*self.failure.args)

    def fail(self, error: Unavailable) -> None:
        """The items stay, for their owner to look through, but no longer count."""
        if not self.failure:
            self.failure = error
            self._backlog.size -= self.size
            self._backlog.inboxes.discard(self)
            self.wake()

    def wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter and not waiter.done():
            waiter.set_result(None)

    async def wait(self) -> None:
        """Until the next item, failure or `wake`."""
        if not self.failure:
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter

    def _shed(self, limit: str) -> None:
        metrics.DROPS.labels("overload").inc(len(self.items))
        self.fail(Unavailable(f"This node fell behind the tenant's channel by more than {limit}."))
