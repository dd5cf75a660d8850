"""A Redis Cluster of three primaries and their replicas."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from gateway.redis.embedded import free_port
from loadtest.harness.local_redis.deployment import PEER, Deployment
from loadtest.harness.local_redis.server import HOST, RedisServer, wait_until

_PRIMARIES = 3


class Cluster(Deployment):
    @property
    def primaries(self) -> list[RedisServer]:
        return [server for server in self.servers if server.is_primary]

    def primary(self, tenant: str) -> RedisServer:
        slot = key_slot(tenant.encode())
        port = next(port for first, last, port in _slots(self.primaries[0]) if first <= slot <= last)
        return next(server for server in self.servers if server.port == port)

    def begin_failover(self, replica: RedisServer) -> None:
        """Without waiting for the others to miss the primary: in an orderly way if it runs, else by force."""
        followed = replica.client.info("replication")["master_port"]
        orderly = any(server.port == followed and server.is_running for server in self.servers)
        replica.call("CLUSTER", "FAILOVER", *([] if orderly else ["TAKEOVER"]))

    @contextmanager
    def moving_slot(self, tenant: str) -> Iterator[RedisServer]:
        """Moves the tenant's slot to the next primary, which it yields while the keys are split between the two."""
        slot, source, primaries = key_slot(tenant.encode()), self.primary(tenant), self.primaries
        target = primaries[(primaries.index(source) + 1) % len(primaries)]

        def migrate(count: int) -> bool:
            if keys := source.call("CLUSTER", "GETKEYSINSLOT", slot, count):
                source.call("MIGRATE", HOST, target.port, "", 0, 10_000, "AUTH2", PEER, PEER, "KEYS", *keys)
            return bool(keys)

        target.call("CLUSTER", "SETSLOT", slot, "IMPORTING", _id(source))
        source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", _id(target))
        migrate(source.call("CLUSTER", "COUNTKEYSINSLOT", slot) // 2)
        yield target
        while migrate(100):
            pass
        for server in dict.fromkeys([target, source, *primaries]):
            server.call("CLUSTER", "SETSLOT", slot, "NODE", _id(target))
        self._await_agreement()

    def move_slot(self, tenant: str) -> None:
        with self.moving_slot(tenant):
            pass

    def _start(self) -> None:
        options = ["--cluster-enabled", "yes", "--cluster-node-timeout", self._detection_ms]
        options += ["--cluster-require-full-coverage", "no", "--cluster-allow-replica-migration", "no"]
        bus_ports = {}
        for _ in range(_PRIMARIES * (1 + self._replicas)):
            bus_port = free_port()
            bus_ports[self._add_server(*options, "--cluster-port", bus_port)] = bus_port
        primaries, replicas = self.servers[:_PRIMARIES], self.servers[_PRIMARIES:]
        for epoch, server in enumerate(self.servers, 1):
            server.call("CLUSTER", "SET-CONFIG-EPOCH", epoch)
        bounds = [REDIS_CLUSTER_HASH_SLOTS * share // _PRIMARIES for share in range(_PRIMARIES + 1)]
        for server, (first, end) in zip(primaries, itertools.pairwise(bounds), strict=True):
            server.call("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
        for server, other in itertools.combinations(self.servers, 2):
            server.call("CLUSTER", "MEET", HOST, other.port, bus_ports[other])
        self._await_agreement()
        for replica, primary in zip(replicas, itertools.cycle(primaries)):
            wait_until(partial(replica.call, "CLUSTER", "REPLICATE", _id(primary)), "a replica to know its primary")
        self.client = self._running.enter_context(redis.RedisCluster(HOST, primaries[0].port, **primaries[0].login))

    def _await_health(self) -> None:
        def roles_are_known(server: RedisServer) -> bool:
            nodes = server.call("CLUSTER", "NODES")
            return b"fail" not in nodes and nodes.count(b"slave ") == _PRIMARIES * self._replicas

        super()._await_health()
        self._await_agreement()
        wait_until(lambda: all(map(roles_are_known, self.servers)), "the Cluster to know its replicas")

    def _await_agreement(self) -> None:
        running = [server for server in self.servers if server.is_running]
        wait_until(
            lambda: (
                all(b"cluster_state:ok" in server.call("CLUSTER", "INFO") for server in running)
                and len({_slots(server) for server in running}) == 1
                and sum(last - first + 1 for first, last, _ in _slots(running[0])) == REDIS_CLUSTER_HASH_SLOTS
            ),
            "the Cluster to agree on its slots",
        )


def _id(server: RedisServer) -> bytes:
    return bytes(server.call("CLUSTER", "MYID"))


def _slots(server: RedisServer) -> frozenset[tuple[int, int, int]]:
    """The first slot, the last slot and the primary's port of each range."""
    return frozenset((first, last, primary[1]) for first, last, primary, *_ in server.call("CLUSTER", "SLOTS"))
