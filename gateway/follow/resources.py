"""What the tenants' workers share. A worker asks for one thing at a time, so the queues serve tenants in turn."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import anyio
from anyio.abc import TaskGroup

from gateway.follow.outbox import OutboxTable
from gateway.follow.queries import Queries
from gateway.sdk.backend import Backend

SYNCS_AT_ONCE = 3
_BATCHES_AT_ONCE = 64


class SyncSlots:
    """Limits how many whole tenants are read at once. Those with sockets or waiting rows are urgent, and go first."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._waiting: OrderedDict[str, asyncio.Event] = OrderedDict()
        self._urgent: OrderedDict[str, asyncio.Event] = OrderedDict()

    @asynccontextmanager
    async def take(self, tenant: str, urgent: bool) -> AsyncIterator[None]:
        """A slot that is given to a cancelled caller is lost. That is harmless: all workers are cancelled together."""
        if self._free:
            self._free -= 1
        else:
            await (self._urgent if urgent else self._waiting).setdefault(tenant, asyncio.Event()).wait()
        try:
            yield
        finally:
            if queue := self._urgent or self._waiting:
                queue.popitem(last=False)[1].set()
            else:
                self._free += 1

    def prioritize(self, tenant: str) -> None:
        if turn := self._waiting.pop(tenant, None):
            self._urgent[tenant] = turn


@dataclass
class WorkerResources:
    backend: Backend
    outbox: OutboxTable
    queries: Queries | None
    tasks: TaskGroup
    syncs: SyncSlots = field(default_factory=lambda: SyncSlots(SYNCS_AT_ONCE))
    batches: anyio.Semaphore = field(default_factory=lambda: anyio.Semaphore(_BATCHES_AT_ONCE, fast_acquire=True))
    """Bounds the memory that messages take."""
