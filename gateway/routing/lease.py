"""This node's proof of life, and its part in clearing the users of dead nodes."""

import secrets
import time
from collections.abc import Callable, Collection
from contextlib import suppress

import anyio
import structlog
from anyio.abc import TaskGroup

from gateway.protocol.errors import Unavailable
from gateway.store import leases
from gateway.store.presence import clear_node
from gateway.store.redis import Store

_log = structlog.get_logger()

_RENEWALS_PER_LEASE = 9


class Lease:
    def __init__(self, store: Store, seconds: float, tenants: Collection[str], on_lost: Callable[[], None]) -> None:
        """`tenants` is a live view of those with sockets here."""
        self.node = ""
        """A new name for each lease, so that a process never inherits what was being cleared away."""
        self._store = store
        self._seconds = seconds
        self._tenants = tenants
        self._on_lost = on_lost
        self._clearing: set[str] = set()
        self._living: set[str] = set()
        self._taking = anyio.Lock()

    async def enlist(self, tenant: str) -> str:
        """Notes where this node is about to set online bits. Returns the name under which it may."""
        async with self._taking:
            if not self.node:
                node = secrets.token_hex(6)
                await leases.update_lease(self._store, "take", node, self._seconds)
                self.node = node
        node = self.node
        await leases.enlist(self._store, node, add=[tenant])
        return node

    async def delist(self, tenant: str, node: str) -> None:
        await leases.enlist(self._store, node, remove=[tenant])

    async def clear_strangers(self, tenant: str, nodes: set[str]) -> None:
        """Clears a tenant of nodes that have no lease, such as those a restored snapshot brought back."""
        if strangers := nodes - self._living - {self.node}:
            for node in strangers.difference((await leases.update_lease(self._store, "list")).living):
                await clear_node(self._store.tenant(tenant), node)

    async def run(self, tasks: TaskGroup) -> None:
        interval = self._seconds / _RENEWALS_PER_LEASE
        steady_since = last_renewal = time.monotonic()
        while True:
            # After an outage every lease is overdue, so the other nodes get time to renew theirs.
            patient = time.monotonic() - steady_since < self._seconds / 3
            with suppress(Unavailable):
                state = await self._renew(expire=not patient and time.monotonic() - last_renewal < 2 * interval)
                if time.monotonic() - last_renewal > 2 * interval:
                    steady_since = time.monotonic()
                    # A failover may have lost the latest entries.
                    await leases.enlist(self._store, self.node, add=self._tenants if self.node else ())
                last_renewal = time.monotonic()
                self._living = set(state.living)
                for node in set(state.dead) - self._clearing:
                    self._clearing.add(node)
                    tasks.start_soon(self._clear, node)
            await anyio.sleep(interval)

    async def end(self) -> None:
        if node := self.node:
            self.node = ""
            await leases.update_lease(self._store, "end", node)
            await leases.clear_dead_node(self._store, node)

    async def _renew(self, expire: bool) -> leases.Leases:
        node = self.node
        state = await leases.update_lease(self._store, "renew", node, self._seconds, expire)
        if node and not state.held and node == self.node:
            _log.warning("This node's lease was lost, so it attaches to its tenants again")
            # Redis may have forgotten the name and not its bits. This has them cleared in due course.
            await leases.update_lease(self._store, "end", node, self._seconds)
            self.node = ""
            self._on_lost()
        return state

    async def _clear(self, node: str) -> None:
        with suppress(Unavailable):
            await leases.clear_dead_node(self._store, node)
            _log.info("Cleared the users of a dead node", node=node)
        self._clearing.remove(node)
