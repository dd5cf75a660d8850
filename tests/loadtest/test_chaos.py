"""Short chaos runs, and proof that each of the checker's checks catches a broken gateway."""

import asyncio
import json
import sys

import pytest

from loadtest.chaos.access import Access, Edge, own_group
from loadtest.chaos.checker.recovery import check_recoveries
from loadtest.chaos.checker.verdict import Count, Verdict, Violation
from loadtest.chaos.entries import Entries, Entry, find_untruth
from loadtest.chaos.failovers import cluster
from loadtest.chaos.history import Handover, History, Loss, Message, Record, Request, Step, Transcript, Visit
from loadtest.chaos.run import STALL, run
from loadtest.chaos.single import single

# A run takes a fixed number of steps, and on a busy machine each takes many times as long.
pytestmark = pytest.mark.timeout(900)


async def test_the_promises_hold_through_every_kind_of_fault():
    with single() as deployment:
        outcome = await run(deployment, len(deployment.faults), seed=1, pauses=[0, 0.5])
    counts = outcome.verdict.counts
    assert outcome.verdict.violations == {}
    assert len({incident.name for incident in outcome.record.incidents} - {STALL}) == 18
    assert all(history.losses for history in outcome.record.histories)
    assert all(counts[kind] for kind in set(Count) - {Count.ROLLED_BACK, Count.REPEATED})
    assert counts[Count.ARRIVED] > max(1000, counts[Count.EXCUSED])


async def test_the_promises_hold_through_a_failover_and_a_slot_move():
    with cluster() as deployment:
        outcome = await run(deployment, 2, seed=1, only=["restart_primary_in_failover", "move_slot"], pauses=[0])
    assert outcome.verdict.violations.keys() <= {Violation.SLOW}  # which a busy machine can cause
    assert len(deployment.handovers) == 2
    assert outcome.verdict.recoveries


# Each user's sockets get one defect, which must show as these violations of that user.
DEFECTS = {
    "u0": ("withholds_what_precedes_a_removal", Violation.LOST),
    "u1": ("sends_twice", Violation.DUPLICATE),
    "u2": ("forges_senders", Violation.WRONG),
    "u3": ("invents_gaps", Violation.NEEDLESS_GAP),
    "u4": ("tells_access_late", Violation.ACCESS),
    "u5": ("never_replays", Violation.LOST),
    "u6": ("hides_write_access", Violation.ACCESS),
    "u7": ("mixes_up_tabs", Violation.WRONG),
    "u8": ("ignores_access_changes", Violation.WRONG),
    "u9": ("ignores_filters", Violation.ACCESS),
    "u10": ("replays_backwards", Violation.REORDERED),
    "u11": ("drops_sockets", Violation.NEEDLESS_DROP),
    "u12": ("expires_every_cursor", Violation.NEEDLESS_GAP, Violation.LOST),
    "u13": ("resets_and_repeats", Violation.NEEDLESS_GAP, Violation.DUPLICATE),
}


def run_broken(defects, fault, appendonly=False, **options):
    command = [sys.executable, "-m", "tests.support.broken_gateway", json.dumps(defects)]
    with single(appendonly) as deployment:
        options |= {"only": [fault], "calm_steps": 300, "settles": False, "command": command}
        outcome = asyncio.run(run(deployment, 1, seed=1, **options))
    assert not outcome.verdict.violations[Violation.CRASHED]
    return outcome.verdict.violations


def test_the_checker_catches_each_defect_of_a_socket():
    found = run_broken({user: defect for user, (defect, *_) in DEFECTS.items()}, "restart_everything", appendonly=True)
    missed = [
        (defect, kind)
        for user, (defect, *kinds) in DEFECTS.items()
        for kind in kinds
        if not any(finding.split()[1] == user for finding in found[kind])
    ]
    assert missed == []


def test_the_checker_catches_each_defect_of_a_node():
    defects = {
        "replays_by_todays_access": (Violation.WRONG, "as of"),
        "replays_what_was_withdrawn": (Violation.BROUGHT_BACK, ""),
        "ignores_changes_of_segments": (Violation.WRONG, "against its segments"),
        "never_catches_up": (Violation.LOST, "in a catch-up"),
        "tells_everyone_who_is_here": (Violation.HERE, "not in the team"),
        "shows_items_after_a_removal": (Violation.ITEMS, "without access"),
        "hides_set_items": (Violation.ITEMS, "where Redis had"),
        "accepts_any_send": (Violation.SEND, ""),
        "admits_revoked_tokens": (Violation.UNDONE, "got in"),
        "opens_a_stale_tenant": (Violation.UNDONE, "was accepted while Redis held"),
        "closes_a_tenant": (Violation.NEEDLESS_CLOSURE, "initech"),
    }
    # So many lost steps have removals among them, however slow the machine is.
    found = run_broken(
        {"all": [*defects], "u0": "hides_gaps", "u1": "hides_retractions"}, "crash_redis", lost_steps=200
    )
    defects["hides_retractions"] = Violation.LOST, "retracts=Message"
    defects["hides_gaps"] = Violation.LOST, "no reset followed"
    assert [name for name, (kind, text) in defects.items() if not any(text in each for each in found[kind])] == []


def test_a_list_of_who_is_here_must_match_what_the_clients_did_and_saw():
    edges = frozenset({Edge("read", own_group("ada"), "doc")})
    history = History("acme", steps=[Step(0, Access(edges, edges))], transcripts=[Transcript("ada", "left")])
    true = {("ada", "left"): 1}

    def untruth(listed, seen=true):
        entries = Entries(doc=Entry(Request(1, {"state": 1}), seen))
        return find_untruth(history, "doc", listed, [entries])

    assert untruth(true) is None
    assert "is not listed" in untruth({})
    assert "and sees {}" in untruth(true, seen={})
    assert "are not there" in untruth(both := true | {("bob", "left"): 1}, seen=both)
    history.steps.append(Step(2, Access()))
    assert "without access" in untruth(true)


def test_recovery_counts_neither_the_old_primarys_messages_nor_a_later_loss():
    history = History("acme", steps=[Step(time, Access()) for time in range(10)], losses=[Loss(1, 4), Loss(1, 8)])
    history.messages = [Message(step, step, "durable", {}, {"number": step}) for step in range(10)]
    frames = [(step + 0.25, {"op": "message", "data": {"number": step}}) for step in range(10)]
    history.transcripts = [Transcript("ada", visits=[Visit(0, 0, frames=frames)])]
    handovers = [Handover("cut_off_primary", ["acme"], 2.5), Handover("move_slot", ["globex"], 3)]
    check_recoveries(Record(1, handovers=handovers, histories=[history]), verdict := Verdict())
    assert (verdict.recoveries, verdict.violations) == ({"cut_off_primary": [2.75]}, {})
    check_recoveries(Record(1, handovers=[Handover("kill_primary", ["acme"], 9.5)], histories=[history]), verdict)
    assert [*verdict.violations] == [Violation.SLOW]
