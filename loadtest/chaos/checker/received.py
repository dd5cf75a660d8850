"""Checks the frames that one client received: each must be rightful, new, in order, and have a cause."""

from loadtest.chaos.access import teams_of
from loadtest.chaos.checker.catch_up import check_catch_up, check_kept
from loadtest.chaos.checker.entries import check_entries
from loadtest.chaos.checker.items import check_items
from loadtest.chaos.checker.reader import Reader, any_between
from loadtest.chaos.checker.told import Told
from loadtest.chaos.checker.verdict import Count, Violation
from loadtest.chaos.history import MESSAGE_OPS, Message, Visit
from loadtest.chaos.items import Observed
from loadtest.generator.connections import Frame


class Received:
    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.arrivals: dict[int, float] = {}
        """By the message's number."""
        self.progress: list[tuple[int, float]] = []
        """Each arrival that went further than all before it."""
        self.welcomes = [visit.frames[0][0] for visit in reader.transcript.visits]
        self.gaps: list[float] = []
        """The times of the gaps that had a cause. Only those excuse anything."""
        self.reloads: list[float] = []
        """Those gaps that tell the client to reload."""
        self._history, self._causes = reader.history, reader.causes
        self._had: set[int] = set()
        """The arrivals, and what catch-ups brought."""
        self._last_durable: Message | None = None
        for visit in reader.transcript.visits:
            self._check_visit(visit)
            check_entries(reader, visit)
            check_items(reader, visit)

    def _check_visit(self, visit: Visit) -> None:
        self._visit, self._told, self._last_number = visit, Told(self.reader, visit), -1
        self._live_since = visit.frames[0][0]
        """A message that was published after this time cannot have come from the log."""
        catching_up: list[tuple[float, Frame]] = []
        observed, unanswered = Observed(), dict(visit.requests)
        for time, frame in visit.frames:
            request = unanswered.pop(frame.get("ref", -1), None)
            if "position" in frame or (frame["op"] == "gap" and "teams" in frame):
                catching_up.append((time, frame))
            elif frame["op"] in (*MESSAGE_OPS, "retracted"):
                self._check_message(time, frame)
            elif frame["op"] == "access":
                asked = [each.frame for each in unanswered.values() if each.sent < time]
                joining = {each["team"] for each in asked if each["op"] == "observe"}
                self._told.access(time, frame, joining.union(observed))
            elif frame["op"] == "gap":
                self._check_gap(time, frame)
            elif request and request.frame["op"].endswith("subscribe") and frame["op"] == "ok":
                new_teams = set(frame.get("teams", ())) - self._told.teams
                check_catch_up(self.reader, request, new_teams, catching_up, time, self._had)
                self._had.update(found.number for _, each in catching_up if (found := self._history.message_in(each)))
                catching_up.clear()
                self._told.subscription(request, time, frame)
            observed.note(frame, request)
        if visit.dropped and not self._causes.explain_break(visit.node, visit.dropped[0]):
            self.reader.report(Violation.NEEDLESS_DROP, visit.dropped[0], f"code {visit.dropped[1]}")

    def _check_gap(self, time: float, frame: Frame) -> None:
        causes, reason, last = self._causes, frame["reason"], self._last_durable
        self._live_since = time
        caught_up = self._history.time_of(last.step) if last else self.reader.transcript.visits[0].opened
        if (
            causes.explain_break(self._visit.node, time)
            if reason == "link"
            else causes.explain(reason, caught_up, time)
        ):
            self.gaps.append(time)
            self.reloads += [time] * (reason != "link")
        else:
            self.reader.report(Violation.NEEDLESS_GAP, time, f"{frame} from node {self._visit.node}")

    def _check_message(self, time: float, frame: Frame) -> None:
        counts = self.reader.verdict.counts
        counts[Count.RECEIVED] += 1
        counts[Count.FROM_USERS] += frame["op"] == "user_message"
        counts[Count.RETRACTED] += frame["op"] == "retracted"
        counts[Count.STREAMED] += self._visit.is_stream
        if message := self._history.message_in(frame):
            self._check_entitled(time, message, frame.get("team"))
            self._check_order(time, message)
            counts[Count.NARROWED] += "only" in message.targets or "unless" in message.targets
            check_kept(self.reader, message, self._visit.opened, time)
        else:
            self.reader.report(Violation.WRONG, time, frame)

    def _check_entitled(self, time: float, message: Message, team: str | None) -> None:
        reader, history, told, teams = self.reader, self._history, self._told, message.targets["teams"]
        steps, is_placed = reader.steps_of(message, time), self._causes.has_known_place(message)
        if (is_placed and message.answer != "ok") or reader.is_left_out(message):
            reader.report(Violation.WRONG, time, message)
        elif not reader.may_pass(message, steps):
            reader.report(Violation.WRONG, time, f"{message} against its segments")
        elif not (team in teams and team in reader.perhaps(steps) if team else reader.is_named(message)):
            user = reader.transcript.user
            undone = team in teams and any(team in teams_of(step.access.possible, user) for step in steps)
            reader.report(Violation.UNDONE if undone else Violation.WRONG, time, f"{message} as of {team}")
        elif team and team not in told.teams:
            reader.report(Violation.ACCESS, time, f"{message} came while the socket did not have {team}")
        elif message.sender and not any(
            teams_of(step.permitted, message.sender, "write") >= {*teams} for step in steps
        ):
            reader.report(Violation.SEND, time, message)
        elif is_placed and history.time_of(message.step) > self._live_since:
            told.compare(steps, time, f"at {message}")
            if team != next((each for each in teams if each in told.teams), None) and not self._causes.is_closed(time):
                reader.report(Violation.ACCESS, time, f"{message} came as of {team}, not of the first readable team")

    def _check_order(self, time: float, message: Message) -> None:
        reader, number, last = self.reader, message.number, self._last_durable
        if number in self.arrivals:
            if self._may_repeat(message, self.arrivals[number], time):
                reader.verdict.counts[Count.REPEATED] += 1
            else:
                reader.report(Violation.DUPLICATE, time, message)
            return
        self.arrivals[number] = time
        self._had.add(number)
        if not self._causes.has_known_place(message):
            return
        if number < self._last_number or (
            message.kind == "durable"
            and last
            and number < last.number
            and not self._may_repeat(message, self.arrivals[last.number], time)
        ):
            reader.report(Violation.REORDERED, time, message)
        self._last_number = max(self._last_number, number)
        if not self.progress or number > self.progress[-1][0]:
            self.progress.append((number, time))
        if message.kind == "durable" and all(loss.noticed != message.step for loss in self._history.losses):
            is_void = last and self._history.is_lost_at(last.step, message.step)
            if last and is_void and not any_between(self.reloads, self.arrivals[last.number], time):
                reader.report(Violation.LOST, time, f"no reset followed {last}, which Redis lost")
            self._last_durable = message

    def _may_repeat(self, message: Message, first: float, time: float) -> bool:
        """Only a message that was published around a loss may come again, and only behind a gap."""
        if not self._causes.switchover_at(self._history.time_of(message.step)):
            return False
        is_reloaded, is_resumed = (any_between(times, first, time) for times in (self.reloads, self.welcomes))
        # A retry is recognised by a mark in Redis, which is lost with the first attempt.
        if message.sender or any(loss.noticed == message.step for loss in self._history.losses):
            return is_reloaded or (message.kind != "durable" and (is_resumed or any_between(self.gaps, first, time)))
        # A node that is still on an old primary resets a new socket to a place that its client has passed.
        return message.number > self._last_number and is_resumed and is_reloaded
