"""What one connection has been told of its teams, held against the access that its user had."""

from loadtest.chaos.access import Right
from loadtest.chaos.checker.causes import GRACE_SECONDS
from loadtest.chaos.checker.reader import Reader
from loadtest.chaos.checker.verdict import Count, Violation
from loadtest.chaos.history import Request, Step, Visit
from loadtest.generator.connections import Frame


class Told:
    def __init__(self, reader: Reader, visit: Visit) -> None:
        time, welcome = visit.frames[0]
        self.teams = set(welcome["teams"])
        self._writable = set(welcome["writable"])
        self._filter = visit.filter
        self._reader = reader
        self._compared = [(0.0, visit.opened)]
        """When each comparison was made, and the start of the step that it was made with."""
        self._check_granted(self.teams, visit.opened, time)
        if not reader.causes.switchover_at(visit.opened):
            self.compare(reader.steps_seen(visit.opened, time), time, "in the welcome")

    def access(self, time: float, frame: Frame, observed: set[str]) -> None:
        """A socket is also told of the loss of a team that it observes and does not hear."""
        self._reader.verdict.counts[Count.ACCESS] += 1
        granted, revoked = set(frame["granted"]), set(frame["revoked"])
        known = self.teams | (observed - self._filter.select(observed))
        if granted & self.teams or revoked - known or granted != self._filter.select(granted):
            self._reader.report(Violation.ACCESS, time, f"{frame} came to a socket that had {sorted(self.teams)}")
        self.teams = (self.teams - revoked) | granted
        self._writable = self._writable.difference(revoked, frame.get("read_only", ())).union(frame.get("writable", ()))

    def subscription(self, request: Request, time: float, answer: Frame) -> None:
        """A `subscribe` or `unsubscribe` takes effect at its `ok`."""
        self._check_granted(set(answer.get("teams", ())), request.sent, time)
        self._filter = self._filter.after(request.frame)
        self.teams = self._filter.select(self.teams.union(answer.get("teams", ())))
        self._writable = self._filter.select(self._writable.union(answer.get("writable", ())))

    def compare(self, steps: list[Step], time: float, where: str) -> None:
        """The sockets of a stale tenant keep what they were told before."""
        reader = self._reader
        if any(period.overlaps(steps[0].began, time) for period in reader.causes.closures):
            return
        self._compared.append((time, steps[0].began))
        claims: dict[Right, set[str]] = {"read": self.teams, "write": self._writable}
        for right, told in claims.items():
            least, most = (self._filter.select(bound(steps, right)) for bound in (reader.surely, reader.perhaps))
            if right == "write" and told - most:
                most = self._filter.select(self._recently_writable(steps[-1]))
            if wrong := (least - told) | (told - most):
                reader.report(Violation.ACCESS, time, f"was misinformed whether it may {right} {sorted(wrong)} {where}")

    def _recently_writable(self, step: Step) -> frozenset[str]:
        """A node asks Redis before it says `read_only`, so messages that were on their way by then come first."""
        since = next(began for time, began in reversed(self._compared) if time < step.began - GRACE_SECONDS)
        return self._reader.perhaps(self._reader.history.steps_between(since, step.began), "write")

    def _check_granted(self, teams: set[str], asked: float, time: float) -> None:
        if wrong := teams - self._reader.perhaps(self._reader.steps_seen(asked, time)):
            self._reader.report(Violation.ACCESS, time, f"was given {sorted(wrong)}, which it may not read")
