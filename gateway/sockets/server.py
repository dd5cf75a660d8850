"""All the connections of one process."""

import asyncio
import random
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import NamedTuple

import anyio
from anyio.abc import TaskGroup

from gateway.protocol.frames import Close
from gateway.routing.router import Router
from gateway.routing.warnings import warn
from gateway.sockets import metrics
from gateway.sockets.auth import Authenticator
from gateway.sockets.caps import too_slow
from gateway.sockets.client import SWEEP_INTERVAL, Client
from gateway.sockets.settings import SocketSettings
from gateway.sockets.wires import Wires

_SPARE_SOCKETS = 16
"""Accepted beyond the limit, to answer health checks and to tell clients to try again."""
_PATIENCE_WHEN_FULL = 1.0
_DRAIN_STEP = 0.05
_LONGEST_TURN = 0.5
"""A sweep that is later than this shows that the process was paused."""


class Page(NamedTuple):
    status: HTTPStatus
    body: str
    content_type: str = "text/plain; charset=utf-8"


class SocketServer:
    def __init__(
        self,
        settings: SocketSettings,
        max_sockets: int,
        authenticator: Authenticator,
        router: Router,
        tasks: TaskGroup,
        pages: Mapping[str, Callable[[], Page]],
    ) -> None:
        """`pages` are served at any path that ends in their name."""
        self.settings = settings
        self.limits = router.limits
        self.origins = {origin.lower().rstrip("/") for origin in settings.allowed_origins}
        self.authenticator = authenticator
        self.wires = Wires(settings.max_frame_bytes)
        self.router = router
        self.tasks = tasks
        self.clients: set[Client] = set()
        self.anonymous: dict[Client, float] = {}
        """Those without a verified token, oldest first, and when they came."""
        self.stalled: set[Client] = set()
        self._max_sockets = max_sockets
        self._pages = pages
        self._closing = False

    def accept(self) -> Client:
        return Client(self)

    def opened(self, client: Client) -> None:
        now = time.monotonic()
        self.clients.add(client)
        self.anonymous[client] = now
        if len(self.clients) <= self._max_sockets:
            return
        # Sockets that never authenticate must not be able to keep users out.
        oldest, since = next(iter(self.anonymous.items()))
        if now - since > _PATIENCE_WHEN_FULL:
            self.clients.remove(oldest)
            oldest.abort()
        elif len(self.clients) > self._max_sockets + _SPARE_SOCKETS:
            self.clients.remove(client)
            client.abort()

    def closed(self, client: Client) -> None:
        self.clients.discard(client)

    def refusal(self) -> tuple[Close, str] | None:
        if self._closing:
            return Close.DRAINING, "This node is shutting down."
        if len(self.clients) - len(self.anonymous) >= self._max_sockets:
            warn("Refusing sockets: raise the limit on open files, or max_sockets", limit=self._max_sockets)
            return Close.TRY_AGAIN, "This node is full."
        return None

    def page(self, path: str) -> Page:
        render = self._pages.get(path.rpartition("/")[2])
        return render() if render else Page(HTTPStatus.NOT_FOUND, "Not found. The WebSocket is at /ws.\n")

    async def sweep(self) -> None:
        """One loop stands in for every socket's timers."""
        settings = self.settings
        while True:
            planned = time.monotonic() + SWEEP_INTERVAL
            await anyio.sleep(SWEEP_INTERVAL)
            if (now := time.monotonic()) - planned > _LONGEST_TURN:
                for client in self.clients:
                    client.excuse(now - planned)
            for count, client in enumerate([client for client in self.clients if client.due <= now], 1):
                if client.due <= now:
                    client.on_due(now)
                if count % 100 == 0:
                    await anyio.lowlevel.checkpoint()
            for client in too_slow(self.stalled, now, settings.max_unsent_bytes, settings.max_total_unsent_bytes):
                client.close(Close.TOO_SLOW, "The client reads too slowly (max_unsent_bytes).")
            metrics.SOCKETS.set(len(self.clients))
            metrics.TASKS.set(len(asyncio.all_tasks()))

    async def drain(self, seconds: float) -> None:
        """Closes the sockets over that time, so that they do not all come back at once."""
        self._closing = True
        clients = random.sample([*self.clients], len(self.clients))
        started, seconds = time.monotonic(), min(seconds, len(clients) * _DRAIN_STEP)
        for position, client in enumerate(clients):
            if (early := started + seconds * position / len(clients) - time.monotonic()) > _DRAIN_STEP:
                await anyio.sleep(early)
            client.close(Close.DRAINING, "This node is shutting down.")
        while self.clients:
            await anyio.sleep(_DRAIN_STEP)
