"""The socket port of one process: where each request goes, the timers of all connections, and their end."""

import asyncio
import random
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import cast

import anyio
import structlog

from gateway.protocol.frames import Close
from gateway.routing.turns import in_turns
from gateway.routing.warnings import warn
from gateway.sockets import metrics
from gateway.sockets.handshake import WebSocketEndpoint
from gateway.sockets.http import HttpConnection, HttpRequest, Response
from gateway.sockets.origins import Origins
from gateway.sockets.outbox import Outbox
from gateway.sockets.registry import Peer, too_slow
from gateway.sockets.services import Services
from gateway.sockets.session import SWEEP_INTERVAL, SessionProtocol
from gateway.sockets.sse import SseEndpoint

_log = structlog.get_logger()

_DRAIN_STEP = 0.05
_LONGEST_TURN = 0.5
"""A sweep that is later than this shows that the process was paused."""
_NOT_FOUND = Response(HTTPStatus.NOT_FOUND, b"Not found. The WebSocket is at /ws, and the event stream at /sse.\n")


class SocketServer:
    def __init__(self, services: Services, origins: Origins, pages: Mapping[str, Callable[[], Response]]) -> None:
        """Each endpoint and each of `pages` is served at any path that ends in its name."""
        self._services = services
        self.registry = services.registry
        self._origins = origins
        self._pages = pages
        self._endpoints = {"ws": WebSocketEndpoint(services).handle, "sse": SseEndpoint(services).handle}

    def accept(self) -> HttpConnection:
        return HttpConnection(self._services.settings, self.registry, self._route)

    async def run(self) -> None:
        """Keeps the connections' timers and owns their tasks, until it is cancelled."""
        try:
            await self._sweep()
        finally:
            self._services.cancel_tasks()
            for peer in [*self.registry.peers]:  # no request may come once the node's tasks are gone
                peer.abort()

    async def _sweep(self) -> None:
        """One loop stands in for every connection's timers."""
        peers = self.registry.peers
        while True:
            planned = time.monotonic() + SWEEP_INTERVAL
            await anyio.sleep(SWEEP_INTERVAL)
            now = self.registry.swept_at = time.monotonic()
            if now - planned > _LONGEST_TURN:
                for peer in peers:
                    peer.extend_deadlines(now - planned)
            async for peer in in_turns([peer for peer in peers if peer.due <= now]):
                if peer.due <= now and peer in peers:
                    _guard(peer, peer.on_due, now)
            await self._close_slow_readers(now)
            self._services.forget_idle_users(now)
            metrics.SOCKETS.set(self.registry.sessions)
            metrics.VISITORS.set(len(self.registry.visitors))
            metrics.TASKS.set(len(asyncio.all_tasks()))

    async def drain(self, seconds: float) -> None:
        """Closes the sockets over that time, so that they do not all come back at once, and finishes their sends."""
        self.registry.draining = True
        self._services.router.drain()
        peers = random.sample([*self.registry.peers], len(self.registry.peers))
        started, seconds = time.monotonic(), min(seconds, len(peers) * _DRAIN_STEP)
        async for position, peer in in_turns(enumerate(peers)):
            early = started + seconds * position / len(peers) - time.monotonic()
            if early > _DRAIN_STEP:
                await anyio.sleep(early)
            if peer in self.registry.peers:
                _guard(peer, peer.close, Close.DRAINING, "This node is shutting down.")
        while self.registry.peers or self._services.running:
            await anyio.sleep(_DRAIN_STEP)

    def _route(self, connection: HttpConnection, request: HttpRequest) -> None:
        name, origin = (
            request.target.partition(b"?")[0].rpartition(b"/")[2].decode("latin-1"),
            request.header(b"origin"),
        )
        if (endpoint := self._endpoints.get(name)) is None:
            connection.respond(page() if (page := self._pages.get(name)) else _NOT_FOUND)
        elif self.registry.draining and request.method == b"GET":
            # With no answer, a proxy without health checks tries its next node. After any status it would not.
            connection.abort()
        elif self._origins.allows(origin):
            endpoint(connection, request)
        else:
            warn("Refused a socket whose Origin is not in allowed_origins", origin=str(origin)[:200])
            connection.respond(Response(HTTPStatus.FORBIDDEN, b"This origin is not allowed.\n"))

    def _is_visitor(self, outbox: Outbox) -> bool:
        return getattr(outbox.transport.get_protocol(), "session", None) in self.registry.visitors

    async def _close_slow_readers(self, now: float) -> None:
        settings = self._services.settings
        slow = await too_slow(
            self.registry.stalled, now, settings.max_unsent_bytes, settings.max_total_unsent_bytes, self._is_visitor
        )
        async for outbox in in_turns(slow):
            if not outbox.transport.is_closing():
                session = cast(SessionProtocol, outbox.transport.get_protocol()).session
                _guard(session, session.close, Close.TOO_SLOW, "The client reads too slowly (max_unsent_bytes).")


def _guard(peer: Peer, call: Callable[..., None], *arguments: object) -> None:
    """A failure in the handling of one connection ends that connection, and not the node."""
    try:
        call(*arguments)
    except Exception:
        _log.exception("A connection failed")
        asyncio.get_running_loop().call_soon(peer.abort)
