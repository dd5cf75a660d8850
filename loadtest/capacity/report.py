"""Prints and saves what the rounds found."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from statistics import median

from rich.console import Console

from loadtest.capacity.rounds import Round
from loadtest.generator.bench import Step
from loadtest.generator.check import Faults
from loadtest.generator.workloads import Workload
from loadtest.measuring.tables import Row, print_table, write_json


def progress(result: Round, step: Step) -> None:
    notes = [f"{count:,} {fault}" for fault, count in vars(step.faults).items() if count]
    notes += [f"spoiled: {step.usage.steal:.0%} steal, {step.usage.strangers:.0%} other programs"] * step.spoiled
    notes += ["generator at its limit"] * step.generator_limited
    Console(stderr=True, soft_wrap=True).print(
        f"{result.workload} {result.server}: {step.messages_per_second:,.0f} messages/s,",
        f"{step.deliveries_per_second:,.0f} deliveries/s, p50 {step.p50_ms:.1f} ms, p99 {step.p99_ms:.1f} ms,",
        f"growth {step.growth:+.0%}, CPU {step.usage.server_busy:.0%} server {step.usage.generator_busy:.0%} generator",
        *(f"({note})" for note in notes),
    )


def by_contest(results: Iterable[Round]) -> dict[tuple[str, str], list[Round]]:
    groups = defaultdict(list)
    for result in results:
        groups[result.workload, result.server].append(result)
    return groups


def _throughput(results: Sequence[Round]) -> list[Row]:
    rows = [row for rounds in by_contest(results).values() for row in _throughput_rows(rounds)]
    ours = {(row["workload"], row["budget ms"]): row["messages/s"] for row in rows if row["server"] == "gateway"}
    for row in rows:
        mine, theirs = ours.get((row["workload"], row["budget ms"])), row["messages/s"]
        comparable = row["budget ms"] and row["server"] != "gateway"
        row["gateway ratio"] = float(mine) / float(theirs) if comparable and mine is not None and theirs else None
    return rows


def _throughput_rows(rounds: Sequence[Round]) -> Iterator[Row]:
    """Medians over the rounds. One that never met the budget counts as a capacity of zero."""
    for budget_ms in rounds[0].budgets_ms or [0]:
        best = [result.capacity(budget_ms) if budget_ms else result.steps[0] for result in rounds]
        rates = [step.deliveries_per_second if step else 0 for step in best]
        steps = [step for step in best if step]
        limited = [r.generator_limited(budget_ms) if budget_ms else r.steps[0].generator_limited for r in rounds]
        yield {
            "workload": rounds[0].workload,
            "server": rounds[0].server,
            "budget ms": budget_ms or None,
            "deliveries/s": median(rates),
            "spread": (max(rates) - min(rates)) / median(rates) if median(rates) else None,
            "messages/s": median(step.messages_per_second if step else 0 for step in best),
            "p50 ms": _median(step.p50_ms for step in steps),
            "p99 ms": _median(step.p99_ms for step in steps),
            "server CPU": _median(step.usage.server_busy for step in steps),
            "generator CPU": _median(step.usage.generator_busy for step in steps),
            "steal": max((step.usage.steal for step in steps), default=None),
            "spoiled steps": sum(step.spoiled for result in rounds for step in result.steps),
            "generator limited": f"{sum(limited)} of {len(rounds)}",
        }


def _sockets(results: Sequence[Round]) -> Iterator[Row]:
    for (workload, server), rounds in by_contest(results).items():
        starts = [result.connected for result in rounds if result.connected]
        yield {
            "workload": workload,
            "server": server,
            "KiB per idle socket": median(start.bytes_per_socket for start in starts) / 1024,
            "connects/s": median(start.connects_per_second for start in starts),
            "server CPU": median(start.usage.server_busy for start in starts),
            "generator CPU": median(start.usage.generator_busy for start in starts),
        }


def _ranges(throughput: list[Row], sockets: list[Row]) -> Iterator[Row]:
    """The gateway's figure over each peer's, through all workloads and sizes."""
    ours, ratios = {row["workload"]: row for row in sockets if row["server"] == "gateway"}, defaultdict(list)
    for row in throughput:
        if row["gateway ratio"] is not None:
            ratios[row["server"], f"deliveries/s within {row['budget ms']} ms"].append(float(row["gateway ratio"]))
    for row, of in product(sockets, ("connects/s", "KiB per idle socket")):
        if row["server"] != "gateway" and row["workload"] in ours and row[of]:
            ratios[row["server"], of].append(float(ours[row["workload"]][of] or 0) / float(row[of] or 0))
    for (server, of), each in ratios.items():
        yield {"gateway over": server, "in": of, "lowest": min(each), "median": median(each), "highest": max(each)}


def _faults(results: Sequence[Round]) -> Iterator[Row]:
    for (workload, server), rounds in by_contest(results).items():
        steps = [step for result in rounds for step in result.steps]
        totals = {fault: sum(getattr(step.faults, fault) for step in steps) for fault in vars(Faults())}
        yield {"workload": workload, "server": server, "delivered": sum(step.delivered for step in steps), **totals}


def _median(values: Iterable[float]) -> float | None:
    return median(known) if (known := list(values)) else None


def summary(results: Sequence[Round]) -> dict[str, list[Row]]:
    throughput, sockets = _throughput(results), [*_sockets(results)]
    ranges = [*_ranges(throughput, sockets)]
    return {"throughput": throughput, "sockets": sockets, "faults": [*_faults(results)], "ranges": ranges}


def show(results: Sequence[Round]) -> None:
    for title, rows in summary(results).items():
        print_table(title.capitalize(), rows)


def save(path: Path, results: Sequence[Round], workloads: Mapping[str, Workload], **options: float) -> None:
    write_json(path, options=options, workloads=workloads, **summary(results), rounds=results)
