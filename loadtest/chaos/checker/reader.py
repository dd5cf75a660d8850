"""What one client's user was entitled to, by the history of its tenant."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass

from loadtest.chaos.access import Edge, Edges, Right, teams_of
from loadtest.chaos.checker.causes import Causes
from loadtest.chaos.checker.verdict import Verdict, Violation
from loadtest.chaos.history import History, Message, Step, Transcript


@dataclass(frozen=True)
class Reader:
    history: History
    causes: Causes
    transcript: Transcript
    verdict: Verdict

    def surely(self, steps: Iterable[Step], right: Right = "read") -> frozenset[str]:
        """The teams that the user had throughout."""
        return frozenset.intersection(*(teams_of(step.access.sure, self.transcript.user, right) for step in steps))

    def perhaps(self, steps: Iterable[Step], right: Right = "read") -> frozenset[str]:
        """The teams that the user may rightly have had in any of the steps."""
        return frozenset[str]().union(*(teams_of(step.permitted, self.transcript.user, right) for step in steps))

    def is_named(self, message: Message) -> bool:
        return "all" in message.targets or self.transcript.user in message.targets.get("users", ())

    def is_left_out(self, message: Message) -> bool:
        targets, tab = message.targets, self.transcript.tab
        return self.transcript.user in targets.get("exclude", ()) or targets.get("tab", tab) != tab

    def may_pass(self, message: Message, steps: Iterable[Step]) -> bool:
        """Whether the message's segments may have let the user through in one of the steps."""
        return any(self._passes(message, step.access.possible, step.access.sure) for step in steps)

    def surely_passes(self, message: Message) -> bool:
        access = self.history.steps[message.step].access
        return self._passes(message, access.sure, access.possible)

    def _passes(self, message: Message, for_only: Edges, for_unless: Edges) -> bool:
        only, unless = (
            {Edge("segment", segment, self.transcript.user) for segment in message.targets.get(field, ())}
            for field in ("only", "unless")
        )
        return only <= for_only and unless.isdisjoint(for_unless)

    def steps_of(self, message: Message, arrival: float) -> list[Step]:
        """The steps in which Redis may have accepted the message."""
        if self.causes.has_known_place(message):
            return [self.history.steps[message.step]]
        published = self.history.time_of(message.step)
        return self.steps_seen(published, arrival) if message.sender else self.history.steps_between(published, arrival)

    def steps_seen(self, start: float, end: float) -> list[Step]:
        """The steps whose access a node may have found in Redis meanwhile, in a switchover on either server."""
        for period in self.causes.losses.values():
            if period.overlaps(start, end):
                start, end = min(start, period.start), max(end, period.end)
        return self.history.steps_between(start, end)

    def report(self, kind: Violation, time: float, subject: object) -> None:
        self.verdict.report(kind, f"{self.history.tenant} {self.transcript.user} at {time:.3f}: {subject}")


def any_between(times: list[float], start: float, end: float) -> bool:
    return bisect_right(times, start) < bisect_right(times, end)
