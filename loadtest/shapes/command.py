"""The `shapes` command."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from cyclopts.types import NonNegativeInt, PositiveFloat

from loadtest.generator.servers import UnthrottledGateway
from loadtest.generator.stage import staged
from loadtest.measuring.meter import resident_bytes
from loadtest.measuring.tables import Row, print_table, write_json
from loadtest.options import OUT, Several, chosen
from loadtest.shapes.bystander import DELIVERY_MS, bystander
from loadtest.shapes.neighbours import NEIGHBOURS
from loadtest.shapes.operations import Operations
from loadtest.shapes.shape import LIMITS, Shape

COMMAND_MS = 50
SLACK = 2
"""How much faster than the job a cost may seem to grow: caches miss more often at the larger size."""
NOISE = {"node_ms": 30, "redis_ms": 30, "node_mib": 3, "redis_mib": 1}
"""A smaller cost is not held against the larger shape's."""


class Cost(NamedTuple):
    """Of one operation. Memory is what has been added since the start."""

    delivery_ms: float
    cpu_in_delivery_ms: float
    command_ms: float
    node_ms: float
    redis_ms: float
    node_mib: float
    redis_mib: float


Costs = dict[str, Cost]


def shapes(
    *names: str,
    together: Annotated[tuple[int, ...], Several] = (1, 2),
    share: PositiveFloat = 1,
    repeats: NonNegativeInt = 2,
    out: Path = OUT,
) -> int:
    """Takes a tenant to each limit. Fails if that holds up another tenant, or costs more than it should.

    Each shape gets a fresh node and Redis, and is loaded, connected to, published and sent to, resumed, watched, looked
    up, changed and erased. Meanwhile a quiet tenant times a message every 10 ms. The run fails if one of those takes
    100 ms, if a Redis command takes 50 ms, or if CPU time or memory grows over twice as fast as the job.

    Then one tenant or user overuses each thing that is shared. A quiet tenant's approval must still come within 100 ms,
    its webhook within 1 s, and its delivery within 2 s of a restart of Redis. A durable send must keep its event, and a
    second flood of ids or teams may add 64 KiB to Redis.

    Parameters
    ----------
    names
        Dimensions of a tenant, such as teams_per_user, and things that tenants share, such as events. By default all.
    together
        How many dimensions are large at once.
    share
        Of the limits. Each dimension is also measured at a tenth of that.
    repeats
        How often to repeat a shape that has an excess. The best figures count, because noise only adds.
    out
        The directory for shapes.json, which has every operation.
    """
    names = chosen("shape", names, [*LIMITS, *NEIGHBOURS])
    dimensions = [name for name in names if name in LIMITS]
    rows, shared, details, excesses = list[Row](), list[Row](), {}, list[str]()
    for large in (some for count in together for some in combinations(dimensions, count)):
        tenth, full, found = _measure_pair(large, share, repeats)
        details[name := " and ".join(large)] = {"tenth": _as_rows(tenth), "full": _as_rows(full)}
        rows.append({"shape": name, **_summary(full), "excesses": len(found)})
        excesses += [f"{name}: {excess}" for excess in found]
        print(name, *found or ["no excess"], sep="\n  ", flush=True)
    for name in filter(NEIGHBOURS.__contains__, names):
        for _ in range(1 + repeats):
            findings = NEIGHBOURS[name](share)
            if not (found := [f"{name}: {what} is {value:,.0f}" for what, value, limit in findings if value > limit]):
                break
        shared += [{"shared": name, **finding._asdict()} for finding in findings]
        excesses += found
    print_table("At the limits", rows)
    print_table("What tenants share", shared)
    print(*excesses or ["No excess."], sep="\n")
    write_json(out / "shapes.json", shapes=rows, shared=shared, excesses=excesses, operations=details)
    return int(bool(excesses))


def _measure_pair(large: Sequence[str], share: float, repeats: int) -> tuple[Costs, Costs, list[str]]:
    small, big = Shape.at(large, share / 10), Shape.at(large, share)
    growth = max(10, big.size / small.size)
    tenth, full = measure(small), measure(big)
    for _ in range(repeats):
        if any(find_excesses(tenth, full, growth)):
            full = {name: Cost(*map(min, cost, full[name])) for name, cost in measure(big).items()}
    return tenth, full, [*find_excesses(tenth, full, growth)]


def find_excesses(tenth: Costs, full: Costs, growth: float) -> Iterator[str]:
    """`growth` is by how much the job is larger."""
    for name, cost in full.items():
        if cost.delivery_ms >= DELIVERY_MS:
            busy = f"{cost.cpu_in_delivery_ms:,.0f} of CPU"
            yield f"{name} held up the quiet tenant for {cost.delivery_ms:,.0f} ms ({busy})"
        if cost.command_ms >= COMMAND_MS:
            yield f"{name} had a Redis command of {cost.command_ms:,.0f} ms"
        for what, noise in NOISE.items():
            if (large := getattr(cost, what)) > SLACK * growth * max(small := getattr(tenth[name], what), noise):
                yield f"{name} grew from {small:,.0f} to {large:,.0f} {what} for {growth:,.0f} times the job"


def measure(shape: Shape) -> Costs:
    costs = {}
    with staged(sockets=shape.sockets) as stage:
        node = stage.node(kind=UnthrottledGateway)
        timing = stage.stack.enter_context(bystander(node, [node.process.pid, stage.redis.process.pid]))

        def sizes() -> np.ndarray:
            return np.array([resident_bytes(node.process), stage.redis.client.info("memory")["used_memory"]])

        empty = sizes()
        for operation in Operations(shape, stage, node).in_order:
            before = stage.cpu(node)
            operation()
            node_ms, redis_ms = (1000 * (stage.cpu(node) - before)).tolist()
            delivery_ms, _, cpu_ms = (1000 * seconds for seconds in timing())
            # A command that seems longer than all of Redis's CPU time was interrupted by another program.
            command_ms = min(stage.longest_command_ms(), redis_ms)
            added = ((sizes() - empty) / 2**20).tolist()
            costs[operation.__name__] = Cost(delivery_ms, cpu_ms, command_ms, node_ms, redis_ms, *added)
    return costs


def _summary(costs: Costs) -> Row:
    worst, total = (Cost(*map(combine, zip(*costs.values(), strict=True))) for combine in (max, sum))
    return {
        "quiet delivery ms": worst.delivery_ms,
        "CPU meanwhile ms": worst.cpu_in_delivery_ms,
        "longest command ms": worst.command_ms,
        "node CPU s": total.node_ms / 1000,
        "Redis CPU s": total.redis_ms / 1000,
        "node MiB": worst.node_mib,
        "Redis MiB": worst.redis_mib,
    }


def _as_rows(costs: Costs) -> list[Row]:
    return [{"operation": name, **cost._asdict()} for name, cost in costs.items()]
