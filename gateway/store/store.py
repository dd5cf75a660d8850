"""A Redis deployment of any shape, and running a tenant's scripts on it through restarts and failovers."""

import asyncio
import itertools
import math
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from typing import TypeVar

import anyio
import msgspec
import tenacity

from gateway.protocol.errors import Misconfigured, RedisFull
from gateway.redis import DEFAULT_TIMEOUT
from gateway.redis.address import Address, RedisUrl
from gateway.redis.link import Link
from gateway.redis.links import Links
from gateway.redis.replies import LinkLost, NeedsReview, NotNow, parse_info
from gateway.redis.topology import Topology
from gateway.store.activity.figures import Figures
from gateway.store.keys import Keys
from gateway.store.recovery.confirm import Confirmer
from gateway.store.recovery.review import Reviewer
from gateway.store.script import Script

T = TypeVar("T")

_DROP_INTERVAL = 1.0
_PROBE = Script("probe", bool)
_PROBE_SECONDS = 1.0
_DROP_ITEMS = Script("items/drop", bool)


class Store:
    def __init__(
        self,
        url: str,
        *,
        prefix: str | None = None,
        password: str | None = None,
        sentinel_password: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        wait_for_replicas: bool = True,
    ) -> None:
        if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
            raise Misconfigured(f"The Redis timeout must be a positive number of seconds, not {timeout!r}.")
        parsed = RedisUrl.parse(url, password, sentinel_password)
        database = parsed.options.get("db", 0)
        # Channels ignore the database number, so deployments in two databases would hear each other.
        self.keys = Keys((f"db{database}:" if database else "") if prefix is None else prefix)
        self.links = Links(Link, parsed.options, timeout)
        self.topology = Topology(parsed, self.links)
        self.reviewer = Reviewer(self.keys, self.links, self.topology)
        self._confirmer = Confirmer(self.keys, self.links, self.topology, wait_for_replicas)
        self.figures = Figures(self.run)
        self._first_caller = secrets.token_hex(8)
        self._calling: set[str] = set()
        """The tenants in which the first caller is in use."""
        self._idle_callers: list[str] = []
        self._calls = itertools.count(1)
        self._dropping = asyncio.Lock()
        self._dropped_at = -math.inf
        self._retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type((LinkLost, NotNow)),
            wait=tenacity.wait_random_exponential(multiplier=0.02, max=0.5),
            stop=tenacity.stop_after_delay(2 * timeout),
            before_sleep=lambda _: self.topology.invalidate(),
            reraise=True,
        )

    async def connect(self) -> None:
        """Fails with the cause if Redis cannot be found, or is not one that the gateway can work with."""
        await self.topology.refresh()

        async def probe(address: Address) -> None:
            with suppress(LinkLost, NotNow), anyio.move_on_after(_PROBE_SECONDS):  # it may be in a failover
                await self.probe(await self.links.get(address))

        await asyncio.gather(*map(probe, self.topology.primaries))

    async def probe(self, link: Link) -> bool:
        """Checks that the server runs scripts. Returns whether they can see how full it is."""
        return await _PROBE.run(link, self.keys.anchor(self.topology.tag_on(link.address)), {})

    def tenant(self, name: str) -> "TenantScope":
        return TenantScope(self, name)

    async def link(self, tenant: str, lane: str = "") -> Link:
        await self.topology.refresh()
        return await self.links.get(self.topology.owner(tenant), lane)

    async def pin(self, tenant: str) -> "PinnedScope":
        return PinnedScope(self, await self.link(tenant), tenant)

    async def persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Repeats `attempt` through a reconnect, a failover or a slot move, for twice the timeout."""
        try:
            return await attempt()
        except (LinkLost, NotNow):
            self.topology.invalidate()
        except RedisFull:
            async with self._dropping:  # each drop scans every key, so refused callers share one
                if time.monotonic() - self._dropped_at > _DROP_INTERVAL:
                    await self.drop_logs()
                    self._dropped_at = time.monotonic()
        return await self._retrying.copy()(attempt)

    async def run(
        self,
        tenant: str,
        script: Script[T],
        args: Mapping[str, object],
        *blobs: bytes,
        removes: Callable[[T], bool] | None = None,
    ) -> T:
        """`removes` says from the reply whether access was taken away, which a node and the replicas must confirm."""

        async def attempt() -> T:
            nonlocal args
            link = await self.link(tenant, "removals" if removes else "")
            try:
                reply = await self.run_on(link, tenant, script, args, *blobs)
            except LinkLost:
                args = {**args, "retried": True}  # this attempt may still arrive; see `once.lua`
                raise
            if removes and removes(reply):
                await self._confirmer.confirm(link, tenant)
            return reply

        if not script.is_once or "caller" in args:
            return await self.persist(attempt)
        # Redis keeps a key for the last call of each caller in each tenant (`once.lua`). Concurrent calls in a tenant
        # need a caller each, and all others share one, so that the keys are few.
        if is_first := tenant not in self._calling:
            self._calling.add(tenant)
            caller = self._first_caller
        else:
            caller = self._idle_callers.pop() if self._idle_callers else secrets.token_hex(8)
        args = {**args, "caller": caller, "call": next(self._calls)}
        try:
            return await self.persist(attempt)
        finally:
            self._calling.remove(tenant) if is_first else self._idle_callers.append(caller)

    async def run_on(self, link: Link, tenant: str, script: Script[T], args: Mapping[str, object], *blobs: bytes) -> T:
        """One attempt, on that link."""
        try:
            return await script.run(link, self.keys.anchor(tenant), args, *blobs)
        except NeedsReview:
            await self.reviewer.admit(link, tenant)
        return await script.run(link, self.keys.anchor(tenant), args, *blobs)

    async def tenant_names(self) -> list[str]:
        """All tenants, sorted. It scans all of Redis's keys, and a Cluster's twice."""

        async def scan() -> set[str]:
            await self.topology.refresh()
            return {
                name
                for address in self.topology.primaries
                async for page in self.scan_tenants(address)
                for name in page
            }

        found = await self.persist(scan)
        if self.topology.is_cluster:  # a scan misses a tenant that moves to a shard which it has passed
            self.topology.invalidate()
            found |= await self.persist(scan)
        return sorted(found)

    async def scan(self, link: Link, kind: str | None = None, tenant: str | None = None) -> AsyncIterator[list[str]]:
        """Pages of tenants' keys on one server. A page may be empty."""
        cursor = None
        while cursor != b"0":
            cursor, keys = await link.call("SCAN", cursor or 0, "MATCH", self.keys.pattern(kind, tenant), "COUNT", 2000)
            yield [
                key.decode()
                for key in keys
                if (found := self.keys.parse(key)) and kind in (None, found[0]) and tenant in (None, found[1])
            ]

    async def scan_tenants(self, address: Address) -> AsyncIterator[list[str]]:
        async for keys in self.scan(await self.links.get(address), "tenant"):
            yield [key[key.index("{") + 1 : -1] for key in keys]

    async def drop_logs(self) -> None:
        """Frees each full server of its logs, and if need be of its items, so that access data has room again."""
        for address in self.topology.primaries:
            with suppress(LinkLost, NotNow):  # the full one may be another
                await self._drop_logs(await self.links.get(address))

    def close(self) -> None:
        self.figures.close()
        self.topology.close()
        self.links.close()
        self._confirmer.close()

    async def _drop_logs(self, link: Link) -> None:
        async def is_full() -> bool:
            memory = parse_info(await link.call("INFO", "memory"))
            return 0 < 0.9 * int(memory.get("maxmemory", 0)) < int(memory["used_memory"])

        if await is_full():
            async for keys in self.scan(link, "log"):
                for key in keys:
                    await link.call("DEL", key)  # UNLINK would free it too late for the retry
            async for keys in self.scan(link, "items"):
                for key in keys:
                    if not await is_full():
                        return
                    await self.run_on(link, key[key.index("{") + 1 : -1], _DROP_ITEMS, {})


class PinnedScope(msgspec.Struct, frozen=True):
    """Stays on one link, and never retries."""

    store: Store
    link: Link
    tenant: str

    def run(self, script: Script[T], args: Mapping[str, object], *blobs: bytes) -> Awaitable[T]:
        return self.store.run_on(self.link, self.tenant, script, args, *blobs)


class TenantScope(msgspec.Struct, frozen=True):
    store: Store
    name: str

    def run(
        self,
        script: Script[T],
        args: Mapping[str, object],
        *blobs: bytes,
        removes: Callable[[T], bool] | None = None,
    ) -> Awaitable[T]:
        return self.store.run(self.name, script, args, *blobs, removes=removes)
