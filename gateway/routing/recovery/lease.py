"""This node's lease, and its part in clearing the users of dead nodes."""

import secrets
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial

import anyio
import structlog
from anyio.abc import TaskGroup

from gateway.protocol.errors import Unavailable
from gateway.routing.tasks import contain
from gateway.store.events import missed
from gateway.store.presence import leases
from gateway.store.presence.attachment import ATTACHMENT_NUMBERS
from gateway.store.store import PinnedScope, Store

_log = structlog.get_logger()

_RENEWALS_PER_LEASE = 9
_AWAY_SECONDS = 10
"""How long the users of a drained node have to connect again before they go offline."""


class Lease:
    """Works in rounds, each of which renews the lease and records all the tenants that have come or gone."""

    def __init__(self, store: Store, seconds: float, tenants: Collection[str], on_lost: Callable[[], None]) -> None:
        """`tenants` is a live view of those with sockets here."""
        self.draining = False
        self._store = store
        self._seconds = seconds
        self._tenants = tenants
        self._on_lost = on_lost
        self._unrecorded: dict[str, bool] = {}
        self._maybe_unleased: set[tuple[str, str]] = set()
        self._clearing: set[str] = set()
        self._living: set[str] = set()
        self._scope: PinnedScope | None = None
        self._renewed = self._steady_since = time.monotonic()
        self._due, self._round_over = anyio.Event(), anyio.Event()
        self._busy = anyio.Lock()
        self._rename()

    async def add_tenant(self, tenant: str) -> str:
        """Notes where this node is about to set online bits. Returns the name under which it may.

        If the leases' shard is out of reach, the note is made once it is back.
        """
        self._unrecorded[tenant] = True
        self._due.set()
        with anyio.move_on_after(leases.PATIENCE):
            await self._round_over.wait()
        return self.node

    def remove_tenant(self, tenant: str, node: str) -> None:
        # An earlier name is cleared away as dead, and so are a draining node's away users.
        if node == self.node and not self.draining:
            self._unrecorded[tenant] = False

    def clear_unleased(self, tenant: str, nodes: set[str]) -> None:
        """Clears a tenant, in a later round, of nodes without a lease, such as a restored snapshot brings back."""
        self._maybe_unleased.update((tenant, node) for node in nodes - self._living - {self.node})

    async def run(self, tasks: TaskGroup) -> None:
        interval = self._seconds / _RENEWALS_PER_LEASE
        while True:
            async with self._busy:
                round_over, self._round_over, self._due = self._round_over, anyio.Event(), anyio.Event()
                try:
                    await self._do_round(tasks, interval)
                except Exception as error:
                    self._scope = None
                    if not isinstance(error, Unavailable):
                        _log.exception("Renewing the lease failed")
                round_over.set()
            with anyio.move_on_after(interval):
                await self._due.wait()

    async def end(self) -> None:
        """Lets the lease run out in `_AWAY_SECONDS`, when another process takes those still away offline."""
        async with self._busy:
            node, taken = self.node, self._taken
            self._rename()
            self._unrecorded.clear()
        if taken:
            await leases.update_lease(await self._store.pin(leases.HASH_TAG), "end", node, _AWAY_SECONDS)
            await leases.clear_from(self._store, node, [*self._tenants], next(ATTACHMENT_NUMBERS), draining=True)

    def _rename(self) -> None:
        self.node = secrets.token_hex(6)
        """A new name for each lease, so that a process never inherits what was being cleared away."""
        self._taken = False

    async def _do_round(self, tasks: TaskGroup, interval: float) -> None:
        scope = await self._store.pin(leases.HASH_TAG)
        if scope != self._scope:
            # A failover may have lost the latest entries, or a broken link may have swallowed them.
            self._unrecorded = dict.fromkeys(self._tenants, True) | self._unrecorded
        if scope != self._scope or time.monotonic() - self._renewed > 2 * interval:
            self._scope, self._steady_since = scope, time.monotonic()
        # After an outage every lease is overdue, so the other nodes get time to renew theirs.
        may_expire = time.monotonic() - self._steady_since > self._seconds / 3
        maybe_unleased = set(self._maybe_unleased) if may_expire else set()

        state = await self._renew(scope, expire=may_expire)
        self._renewed, self._living = time.monotonic(), set(state.living)
        changes, self._unrecorded = self._unrecorded, {}
        if not self._taken and any(changes.values()):
            await leases.update_lease(scope, "take", self.node, self._seconds)
            self._taken = True
        await leases.record_tenants(scope, self.node, changes)

        self._maybe_unleased -= maybe_unleased
        dead = dict(state.dead)
        if unleased := [(tenant, node) for tenant, node in maybe_unleased if node not in self._living]:
            tasks.start_soon(contain, partial(self._clear_unleased, unleased, dead))
        for node in dead.keys() - self._clearing:
            self._clearing.add(node)
            tasks.start_soon(contain, partial(self._clear, node, dead[node], tasks))

    async def _renew(self, scope: PinnedScope, expire: bool) -> leases.Leases:
        state = await leases.update_lease(scope, "renew", self.node, self._seconds, expire)
        if self._taken and not state.held:
            _log.warning("This node's lease was lost, so it attaches to its tenants again")
            # Redis may have lost the lease but kept the online bits. Ending it makes some node clear them.
            await leases.update_lease(scope, "end", self.node, self._seconds)
            self._rename()
            self._on_lost()
        return state

    async def _clear_unleased(self, unleased: list[tuple[str, str]], dead: dict[str, int]) -> None:
        for tenant, node in unleased:
            if not await leases.clear_from(self._store, node, [tenant], lease_end=dead.get(node, 0)):
                self._maybe_unleased.add((tenant, node))

    async def _clear(self, node: str, lease_end: int, tasks: TaskGroup) -> None:
        with suppress(Unavailable):
            for tenant in await leases.clear_dead_node(self._store, node, lease_end):
                # Its sockets will confirm nothing more, and no other node may be attached to the tenant.
                tasks.start_soon(contain, partial(missed.report_pending, self._store.tenant(tenant)))
            _log.info("Cleared the users of a dead node", node=node)
        self._clearing.remove(node)
