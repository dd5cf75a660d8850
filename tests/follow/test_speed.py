"""The measurement of the follower runs."""

import json
import sys

from loadtest.harness.postgres_server import PG_CTL
from tests.support.programs import running
from tests.support.waiting import require_program


async def test_the_measurement_runs(tmp_path):
    require_program(PG_CTL)
    require_program("pgbouncer")
    options = "follow", "--share", 0.0001, "--out", tmp_path
    async with running(sys.executable, "-m", "loadtest", "scale", *options) as program:
        assert await program.process.wait() == 0
    tables = json.loads((tmp_path / "scale.json").read_text())
    assert [row["route"] for row in tables["follow: in one transaction"]] == ["direct", "PgBouncer"]
    assert [row["tenants"] for row in tables["follow: after a flush of Redis"]] == [1, 2]
