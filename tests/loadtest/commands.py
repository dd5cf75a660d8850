"""The load test's commands as real processes."""

import json
import os
import subprocess
import sys

import pytest

from loadtest.harness.gateway_process import ROOT

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the load test needs Linux, for epoll and taskset")


def loadtest(*arguments, **variables):
    command = [sys.executable, "-m", "loadtest", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True)


def measure(*arguments, out):
    """What a command that must succeed has saved."""
    run = loadtest(*arguments, "--out", out)
    assert run.returncode == 0, run.stdout + run.stderr
    [saved] = out.glob("*.json")
    return json.loads(saved.read_text())
