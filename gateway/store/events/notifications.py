"""Hearing which tenants have events to read, with one subscription per server however many tenants there are."""

import itertools
from collections.abc import Callable, Collection
from contextlib import closing

import anyio

from gateway.protocol.errors import Misconfigured, Unavailable
from gateway.redis.address import Address
from gateway.redis.link import ChannelLink
from gateway.store.presence import leases
from gateway.store.store import Store

_CHECK_SECONDS = 1.0
_CHECKS_PER_CLEARING = 3
"""After an outage, the nodes have this long to renew their leases."""


class EventNotifier:
    """Calls `on_news` for each tenant that has new events: for all at the start, and when news may have been lost.

    Calls `on_withdrawal` for a tenant of which events have been withdrawn, and with None when it may miss that.
    """

    def __init__(
        self,
        store: Store,
        tenants: Collection[str] | None,
        on_news: Callable[[str], None],
        on_withdrawal: Callable[[str | None], None],
    ) -> None:
        self._store = store
        self._tenants = tenants
        self._on_news = on_news
        self._on_withdrawal = on_withdrawal
        self._watched: set[Address] = set()
        self._listening: set[Address] = set()
        self._failure: Misconfigured | None = None

    def is_listening(self, tenant: str) -> bool:
        """If not, the tenant's server is out of reach, and `on_news` is called for it when that is over."""
        return self._store.topology.owner(tenant) in self._listening

    async def run(self) -> Misconfigured:
        """Outlasts any outage. It ends only with what trying again would not cure."""
        topology = self._store.topology
        async with anyio.create_task_group() as tasks:
            while not self._failure:
                await topology.refresh()
                for address in topology.primaries - self._watched:
                    self._watched.add(address)
                    tasks.start_soon(self._watch, address)
                await anyio.sleep(_CHECK_SECONDS / 4)
            tasks.cancel_scope.cancel()
        assert self._failure
        return self._failure

    async def _watch(self, address: Address) -> None:
        store = self._store
        try:
            with closing(await ChannelLink.open(address, store.links.options, store.links.deadline)) as listener:
                listener.on_message = self._hear
                await listener.call("SUBSCRIBE", f"{store.keys.prefix}events")
                self._listening.add(address)
                layout, checks = None, itertools.count(1)
                while address in store.topology.primaries:
                    if layout != store.topology.layout:
                        layout = store.topology.layout
                        await self._notify_all(address)
                    await anyio.sleep(_CHECK_SECONDS)
                    await listener.call("PING")
                    # Once the last node has gone, nobody else would write the `offline` events of its users.
                    if next(checks) % _CHECKS_PER_CLEARING == 0 and store.topology.owner(leases.HASH_TAG) == address:
                        await leases.clear_dead_nodes(store)
        except Misconfigured as error:
            self._failure = error
        except Unavailable:
            store.topology.invalidate()
        finally:
            if address in self._listening:
                self._listening.remove(address)
                self._on_withdrawal(None)
            self._watched.remove(address)

    async def _notify_all(self, address: Address) -> None:
        if self._tenants is None:
            async for tenants in self._store.scan_tenants(address):
                for tenant in tenants:
                    self._notify(tenant)
        for tenant in self._tenants or ():
            self._notify(tenant)

    def _hear(self, notice: bytes) -> None:
        tenant, _, withdrawn = notice.decode(errors="replace").partition("\n")
        self._on_withdrawal(tenant) if withdrawn else self._notify(tenant)

    def _notify(self, tenant: str) -> None:
        if self._tenants is None or tenant in self._tenants:
            self._on_news(tenant)
