"""A service's handle on the gateway's Redis."""

import copy
import math
import time
from collections.abc import Iterable
from functools import partial
from typing import Self
from weakref import WeakSet

from gateway.protocol.backend_events import Kind
from gateway.protocol.ids import Id, parse_ids, parse_tenant
from gateway.protocol.limits import Limits
from gateway.redis import DEFAULT_TIMEOUT, DEFAULT_URL
from gateway.sdk.events import Events
from gateway.sdk.messages import Encoder, MessageWriter
from gateway.sdk.tenant import Tenant
from gateway.store.presence import leases
from gateway.store.store import Store
from gateway.store.tenants import listing

_DEAD_NODE_CHECK = 1.0


class Backend:
    """Talks to Redis only, never to a gateway node. Make one per event loop, and share it among tasks.

    It connects on first use; `async with` connects at once and closes at the end.
    """

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        prefix: str | None = None,
        password: str | None = None,
        sentinel_password: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        wait_for_replicas: bool = True,
        limits: Limits | None = None,
        encoder: Encoder | None = None,
    ) -> None:
        self._new_store = partial(
            Store,
            url,
            prefix=prefix,
            password=password,
            sentinel_password=sentinel_password,
            timeout=timeout,
            wait_for_replicas=wait_for_replicas,
        )
        self.store = self._new_store()
        self.limits = limits or Limits()
        self.writer = MessageWriter(encoder)
        self._presence_checked = -math.inf
        self._consumers = WeakSet[Events]()

    def copy(self) -> Self:
        """A backend with the same settings and no link yet, for another event loop."""
        other = copy.copy(self)
        other.store, other._consumers = self._new_store(), WeakSet()
        return other

    def tenant(self, name: Id) -> Tenant:
        return Tenant(self.store.tenant(parse_tenant(name)), self.limits, self.writer, self._freshen_presence)

    async def tenants(self) -> list[str]:
        """Every tenant that has been named. It scans all of Redis's keys."""
        return await self.store.tenant_names()

    async def stale_tenants(self, among: Iterable[Id] | None = None) -> list[str]:
        """The tenants that are closed because Redis may have lost a removal. Without `among`, it scans every key."""
        names = None if among is None else [*map(parse_tenant, parse_ids(among, "tenant"))]
        return await listing.stale_tenants(self.store, names)

    async def trust_all(self) -> list[str]:
        """Accepts every stale tenant's access as Redis has it now. Returns the tenants that this reopened."""
        return await listing.trust_stale(self.store)

    def events(
        self,
        group: Id,
        *,
        kinds: Iterable[Kind] | None = None,
        tenants: Iterable[Id] | None = None,
        takeover: float = 30,
    ) -> Events:
        """A consumer of all tenants' events, or of the given kinds and tenants. Those of one `group` share the work.

        An event that is not acknowledged within `takeover` seconds is given out again.
        """
        consumer = Events(self.store, group, kinds, tenants, takeover)
        self._consumers.add(consumer)
        return consumer

    async def delete_event_group(self, group: Id) -> None:
        """Forgets how far a consumer group has read, in every tenant. Close its consumers first."""
        for name in await self.tenants():
            await self.tenant(name).delete_event_group(group)

    async def close(self) -> None:
        try:
            for consumer in [*self._consumers]:
                await consumer.close()
            await self.store.figures.write_last()
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Drops every link at once, where `close` cannot be awaited."""
        for consumer in self._consumers:
            consumer.abandon()
        self.store.close()

    async def __aenter__(self) -> Self:
        try:
            await self.store.connect()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _freshen_presence(self) -> None:
        if time.monotonic() - self._presence_checked > _DEAD_NODE_CHECK:
            await leases.clear_dead_nodes(self.store)
            self._presence_checked = time.monotonic()
