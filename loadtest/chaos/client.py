"""A client that keeps coming back, to any node, with the last cursor that it saw."""

import asyncio
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from random import Random
from time import monotonic

from websockets import WebSocketException
from websockets.asyncio.client import connect

from loadtest.chaos.history import Transcript

HANDSHAKE_SECONDS = 2
STAYS = (0.05, 0.5, 2, 5, 20)
ABSENCES = (0.02, 0.1, 0.3, 3)


class Client:
    def __init__(self, transcript: Transcript, token: str, urls: Callable[[], Sequence[str]], random: Random) -> None:
        self.transcript = transcript
        self.restless = True
        """While it is, it also leaves of its own accord."""
        self.latest = -1
        """The number of the last message received."""
        self._auth = {"op": "auth", "token": token}
        self._urls = urls
        self._random = random

    async def run(self) -> None:
        while True:
            with suppress(OSError, WebSocketException):
                await self._visit(self._random.choice(self._urls()))
            await asyncio.sleep(self._random.random() * self._random.choice(ABSENCES) if self.restless else 0.05)

    async def _visit(self, url: str) -> None:
        socket = await connect(url, open_timeout=HANDSHAKE_SECONDS, ping_interval=None, proxy=None)
        try:
            await socket.send(json.dumps(self._auth))
            leaves_at = monotonic() + self._random.random() * self._random.choice(STAYS)
            while not self.restless or monotonic() < leaves_at:
                frame = json.loads(await socket.recv())
                self.transcript.frames.append((monotonic(), frame))
                if "cursor" in frame:
                    self._auth["cursor"] = frame["cursor"]
                if frame["op"] == "message":
                    self.latest = frame["data"]["number"]
        finally:
            socket.transport.abort()
