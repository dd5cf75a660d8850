"""The `cost` command."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import astuple
from pathlib import Path
from statistics import median

from cyclopts.types import PositiveFloat, PositiveInt

from loadtest.cost.checkout import HERE, trial_on
from loadtest.cost.trials import CALLS, TRIALS, Options, Sample
from loadtest.measuring.machine import claim_machine
from loadtest.measuring.tables import Row, print_table, write_json
from loadtest.options import OUT, chosen


def cost(
    *trials: str,
    against: Path | None = None,
    tenants: PositiveInt = 300,
    callers: PositiveInt = 1,
    rate: PositiveFloat | None = None,
    rounds: PositiveInt = 6,
    seconds: PositiveFloat = 1,
    out: Path = OUT,
) -> None:
    """Measures what a call or a delivery costs the node and Redis, beside another checkout.

    Each checkout runs its own node, SDK and Redis under this checkout's load. They take turns, so that a slow spell of
    the machine meets them alike. Figures include work that a node puts off until after its turn, and Redis's commands
    include those inside scripts.

    `send` is a client's durable send with an id, and like `typing` includes the deliveries to a team of five. `publish`
    and `http` are a backend's single message to a team without sockets. `connect` and `close` are of a user's only
    socket, in a tenant that another socket keeps open. A workload's figures are for one delivery, but in chat for a
    send with all that goes with it.

    Parameters
    ----------
    trials
        The calls send, typing, publish, http, connect and close, which are the default, or any workload.
    against
        Another checkout, with its own .venv, to measure in turns with this one.
    tenants
        That make calls.
    callers
        Calls in flight in each tenant. With one, nothing of a tenant's can be batched.
    rate
        Messages a second in a workload: 400, or 1,000 in chat. Keep the node below a full core: a busy one batches,
        and then any version seems to cost the same.
    rounds
        How many steps each checkout takes.
    seconds
        The length of a step.
    out
        The directory for cost.json.
    """
    options = Options(seconds, rate, tenants, callers)
    checkouts = {"this": HERE} | ({"other": against.resolve()} if against else {})
    names = chosen("trial", trials or [*CALLS], [*TRIALS])
    rows = [row for name in names for row in _rows(name, _take_turns(name, checkouts, options, rounds))]
    used = [column for column in rows[0] if any(row[column] for row in rows)]
    print_table("For each call, send in chat, or delivery", [{column: row[column] for column in used} for row in rows])
    write_json(out / "cost.json", options=options, against=against and str(against), rows=rows)


def _take_turns(name: str, checkouts: dict[str, Path], options: Options, rounds: int) -> dict[str, list[Sample]]:
    """All stay set up and take short turns, so that a slow spell of the machine meets them alike."""
    samples: dict[str, list[Sample]] = {label: [] for label in checkouts}
    with ExitStack() as stack:
        cores = stack.enter_context(claim_machine())
        order = [
            (label, stack.enter_context(trial_on(path, name, cores, options))) for label, path in checkouts.items()
        ]
        for _ in range(1 + rounds):
            for label, step in order:
                samples[label].append(step())
            order.reverse()
    return {label: steps[1:] for label, steps in samples.items()}  # the first is a warm-up


def _rows(name: str, samples: dict[str, list[Sample]]) -> Iterator[Row]:
    figures = {label: _figures(steps) for label, steps in samples.items()}
    if other := figures.get("other"):
        figures["this / other"] = {key: ours / other[key] if other[key] else 0 for key, ours in figures["this"].items()}
    for label, columns in figures.items():
        yield {"of": name, "checkout": label, **{column: value or None for column, value in columns.items()}}


def _figures(steps: list[Sample]) -> dict[str, float]:
    """Of the totals, because a median would hide work that is done only every few seconds."""
    total = Sample(*map(sum, zip(*map(astuple, steps), strict=True)))
    return {
        "per second": total.count / total.seconds,
        "node µs": 1e6 * total.node / total.count,
        "Redis µs": 1e6 * total.redis / total.count,
        "Redis commands": total.commands / total.count,
        "caller µs": 1e6 * total.caller / total.count,
        "a node core's /s": total.node and total.count / total.node,
        "a Redis core's /s": total.redis and total.count / total.redis,
        "node cores": total.node / total.seconds,
        "p99 ms": median(step.p99_ms for step in steps),
        "KiB per idle socket": steps[0].bytes_per_socket / 1024,
    }
