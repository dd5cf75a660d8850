"""The `soak` command."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal

import psutil
import uvloop
from anyio.from_thread import start_blocking_portal
from cyclopts.types import PositiveFloat, PositiveInt

from loadtest.generator.bench import helper_processes
from loadtest.generator.servers import Gateway
from loadtest.generator.stage import staged
from loadtest.generator.workloads import WORKLOADS
from loadtest.harness.local_redis.server import wait_until
from loadtest.measuring.meter import resident_bytes
from loadtest.measuring.tables import Row, print_table, write_json
from loadtest.options import OUT
from loadtest.soak.application import Application, run_application
from loadtest.soak.features import FEATURES
from loadtest.soak.residents import AMPLE_QUOTA, TENANT
from loadtest.soak.tally import Tally
from loadtest.soak.visits import Visits

STEP_SECONDS = 10
FEWEST_STEPS = 8
ROUNDS_PER_SECOND = 4
TOLERANCE = 0.03
NOISE = 3  # MiB, descriptors, connections, keys or tasks
EXPIRING = "expiring keys"  # some last 15 minutes, so they may rise for most of a run and fail nothing


def soak(
    *,
    minutes: PositiveFloat = 20,
    workload: Literal["standard", "tiny"] = "standard",
    rate: PositiveFloat = 200,
    visits: PositiveInt = 100,
    seed: int = 1,
    out: Path = OUT,
) -> int:
    """Runs one node, with every feature on, under checked load and churn. Fails at a fault, or at lasting growth.

    Beside the checked tenant, short visits to 50 small tenants make every kind of request on both transports, and half
    of them end abruptly. One tenant follows PostgreSQL, and its access, approvals and events must equal a model's.
    So must its items, streamed answers, flags, retractions, erasings, visitors and quota. Every tenant's events must be
    posted once and in order.

    Every 10 s it samples the memory and descriptors of the node, the follower and the webhook process, the node's
    tasks, the outbox's size, and Redis's connections and lasting keys. The lowest sample of each in the last quarter
    must be within 3%, or 3 units, of that in the second.

    Parameters
    ----------
    minutes
        How long the load lasts.
    workload
        Whose tenant and clients stay throughout.
    rate
        Durable messages a second to those clients.
    visits
        Connects a second: so many to that tenant, and so many again to small ones.
    seed
        Seeds the tenant, the messages and the churn.
    out
        The directory for soak.json, which has every sample.
    """
    shape = replace(WORKLOADS[workload], durable=True, changes_per_second=20, reconnects_per_second=visits)
    steps = max(FEWEST_STEPS, round(minutes * 60 / STEP_SECONDS))
    seconds = minutes * 60 / steps
    samples: list[dict[str, float]] = []
    tally = Tally()
    with staged(shape, seed) as stage:
        stack, cores, url, store = stage.stack, stage.cores, stage.redis.url, stage.redis.client
        portal = stack.enter_context(start_blocking_portal(backend_options={"use_uvloop": True}))
        application = stack.enter_context(portal.wrap_async_context_manager(run_application(url, cores, tally, seed)))
        server = stage.node("--approve-url", application.approvals.url, "--public-prefix", "public:")
        small = Visits(url, server.port, server.secret, visits)
        uvloop.run(small.prepare())
        for name in TENANT, *(plan.name for plan in stage.model.tenants):
            stage.backend.tenant(name).set_quota(**AMPLE_QUOTA)
        others, bench = stack.enter_context(helper_processes()), stage.bench(server)
        uvloop.run(small.visit_each_tenant())
        residents = application.residents.connected(server.port, server.secret)
        staying = shape.sockets + stack.enter_context(portal.wrap_async_context_manager(residents))
        for number in range(steps):
            visiting = others.submit(small.run, seconds, seed * steps + number)
            residing = portal.start_task_soon(application.residents.run, seconds, ROUNDS_PER_SECOND, FEATURES)
            step = bench.step(rate, seconds)
            visited = visiting.result()
            residing.result()
            tally.add(visited)
            tally.add(Tally(Counter(deliveries=step.delivered), Counter(asdict(step.faults))))
            _await_departures(server, staying)
            samples.append(_sample(server, bench.process, store, application))
            figures = (f"{value:,.0f} {name}" for name, value in samples[-1].items())
            print(f"{number + 1}/{steps}", *figures, f"{tally.faults.total():,} faults", sep="  ", flush=True)
        portal.call(application.await_events, store)
        tally.fail("an approval failed", int(server.metric("gateway_approvals", outcome="failed")))

    trends = [trend(name, [sample[name] for sample in samples]) for name in samples[0]]
    print_table("Lowest samples", trends)
    print_table("Checked", [{**tally.checked}])
    print_table(
        "Faults", [{"cause": cause, "count": count} for cause, count in tally.faults.most_common() or [("none", 0)]]
    )
    write_json(out / "soak.json", trends=trends, checked=tally.checked, faults=tally.faults, samples=samples)
    growing = {row["of"] for row in trends if row["levels off"] == "no"} - {EXPIRING}
    return int(bool(tally.faults or growing))


def trend(name: str, values: Sequence[float]) -> Row:
    """The first quarter is the warm-up, so the last is held against the second. A leak raises the floor."""
    quarter = len(values) // 4
    second, last = min(values[quarter : 2 * quarter]), min(values[-quarter:])
    is_level = last - second <= max(TOLERANCE * second, NOISE)
    return {"of": name, "second quarter": second, "last quarter": last, "levels off": "yes" if is_level else "no"}


def _await_departures(server: Gateway, staying: int) -> None:
    """So that a sample shows what visits leave behind, and not how many are still ending."""
    wait_until(
        lambda: (server.metric("gateway_sockets"), server.metric("gateway_tenants")) == (staying, 2),
        "the visits to end",
    )


def _sample(server: Gateway, node: psutil.Process, store: Any, application: Application) -> dict[str, float]:
    """Pooled connections to the backend are not counted as descriptors: they are bounded, and come and go."""
    keys, figures = store.info("keyspace")["db0"], dict[str, float]()
    for name, process, pooled in (
        ("node", node, application.approvals.connections),
        ("webhooks", application.webhooks, application.hook.connections),
        ("follower", application.follower, int),
    ):
        figures |= {f"{name} MiB": resident_bytes(process) / 2**20, f"{name} descriptors": process.num_fds() - pooled()}
    return figures | {
        "tasks": server.metric("gateway_tasks"),
        "Redis connections": len(store.client_list()),
        "outbox MiB": application.outbox_bytes() / 2**20,
        "lasting keys": keys["keys"] - keys["expires"],
        EXPIRING: keys["expires"],
    }
