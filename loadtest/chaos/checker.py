"""Holds each client's frames against the history of its tenant."""

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from loadtest.chaos.history import History, Message, Transcript

WRONG, DUPLICATE, REORDERED, LOST = "wrong recipients", "duplicates", "reorderings", "unsignalled losses"
RECEIVED, OWED, ARRIVED = "deliveries checked", "deliveries owed", "owed and received"
EXCUSED, UNDONE = "owed and excused by a gap", "owed but rolled back"
REPEATED = "published again after a rollback"
REPLAYED = "replayed on a later socket after a reset"


@dataclass
class Verdict:
    counts: Counter[str] = field(default_factory=Counter)
    violations: dict[str, list[str]] = field(
        default_factory=lambda: {WRONG: [], DUPLICATE: [], REORDERED: [], LOST: []}
    )

    @property
    def broken(self) -> dict[str, list[str]]:
        return {kind: found for kind, found in self.violations.items() if found}


def check(history: History, verdict: Verdict) -> None:
    for transcript in history.transcripts:
        audit = _Audit(history, transcript, verdict)
        audit.check_received()
        audit.check_owed()
        audit.check_resets()


class _Audit:
    def __init__(self, history: History, transcript: Transcript, verdict: Verdict) -> None:
        self._history = history
        self._user = transcript.user
        self._frames = transcript.frames
        self._verdict = verdict
        self._arrivals: dict[int, float] = {}
        self._progress: list[tuple[int, float]] = []
        """Each arrival that went further than all before it."""
        self._welcomes = [time for time, frame in self._frames if frame["op"] == "welcome"]
        self._gaps = [time for time, frame in self._frames if frame["op"] == "gap"]
        self._reloads = [time for time, frame in self._frames if frame.get("reason") in ("reset", "expired")]

    def check_received(self) -> None:
        messages = self._history.messages
        on_socket = durable = -1
        for time, frame in self._frames:
            if frame["op"] == "welcome":
                on_socket = -1
            if frame["op"] != "message":
                continue
            self._verdict.counts[RECEIVED] += 1
            number = frame["data"]["number"]
            if number >= len(messages) or frame["data"] != (message := messages[number]).data:
                self._report(WRONG, frame)
                continue
            if not self._may_have(message, frame, time):
                self._report(WRONG, message)
            if number in self._arrivals:
                # The SDK's retry is recognised by a mark in Redis, which is lost with the first attempt.
                if any(loss.noticed == message.step for loss in self._history.losses):
                    self._verdict.counts[REPEATED] += 1
                # A node that is still on an old primary resets a new socket to a place that its client has passed.
                elif number > on_socket and all(
                    _any_between(times, self._arrivals[number], time) for times in (self._welcomes, self._reloads)
                ):
                    self._verdict.counts[REPLAYED] += 1
                    on_socket = number
                else:
                    self._report(DUPLICATE, message)
                continue
            self._arrivals[number] = time
            if message.acknowledged:  # any other may have reached Redis at any time
                if number < on_socket or (message.kind == "durable" and number < durable):
                    self._report(REORDERED, message)
                on_socket = max(on_socket, number)
                durable = max(durable, number) if message.kind == "durable" else durable
                if not self._progress or number > self._progress[-1][0]:
                    self._progress.append((number, time))

    def check_owed(self) -> None:
        history, counts = self._history, self._verdict.counts
        for message in history.messages:
            published = history.steps[message.step].began
            # Once a later message has come, this one no longer can.
            settled = self._arrivals.get(message.number) or self._passed(message.number)
            if not (message.acknowledged and settled and self._welcomes[0] < published):
                continue
            was_away = message.kind != "durable" and _any_between(self._welcomes, published, settled)
            if was_away or not self._must_have(message, settled):
                continue
            if outcome := ARRIVED if message.number in self._arrivals else self._excuse(message, published, settled):
                counts.update((OWED, outcome))
            else:
                counts[OWED] += 1
                self._report(LOST, message)

    def check_resets(self) -> None:
        """A client that got a durable message which Redis then lost has a cursor that must not be trusted."""
        history = self._history
        for loss in history.losses:
            undone = [m for m in history.messages if m.kind == "durable" and loss.survived + 1 < m.step < loss.noticed]
            if got := [message for message in undone if message.number in self._arrivals]:
                told_by = self._passed_step(loss.noticed)
                if told_by and not _any_between(self._reloads, self._arrivals[got[-1].number], told_by):
                    self._report(LOST, f"no reset after {got[-1]} in {loss}")

    def _may_have(self, message: Message, frame: dict[str, Any], time: float) -> bool:
        targets, team = message.targets, frame.get("team")
        if self._user in targets.get("exclude", ()):
            return False
        if team is None:
            return self._is_named(message)
        accesses = self._history.access_since(message, time)
        return team in targets["teams"] and any((self._user, team) in access.possible_readers for access in accesses)

    def _must_have(self, message: Message, time: float) -> bool:
        if self._user in message.targets.get("exclude", ()):
            return False
        accesses = self._history.access_since(message, time)
        return self._is_named(message) or any(
            all((self._user, team) in access.sure_readers for access in accesses) for team in message.targets["teams"]
        )

    def _is_named(self, message: Message) -> bool:
        return "all" in message.targets or self._user in message.targets.get("users", ())

    def _excuse(self, message: Message, published: float, settled: float) -> str | None:
        history, told_by = self._history, settled
        for loss in history.losses:
            # A stale tenant withholds team messages, and sends its gap when it is trusted again.
            if not self._is_named(message) and loss.noticed <= history.step_at(settled) and message.step < loss.trusted:
                told_by = max(told_by, self._passed_step(loss.trusted) or settled)
        signals = self._reloads if message.kind == "durable" else sorted(self._gaps + self._welcomes)
        if _any_between(signals, published, told_by):
            return EXCUSED
        # After a flush every cursor is void. After a rollback only a node that saw the lost messages can know of them.
        for loss in history.losses:
            if 0 < loss.survived < message.step <= loss.noticed <= history.step_at(settled) + 1:
                return UNDONE
        return None

    def _passed(self, number: int) -> float | None:
        """When the first message after that one came."""
        position = bisect_right(self._progress, number, key=lambda arrival: arrival[0])
        return self._progress[position][1] if position < len(self._progress) else None

    def _passed_step(self, step: float) -> float | None:
        return self._passed(bisect_right(self._history.messages, step, key=lambda message: message.step) - 1)

    def _report(self, kind: str, subject: object) -> None:
        self._verdict.violations[kind].append(f"{self._history.tenant} {self._user}: {subject}")


def _any_between(times: list[float], start: float, end: float) -> bool:
    return bisect_right(times, start) < bisect_right(times, end)
