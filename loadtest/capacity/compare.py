"""The `compare` command."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from cyclopts.types import NonNegativeInt, PositiveFloat, PositiveInt

from loadtest.capacity import report
from loadtest.capacity.plot import plot
from loadtest.capacity.rounds import Round, Runner
from loadtest.generator.bench import helper_processes
from loadtest.generator.model import Model
from loadtest.generator.servers import SERVERS, Gateway, load
from loadtest.generator.stage import bench_redis
from loadtest.generator.workloads import WORKLOADS, Workload
from loadtest.measuring.machine import SetupError, claim_machine
from loadtest.options import OUT, Several, chosen


def compare(
    *,
    servers: Annotated[tuple[str, ...], Several] = ("gateway", "bun"),
    workloads: Annotated[tuple[str, ...], Several] = ("standard",),
    sockets: Annotated[tuple[int, ...], Several] = (),
    rounds: PositiveInt = 3,
    seconds: PositiveFloat = 3,
    budgets: Annotated[tuple[int, ...], Several] = (),
    rate: PositiveFloat | None = None,
    repeats: NonNegativeInt = 2,
    seed: int = 1,
    out: Path = OUT,
) -> int:
    """Runs the same workloads against the gateway and its peers. Fails if the gateway misdelivers.

    The search ends when a passing and a failing rate are within 5%, or 10% for budgets under 1 s, so a capacity may
    read that much too low. The backlog counts as growing if, over the last two thirds of a step, latency rises as it
    does when 5% more is offered than served. So short steps can let a rate up to 5% too high pass; --rate with a long
    --seconds confirms one.

    Each server starts afresh for each round, warms up for a second, and their order alternates. Spread is the rounds'
    range over their median. A step is spoiled if the hypervisor stole over 3% of either core, or other programs used
    over 10% of one. During a search a process of idle priority spins on each core, because a virtual core that sleeps
    wakes late.

    The generator was the limit if, in the step that failed just above capacity, its core was over 90% busy, or the
    publisher ran late by over 10 ms and half of the p99. The capacity is then a lower bound.

    Connects/s is the rate of complete handshakes, 256 at a time, up to the welcome or its like. Memory per idle socket
    is the growth of the server's resident set while they connect, without the kernel's buffers.

    Peers skip the workloads that need a log, access or flags. Bun and Nchan would repeat messages in overlap, and skip
    it too.

    Parameters
    ----------
    servers
        gateway, gateway-sse, bun, socketio, python-socketio, nchan, or all.
    workloads
        standard, small, overlap, durable, churn, uncached, narrowed, direct, large, everyone, tenants, chat, even,
        steep, quiet, tiny, or all.
    sockets
        Run each workload with each of these numbers of sockets, instead of its own.
    rounds
        How often each server takes its turn.
    seconds
        The length of a step.
    budgets
        The p99 latencies, in ms, within which to find capacity, instead of the workload's own.
    rate
        Offer this many messages a second, instead of searching for capacity.
    repeats
        How often to repeat a step that CPU steal or another program spoiled.
    seed
        Seeds the tenants and the messages.
    out
        The directory for results.json and the plots.
    """
    servers = chosen("server", servers, list(SERVERS))
    plans = {
        f"{name}-{size}" if size else name: WORKLOADS[name].with_sockets(size) if size else WORKLOADS[name]
        for name in chosen("workload", workloads, list(WORKLOADS))
        for size in sockets or [0]
    }
    results: list[Round] = []
    for name, workload in plans.items():
        if budgets:
            workload = replace(workload, budgets_ms=tuple(sorted(budgets, reverse=True)), rate=None)
        plans[name] = workload = replace(workload, rate=rate or workload.rate)
        # The same workload at another size tells best where to begin the search.
        earlier = {each.server: each for each in results if each.workload.split("-")[0] == name.split("-")[0]}
        for result in _measure(name, workload, servers, earlier, rounds, seconds, repeats, seed):
            results.append(result)
            report.save(out / "results.json", results, plans, seconds=seconds, seed=seed)
    if not results:
        raise SetupError("None of these servers can run these workloads.")
    report.show(results)
    for name in {result.workload for result in results}:
        plot([result for result in results if result.workload == name], out / f"latency-{name}.png")
    return int(any(map(_misdelivered, results)))


def _measure(
    name: str,
    workload: Workload,
    servers: Sequence[str],
    latest: dict[str, Round],
    rounds: int,
    seconds: float,
    repeats: int,
    seed: int,
) -> Iterator[Round]:
    order = [server for server in servers if SERVERS[server].supports(workload)]
    if not order:
        return
    machine = claim_machine(workload.tenants * (workload.sockets + 1), keep_awake=not workload.rate)
    with machine as cores, bench_redis() as redis, helper_processes() as pool:
        model = Model(workload, seed)
        if any(issubclass(SERVERS[server], Gateway) for server in order):
            load(redis.url, model.tenants)
        runner = Runner(name, model, redis.url, cores, pool, seconds, repeats, report.progress)
        for _ in range(rounds):
            for server in order:
                latest[server] = runner.run(server, latest.get(server))
                yield latest[server]
            order.reverse()


def _misdelivered(result: Round) -> bool:
    """An overloaded gateway may drop sockets, and their messages with them. Nothing else is excused."""
    return issubclass(SERVERS[result.server], Gateway) and any(
        faults.duplicated or faults.wrong or faults.reordered or faults.surplus or (faults.lost and not faults.dropped)
        for faults in (step.faults for step in result.steps)
    )
