"""The `gateway` command as a real process."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar

import httpx

T = TypeVar("T")

PATIENCE = 30
ROOT = Path(__file__).parents[2]
SECRET = "a secret that only the tests know, and long enough"
API_KEY = "a key that only the tests know, and long enough"
COMMAND = [sys.executable, "-m", "gateway"]


def environment(**variables: str | None) -> dict[str, str]:
    """The test secrets and these variables, of which None removes one. No other setting is inherited."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GATEWAY_")}
    merged = {**inherited, "GATEWAY_JWT_SECRET": SECRET, "GATEWAY_API_KEY": API_KEY, **variables}
    return {name: value for name, value in merged.items() if value is not None}


def run_gateway(
    *arguments: object, stdin: str | None = None, **variables: str | None
) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end."""
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(
        command, cwd=ROOT, env=environment(**variables), input=stdin, capture_output=True, text=True, timeout=60
    )


class Gateway:
    """`gateway serve`. Leaving its `with` block fails the test if it has logged a traceback."""

    def __init__(
        self,
        redis_url: str,
        *options: object,
        env: Mapping[str, str | None] | None = None,
        port: int = 0,
        ready: bool = True,
        preexec_fn: Callable[[], object] | None = None,
        command: Sequence[str] = COMMAND,
    ) -> None:
        self._log = tempfile.NamedTemporaryFile("w")  # noqa: SIM115
        command = [*command, "serve", "--redis", redis_url, "--bind", f"127.0.0.1:{port}", "--api-bind", "127.0.0.1:0"]
        self.process = subprocess.Popen(
            [*command, *map(str, options)],
            cwd=ROOT,
            env=environment(**env or {}),
            stdout=self._log,
            stderr=self._log,
            preexec_fn=preexec_fn,
        )
        self.port = int(self._await(lambda: re.search(r"ws://127.0.0.1:(\d+)/ws", self.log))[1])
        self.url = f"ws://127.0.0.1:{self.port}/ws"
        self.api_url = self._await(lambda: re.search(r"http://127.0.0.1:\d+", self.log))[0]
        if ready:
            self._await(self.is_ready)

    @property
    def log(self) -> str:
        return Path(self._log.name).read_text()

    def status(self, path: str) -> int:
        """Of a GET on the socket port."""
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}{path}", timeout=PATIENCE) as response:
                return int(response.status)
        except urllib.error.HTTPError as error:
            error.close()
            return error.code

    def api(self, key: str | None = API_KEY) -> httpx.AsyncClient:
        """An HTTP client for `async with`."""
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        return httpx.AsyncClient(
            base_url=self.api_url, headers=headers, timeout=PATIENCE, trust_env=False, verify=False
        )

    def metric(self, sample: str) -> float:
        """The value of a line of /metrics, named with its labels, or 0 if there is none yet."""
        with urllib.request.urlopen(f"{self.api_url}/metrics", timeout=PATIENCE) as response:
            found = re.search(rf"^{re.escape(sample)} (.+)$", response.read().decode(), re.MULTILINE)
        return float(found[1]) if found else 0

    def is_ready(self) -> bool:
        return self.status("/readyz") == 200

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def _await(self, condition: Callable[[], T | None]) -> T:
        deadline = time.monotonic() + PATIENCE
        while not (result := condition()):
            if time.monotonic() > deadline or self.process.poll() is not None:
                self.kill()
                raise AssertionError(f"The gateway did not start:\n{self.log}")
            time.sleep(0.02)
        return result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # A node that is killed keeps its leases, and the next removal on its Redis would wait for them to run out.
        self.process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(1)
        self.kill()
        log = self.log
        self._log.close()
        print(log)
        assert "Traceback" not in log
