"""Costs beside another checkout."""

import shutil
import sys

import pytest

from gateway.protocol.cursors import Cursor
from loadtest.cost.trials import CALLS, Options, Trial
from loadtest.generator.stage import staged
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


@pytest.mark.parametrize("name", CALLS)
def test_a_trial_counts_just_the_calls_that_it_made(name):
    """A trial also fails unless each call has exactly its effects."""
    with staged() as stage, Trial(stage.redis.url, stage.cores, Options(0.05, None, tenants=3, callers=7)) as trial:
        step, tenants = CALLS[name](trial), [stage.backend.tenant(f"tenant{number}") for number in range(3)]
        before = sum(position(tenant) for tenant in tenants)
        sample = step()
        logged = sum(position(tenant) for tenant in tenants) - before
    assert logged == (sample.count if name in ("send", "publish", "http") else 0)
    assert sample.count == 21 if name in ("connect", "close") else sample.count >= 21
    assert (sample.node == 0) == (sample.caller > 0) == (name == "publish")


def position(tenant):
    return Cursor.parse(tenant.cursor()).seq
