from gateway import Tenant
from loadtest.interfaces.features import FEATURES
from tests.loadtest.commands import linux_only, measure

pytestmark = linux_only


def test_the_interfaces_command_times_every_method(tmp_path):
    parts = ["features", "sdk", "http", "client", "stalls", "withdrawal"]
    tables = measure("interfaces", *parts, "--users", 2000, "--seconds", 0.001, out=tmp_path)
    assert {name for name in dir(Tenant) if name[0] != "_"} <= {row["operation"] for row in tables["sdk"]}
    assert [row["items"] for row in tables["withdrawal"]] == [1, 1, 1, 200]
    backends, clients = ["sdk", "sync", "http", "cli", "sql"], ["socket", "sse", "client"]
    assert [(row["through"], row["items"]) for row in tables["members"]] == [(way, 2) for way in backends] * 2
    assert [row["through"] for row in tables["sends"]] == clients * 4
    assert {row["through"] for name in FEATURES for row in tables[name]} == {*backends, *clients, "webhooks"}
