"""The measurement of the follower runs."""

import json
import sys

from loadtest.harness.postgres_server import PG_CTL
from tests.support.programs import running
from tests.support.waiting import require_program


async def test_the_measurement_runs(tmp_path):
    require_program(PG_CTL)
    options = "--seconds", 0.1, "--samples", 2, "--users", 100, "--tenants", 2, "--out", tmp_path
    async with running(sys.executable, "-m", "loadtest", "follow", *options) as program:
        assert await program.process.wait() == 0
    assert len(json.loads((tmp_path / "follow.json").read_text())["recovery"]) == 2
