"""Judges a whole record: what each tenant's backend was answered, and then each of its clients."""

from loadtest.chaos.access import teams_of
from loadtest.chaos.checker.causes import Causes
from loadtest.chaos.checker.owed import Owed
from loadtest.chaos.checker.reader import Reader
from loadtest.chaos.checker.received import Received
from loadtest.chaos.checker.recovery import check_recoveries
from loadtest.chaos.checker.verdict import Count, Verdict, Violation
from loadtest.chaos.history import History, Record


def check(record: Record, verdict: Verdict) -> None:
    check_recoveries(record, verdict)
    for history in record.histories:
        causes = Causes(record, history)
        _check_answers(history, causes, verdict)
        _check_closures(history, causes, verdict)
        _check_disconnects(history, causes, verdict)
        clients = [Received(Reader(history, causes, transcript, verdict)) for transcript in history.transcripts]
        delivered = {number for received in clients for number in received.arrivals}
        for received in clients:
            Owed(received).check(delivered)


def _check_answers(history: History, causes: Causes, verdict: Verdict) -> None:
    for message in filter(causes.has_known_place, history.messages):
        step, teams = history.steps[message.step], set(message.targets["teams"])
        finding = f"{history.tenant} at {step.began:.3f}: {message}"
        is_refused_if_stale = teams and message.kind != "raw" and not message.retracts
        if message.answer == "ok" and is_refused_if_stale and (undone := step.undone & step.access.sure):
            verdict.report(Violation.UNDONE, f"{finding} was accepted while Redis held {min(undone)}")
        if message.sender and (
            teams <= teams_of(step.access.sure, message.sender, "write")
            if message.answer == "forbidden"
            else not teams <= teams_of(step.permitted, message.sender, "write")
        ):
            verdict.report(Violation.SEND, finding)


def _check_closures(history: History, causes: Causes, verdict: Verdict) -> None:
    for closure in history.closures:
        if causes.explain_closure(closure):
            verdict.counts[Count.CLOSURES] += 1
        else:
            finding = f"{history.tenant} at {history.time_of(closure.noticed):.3f}: {closure}"
            verdict.report(Violation.NEEDLESS_CLOSURE, finding)


def _check_disconnects(history: History, causes: Causes, verdict: Verdict) -> None:
    for (user, step, _), time in history.readmissions:
        if not causes.may_be_undone(step, time):
            verdict.report(Violation.UNDONE, f"{history.tenant} at {time:.3f}: {user} got in after step {step}")
