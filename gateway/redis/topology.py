"""Which Redis server is the primary for a hash slot: the only one, the Sentinels' choice, or a Cluster's owner."""

import asyncio
import copy
import itertools
import math
import time
from bisect import bisect_right
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import anyio
from redis.crc import key_slot

from gateway.protocol.errors import Misconfigured, Unavailable
from gateway.redis.address import Address, RedisUrl
from gateway.redis.link import Link
from gateway.redis.links import Links
from gateway.redis.replies import LinkLost, NotNow, parse_info

_FRESH_FOR = 0.5
_PATIENCE = 1.0
_SLOW_ANSWER_WAIT = 0.25
_OLDER_EPOCH_GRACE = 10
_MOST_NODES_ASKED = 5


class _View(NamedTuple):
    """One server's answer on who the primaries are."""

    epoch: int
    owners: list[tuple[int, Address]]
    """Each with the first slot of its range, in order."""
    replicas: Mapping[Address, Address] = {}
    """Each running replica, with its primary."""


class Topology:
    def __init__(self, url: RedisUrl, links: Links[Link]) -> None:
        self.is_cluster = False
        self.layout: list[tuple[int, Address]] = []
        """Stops being equal to an earlier one when any slot changes its primary."""
        self.primaries: set[Address] = set()
        self.failure: Unavailable | None = None
        """Why the last question went unanswered."""
        self._url = url
        self._links = links
        self._discovery = (
            Links(Link, url.sentinel_options or {}, links.deadline, "Sentinel")
            if url.service
            else Links(Link, links.options, links.deadline)
        )
        self._tags: dict[Address, str] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._view = _View(0, [])
        self._confirmed = self._expires = self._patient_until = -math.inf
        self._asking: asyncio.Task[None] | None = None

    def owner(self, hash_tag: str) -> Address:
        """As of the last `refresh`."""
        if len(self.layout) == 1:
            return self.layout[0][1]
        slot = key_slot(hash_tag.encode())
        return self.layout[bisect_right(self.layout, slot, key=lambda owner: owner[0]) - 1][1]

    def tag_on(self, address: Address) -> str:
        """A hash tag whose slot that primary has, for keys about the shard itself. A failover does not change it."""
        if address not in self.primaries:
            raise NotNow(f"Redis at {address} is no longer a primary.")
        if address not in self._tags:
            self._tags[address] = next(tag for tag in map(str, itertools.count()) if self.owner(tag) == address)
        return self._tags[address]

    async def has_standby(self, address: Address) -> bool:
        """Whether the Sentinels or the Cluster know a running replica that they could promote in its place."""
        if self._url.service:
            return bool((await _newest_view(self._ask_sentinel_for_replicas, self._url.seeds)).replicas)
        return address in self._view.replicas.values()

    def invalidate(self) -> None:
        """Makes the next `refresh` ask, after a sign that a primary has changed."""
        if self._is_changeable:
            self._expires = -math.inf

    async def refresh(self) -> None:
        """Asks again if the last answer is old: a replaced primary may stay up, so a failover need not break a link.

        While nobody answers, callers go on with the last answer.
        """
        if (now := time.monotonic()) < self._expires:
            return
        asking = self._ask()
        if not self.layout:
            await asyncio.wait([asking])
            if not self.layout:
                raise copy.copy(self.failure or LinkLost("The links to Redis were closed."))
        elif now < self._patient_until:
            await asyncio.wait([asking], timeout=self._patient_until - now)

    def close(self) -> None:
        for pending in self._asking, self._timer:
            if pending:
                pending.cancel()
        self._discovery.close()

    @property
    def _is_changeable(self) -> bool:
        return self.is_cluster or bool(self._url.service)

    def _ask(self) -> asyncio.Task[None]:
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._update(), name="topology")
            self._patient_until = time.monotonic() + (0 if self.failure else _PATIENCE)
            if self._timer:
                self._timer.cancel()
        return self._asking

    def _ask_if_busy(self) -> None:
        """Keeps asking while calls wait, so that they move from a silent primary to its successor without a timeout."""
        if self._links.are_busy:
            self._ask()

    async def _update(self) -> None:
        try:
            self._adopt(await self._discover())
            self.failure = None
        except Unavailable as failure:
            self.failure = failure
        if self.layout and self._is_changeable:
            self._expires = time.monotonic() + _FRESH_FOR
            self._timer = asyncio.get_running_loop().call_later(_FRESH_FOR, self._ask_if_busy)
        elif self.layout:
            self._expires = math.inf

    def _adopt(self, view: _View) -> None:
        # An older epoch comes from a server that is behind. If it lasts, the deployment has been built anew.
        if view.epoch < self._view.epoch and time.monotonic() < self._confirmed + _OLDER_EPOCH_GRACE:
            return
        earlier, self._view, self._confirmed = self.primaries, view, time.monotonic()
        if view.owners != self.layout:
            self._tags.clear()
        self.layout, self.primaries = view.owners, {address for _, address in view.owners}
        if replaced := earlier - self.primaries:
            self._links.close(replaced, "it is no longer a primary")

    async def _discover(self) -> _View:
        if self._url.service:
            view = await _newest_view(self._ask_sentinel, self._url.seeds)
            if not self.layout:
                # A wrong password should show at the start, but a primary that is being replaced must not.
                with suppress(LinkLost, NotNow), anyio.move_on_after(_PATIENCE):
                    await self._ask_seed(view.owners[0][1])
            return view
        if not self.layout:
            return await _newest_view(self._ask_seed, self._url.seeds)
        nodes = [*self.primaries, *self._view.replicas]
        asked = nodes[: min(max(len(self.primaries), 3), _MOST_NODES_ASKED)]
        return await _newest_view(self._ask_cluster, asked, [*nodes, *self._url.seeds])

    async def _ask_seed(self, address: Address) -> _View:
        info = await (await self._links.get(address)).info()
        mode = info.get("redis_mode") or info.get("server_mode")
        if mode == "sentinel":
            raise Misconfigured(f"{address} is a Sentinel. Use redis+sentinel://{address}/<name of the primary>.")
        self.is_cluster = mode == "cluster"
        if self.is_cluster:
            return await self._ask_cluster(address)
        if len(self._url.seeds) > 1 and not self._url.service:
            raise Misconfigured(f"Redis at {address} is not part of a Cluster, so the URL can name only one server.")
        return _View(0, [(0, address)])

    async def _ask_sentinel(self, address: Address) -> _View:
        link, service = await self._discovery.get(address), self._url.service or ""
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

    async def _ask_sentinel_for_replicas(self, address: Address) -> _View:
        view = await self._ask_sentinel(address)
        replicas: dict[Address, Address] = {}
        for flat in await (await self._discovery.get(address)).call("SENTINEL", "REPLICAS", self._url.service or ""):
            fields = dict(zip(flat[::2], flat[1::2], strict=True))
            if not {b"s_down", b"disconnected"}.intersection(fields[b"flags"].split(b",")):
                replicas[Address(fields[b"ip"].decode(), int(fields[b"port"]))] = view.owners[0][1]
        return view._replace(replicas=replicas)

    async def _ask_cluster(self, address: Address) -> _View:
        link = await self._discovery.get(address)
        state, ranges = link.call("CLUSTER", "INFO"), link.call("CLUSTER", "SLOTS")
        owners, replicas = [], dict[Address, Address]()
        for first_slot, _, *nodes in await ranges:
            addresses = [Address((node[0] or b"").decode() or address.host, node[1]) for node in nodes]
            owners.append((first_slot, addresses[0]))
            replicas |= dict.fromkeys(addresses[1:], addresses[0])
        if not owners:
            raise NotNow(f"The Redis Cluster at {address} has no slots assigned.")
        return _View(int(parse_info(await state)["cluster_current_epoch"]), sorted(owners), replicas)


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
            wait = 0 if 2 * len(views) > len(asked) else _SLOW_ANSWER_WAIT
            tasks.cancel_scope.deadline = min(tasks.cancel_scope.deadline, anyio.current_time() + wait)

    async with anyio.create_task_group() as tasks:
        for address in asked:
            tasks.start_soon(consult, address)
    if views:
        return max(views, key=lambda view: view.epoch)
    if others := set(reserve) - asked:
        return await _newest_view(ask, others)
    raise max(failures, key=lambda failure: isinstance(failure, Misconfigured))
