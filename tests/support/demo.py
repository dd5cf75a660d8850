"""`gateway demo` as a real process."""

import re
import subprocess
import tempfile
from pathlib import Path

import psutil

from loadtest.harness.gateway_process import COMMAND, ROOT, environment
from tests.support.waiting import PATIENCE, eventually


class Demo:
    """For `async with`. Leaving it fails the test if the demo has printed a traceback."""

    def __init__(self, command=COMMAND, cwd=ROOT, **variables):
        self._output = tempfile.NamedTemporaryFile("w")  # noqa: SIM115
        self.cwd = cwd
        self.process = subprocess.Popen(
            [*command, "demo"], cwd=cwd, env=environment(**variables), stdout=self._output, stderr=self._output
        )

    @property
    def output(self):
        return Path(self._output.name).read_text()

    @property
    def redis(self):
        return re.search(r"--redis (\S+)", self.output)[1]

    def command(self, word):
        """The printed command that holds this word."""
        [line] = [line.strip() for line in self.output.splitlines() if line.startswith("  ") and word in line]
        return line

    def link(self, name):
        return re.search(rf"{name} +(http\S+)", self.output)[1]

    def paste(self, word):
        subprocess.run(self.command(word), shell=True, check=True, cwd=self.cwd, env=environment(), timeout=PATIENCE)

    async def __aenter__(self):
        try:
            await eventually(lambda: "Ctrl-C" in self.output or self.process.poll() is not None)
            assert self.process.poll() is None, self.output
        except BaseException:
            self.process.terminate()
            raise
        self.children = psutil.Process(self.process.pid).children()
        return self

    async def __aexit__(self, *_):
        self.process.terminate()
        self.process.wait(PATIENCE)
        output = self.output
        self._output.close()
        print(output)
        assert "Traceback" not in output
