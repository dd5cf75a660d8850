"""Real Redis deployments on loopback, which the tests, the chaos run and `scripts/local-redis` start and break."""

from loadtest.harness.local_redis.cluster import Cluster
from loadtest.harness.local_redis.deployment import Deployment, Security, Single
from loadtest.harness.local_redis.sentinel import SentinelSet
from loadtest.harness.local_redis.server import RedisServer, Tls

__all__ = ["SHAPES", "Cluster", "Deployment", "RedisServer", "Security", "SentinelSet", "Single", "Tls"]

SHAPES: dict[str, type[Deployment]] = {"single": Single, "sentinel": SentinelSet, "cluster": Cluster}
