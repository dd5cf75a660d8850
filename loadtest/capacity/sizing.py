"""The `sizing` command: unit costs measured on one core, and a large deployment worked out from them."""

import select
import socket
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from functools import partial
from math import inf
from pathlib import Path

import numpy as np
from cyclopts.types import PositiveFloat, PositiveInt

from loadtest.cost.checkout import HERE, trial_on
from loadtest.cost.trials import Options
from loadtest.generator.model import Target
from loadtest.generator.publisher import Batch, Send, channel, durable_feed, publish, raw_feed
from loadtest.generator.servers import Gateway
from loadtest.generator.stage import Stage, staged
from loadtest.generator.wire import FIRST_NUMBER
from loadtest.generator.workloads import WORKLOADS
from loadtest.measuring.meter import resident_bytes
from loadtest.measuring.tables import Row, print_table, write_json
from loadtest.options import OUT, chosen

HEARING_RATE = 10_000  # messages/s
SUBSCRIBERS = 20
IDLE_PERIODS = 5  # by default one heartbeat
LINK_BITS = 10e9  # per second, of one Redis
LONE_RATE, BATCHED_RATE = 1, 100  # deliveries/s to each socket
LONE_TENANTS = 300

RedisFeed = Callable[[str, Batch], AbstractContextManager[Send]]


@dataclass(frozen=True)
class Costs:
    """Times are seconds of CPU."""

    worker_bytes: float
    socket_bytes: float
    connect: float
    idle_socket: float  # per second
    hearing: float  # of a message that has no recipient on the worker
    lone_delivery: float
    batched_delivery: float
    raw_publish: float
    lone_publish: float  # durable, as are batched ones
    batched_publish: float
    copy: float  # of a message, from Redis to one more subscriber
    copy_bytes: float


@dataclass(frozen=True)
class Goal:
    sockets: int
    messages: float  # per second
    recipients: float  # per message
    workers: int


def sizing(
    *,
    sockets: PositiveInt = 1_000_000,
    messages: PositiveFloat = 100_000,
    recipients: PositiveFloat = 100,
    workers: PositiveInt = 64,
    affinity: PositiveInt = 2,
    workload: str = "standard",
    seconds: PositiveFloat = 5,
    out: Path = OUT,
) -> None:
    """Measures unit costs, works out a large deployment from them, and names what saturates first.

    Parameters
    ----------
    sockets
        Of the deployment to work out.
    messages
        Published per second, in all.
    recipients
        Sockets that the average message reaches.
    workers
        Processes in all, each on a core of its own.
    affinity
        Workers that hold a tenant's sockets when the load balancer routes by tenant.
    workload
        On which the costs are measured.
    seconds
        How long each cost is measured. Idle sockets are watched five times as long.
    out
        The directory for sizing.json.
    """
    with staged(WORKLOADS[chosen("workload", [workload], list(WORKLOADS))[0]]) as stage:
        costs = Costs(**_redis_costs(stage, seconds), **_worker_costs(stage, seconds))
    goal = Goal(sockets, messages, recipients, workers)
    units = [
        {"cost": name.replace("_", " "), "unit": "bytes", "value": value}
        if name.endswith("bytes")
        else {"cost": name.replace("_", " "), "unit": "µs of CPU", "value": value * 1e6}
        for name, value in asdict(costs).items()
    ]
    limits = [row for hearers in (workers, min(affinity, workers)) for row in saturation(costs, goal, hearers)]
    print_table("Unit costs", units)
    print_table(f"{sockets:,} sockets on {workers} workers", [footprint(costs, goal)])
    print_table(f"{messages:,.0f} messages/s to {recipients:g} sockets each", limits)
    write_json(out / "sizing.json", goal=goal, costs=costs, footprint=footprint(costs, goal), limits=limits)


def footprint(costs: Costs, goal: Goal) -> Row:
    share = goal.sockets / goal.workers
    return {
        "sockets per worker": share,
        "MiB per worker": (costs.worker_bytes + share * costs.socket_bytes) / 2**20,
        "idle cores": goal.sockets * costs.idle_socket,
        "s to reconnect": share * costs.connect,
        "cores if unbatched": goal.messages * goal.recipients * costs.lone_delivery,
    }


def saturation(costs: Costs, goal: Goal, hearers: int) -> Iterator[Row]:
    """For each resource, tightest first: how many the goal needs, and the rate at which those at hand are full."""
    in_workers = hearers * costs.hearing + goal.recipients * costs.batched_delivery
    resources = {  # how many are at hand, how many the idle sockets take, and how many one message a second takes
        "worker cores": (goal.workers, goal.sockets * costs.idle_socket, in_workers),
        "Redis cores, raw": (1, 0, costs.raw_publish + hearers * costs.copy),
        "Redis cores, durable and lone": (1, 0, costs.lone_publish + hearers * costs.copy),
        "Redis cores, durable in batches": (1, 0, costs.batched_publish + hearers * costs.copy),
        "Redis links of 10 Gbit/s": (1, 0, hearers * costs.copy_bytes * 8 / LINK_BITS),
    }
    full_at = {name: max(0, have - idle) / each if each > 0 else inf for name, (have, idle, each) in resources.items()}
    for place, name in enumerate(sorted(resources, key=full_at.__getitem__)):
        have, idle, each = resources[name]
        yield {
            "workers per tenant": hearers,
            "resource": name,
            "at hand": have,
            "needed": idle + goal.messages * each,
            "full at messages/s": full_at[name],
            "saturates": "" if place else "first",
        }


def _worker_costs(stage: Stage, seconds: float) -> dict[str, float]:
    node, model = stage.node(), stage.model
    empty, bench, sockets = resident_bytes(node.process), stage.bench(node), len(model.clients)
    before = stage.cpu(node)
    bench.crowd.pump_for(IDLE_PERIODS * seconds)
    idle = float((stage.cpu(node) - before)[0]) / (IDLE_PERIODS * seconds)

    def delivery(per_socket: float) -> float:
        step = bench.step(per_socket * sockets / model.mean_recipients, seconds)
        step.faults.require_none()
        return step.usage.server_busy / step.deliveries_per_second

    hearing = _per_message(stage, raw_feed, seconds, bench.crowd.pump, node)
    bench.step(len(model.targets), seconds=1)  # fills the cache
    return {
        "worker_bytes": empty,
        "socket_bytes": bench.connected.bytes_per_socket,
        "connect": bench.connected.usage.server_busy / bench.connected.connects_per_second,
        "idle_socket": idle / sockets,
        "hearing": hearing,
        "lone_delivery": delivery(LONE_RATE),
        "batched_delivery": delivery(BATCHED_RATE),
    }


def _redis_costs(stage: Stage, seconds: float) -> dict[str, float]:
    subscribers: list[socket.socket] = []
    copied = 0

    def drain(patience: float = 0.01) -> int:
        nonlocal copied
        copied += (size := sum(len(link.recv(1 << 20)) for link in select.select(subscribers, [], [], patience)[0]))
        return size

    raw, batched = (_per_message(stage, feed, seconds, drain) for feed in (raw_feed, durable_feed))
    for _ in range(SUBSCRIBERS):
        subscribers.append(link := socket.create_connection(("127.0.0.1", stage.redis.port)))
        link.sendall(f"SUBSCRIBE {channel(stage.model.tenants[0].name)}\r\n".encode())
        link.recv(1024)
    copy = (_per_message(stage, raw_feed, seconds, drain) - raw) / SUBSCRIBERS
    while drain(0.1):
        pass
    for link in subscribers:
        link.close()
    with trial_on(HERE, "publish", stage.cores, Options(seconds, None, LONE_TENANTS, 1)) as step:
        _, lone = step(), step()
    return {
        "raw_publish": raw,
        "lone_publish": lone.redis / lone.count,
        "batched_publish": batched,
        "copy": copy,
        "copy_bytes": copied / SUBSCRIBERS / round(HEARING_RATE * seconds),
    }


def _per_message(
    stage: Stage, feed: RedisFeed, seconds: float, meanwhile: Callable[[], object], *node: Gateway
) -> float:
    """The CPU seconds of the node, or without one of Redis, for a message to a team without readers."""
    model, drawn = stage.model, np.zeros(round(HEARING_RATE * seconds), np.int64)
    nobody, size, helpers = (
        Target(model.tenants[0].name, "teams", ["empty"], [], {}),
        model.workload.data_bytes,
        stage.helpers,
    )
    before = stage.cpu(*node)
    job = helpers.submit(publish, partial(feed, stage.redis.url), [nobody], drawn, FIRST_NUMBER, size, HEARING_RATE)
    while not job.done():
        meanwhile()
    job.result()
    return float((stage.cpu(*node) - before)[0]) / len(drawn)
