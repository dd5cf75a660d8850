"""Checks what a `subscribe` with a cursor brought before its `ok`."""

from collections.abc import Container
from itertools import takewhile

from loadtest.chaos.checker.reader import Reader
from loadtest.chaos.checker.verdict import Count, Violation
from loadtest.chaos.history import Message, Request
from loadtest.generator.connections import Frame


def check_kept(reader: Reader, message: Message, asked: float, time: float) -> None:
    """A socket or a subscription that was asked for after a withdrawal had returned must not bring the message."""
    step = message.withdrawn
    if step and reader.history.time_of(step + 1) < asked and not reader.causes.may_be_undone(step, time):
        reader.report(Violation.BROUGHT_BACK, time, message)


def check_catch_up(
    reader: Reader,
    request: Request,
    new_teams: set[str],
    frames: list[tuple[float, Frame]],
    answered: float,
    had: Container[int],
) -> None:
    """`had` holds the messages that came before through another target, and so need not come again."""
    history, causes, last = reader.history, reader.causes, request.after
    if last is None:
        for time, frame in frames:
            reader.report(Violation.WRONG, time, f"{frame} came without a cursor")
        return
    since, got, has_gap = history.time_of(history.messages[last].step), list[int](), False
    for time, frame in frames:
        if frame["op"] == "gap":
            if not (has_gap := causes.explain(frame["reason"], since, time)):
                reader.report(Violation.NEEDLESS_GAP, time, frame)
            continue
        reader.verdict.counts[Count.CAUGHT_UP] += 1
        if not (
            (message := history.message_in(frame))
            and message.kind == "durable"
            and not reader.is_left_out(message)
            and reader.may_pass(message, reader.steps_of(message, time))
            and frame["team"]
            in new_teams & reader.perhaps(reader.steps_of(message, time)) & {*message.targets["teams"]}
        ):
            reader.report(Violation.WRONG, time, f"{frame} in a catch-up")
        elif causes.has_known_place(message):
            got.append(message.number)
            check_kept(reader, message, request.sent, time)

    # The order of numbers is that of the log only while Redis is one server, and has answered for the cursor's message.
    switched = any(period.overlaps(since, answered) for period in causes.losses.values())
    if switched or not causes.has_known_place(history.messages[last]):
        return
    if got != sorted(number for number in {*got} if number > last):
        reader.report(Violation.REORDERED, answered, f"the catch-up after {last} was {got}")
    before = history.step_at(request.sent)
    for message in () if has_gap else takewhile(lambda each: each.step < before, history.messages[last + 1 :]):
        teams = reader.surely([history.steps[message.step]]) & new_teams & {*message.targets["teams"]}
        is_owed = teams and (message.kind, message.answer) == ("durable", "ok") and not reader.is_left_out(message)
        if (
            is_owed
            and reader.surely_passes(message)
            and history.time_of(message.withdrawing) > answered
            and message.number not in got
            and message.number not in had
            and teams & reader.surely(history.steps_between(request.sent, answered))
        ):
            reader.report(Violation.LOST, answered, f"{message} in a catch-up")
