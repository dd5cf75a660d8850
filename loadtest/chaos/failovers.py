"""Sentinel and Cluster deployments whose primaries fail and whose slots move."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic, sleep

from gateway.store.presence.leases import HASH_TAG
from loadtest.chaos.checker.recovery import TARGET_SECONDS
from loadtest.chaos.faults import NODE_FAULTS, Deployment, Fault, Target, persistence
from loadtest.chaos.history import Handover
from loadtest.chaos.traffic import LOG_MESSAGES
from loadtest.harness.local_redis import Cluster, RedisServer, SentinelSet
from loadtest.harness.local_redis.server import wait_until

DETECTION_SECONDS = 2
_HASH_TAGS = [*LOG_MESSAGES, HASH_TAG]


@contextmanager
def sentinel(appendonly: bool = False) -> Iterator[Deployment]:
    with SentinelSet(*persistence(appendonly), replicas=1, detection=DETECTION_SECONDS) as redis:
        failovers = _Failovers(redis)
        faults = [*failovers.common, failovers.fault("cut_off_primary", lambda old, _: redis.cut_off(old))]
        yield Deployment(
            redis.url, [redis.url] * 2, faults, appendonly, has_replicas=True, handovers=failovers.handovers
        )


@contextmanager
def cluster(appendonly: bool = False) -> Iterator[Deployment]:
    with Cluster(*persistence(appendonly), replicas=1, detection=DETECTION_SECONDS) as redis:
        failovers = _Failovers(redis)

        def move(hash_tag: str, pause: float) -> None:
            with redis.moving_slot(hash_tag):
                sleep(pause)

        async def move_slot(target: Target) -> None:
            hash_tag = target.random.choice(_HASH_TAGS)
            await asyncio.to_thread(move, hash_tag, target.random.choice((0, 0.2, 3)))
            failovers.handovers.append(Handover("move_slot", [hash_tag], monotonic()))

        faults = [*failovers.common, Fault("move_slot", move_slot, "redis")]
        yield Deployment(
            redis.url, [redis.url] * 2, faults, appendonly, has_replicas=True, handovers=failovers.handovers
        )


class _Failovers:
    def __init__(self, redis: SentinelSet | Cluster) -> None:
        self._redis = redis
        self.handovers: list[Handover] = []
        self.common = [
            self.fault("kill_primary", lambda old, _: old.kill()),
            self.fault("restart_primary_in_failover", _crash, comes_back_at_once=True),
            self.fault("freeze_primary", lambda old, _: old.freeze()),
            self.fault("promote_replica", lambda _, new: redis.begin_failover(new)),
            *NODE_FAULTS,
        ]

    def fault(
        self, name: str, begin: Callable[[RedisServer, RedisServer], object], comes_back_at_once: bool = False
    ) -> Fault:
        """`begin` gets a primary and its replica. Noticing the trouble and promoting is left to Redis."""
        redis = self._redis

        def fail_over(hash_tag: str) -> None:
            redis.heal()  # a busy machine can bring about a failover of its own
            [new] = redis.replicas(old := redis.primary(hash_tag))
            hash_tags = [each for each in _HASH_TAGS if redis.primary(each) is old]
            begin(old, new)
            wait_until(lambda: new.is_primary, "the promotion")
            self.handovers.append(Handover(name, hash_tags, monotonic()))

        async def inject(target: Target) -> None:
            await asyncio.to_thread(fail_over, target.random.choice(_HASH_TAGS))
            # If the old server returns at once, it is briefly primary again, with old data.
            # If it returns late, the run shows that delivery recovers without it.
            await asyncio.sleep(0 if comes_back_at_once else target.random.choice((0, TARGET_SECONDS)))
            await asyncio.to_thread(redis.heal)

        return Fault(name, inject, "redis", keeps_data=False)


def _crash(primary: RedisServer, _: RedisServer) -> None:
    """With a recent snapshot, so that it comes back with access that looks plausible."""
    primary.snapshot()
    sleep(0.5)
    primary.kill()
