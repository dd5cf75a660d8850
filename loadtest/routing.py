"""The `routing` command."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path
from random import Random
from statistics import fmean
from time import perf_counter
from typing import Annotated

import uvloop
from cyclopts.types import PositiveFloat

from loadtest import alternatives
from loadtest.alternatives import Route, number
from loadtest.machine import SetupError, claim_machine
from loadtest.model import Tenant, generate_tenant
from loadtest.options import OUT, Several, chosen
from loadtest.report import Row, print_table, write_json
from loadtest.resolver import resolver
from loadtest.store import bench_redis, load
from loadtest.workloads import WORKLOADS

BATCH = 100

METHODS: dict[str, Callable[[Tenant, Sequence[str], str], AbstractAsyncContextManager[Route]]] = {
    "sql": alternatives.sql_join,
    "sets": alternatives.redis_sets,
    "getbit": alternatives.getbit_loop,
    "uncached": partial(resolver, 0),
    "cached": partial(resolver, BATCH),
}


def routing(
    *,
    users: Annotated[tuple[int, ...], Several] = (100_000, 1_000_000),
    methods: Annotated[tuple[str, ...], Several] = ("all",),
    seconds: PositiveFloat = 1,
    seed: int = 1,
    out: Path = OUT,
) -> None:
    """Times finding a team's online readers: with SQL, Redis sets, a Lua loop, and the gateway's resolver.

    Parameters
    ----------
    users
        The sizes of the tenant, which is otherwise the standard one.
    methods
        sql, sets, getbit, uncached, cached, or all.
    seconds
        How long each figure is measured.
    seed
        Seeds the tenant.
    out
        The directory for routing.json.
    """
    methods = chosen("method", methods, list(METHODS))
    standard = WORKLOADS["standard"]
    if min(users) < standard.sockets:
        raise SetupError(f"A tenant needs at least its {standard.sockets} online users, not {min(users)}.")
    out.mkdir(parents=True, exist_ok=True)

    async def measure() -> list[Row]:
        tenants = (generate_tenant(replace(standard, users=size), 0, Random(seed)) for size in users)
        return [row for tenant in tenants async for row in _measure(tenant, methods, seconds)]

    with claim_machine():
        rows = uvloop.run(measure())
    print_table("Routing, per message", rows)
    write_json(out / "routing.json", options={"seconds": seconds, "seed": seed}, routing=rows)


async def _measure(tenant: Tenant, methods: Sequence[str], seconds: float) -> AsyncIterator[Row]:
    stride = len(tenant.grants) // BATCH
    teams = list(tenant.grants)[stride // 2 :: stride]  # evenly over the sizes
    Random(0).shuffle(teams)
    online = set(tenant.online)
    owed = {team: sorted(map(number, tenant.readers(team) & online)) for team in teams}
    with bench_redis() as url:
        if {"cached", "uncached"} & set(methods):
            await load(url, [tenant])
        for method in methods:
            slow = method == "getbit"  # a whole batch would block Redis for a minute
            async with METHODS[method](tenant, teams, url) as route:
                trial = teams[:2] if slow else teams
                if [sorted(map(int, found)) for found in await route(trial)] != [owed[team] for team in trial]:
                    raise SetupError(f"The method {method} found the wrong recipients.")
                yield {
                    "method": method,
                    "users": len(tenant.online) + len(tenant.offline),
                    "recipients": fmean(map(len, owed.values())),
                    "µs singly": await _microseconds(route, [[team] for team in teams], seconds),
                    f"µs in batches of {BATCH}": None if slow else await _microseconds(route, [teams], seconds),
                }


async def _microseconds(route: Route, batches: list[list[str]], seconds: float) -> float:
    start, messages, turns = perf_counter(), 0, cycle(batches)
    while not messages or perf_counter() - start < seconds:
        messages += len(await route(next(turns)))
    return (perf_counter() - start) / messages * 1e6
