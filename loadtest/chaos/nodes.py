"""The gateway processes of a run."""

import asyncio
import signal
from collections.abc import Sequence

from loadtest.harness.gateway_process import Gateway

LINK_TIMEOUT = 1.0
LEASE_SECONDS = 2
OPTIONS = ["--redis-timeout", LINK_TIMEOUT, "--lease-seconds", LEASE_SECONDS]
OPTIONS += ["--heartbeat", 2, "--max-connects", 10_000]
OPTIONS += ["--drain-delay", 0.1, "--drain-spread", 0.3, "--drain-timeout", 3]


class Nodes:
    def __init__(self, redis_urls: Sequence[str], command: Sequence[str]) -> None:
        self.numbers = range(len(redis_urls))
        self.ports = [0] * len(redis_urls)
        """Of each node's latest process."""
        self.logs: list[str] = []
        """Of the processes that have ended."""
        self.crashes: list[str] = []
        self._redis_urls = redis_urls
        self._command = command
        self._running: dict[int, Gateway] = {}

    async def start_all(self) -> None:
        await asyncio.gather(*map(self.start, self.numbers))

    def close(self) -> None:
        for number in [*self._running]:
            self.kill(number)

    async def start(self, number: int) -> None:
        # Every other node has a cache too small for the teams, so that both ways of routing meet the faults.
        options = [*OPTIONS, "--cache-size", (10_000, 2)[number % 2]]
        while number not in self._running:
            try:
                self._running[number] = await asyncio.to_thread(
                    Gateway, self._redis_urls[number], *options, ready=False, command=self._command
                )
            except AssertionError as refusal:
                if "needs a Redis" not in str(refusal):
                    raise
        self.ports[number] = self._running[number].port

    def send_signal(self, number: int, sent: signal.Signals) -> None:
        self._running[number].process.send_signal(sent)

    async def drain(self, number: int) -> None:
        self.send_signal(number, signal.SIGTERM)
        await asyncio.to_thread(self._running[number].process.wait)
        self.kill(number, expected=0)

    def kill(self, number: int, expected: int = -signal.SIGKILL) -> None:
        (node := self._running.pop(number)).kill()
        self.logs.append(log := node.log)
        if node.process.returncode != expected or "Traceback" in log:
            self.crashes.append(f"Exit status {node.process.returncode}: {log[max(log.find('Traceback'), 0) :][:3000]}")
