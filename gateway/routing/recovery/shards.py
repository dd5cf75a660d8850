"""A node's links to each Redis primary: keeping them alive, and knowing when they are not."""

from collections.abc import Callable
from dataclasses import dataclass

import anyio
import structlog
from anyio.abc import TaskGroup

from gateway.protocol.errors import Unavailable
from gateway.redis.address import Address
from gateway.redis.link import Link
from gateway.redis.replies import NotNow
from gateway.routing.warnings import warn
from gateway.scheduling.backoff import Backoff
from gateway.store.activity import today
from gateway.store.format_1 import convert_format_1
from gateway.store.store import Store
from gateway.store.subscriber import Subscriber

_log = structlog.get_logger()

_TOPOLOGY_INTERVAL = 0.25
_CHECK_INTERVAL = 0.5
_LONGEST_BACKOFF = 1.0


@dataclass(slots=True, eq=False)
class Shard:
    """Two links that are closed together, so that a tenant's events and its lookups come from one server."""

    subscriber: Subscriber
    commands: Link
    day: int
    """By the server's clock, at the last check."""


class Shards:
    def __init__(
        self,
        store: Store,
        probe: Callable[[Shard], None],
        on_new_day: Callable[[Shard], None],
        on_up: Callable[[Shard], object],
    ) -> None:
        """`probe` is called at each check of a healthy shard, and `on_new_day` once its clock has passed midnight."""
        self._store = store
        self._probe = probe
        self._on_new_day = on_new_day
        self._on_up = on_up
        self._up: dict[Address, Shard] = {}
        self._maintained: set[Address] = set()
        self._advised: dict[Address, str] = {}
        self._changed = anyio.Event()

    @property
    def reachable(self) -> bool:
        return any(not shard.subscriber.lost for shard in [*self._up.values()])  # a copy, for the API's thread

    async def of(self, tenant: str) -> Shard:
        """Waits for as long as the tenant's primary is out of reach."""
        while (shard := self._up.get(self._store.topology.owner(tenant))) is None or shard.subscriber.lost:
            await self._changed.wait()
        return shard

    async def run(self, tasks: TaskGroup) -> None:
        topology = self._store.topology
        layout, last_error = None, ""
        while True:
            await topology.refresh()
            if last_error != (last_error := str(topology.failure or "")) and last_error:
                _log.error("Cannot learn which Redis is the primary, so a failover would be missed", cause=last_error)
            for address in topology.primaries - self._maintained:
                self._maintained.add(address)
                tasks.start_soon(self._maintain, address)
            for address in self._up.keys() - topology.primaries:
                self._up[address].subscriber.close("it is no longer a primary")
            if layout != (layout := topology.layout):
                self._announce()
            await anyio.sleep(_TOPOLOGY_INTERVAL)

    def _announce(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()

    async def _maintain(self, address: Address) -> None:
        backoff, last_error = Backoff(0.05, _LONGEST_BACKOFF), ""
        while address in self._store.topology.primaries:
            try:
                await self._stay_connected(address)
            except Unavailable as error:
                if self._up.pop(address, None):
                    backoff.reset()
                    last_error = ""
                if str(error) != last_error:
                    last_error = str(error)
                    _log.error("Redis is unavailable", cause=last_error)
            except Exception:
                _log.exception("The links to Redis failed", address=str(address))
            self._store.topology.invalidate()
            await backoff.sleep()
        self._maintained.remove(address)

    async def _stay_connected(self, address: Address) -> None:
        links, broken = self._store.links, anyio.Event()
        commands = await links.get(address, "attachments")
        await commands.call("PING")  # the subscriber cannot tell a refused PING from a silent one
        subscriber = await Subscriber.open(address, links.options, links.deadline)
        # When either link breaks, as when Redis drops a subscriber that has fallen behind, the other is closed too.
        subscriber.on_lost = lambda _: broken.set()
        commands.on_lost = subscriber.close
        try:
            if subscriber.server_id != commands.server_id:
                raise NotNow(f"More than one Redis server answers at {address}.")
            evicted = await self._check(commands, None)
            await subscriber.probe(self._store.keys, self._store.topology.tag_on(address), commands)
            await self._advise(commands)
            await convert_format_1(self._store, commands)
            shard = self._up[address] = Shard(subscriber, commands, await today(commands))
            _log.info("Connected to Redis", address=str(address))
            self._announce()
            self._on_up(shard)
            while True:
                with anyio.move_on_after(_CHECK_INTERVAL):
                    await broken.wait()
                pong = subscriber.call("PING")
                evicted = await self._check(commands, evicted)
                await pong
                self._probe(shard)
                if shard.day != (day := await today(commands)):
                    shard.day = day
                    self._on_new_day(shard)
        finally:
            commands.on_lost = None
            subscriber.close()
            commands.close()

    async def _advise(self, commands: Link) -> None:
        """Says once for each server process what its setup will cost."""
        sees_memory, info = await self._store.probe(commands), await commands.info("persistence", "replication")
        if self._advised.get(commands.address) == commands.server_id:
            return
        self._advised[commands.address] = commands.server_id
        if info.get("aof_enabled") != "1" and not int(info.get("connected_slaves", 0)):
            _log.warning(
                "Redis has no append-only file and no replica, so after it restarts, tenants may need "
                "`gateway acl sync`. Set `appendonly yes`, or add a replica with automatic failover.",
                address=str(commands.address),
            )
        if not sees_memory:
            _log.warning("Redis hides INFO from scripts, so logs give way only once it is full, and then all at once.")

    async def _check(self, commands: Link, evicted_before: int | None) -> int:
        """Returns how many keys Redis has evicted so far."""
        info = await commands.info("memory", "stats", "replication")
        if info["role"] != "master":
            raise NotNow(f"Redis at {commands.address} is a replica.")
        evicted, limit = int(info.get("evicted_keys", 0)), int(info.get("maxmemory", 0))
        policy = info.get("maxmemory_policy", "noeviction")
        cure = "Set maxmemory-policy to noeviction"
        if evicted_before is None and limit and policy != "noeviction":
            _log.warning(f"Redis may evict the gateway's keys. {cure}.", policy=policy)
        if evicted_before is not None and evicted > evicted_before:
            warn(f"Redis is evicting keys. {cure}, then run `gateway acl verify --repair` or sync.", policy=policy)
            if policy.startswith("allkeys"):
                raise Unavailable("Redis evicted keys, so what depended on them is withheld.")
        if limit and int(info["used_memory"]) >= limit:
            warn("Redis is full. It takes removals, but no new access and no durable messages.", maxmemory=limit)
        return evicted
