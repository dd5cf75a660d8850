"""Concurrent transactions while the follower, Redis and PostgreSQL are killed, and the checker that judges them."""

import pytest

from loadtest.harness.postgres_server import PG_CTL
from loadtest.outbox import faults
from loadtest.outbox.history import Arrival, History, Publish, Transaction, Write
from tests.support.waiting import require_program


async def test_every_kind_of_fault_keeps_the_promises():
    require_program(PG_CTL)
    require_program("pgbouncer")
    counts, violations = await faults.run(len(faults.FAULTS), seed=1, pooler=True)
    assert violations == []
    assert counts["deliveries checked"] > counts["lost under a reset"]


@pytest.mark.parametrize(
    ("user", "arrivals", "losses", "violation"),
    [
        ("observer", [0, 1], [], None),
        ("observer", [0, 1, 2], [], "rolled back"),
        ("observer", [0, 0, 1], [], "twice"),
        ("observer", [0, None, 0, 1], [], "twice"),
        ("observer", [0, None, 0, 1], [(5, 9)], None),
        ("observer", [1, 0], [], "called later"),
        ("observer", [1], [(5, 9)], "was lost"),
        ("observer", [None, 1], [], "was lost"),
        ("observer", [1, None], [(5, 9)], "was lost"),
        ("observer", [None, 1], [(5, 9)], None),
        ("ada", [0], [], None),
        ("ada", [0, 1], [], "after their removal"),
    ],
)
def test_the_checker_finds_each_violation(user, arrivals, losses, violation):
    link = "direct", "eng", "ada"
    history = History(
        groups=[],
        transactions=[Transaction(3), Transaction(6), Transaction()],
        committed={0, 1},
        writes=[Write(0, 1, link, True), Write(1, 4, link, False), Write(2, 7, link, True)],
        messages=[Publish(0, 2, "eng"), Publish(1, 5, "eng"), Publish(2, 8, "eng")],
        losses=losses,
    )
    for name, numbers in {"observer": [0, 1], user: arrivals}.items():
        history.arrivals[name] = [Arrival(at, number) for at, number in enumerate(numbers, 10)]
    assert [violation in found for found in history.violations("observer")] == [True] * bool(violation)


@pytest.mark.parametrize(
    ("writes", "arrivals", "violation"),
    [
        ([(1, True, True)], [0], None),
        ([(4.5, True, True)], [0], None),
        ([(6, True, True)], [0], "given after it had committed"),
        ([(6, True, False)], [0], "given after it had committed"),
        ([(6, True, True)], [None, 0], None),
        ([(1, True, True), (2, False, True), (6, True, True)], [0], None),
        ([(1, True, True), (2, False, True), (10.5, True, True)], [0], "given after it had committed"),
        ([(1, True, True), (2, False, False), (6, True, True)], [0], "given after it had committed"),
        ([(1, True, True), (2, False, True)], [None, 0], "after their removal"),
    ],
)
def test_the_checker_finds_access_that_came_early(writes, arrivals, violation):
    """The message is called at 4 and committed by 5. Each write is its time, whether it adds, and if by a refresh."""
    history = History(
        groups=[],
        transactions=[Transaction(5), *(Transaction(at + 0.1) for at, *_ in writes)],
        committed={*range(len(writes) + 1)},
        writes=[Write(number, at, ("direct", "eng", "ada"), *rest) for number, (at, *rest) in enumerate(writes, 1)],
        messages=[Publish(0, 4, "eng")],
        losses=[(7, 9)],
    )
    history.arrivals["observer"] = [Arrival(10, 0)]
    history.arrivals["ada"] = [Arrival(at, number) for at, number in enumerate(arrivals, 11)]
    assert [violation in found for found in history.violations("observer")] == [True] * bool(violation)
