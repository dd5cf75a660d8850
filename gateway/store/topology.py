"""Which Redis server is the primary for a hash slot: the only one, the Sentinels' choice, or a Cluster's owner."""

import asyncio
import math
import time
from bisect import bisect_right
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

import anyio
from redis.crc import key_slot

from gateway.protocol.errors import Misconfigured, Unavailable
from gateway.store.address import Address, RedisUrl
from gateway.store.link import NotNow, parse_info
from gateway.store.links import Links

_FRESH_FOR = 0.5
_STRAGGLER_WAIT = 0.25
_OLDEST_VERSION = 7


class _View(NamedTuple):
    """One server's word on who the primaries are."""

    epoch: int
    owners: list[tuple[int, Address]]
    """Each with the first slot of its range, in order."""


class Topology:
    def __init__(self, url: RedisUrl, links: Links) -> None:
        self.is_cluster = False
        self._url = url
        self._links = links
        self._sentinels = Links(url.sentinel_options or {}, links.deadline, "Sentinel")
        self._owners: list[tuple[int, Address]] = []
        self._cluster_nodes: set[Address] = set()
        self._expires = -math.inf
        self._refreshing = asyncio.Lock()

    @property
    def primaries(self) -> set[Address]:
        return {address for _, address in self._owners}

    @property
    def layout(self) -> object:
        """Stops being equal to an earlier one when any slot changes its primary."""
        return self._owners

    def owner(self, hash_tag: str) -> Address:
        """As of the last `refresh`."""
        if len(self._owners) == 1:
            return self._owners[0][1]
        slot = key_slot(hash_tag.encode())
        return self._owners[bisect_right(self._owners, slot, key=lambda owner: owner[0]) - 1][1]

    def doubt(self) -> None:
        """Makes the next `refresh` ask, after a sign that a primary has changed."""
        if self.is_cluster or self._url.service:
            self._expires = -math.inf

    async def refresh(self) -> None:
        """Asks again if the last answer is old. An old primary may stay up, so silence proves nothing."""
        if time.monotonic() < self._expires:
            return
        async with self._refreshing:
            if time.monotonic() < self._expires:
                return
            try:
                self._owners = (await self._discover()).owners
            except Unavailable:
                if not self._owners:
                    raise
            changeable = self.is_cluster or self._url.service
            self._expires = time.monotonic() + _FRESH_FOR if changeable else math.inf

    def close(self) -> None:
        self._sentinels.close()

    async def _discover(self) -> _View:
        if self._url.service:
            return await _newest_view(self._ask_sentinel, self._url.seeds)
        if self.is_cluster:
            return await _newest_view(self._ask_cluster, self.primaries or self._url.seeds, self._cluster_nodes)
        return await _newest_view(self._ask_seed, self._url.seeds)

    async def _ask_seed(self, address: Address) -> _View:
        info = parse_info(await (await self._links.get(address)).call("INFO", "server"))
        if int(info["redis_version"].split(".")[0]) < _OLDEST_VERSION:
            raise Misconfigured(f"Redis at {address} is version {info['redis_version']}; 7.0 or later is needed.")
        mode = info.get("redis_mode") or info.get("server_mode")
        if mode == "sentinel":
            raise Misconfigured(f"{address} is a Sentinel. Use redis+sentinel://{address}/<name of the primary>.")
        self.is_cluster = mode == "cluster"
        return await self._ask_cluster(address) if self.is_cluster else _View(0, [(0, address)])

    async def _ask_sentinel(self, address: Address) -> _View:
        link, service = await self._sentinels.get(address), self._url.service or ""
        # During a failover only the second command gives the new address.
        state, primary = (
            link.call("SENTINEL", "MASTER", service),
            link.call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", service),
        )
        if not (place := await primary):
            raise Misconfigured(f"The Sentinel at {address} knows no primary named {service!r}.")
        fields = await state
        epoch = int(fields[fields.index(b"config-epoch") + 1])
        return _View(epoch, [(0, Address(place[0].decode(), int(place[1])))])

    async def _ask_cluster(self, address: Address) -> _View:
        link = await self._links.get(address, "topology")
        state, ranges = link.call("CLUSTER", "INFO"), link.call("CLUSTER", "SLOTS")
        owners = []
        for first_slot, _, *nodes in await ranges:
            addresses = [Address((node[0] or b"").decode() or address.host, node[1]) for node in nodes]
            owners.append((first_slot, addresses[0]))
            self._cluster_nodes.update(addresses)
        if not owners:
            raise NotNow(f"The Redis Cluster at {address} has no slots assigned.")
        return _View(int(parse_info(await state)["cluster_current_epoch"]), sorted(owners))


async def _newest_view(
    ask: Callable[[Address], Awaitable[_View]], addresses: Iterable[Address], reserve: Iterable[Address] = ()
) -> _View:
    """Asks all at once, because any one of them may be cut off or behind. `reserve` is for when none answers."""
    views: list[_View] = []
    failures: list[Unavailable] = []
    asked = set(addresses)

    async def consult(address: Address) -> None:
        try:
            views.append(await ask(address))
        except Unavailable as failure:
            failures.append(failure)
        else:
            wait = 0 if 2 * len(views) > len(asked) else _STRAGGLER_WAIT
            tasks.cancel_scope.deadline = min(tasks.cancel_scope.deadline, anyio.current_time() + wait)

    async with anyio.create_task_group() as tasks:
        for address in asked:
            tasks.start_soon(consult, address)
    if views:
        return max(views)
    if others := set(reserve) - asked:
        return await _newest_view(ask, others)
    raise max(failures, key=lambda failure: isinstance(failure, Misconfigured))
