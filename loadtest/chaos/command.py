"""The `chaos` command."""

import pickle
import sys
from collections import Counter
from pathlib import Path
from statistics import median
from typing import Annotated, Literal

import uvloop
from rich.console import Console

from loadtest.chaos.checker.verdict import Count, Violation
from loadtest.chaos.failovers import cluster, sentinel
from loadtest.chaos.run import run
from loadtest.chaos.single import single
from loadtest.measuring.tables import Row, print_table
from loadtest.options import Several

DEPLOYMENTS = {"single": single, "sentinel": sentinel, "cluster": cluster}
EXAMPLES = 5


def chaos(
    *,
    faults: int = 100,
    seed: int = 1,
    deployment: Literal["single", "sentinel", "cluster"] = "single",
    appendonly: bool = False,
    only: Annotated[tuple[str, ...], Several] = (),
    keep: Path | None = None,
) -> None:
    """Break two nodes and their Redis under traffic, and check what every client received.

    Three tenants get durable, live-only and raw messages, clients' sends, and constant changes of access. Bare clients
    keep leaving and resuming, on either node and transport. Each tenant's backend makes one call at a time and notes
    its number in Redis, which gives every message its place among the changes, and shows what a fault lost.

    Nodes are killed, paused or drained, often during another fault. With a single Redis, links are cut, stalled or
    delayed, and Redis is restarted, emptied, flushed, crashed back to a snapshot or restored from a backup. On Sentinel
    and Cluster a primary is killed, frozen, deposed, or restarted with old data during its own failover. On Sentinel it
    is also cut off, and on Cluster a slot moves.

    A link gap excuses no durable message. A duplicate or reordering is excused only if the message was published around
    a loss and comes behind a gap. At each live message, what the socket has been told must equal its user's access.
    While Redis lacks a removal that had returned, no team message may be accepted. A gap, dropped socket or stale
    tenant needs a recorded cause, and a fault stops being one 2 s after the nodes deliver again. A new primary must
    deliver within 5 s, or 11 s with a node down. Whenever the traffic stops, clients must catch up, and presence and
    items must become true. At each change of an item, its observers must have access, and just what Redis then had.

    Parameters
    ----------
    seed
        Fixes the faults and the traffic, though not how they interleave.
    deployment
        The shape of Redis.
    appendonly
        Give Redis an append-only file.
    only
        Use just the faults with these names, as the report gives them.
    keep
        A file in which to pickle the whole outcome, with every frame and the nodes' logs.
    """
    console = Console(markup=False, highlight=False, log_path=False)
    with DEPLOYMENTS[deployment](appendonly) as redis:
        outcome = uvloop.run(run(redis, faults, seed, only=only, announce=console.log))
    if keep:
        keep.write_bytes(pickle.dumps(outcome))

    verdict = outcome.verdict
    counts: dict[str, int] = {
        **dict(sorted(Counter(incident.name for incident in outcome.record.incidents).items())),
        **{str(kind): verdict.counts[kind] for kind in Count},
        **{str(kind): len(verdict.violations.get(kind, ())) for kind in Violation},
    }
    print_table(f"Seed {seed}, {deployment}", [{"of": name, "count": count} for name, count in counts.items()])
    recoveries: list[Row] = [
        {"fault": name, "tenants": len(seconds), "median s": median(seconds), "longest s": max(seconds)}
        for name, seconds in sorted(verdict.recoveries.items())
    ]
    print_table("From a new primary to delivery", recoveries)
    for kind, found in verdict.violations.items():
        console.print(f"{kind}:", *found[:EXAMPLES], sep="\n  ", soft_wrap=True)
    sys.exit(bool(verdict.violations))
