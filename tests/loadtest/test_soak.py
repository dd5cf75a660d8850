import pytest

from loadtest.soak.command import trend
from loadtest.soak.events import EventChecker
from loadtest.soak.tally import Tally
from tests.loadtest.commands import linux_only, measure

pytestmark = linux_only

SHORT = ["soak", "--workload", "tiny", "--minutes", 0.02, "--visits", 20]


def test_a_short_soak_passes(tmp_path):
    results = measure(*SHORT, out=tmp_path)
    assert results["faults"] == {}
    kinds = {f"{kind} events" for kind in ("online", "offline", "send", "missed")}
    kinds |= {"items", "answers", "retractions", "erasings", "flags", "visitors", "quotas"}
    assert results["checked"].keys() == {"deliveries", "visits", "transactions", "approvals", *kinds}
    assert results["checked"]["transactions"] == results["checked"]["approvals"] >= len(results["samples"]) == 8
    assert results["checked"]["online events"] > results["checked"]["offline events"] >= 50  # one for each small tenant


@pytest.mark.parametrize(
    ("values", "verdict"),
    [
        ([min(100 + 10 * step, 300) for step in range(100)], "yes"),
        ([200 + step % 7 * 10 for step in range(112)], "yes"),
        ([200 + step / 5 for step in range(100)], "no"),
    ],
    ids=["warm-up", "noise", "slow leak"],
)
def test_only_lasting_growth_is_a_leak(values, verdict):
    assert trend("anything", values)["levels off"] == verdict


def event(number, kind, user="ada"):
    return {"id": f"1000-{number}", "kind": kind, "users": [user], "data": {"number": 7}}


@pytest.mark.parametrize(
    ("second", "faults"),
    [
        (event(2, "offline"), []),
        (event(2, "missed"), []),
        (event(3, "offline"), ["events were skipped"]),
        (event(1, "online"), ["an event came again, or out of order"]),
        (event(2, "online"), ["an online event for a user who was online"]),
        (event(2, "missed", "bob"), ["a missed event that was not owed"]),
        (event(2, "trimmed"), ["a trimmed event"]),
    ],
)
def test_events_that_do_not_add_up_are_faults(second, faults):
    checker = EventChecker(tally := Tally(), "acme")
    checker.expect("missed", 7, ["ada"])
    checker.receive({"tenant": "acme", "events": [event(1, "online"), second]})
    assert [*tally.faults] == faults
