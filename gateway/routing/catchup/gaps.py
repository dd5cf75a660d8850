"""The `gap` frames, counted as they are made."""

from collections.abc import Iterable

from gateway.protocol import frames
from gateway.protocol.cursors import Cursor
from gateway.protocol.frames import Payload
from gateway.routing import metrics


def gap(reason: frames.GapReason, cursor: Cursor | str) -> Payload:
    metrics.GAPS.labels(reason).inc()
    return frames.gap(reason, str(cursor))


def team_gap(reason: frames.GapReason, teams: Iterable[str]) -> Payload:
    metrics.GAPS.labels(reason).inc()
    return frames.team_gap(reason, teams)
