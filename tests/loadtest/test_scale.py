"""The scenarios at a small share of their size. Each fails by itself if an outcome differs from its model."""

from loadtest.generator.model import Model
from loadtest.generator.workloads import WORKLOADS
from loadtest.scale.command import SCENARIOS
from tests.loadtest.commands import linux_only

pytestmark = linux_only


def run(name, share):
    return [rows for _, rows in SCENARIOS[name](share)]


def test_access():
    commands, single, delivery = run("access", 0.002)
    assert [row["operation"] for row in single] == ["join", "leave"]
    assert len(commands) == 4
    assert [row["s per run"] is None for row in delivery] == [True, False, False, False, False]


def test_large():
    [memory], _, operations = run("large", 0.002)
    assert 4000 * 36 / 1e6 < memory["used"] > memory["small teams' keys"]  # it holds at least the ids
    assert operations[3]["operation"] == "grant the company a team of 40 other groups"


def test_segments():
    [rows] = run("segments", 0.003)
    [assigning] = [row for row in rows if row["operation"] == "Assign two buckets over 60,000 indexes"]
    assert 2 * 60_000 / 8 < assigning["bytes"] < 4 * 60_000 / 8


def test_trace():
    [rows] = run("trace", 0.002)
    assert [row["operation"] for row in rows[::3]] == [
        f"Trace the oldest of 200 {way}" for way in ("published", "sent")
    ]


def test_broadcast():
    [held], rounds = run("broadcast", 0.004)
    assert (held["sockets"], [row["round"] for row in rounds]) == (200, [1, 2])


def test_tenants_share_the_connections_to_redis():
    (without, each), restarts = run("tenants", 0.005)
    assert (without["sockets"], each["sockets"], len(restarts)) == (0, 50, 2)
    assert without["Redis connections"] == each["Redis connections"]


def test_visitors_and_users_all_get_a_public_message():
    [rows] = run("visitors", 0.002)
    assert [(row["visitors"], row["new keys"], row["users"]) for row in rows] == [(30, 0, 1)] * 2


def test_resuming_clients_get_all_that_the_model_owes_them():
    [[row]] = run("resume", 0.01)
    model = Model(WORKLOADS["standard"].at(0.01))
    assert row["deliveries"] == 30 * sum(len(target.sockets) for target in model.targets)


def test_a_crowd_moves_to_a_serving_node_and_misses_nothing():
    [row], _ = run("move", 0.004)
    assert row["moved"] == 60


def test_a_welcome_does_not_grow_with_the_users_teams():
    [rows] = run("subscriber", 0.01)
    assert [row["welcome bytes"] < 300 for row in rows] == [True, True]


def test_every_tab_sees_every_move():
    [[row]] = run("here", 0.01)
    assert row["sightings"] == 4 * 4 * 4


def test_compression_leaves_a_third_of_the_bytes():
    [[plain, deflated]] = run("compression", 0.02)
    assert 10_000 < plain["bytes per delivery"] > 3 * deflated["bytes per delivery"]


def test_every_observer_gets_every_token():
    at_once, alone = run("answers", 0.01)
    assert [row["receipts"] for row in at_once] == [2 * 5 * 10] * 2
    assert [row["tokens"] for row in alone] == [20, 200, "ratio"]
