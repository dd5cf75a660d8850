"""The examples that call the repository's scripts. Most take minutes, so their arguments are checked instead."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from loadtest.__main__ import app as loadtest
from loadtest.harness.gateway_process import ROOT
from tests.support.manual import blocks
from tests.support.programs import running


def commands(*pages):
    """Each line that calls something in the repository, as its words."""
    lines = [line for page in pages for block in blocks(page) for line in block.text.splitlines()]
    calls = [call for line in lines if line.startswith(("scripts/", ".venv/")) for call in line.split(" && ")]
    return [shlex.split(call, comments=True) for call in calls]


async def test_the_readmes_first_command_starts_the_demo(tmp_path):
    """In a clone where the installing is done already, since that needs the network."""
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (tmp_path / ".venv").mkdir()
    (tmp_path / ".venv/bin").symlink_to(Path(sys.executable).parent)
    for copy in "pyproject.toml", ".venv/installed-", ".venv/installed-embedded":
        shutil.copy(ROOT / "pyproject.toml", tmp_path / copy)
    async with running(*commands("../README.md")[0], cwd=tmp_path, PYTHON=sys.executable) as demo:
        while "Ctrl-C" not in await demo.line():
            pass
        demo.process.terminate()
        assert (await demo.end())[0] == 0


def test_ci_runs_the_contributors_commands_and_pytest_knows_their_arguments():
    in_ci = (ROOT / ".ci/run").read_text()
    known = subprocess.run([sys.executable, "-m", "pytest", "--help"], cwd=ROOT, capture_output=True, text=True).stdout
    for program, *arguments in commands("../README.md", "../CONTRIBUTING.md")[1:]:
        assert re.search(rf"^{re.escape(program)}\b", in_ci, re.M), program
        for word in arguments if program == "scripts/test" else ():
            assert (ROOT / word).exists() or re.search(rf"[ {{,]{word}[ =}},\n]", known), word


def test_the_load_tests_take_the_documented_arguments():
    assert os.access(ROOT / "scripts/loadtest", os.X_OK)
    for program, *arguments in commands("benchmarks.md", "sizing.md"):
        assert program == "scripts/loadtest"
        command, _, _ = loadtest.parse_args(arguments or ["compare"], exit_on_error=False)
        assert command.__module__.startswith("loadtest.")
