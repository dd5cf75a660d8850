"""The `interfaces` command."""

import gc
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import uvloop
from cyclopts.types import PositiveFloat

from loadtest.generator.stage import Stage, staged
from loadtest.generator.workloads import WORKLOADS
from loadtest.interfaces import cases
from loadtest.interfaces.features import FEATURES
from loadtest.interfaces.scene import Call, Scene
from loadtest.interfaces.stalls import stalls
from loadtest.interfaces.withdrawal import withdrawal
from loadtest.measuring.machine import require
from loadtest.measuring.tables import Row, print_table, write_json
from loadtest.options import OUT, Several, chosen

_FEWEST_USERS = 2000
PARTS = FEATURES | {"sdk": cases.sdk, "http": cases.http, "cli": cases.commands, "client": cases.client}
_WITH_OWN_ROWS = {"stalls": stalls, "withdrawal": withdrawal}


def interfaces(
    *parts: str,
    users: Annotated[tuple[int, ...], Several] = (100_000, 1_000_000),
    seconds: PositiveFloat = 0.2,
    out: Path = OUT,
) -> None:
    """Times each feature and operation through each interface, at two sizes, and delivery beside large HTTP calls.

    It times one operation at a time, with the CPU time of the caller, the node and Redis. A feature is timed until its
    effect arrives.

    Parameters
    ----------
    parts
        features, or one such as sends; every operation of sdk, http, cli or client; stalls; withdrawal, which
        retracts with an empty and a full log, and erases a user. By default all.
    users
        The sizes of the tenant. A list of users in a request holds a thousandth of that, and a batch a hundredth.
    seconds
        How long each operation is repeated.
    out
        The directory for interfaces.json.
    """
    named = [name for part in parts for name in (FEATURES if part == "features" else [part])]
    parts, tables = chosen("part", named, [*PARTS, *_WITH_OWN_ROWS]), defaultdict[str, list[Row]](list)
    require(min(users) >= _FEWEST_USERS, f"A tenant needs at least {_FEWEST_USERS} users, not {min(users)}.")

    async def measure_all(stage: Stage, size: int) -> None:
        async with Scene(stage) as scene:
            await scene.open()
            gc.collect()
            gc.freeze()  # or the collector's walks over the model and the clients would count as the caller's time
            for part in parts:
                rows = await measure(scene, part)
                print_table(f"{part}, {size:,} users", rows)
                tables[part] += ({"users": size, **row} for row in rows)
            gc.unfreeze()

    async def measure(scene: Scene, part: str) -> list[Row]:
        if part in _WITH_OWN_ROWS:
            return [row async for row in _WITH_OWN_ROWS[part](scene, seconds)]
        return [
            await scene.measure(case._replace(through=case.through or part), seconds)
            async for each in PARTS[part](scene)
            for case in (await scene.cases(each) if isinstance(each, Call) else [each])
        ]

    for size in users:
        workload = replace(WORKLOADS["standard"], users=size, sockets=1000, team_sockets=10)
        with staged(workload, sockets=2 * size // 1000) as stage:
            uvloop.run(measure_all(stage, size))
    if of_features := [row for part in parts if part in FEATURES for row in tables[part]]:
        print_table(f"Median ms, with {' / '.join(f'{size:,}' for size in users)} users", _by_interface(of_features))
    growth = _growth([row for part in parts if part in PARTS for row in tables[part]])
    print_table("Whose CPU time per item grew most with the size", growth[:10])
    write_json(out / "interfaces.json", options={"seconds": seconds}, growth=growth, **tables)


def _by_interface(rows: list[Row]) -> list[Row]:
    cells = defaultdict[tuple[str, str], list[str]](list)
    for row in rows:
        cells[str(row["operation"]), str(row["through"])].append(f"{row['p50 ms']:.1f}")
    operations, ways = (dict.fromkeys(names) for names in zip(*cells, strict=True))
    return [{"operation": name, **{way: " / ".join(cells[name, way]) for way in ways}} for name in operations]


def _growth(rows: list[Row]) -> list[Row]:
    """From the first size to the last, the worst first. 1 is as fast as the job."""
    costs = defaultdict[tuple[str, str], list[float]](list)
    for row in rows:
        cpu = sum(float(value or 0) for column, value in row.items() if column.endswith("CPU ms"))
        costs[str(row["operation"]), str(row["through"])].append(cpu / float(row["items"] or 1))
    factors = sorted(((each[-1] / each[0], *key) for key, each in costs.items() if len(each) > 1), reverse=True)
    return [{"operation": name, "through": way, "factor": factor} for factor, name, way in factors]
