"""How soon each tenant delivers again after it gets a new primary."""

from collections.abc import Iterator
from math import inf

from loadtest.chaos.checker.verdict import Verdict, Violation
from loadtest.chaos.history import History, Record

TARGET_SECONDS = 5
WITNESS_SECONDS = 6
"""How long a new primary waits for a node that is down."""


def check_recoveries(record: Record, verdict: Verdict) -> None:
    for history in record.histories:
        # Where a `disconnect` may be lost, so may the clients' tokens, which keeps them away for longer.
        for fault, since, seconds in () if history.disconnects else _recoveries(record, history):
            node_was_down = any(
                incident.nodes and since - WITNESS_SECONDS < incident.ended and incident.began < since + seconds
                for incident in record.incidents
            )
            verdict.recoveries[fault + ", with a node down" * node_was_down].append(seconds)
            if seconds > TARGET_SECONDS + WITNESS_SECONDS * node_was_down:
                verdict.report(Violation.SLOW, f"{history.tenant} at {since:.3f}: {seconds:.1f} s after {fault}")


def _recoveries(record: Record, history: History) -> Iterator[tuple[str, float, float]]:
    """Each handover, with the time until the first arrival of a message that was published after it."""
    arrivals = sorted(
        (time, message.step)
        for transcript in history.transcripts
        for visit in transcript.visits
        for time, frame in visit.frames
        if (message := history.message_in(frame)) and not message.sender
    )
    for fault, tenants, since in record.handovers:
        if history.tenant in tenants:
            last = _last_step_before(history, since)
            yield fault, since, next((time for time, step in arrivals if step > last), inf) - since


def _last_step_before(history: History, handover: float) -> int:
    """An old primary that stays up takes messages for a while. Those do not show that the new one delivers."""
    step = history.step_at(handover)
    return next((loss.noticed for loss in history.losses if loss.survived <= step <= loss.noticed), step)
