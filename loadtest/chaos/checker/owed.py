"""Checks that one client got each message that it was owed, or a gap in its place."""

from bisect import bisect_right
from collections.abc import Set
from math import inf

from loadtest.chaos.checker.reader import any_between
from loadtest.chaos.checker.received import Received
from loadtest.chaos.checker.verdict import Count, Violation
from loadtest.chaos.history import Message, Transcript
from loadtest.generator.connections import Filter


class Owed:
    def __init__(self, received: Received) -> None:
        self._received = received
        self._reader = reader = received.reader
        self._history, self._causes = reader.history, reader.causes
        self._filters = _filters_of(reader.transcript)

    def check(self, delivered: Set[int]) -> None:
        """`delivered` holds the messages that any client got."""
        counts, arrivals = self._reader.verdict.counts, self._received.arrivals
        for message in self._history.messages:
            # Messages come in order, so the arrival of a later one ends the wait for this one.
            settled = arrivals.get(message.number) or self._passed(message.number)
            if not (settled and message.answer == "ok" and self._is_owed(message, settled)):
                continue
            counts[Count.OWED] += 1
            if message.number in arrivals:
                counts[Count.ARRIVED] += 1
            elif self._was_signalled(message, settled):
                counts[Count.EXCUSED] += 1
            elif self._was_rolled_back(message, settled, message.number in delivered):
                counts[Count.ROLLED_BACK] += 1
            else:
                self._reader.report(Violation.LOST, settled, message)

    def _is_owed(self, message: Message, settled: float) -> bool:
        reader, history, welcomes = self._reader, self._history, self._received.welcomes
        published, is_named = history.time_of(message.step), reader.is_named(message)
        teams = reader.surely([history.steps[message.step]]).intersection(message.targets["teams"])
        if not (teams or is_named) or reader.is_left_out(message) or published < welcomes[0]:
            return False
        if not reader.surely_passes(message):
            return False
        teams = self._subscribed(teams, published, settled)
        if not (teams or is_named) or not self._causes.has_known_place(message):
            return False
        following = bisect_right(welcomes, published)
        resumed = following < len(welcomes) and welcomes[following] < settled
        if not self._can_be_replayed(message, settled):
            return not resumed
        if is_named:
            return True
        # A replay also needs that the user can read the team at the time of the replay.
        replayed_from = max(published, reader.transcript.visits[following].opened) if resumed else inf
        if any_between(self._received.gaps, published, welcomes[following] if resumed else settled):
            replayed_from = published
        return replayed_from > settled or bool(teams & reader.surely(history.steps_between(replayed_from, settled)))

    def _can_be_replayed(self, message: Message, until: float) -> bool:
        return message.kind == "durable" and self._history.time_of(message.withdrawing) > until

    def _subscribed(self, teams: frozenset[str], start: float, end: float) -> frozenset[str]:
        first, last = (bisect_right(self._filters, time, key=lambda entry: entry[0]) for time in (start, end))
        return teams.intersection(*(each.select(teams) for _, each in self._filters[first - 1 : last]))

    def _was_signalled(self, message: Message, settled: float) -> bool:
        received, published, told_by = self._received, self._history.time_of(message.step), settled
        # A stale tenant withholds team messages, and sends its gap when it is opened again.
        for closure, period in zip(self._history.closures, self._causes.closures, strict=True):
            if period.overlaps(published, settled) and message.step < closure.opened:
                told_by = max(told_by, settled if self._reader.is_named(message) else self._passed_step(closure.opened))
        if self._can_be_replayed(message, settled):
            return any_between(received.reloads, published, told_by)
        return any_between(received.gaps, published, told_by) or any_between(received.welcomes, settled, told_by)

    def _was_rolled_back(self, message: Message, settled: float, was_delivered: bool) -> bool:
        """Only a node that saw a message can report its loss, and that gap may come as late as the node's recovery."""
        history = self._history
        return any(
            0 < loss.survived < message.step <= loss.noticed <= history.step_at(settled) + 1
            and (
                not was_delivered
                or self._causes.stopped_a_node(loss)
                or any_between(self._received.reloads, settled, self._passed_step(history.step_at(period.end)))
            )
            for loss, period in self._causes.losses.items()
        )

    def _passed(self, number: int) -> float | None:
        """When the first message after that one came."""
        progress = self._received.progress
        position = bisect_right(progress, number, key=lambda arrival: arrival[0])
        return progress[position][1] if position < len(progress) else None

    def _passed_step(self, step: float) -> float:
        return self._passed(bisect_right(self._history.messages, step, key=lambda message: message.step) - 1) or inf


def _filters_of(transcript: Transcript) -> list[tuple[float, Filter]]:
    """What the client surely listened to, from each time on: a team from its `ok`, and until it asked to stop."""
    filters = [(0.0, Filter())]
    for visit in transcript.visits:
        filters.append((visit.frames[0][0], current := visit.filter))
        answers = {frame["ref"]: (time, frame["op"]) for time, frame in visit.frames if "ref" in frame}
        for ref, request in visit.requests.items():
            if request.frame["op"] == "unsubscribe":
                filters.append((request.sent, current.after(request.frame)))
            if ref in answers:
                current = current.after(request.frame) if answers[ref][1] == "ok" else current
                filters.append((answers[ref][0], current))
    return filters
