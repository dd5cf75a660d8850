"""The code of earlier releases, out of the repository's history."""

import io
import os
import subprocess
import sys
import tarfile

import pytest

from loadtest.harness.gateway_process import ROOT
from tests.support.waiting import require_program

COMMITS = {1: "7d1efc7", 2: "192d090"}
"""By stored format."""


class OldVersion:
    def __init__(self, format, folder):
        self.format, self.folder = format, folder
        command = [require_program("git"), "archive", COMMITS[format], "gateway"]
        if (archive := subprocess.run(command, cwd=ROOT, capture_output=True)).returncode:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this clone lacks the commit {COMMITS[format]}")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
        self.command = self.python("from gateway.cli import main; main()")

    def python(self, code):
        """The command that runs `code`, in which `gateway` is this version."""
        return [sys.executable, "-c", f"import sys, time; sys.path.insert(0, {str(self.folder)!r})\n{code}"]

    def run(self, redis, code):
        """Runs lines that use its SDK's `backend` and `acme`."""
        start = (
            f"from gateway import SyncBackend\nbackend = SyncBackend({redis.url!r})\nacme = backend.tenant('acme')\n"
        )
        return subprocess.run(self.python(start + code), capture_output=True, text=True)
