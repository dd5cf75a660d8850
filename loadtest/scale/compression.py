"""What permessage-deflate saves and costs."""

from collections.abc import Callable, Iterator
from math import ceil
from pathlib import Path
from random import Random
from statistics import median
from time import monotonic

import orjson

from loadtest.generator.bench import Bench
from loadtest.generator.publisher import raw_feed
from loadtest.generator.servers import Gateway, GatewayWithDeflate, load
from loadtest.generator.stage import Stage, bench_redis, staged
from loadtest.generator.wire import MARK
from loadtest.generator.workloads import WORKLOADS
from loadtest.measuring.tables import Row, Table

WORDS = Path(__file__).parents[2].joinpath("LICENSE").read_text().lower().split()


def compression(share: float) -> Iterator[Table]:
    """Two nodes with 5,000 sockets each take turns at bursts of 500 messages of 10 KB, which are counted unread."""
    with staged(WORKLOADS["standard"].at(share / 2), sockets=ceil(10_000 * share)) as stage:
        kinds = {"none": Gateway, "deflate": GatewayWithDeflate}
        bursts = {name: _bursts(stage, kind, ceil(500 * share)) for name, kind in kinds.items()}
        rounds = [{name: burst() for name, burst in bursts.items()} for _ in range(1 + ceil(7 * share))][1:]
    medians = {name: {key: median(each[name][key] for each in rounds) for key in rounds[0][name]} for name in kinds}
    yield "messages of 10 KB", [Row(compression=name, **medians[name]) for name in kinds]


def _bursts(stage: Stage, kind: type[Gateway], messages: int) -> Callable[[], dict[str, float]]:
    """The node has a Redis of its own, so that the other does not hear its messages."""
    model, url, random = stage.model, stage.stack.enter_context(bench_redis()).url, Random(1)
    load(url, model.tenants)
    bench = stage.stack.enter_context(Bench.open(node := kind(model, url), stage.cores, stage.helpers, sample=()))

    def burst() -> dict[str, float]:
        owed = model.counts_owed(drawn := model.draw(messages))
        targets, deliveries = [model.targets[target] for target in drawn.tolist()], int(owed.sum())
        # The mark is the message's id, which the node leaves uncompressed.
        bodies = [orjson.dumps({"teams": to.names, "id": MARK.decode(), "data": _orders(random)}) for to in targets]
        with raw_feed(url, [*zip(targets, bodies, strict=True)]) as send:
            started, cpu, written = monotonic(), stage.cpu(node), node.process.io_counters().write_chars
            send(0, messages)
            seconds = bench.crowd.expect(owed) - started
        return {
            "bytes per delivery": (node.process.io_counters().write_chars - written) / deliveries,
            "deliveries per second": deliveries / seconds,
            "node µs": 1e6 * float((stage.cpu(node) - cpu)[0]) / deliveries,
            "KiB per idle socket": bench.connected.bytes_per_socket / 1024,
        }

    return burst


def _orders(random: Random) -> list[object]:
    """Records as an application has them: the same keys, with random ids, times, numbers and words."""
    orders: list[object] = []
    while len(orjson.dumps(orders)) < 10_000:
        user = random.randrange(10_000)
        order = {
            "id": random.randbytes(8).hex(),
            "created_at": f"2025-03-{random.randint(10, 28)}T{random.randint(10, 23)}:{random.randint(10, 59)}:00Z",
            "status": random.choice(["open", "paid", "shipped", "cancelled"]),
            "customer": {"id": user, "email": f"user{user}@example.com", "verified": random.random() < 0.8},
            "total": {"amount": random.randrange(100_000) / 100, "currency": "EUR"},
            "note": " ".join(random.choices(WORDS, k=random.randrange(12))),
        }
        orders.append(order)
    return orders
