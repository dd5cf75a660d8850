"""Costs beside another checkout."""

import shutil
import sys

import pytest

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
    options = ["tiny", "--rounds", 1, "--seconds", 0.1]
    this, that, ratio = measure("cost", "--against", other, *options, out=tmp_path)["rows"]
    assert that["KiB per idle socket"] > (this["KiB per idle socket"] or 0) + 50
    assert ratio["node µs"] == this["node µs"] / that["node µs"]
    assert ratio["per second"] == 1


WASTE = """
import gateway.sockets.session as session
kept, init = [], session.Session.__init__
session.Session.__init__ = lambda *arguments: kept.append(b"x" * 100_000) or init(*arguments)
"""


def test_each_call_is_measured(tmp_path):
    """A trial fails unless each call has exactly its effects."""
    rows = measure("cost", "--tenants", 3, "--callers", 7, "--rounds", 1, "--seconds", 0.05, out=tmp_path)["rows"]
    assert [row["of"] for row in rows] == ["send", "typing", "publish", "http", "connect", "close"]
    for row in rows:
        assert (row["node µs"] is None) == (row["caller µs"] is not None) == (row["of"] == "publish")
        assert row["Redis µs"] * row["a Redis core's /s"] == pytest.approx(1e6)
