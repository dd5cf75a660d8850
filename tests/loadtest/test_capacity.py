"""Comparing servers, searching for their capacity, and sizing."""

import numpy as np
import pytest

from loadtest.capacity.report import summary
from loadtest.capacity.rounds import Round
from loadtest.capacity.search import bracket, next_rate, precision
from loadtest.capacity.sizing import Costs, Goal, footprint, saturation
from loadtest.generator.bench import Connected, Step, backlog_growth
from loadtest.generator.check import Faults
from loadtest.generator.model import Model
from loadtest.generator.workloads import WORKLOADS
from loadtest.measuring.meter import Usage
from tests.loadtest.commands import linux_only, loadtest, measure

pytestmark = linux_only


def test_a_tiny_comparison_reports_full_delivery(tmp_path):
    servers = ["gateway", "gateway-sse", "python-socketio"]
    options = ["--workloads", "tiny", "--sockets", 60, "--rounds", 1, "--seconds", 0.5, "--repeats", 0]
    faults = measure("compare", "--servers", *servers, *options, out=tmp_path)["faults"]
    assert [row["server"] for row in faults] == servers
    for row in faults:
        assert row["delivered"] == 10 * sum(len(target.sockets) for target in Model(WORKLOADS["tiny"]).targets)
        assert not any(row[fault] for fault in vars(Faults()))
    assert (tmp_path / "latency-tiny-60.png").read_bytes().startswith(b"\x89PNG")


def test_an_unknown_server_is_named():
    run = loadtest("compare", "--servers", "bnu")
    assert run.returncode == 1
    assert run.stderr.startswith("There is no server 'bnu'")


def test_an_old_command_is_refused_with_its_new_name():
    run = loadtest("resume")
    assert (run.returncode, run.stderr) == (1, "`resume` is now `scale resume`.\n")


def queue_step(rate, faults=None):
    """A step against a queue that serves 10,000 a second."""
    p99_ms, growth = rate / 20, max(0, rate / 10_000 - 1)
    return Step(rate, rate, 1, 1, p99_ms, p99_ms, growth, 0, 0, faults or Faults(), Usage(1, 1, 0, 0, 0))


@pytest.mark.parametrize("excess", [0, 0.2, 2])
def test_growth_is_the_excess_of_the_offered_rate(excess):
    scheduled = np.linspace(0, 3, 1000)
    arrivals = 0.3 + scheduled * (1 + excess)
    assert backlog_growth(arrivals, arrivals - scheduled, 3) == pytest.approx(excess, abs=1e-6)


def test_one_fault_fails_a_step():
    assert queue_step(100).meets(25)
    assert not queue_step(100, Faults(lost=1)).meets(25)


@pytest.mark.parametrize("guess", [30, 900, 5_000, 80_000])
def test_the_search_brackets_each_budget_from_any_guess(guess):
    limits, steps = {1000: 10_500, 100: 2_000, 25: 500}, []
    while rate := next_rate(steps, dict.fromkeys(limits, guess), 1.2, floor=1):
        steps.append(queue_step(rate))
        assert len(steps) < 25
    for budget_ms, limit in limits.items():
        assert limit / precision(budget_ms) / 1.001 <= bracket(steps, budget_ms)[0].messages_per_second <= limit


def test_a_ratio_is_given_with_its_range_through_the_workloads():
    def result(workload, server, capacity, connects):
        connected = Connected(connects, 2048, Usage(1, 1, 0, 0, 0))
        return Round(workload, server, (1000,), connected, [queue_step(capacity), queue_step(20_000)])

    ours = [result(name, "gateway", rate, 100) for name, rate in {"a": 9000, "b": 3000, "c": 4000}.items()]
    ranges = summary([*ours, *(result(name, "bun", 2000, 400) for name in "abc")])["ranges"]
    assert [[*row.values()] for row in ranges] == [
        ["bun", "deliveries/s within 1000 ms", 1.5, 2, 4.5],
        ["bun", "connects/s", 0.25, 0.25, 0.25],
        ["bun", "KiB per idle socket", 1, 1, 1],
    ]


def test_sizing_names_what_saturates_first():
    in_microseconds = {"connect": 100, "idle_socket": 1, "hearing": 5, "lone_delivery": 10, "batched_delivery": 0.5}
    in_microseconds |= {"raw_publish": 2, "lone_publish": 20, "batched_publish": 4, "copy": 0.5}
    times = {name: value / 1e6 for name, value in in_microseconds.items()}
    costs = Costs(worker_bytes=2**26, socket_bytes=2**12, copy_bytes=250, **times)
    goal = Goal(sockets=1_000_000, messages=100_000, recipients=100, workers=50)

    def needed(hearers):
        return [(row["resource"], round(row["needed"], 2)) for row in saturation(costs, goal, hearers)]

    assert needed(50) == [
        ("Redis cores, durable and lone", 4.5),
        ("Redis cores, durable in batches", 2.9),
        ("Redis cores, raw", 2.7),
        ("Redis links of 10 Gbit/s", 1),
        ("worker cores", 31),
    ]
    assert dict(needed(2))["worker cores"] == 7
    assert next(saturation(costs, Goal(1_000_000, 100_000, 10_000, 50), 2))["resource"] == "worker cores"
    assert [*footprint(costs, goal).values()] == pytest.approx([20_000, 142.125, 1, 2, 100])


def test_the_sizing_measurement_runs(tmp_path):
    found = measure("sizing", "--workload", "tiny", "--seconds", 0.2, out=tmp_path)
    assert 250 < found["costs"]["copy_bytes"] < 350
    assert [row["saturates"] for row in found["limits"]].count("first") == 2
