"""Which recorded events can explain a gap, a dropped socket or a closed tenant, and for how long."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate
from math import inf
from typing import NamedTuple

from loadtest.chaos.history import Closure, History, Incident, Loss, Message, Record

GRACE_SECONDS = 2
"""A timeout that began during a fault may expire this long after the node delivers again."""


class Period(NamedTuple):
    start: float
    end: float

    def overlaps(self, start: float, end: float) -> bool:
        return self.start <= end and start <= self.end


class Causes:
    """An event stops being a cause once the nodes have delivered a message that was published after it."""

    def __init__(self, record: Record, history: History) -> None:
        self._record = record
        self._history = history
        self._deliveries = [self._deliveries_by(node) for node in range(record.nodes)]
        self._durable_steps = [message.step for message in history.messages if message.kind == "durable"]
        self.losses = {loss: self._period_of(loss) for loss in history.losses}
        self._resets = [period for loss, period in self.losses.items() if self._may_reset(loss)]
        self.closures = [self._period_closed(closure) for closure in history.closures]
        self._troubles = [
            [*self.losses.values(), *self.closures, *self._incidents_of(node)] for node in range(record.nodes)
        ]

    def explain_break(self, node: int, time: float) -> bool:
        """Whether a socket on that node had reason to be dropped, or to get a `link` gap."""
        return any(period.overlaps(time, time) for period in self._troubles[node])

    def explain(self, reason: str, since: float, time: float) -> bool:
        """Whether a client that had caught up at `since` had reason to get that gap, `reset` or `expired`."""
        history, steps = self._history, self._durable_steps
        if reason == "reset":
            return any(period.overlaps(since, time) for period in (*self._resets, *self.closures))
        logged = bisect_right(steps, history.step_at(time)) - bisect_left(steps, history.step_at(since))
        return history.log_messages is not None and logged >= history.log_messages

    def explain_closure(self, closure: Closure) -> bool:
        """Whether Redis may have lost a removal, or the node that could prove otherwise was out of action."""
        has_other_evidence = self._record.appendonly or self._record.has_replicas
        return any(
            self._may_have_lost_removal(loss) or (self.stopped_a_node(loss) and not has_other_evidence)
            for loss in self._losses_before(closure)
        )

    def is_closed(self, time: float) -> bool:
        return any(period.overlaps(time, time) for period in self.closures)

    def stopped_a_node(self, loss: Loss) -> bool:
        """Whether a node was out of action between the loss and the writer's noticing it."""
        period = Period(self.losses[loss].start, self._history.time_of(loss.noticed + 1))
        return any(
            incident.nodes and period.overlaps(incident.began, incident.ended + GRACE_SECONDS)
            for incident in self._record.incidents
        )

    def may_be_undone(self, step: int, time: float) -> bool:
        """Whether Redis lost the step where nobody could know, or a node then asked an old primary."""
        return any(
            (loss.survived < step <= loss.noticed and period.start < time and self.stopped_a_node(loss))
            or (loss.noticed <= step and period.overlaps(time, time))
            for loss, period in self.losses.items()
        )

    def switchover_at(self, time: float) -> Period | None:
        """The period around that time in which the nodes and the writer may have been using different servers."""
        found = [period for period in self.losses.values() if period.overlaps(time, time)]
        return Period(min(start for start, _ in found), max(end for _, end in found)) if found else None

    def has_known_place(self, message: Message) -> bool:
        """Whether Redis answered within the message's step, on the server that the writer was using."""
        if message.sender:
            return bool(message.answer) and not self.switchover_at(self._history.time_of(message.step))
        # A refusal in the step of a loss may be the second answer, after an acceptance that was lost.
        return message.answer == "ok" or (
            bool(message.answer) and all(loss.noticed != message.step for loss in self.losses)
        )

    def _deliveries_by(self, node: int) -> list[tuple[int, float]]:
        """For each arrival of a backend's message from the node: the latest step so far, and the time."""
        history = self._history
        arrivals = sorted(
            (time, message.step)
            for transcript in history.transcripts
            for visit in transcript.visits
            if visit.node == node
            for time, frame in visit.frames
            if (message := history.message_in(frame)) and message.answer == "ok" and not message.sender
        )
        return [*zip(accumulate((step for _, step in arrivals), max), (time for time, _ in arrivals), strict=True)]

    def _recovered(self, node: int, step: float) -> float:
        deliveries = self._deliveries[node]
        position = bisect_right(deliveries, step, key=lambda delivery: delivery[0])
        return deliveries[position][1] + GRACE_SECONDS if position < len(deliveries) else inf

    def _all_recovered(self, step: float) -> float:
        return max(self._recovered(node, step) for node in range(self._record.nodes))

    def _incidents_of(self, node: int) -> Iterator[Period]:
        for incident in self._record.incidents:
            if incident.strikes_redis or node in incident.nodes:
                yield Period(incident.began, self._recovered(node, self._history.step_at(incident.ended)))

    def _behind(self, loss: Loss) -> list[Incident]:
        """The fault that caused the loss. There is none if Redis failed over by itself, as it can on a busy machine."""
        noticed = Period(self._history.time_of(loss.noticed - 1), self._history.time_of(loss.noticed + 1))
        return [
            incident
            for incident in self._record.incidents
            if incident.strikes_redis and noticed.overlaps(incident.began, incident.ended + GRACE_SECONDS)
        ][-1:]

    def _period_of(self, loss: Loss) -> Period:
        starts = [incident.began for incident in self._behind(loss)]
        return Period(min([self._history.time_of(loss.noticed - 1), *starts]), self._all_recovered(loss.noticed))

    def _period_closed(self, closure: Closure) -> Period:
        starts = [self.losses[loss].start for loss in self._losses_before(closure)[-1:]]
        return Period(min([self._history.time_of(closure.noticed), *starts]), self._all_recovered(closure.opened))

    def _losses_before(self, closure: Closure) -> list[Loss]:
        noticed = Period(self._history.time_of(closure.noticed), self._history.time_of(closure.noticed + 1))
        return [loss for loss, period in self.losses.items() if period.overlaps(*noticed)]

    def _kept_data(self, loss: Loss) -> bool:
        """The checkpoints cannot tell whether the last step survived, but the fault can."""
        return loss.survived == loss.noticed - 1 and any(incident.keeps_data for incident in self._behind(loss))

    def _may_reset(self, loss: Loss) -> bool:
        """Whether Redis may have lost data, or the node that could prove otherwise was out of action."""
        if self.stopped_a_node(loss) and (self._record.has_replicas or not self._record.appendonly):
            return True
        steps = self._history.steps[loss.survived + 1 : loss.noticed + 1]
        return not self._kept_data(loss) and any(step.stores for step in steps)

    def _may_have_lost_removal(self, loss: Loss) -> bool:
        """A lost removal of any tenant counts, since the gateway keeps one record of removals for each server."""
        return not self._kept_data(loss) and any(
            step.removes
            for history in self._record.histories
            for survived, noticed in history.losses
            if self.losses[loss].overlaps(history.time_of(noticed), history.time_of(noticed + 1))
            for step in history.steps[survived + 1 : noticed + 1]
        )
