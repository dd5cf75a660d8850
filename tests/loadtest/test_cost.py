"""Costs beside another checkout."""

import shutil
import sys

from loadtest.harness.gateway_process import ROOT
from tests.loadtest.commands import linux_only, measure

pytestmark = linux_only


def test_the_other_checkout_runs_its_own_node(tmp_path):
    """Its node is made to keep 100 KB for each socket."""
    other = tmp_path / "other"
    shutil.copytree(ROOT / "gateway", other / "gateway")
    (other / ".venv").symlink_to(sys.prefix)
    main = other / "gateway/__main__.py"
    main.write_text(WASTE + main.read_text())
    options = ["--workloads", "tiny", "--rounds", 1, "--seconds", 0.1]
    this, that, ratio = measure("cost", "--against", other, *options, out=tmp_path)["rows"]
    assert that["KiB per idle socket"] > (this["KiB per idle socket"] or 0) + 50
    assert ratio["node µs"] == this["node µs"] / that["node µs"]
    assert ratio["per second"] == 1


WASTE = """
import gateway.sockets.session as session
kept, init = [], session.Session.__init__
session.Session.__init__ = lambda *arguments: kept.append(b"x" * 100_000) or init(*arguments)
"""


def test_each_way_in_is_measured(tmp_path):
    rows = measure("ingest", "--clients", 10, "--rounds", 1, "--seconds", 0.05, out=tmp_path)["rows"]
    assert [row["of"] for row in rows] == ["sends", "http", "publish", "connects"]
    assert all(row["Redis µs"] > 0 and (row["node µs"] or row["caller µs"]) > 0 for row in rows)
