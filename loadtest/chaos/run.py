"""One run: traffic, faults, calm, and the verdict."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from random import Random
from time import monotonic

from gateway import Backend
from loadtest.chaos.checker.tenant import check
from loadtest.chaos.checker.verdict import Verdict, Violation
from loadtest.chaos.faults import Deployment, Fault, Target
from loadtest.chaos.history import Incident, Record
from loadtest.chaos.nodes import LINK_TIMEOUT, Nodes
from loadtest.chaos.traffic import LOG_MESSAGES, Stuck, Traffic
from loadtest.harness.gateway_process import COMMAND
from loadtest.options import chosen

SETTLE_EVERY = 8
PAUSES = (0, 0.3, 1, 3)
"""Seconds before a fault. The longest outlasts the checker's grace, so that some faults stand alone."""
STALL = "stall of the machine"


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    record: Record
    logs: list[str]


async def run(
    deployment: Deployment,
    faults: int,
    seed: int,
    *,
    only: Sequence[str] = (),
    calm_steps: int = 20,
    lost_steps: int = 0,
    pauses: Sequence[float] = PAUSES,
    settles: bool = True,
    command: Sequence[str] = COMMAND,
    announce: Callable[[str], object] = str,
) -> Outcome:
    """`only` narrows the faults by name, and `command` is the program that is run as `gateway`.

    Between two faults each writer takes at least `calm_steps`, and a crash of Redis alone loses at least
    `lost_steps`. Without `settles`, the run ends in mid-traffic.
    """
    random, verdict = Random(seed), Verdict()
    record = Record(len(deployment.node_urls), deployment.appendonly, deployment.has_replicas, deployment.handovers)
    names = chosen("fault", only, [fault.name for fault in deployment.faults])
    plan = [*_plan([fault for fault in deployment.faults if fault.name in names], faults, random)]

    async def calm() -> None:
        await asyncio.gather(*(tenant.progress(calm_steps) for tenant in traffic), asyncio.sleep(random.choice(pauses)))

    async def settle() -> None:
        for trouble in await asyncio.gather(*(tenant.settle() for tenant in traffic), return_exceptions=True):
            if trouble:
                raise trouble

    async def inject(fault: Fault, delay: float, target: Target) -> None:
        await asyncio.sleep(delay)
        announce(fault.name)
        struck = frozenset({"node": [target.node], "everything": nodes.numbers}.get(fault.strikes, ()))
        strikes_redis = fault.strikes in ("redis", "everything")
        incident = Incident(
            fault.name, monotonic(), nodes=struck, strikes_redis=strikes_redis, keeps_data=fault.keeps_data
        )
        record.incidents.append(incident)
        await fault.inject(target)
        incident.ended = monotonic()

    async def write_more() -> None:
        await asyncio.gather(*(tenant.progress(lost_steps) for tenant in traffic))

    def draw_target() -> Target:
        node, tenant = random.choice(nodes.numbers), random.choice(traffic)
        return Target(Random(random.random()), nodes, node, tenant.without_sockets, write_more)

    with closing(Nodes(deployment.node_urls, command)) as nodes:
        await nodes.start_all()
        async with Backend(deployment.backend_url, timeout=LINK_TIMEOUT) as backend, asyncio.TaskGroup() as tasks:
            watching = tasks.create_task(_note_stalls(record))
            traffic = [Traffic(backend, tenant, nodes.ports, seed, tasks) for tenant in LOG_MESSAGES]
            record.histories = [tenant.history for tenant in traffic]
            try:
                await asyncio.gather(*(tenant.start() for tenant in traffic))
                await calm()
                for number, together in enumerate(plan, 1):
                    delays = [0, random.uniform(0, 2 * LINK_TIMEOUT)]
                    await asyncio.gather(*map(inject, together, delays, [draw_target(), draw_target()]))
                    await calm()
                    if number % SETTLE_EVERY == 0 and number < len(plan):
                        await settle()
                        for tenant in traffic:
                            tenant.go_on()
                if settles:
                    await settle()
            except Stuck as trouble:
                verdict.report(Violation.UNHEALED, str(trouble))
            watching.cancel()
            for tenant in traffic:
                tenant.close()
    verdict.report(Violation.CRASHED, *nodes.crashes)
    check(record, verdict)
    return Outcome(verdict, record, nodes.logs)


def _plan(faults: Sequence[Fault], count: int, random: Random) -> Iterator[list[Fault]]:
    """Deals from shuffled decks, so that even a short run has every kind. A node's fault may coincide with another."""
    dealt = [fault for _ in range(0, count, len(faults)) for fault in random.sample(faults, len(faults))][:count]
    while dealt:
        strikes = {fault.strikes for fault in dealt[-2:]}
        coincide = strikes in ({"node", "redis"}, {"node", "backend"}) and random.random() < 0.7
        yield [dealt.pop() for _ in range(1 + coincide)]


async def _note_stalls(record: Record) -> None:
    """Records each stall of this process as an incident, since on so busy a machine the nodes' links time out too."""
    while True:
        began = monotonic()
        await asyncio.sleep(0.05)
        if monotonic() - began > LINK_TIMEOUT / 2:
            record.incidents.append(Incident(STALL, began, monotonic(), frozenset(range(record.nodes))))
