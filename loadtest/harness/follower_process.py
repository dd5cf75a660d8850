"""`gateway follow` as a real process."""

import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import httpx

from gateway.redis.embedded import free_port
from loadtest.harness.gateway_process import COMMAND, PATIENCE, ROOT, environment


class FollowerProcess:
    """Leaving its `with` block kills it, and fails if it has logged a traceback."""

    def __init__(self, database: str, redis_url: str, *options: object, command: Sequence[str] = COMMAND) -> None:
        self._log = tempfile.NamedTemporaryFile("w")  # noqa: SIM115
        address = f"127.0.0.1:{free_port()}"
        self._http = httpx.Client(base_url=f"http://{address}", timeout=PATIENCE, trust_env=False, verify=False)
        command = [*command, "follow", "--database", database, "--redis", redis_url, "--health-bind", address]
        self.process = subprocess.Popen(
            [*command, *map(str, options)], cwd=ROOT, env=environment(), stdout=self._log, stderr=self._log
        )

    @property
    def log(self) -> str:
        return Path(self._log.name).read_text()

    def status(self, path: str) -> int | None:
        """None until it listens."""
        try:
            return self._http.get(path).status_code
        except httpx.ConnectError:
            assert self.process.poll() is None, f"The follower ended:\n{self.log}"
            return None

    def metric(self, name: str) -> float | None:
        """The value of `gateway_follow_<name>`."""
        if not self.status("/healthz"):
            return None
        return float(re.findall(rf"^gateway_follow_{name} (.+)$", self._http.get("/metrics").text, re.MULTILINE)[0])

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self.kill()
        log = self.log
        self._log.close()
        self._http.close()
        if failure:
            print(log)
        assert "Traceback" not in log, log
