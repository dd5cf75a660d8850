"""The client protocol on one connection: from its token to its welcome, and its requests after that."""

import asyncio
import time
from collections import deque
from typing import TYPE_CHECKING, NamedTuple

import structlog

from gateway.protocol import frames, requests
from gateway.protocol.errors import BadRequest, Forbidden, GatewayError, Stale, Unavailable
from gateway.protocol.frames import Close
from gateway.protocol.limits import CLOCK_LEEWAY
from gateway.protocol.tokens import Identity
from gateway.routing.hub import Hub
from gateway.sockets import actions
from gateway.sockets.auth import UnknownKey
from gateway.sockets.states import Event, State
from gateway.sockets.websocket import WebSocket

if TYPE_CHECKING:
    from gateway.sockets.server import SocketServer

_log = structlog.get_logger()

SWEEP_INTERVAL = 0.25
_SILENT_HEARTBEATS = 2.2
_QUEUED_REQUESTS = 32


class _Malformed(NamedTuple):
    """A frame whose refusal waits its turn among the answers."""

    ref: frames.Ref
    cause: str


_Queued = requests.Request | _Malformed


class Client(WebSocket):
    __slots__ = ("hub", "identity", "next_ping", "queue", "revoked_until", "told_position")

    identity: Identity
    revoked_until: float
    next_ping: float

    def __init__(self, server: "SocketServer") -> None:
        super().__init__(server)
        self.hub: Hub | None = None
        self.queue: deque[_Queued] | None = None
        """Requests that wait for the welcome, or behind the one being answered."""
        self.told_position: object = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.server.opened(self)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.server.closed(self)

    def close(self, code: Close, reason: str) -> None:
        if self.queue:  # a user who is shut out must not go on sending from here
            self.queue.clear()
        super().close(code, reason)

    def on_end(self) -> None:
        self.server.anonymous.pop(self, None)
        hub, self.hub = self.hub, None
        if hub:
            hub.remove(self)

    def admitted(self, revoked_until: float) -> None:
        self.revoked_until = revoked_until
        first = self.state is State.ADMITTING
        self.advance(Event.ADMITTED)
        if first and self.hub:
            self.told_position = None if self.stall else self.hub.position
            self.next_ping = time.monotonic() + self.server.settings.heartbeat
            self._schedule()
            if self.queue:
                self.server.tasks.start_soon(self._answer_queue, self.hub, self.queue)

    def excuse(self, pause: float) -> None:
        """While this process stood still it sent no ping and read no frame, which is not the client's fault."""
        self.heard_at = min(self.heard_at + pause, time.monotonic())
        if self.state is not State.LIVE:  # whose `due` also stands for its token's end
            self.due += pause

    def on_due(self, now: float) -> None:
        settings = self.server.settings
        if self.state is State.ANONYMOUS:
            self.close(Close.BAD_TOKEN, f"No auth frame within {settings.auth_timeout:g} s.")
        elif self.state is State.VERIFYING or self.state is State.ADMITTING:
            self.close(Close.TRY_AGAIN, "The gateway cannot check access at the moment.")
        elif not self.hub or now - self.heard_at >= settings.heartbeat * _SILENT_HEARTBEATS:
            self.abort()
        elif self._seconds_left() <= 0:
            self.close(Close.BAD_TOKEN, "The token has expired.")
        else:
            if now >= self.next_ping:
                self.next_ping = now + settings.heartbeat
                self.ping()
                # Otherwise a user who gets no messages would come back with a cursor that the log has left behind.
                if (position := self.hub.position) and position != self.told_position:
                    self.told_position = position
                    self.send(frames.pong(self.hub.cursor_of(self)))
            self._schedule()

    def on_text(self, payload: bytes) -> None:
        request: _Queued
        try:
            request = requests.parse_request(payload, self.server.limits.max_nesting)
            if self.state is State.ANONYMOUS and not isinstance(request, requests.Auth):
                raise BadRequest('The first frame must be {"op":"auth","token":"…"}.')
        except BadRequest as error:
            request = _Malformed(requests.find_ref(payload), str(error))
            if self.state is State.ANONYMOUS:
                self.send(frames.error(request.ref, error.code, request.cause))
                self.close(Close.BAD_TOKEN, request.cause)
                return
        if self.state is State.ANONYMOUS and isinstance(request, requests.Auth):
            self._log_in(request)
        elif self.queue is not None:
            self.queue.append(request)
            if len(self.queue) > _QUEUED_REQUESTS:
                self.transport.pause_reading()
        elif isinstance(request, requests.Ping) and self.state is State.LIVE and self.hub:
            self.send(frames.pong(self.hub.cursor_of(self)))
        else:
            self.queue = deque([request])
            if self.state is State.LIVE and self.hub:
                self.server.tasks.start_soon(self._answer_queue, self.hub, self.queue)

    def _log_in(self, request: requests.Auth) -> None:
        settings = self.server.settings
        self.due = time.monotonic() + settings.auth_timeout
        try:
            self.identity = self.server.authenticator.verify(request.token)
        except BadRequest as error:
            if isinstance(error, UnknownKey) and self.state is State.ANONYMOUS:
                self.advance(Event.KEY_NEEDED)
                self.server.tasks.start_soon(self._log_in_with_fresh_keys, request)
            else:
                self.close(Close.BAD_TOKEN, str(error))
            return None
        if refusal := self.server.refusal():
            return self.close(*refusal)
        hub = self.server.router.hub(self.identity.tenant)
        if hub.lobby.per_user[self.identity.user] >= settings.max_sockets_per_user:
            limit = settings.max_sockets_per_user
            return self.close(Close.TOO_MANY, f"The user has {limit} sockets already (max_sockets_per_user).")
        self.advance(Event.AUTHENTICATED)
        self.server.anonymous.pop(self, None)
        self.hub = hub
        hub.add(self, None if request.cursor is None else str(request.cursor))
        return None

    async def _log_in_with_fresh_keys(self, request: requests.Auth) -> None:
        try:
            await self.server.authenticator.refresh_keys()
        except Unavailable:
            self.close(Close.TRY_AGAIN, "The gateway cannot fetch the token's key at the moment.")
        if self.is_open:
            self._log_in(request)

    async def _answer_queue(self, hub: Hub, queue: deque[_Queued]) -> None:
        """One at a time, so that a client's sends keep their order. Those that it sent just before leaving count."""
        while queue:
            try:
                await self._answer(hub, queue.popleft())
            except Exception:  # it would otherwise stop the node
                _log.exception("A request failed", tenant=self.identity.tenant)
                self.close(Close.INTERNAL_ERROR, "Internal error.")
            if len(queue) == _QUEUED_REQUESTS and self.is_open:
                self.transport.resume_reading()
        self.queue = None

    async def _answer(self, hub: Hub, request: _Queued) -> None:
        try:
            if isinstance(request, _Malformed):
                raise BadRequest(request.cause)
            if isinstance(request, requests.Auth):
                await self._renew(request)
            else:
                await actions.perform(self, hub, request)
        except (Unavailable, Stale) as error:
            if self.is_open:  # a tenant's last socket takes the pipeline with it, which is no outage
                self.send(frames.error(request.ref, Unavailable.code, actions.explain_outage(error)))
        except GatewayError as error:
            self.send(frames.error(request.ref, error.code, str(error)))

    async def _renew(self, request: requests.Auth) -> None:
        authenticator = self.server.authenticator
        try:
            try:
                identity = authenticator.verify(request.token)
            except UnknownKey:
                await authenticator.refresh_keys()
                identity = authenticator.verify(request.token)
        except BadRequest as error:
            raise Forbidden(str(error)) from None
        if identity[:2] != self.identity[:2]:
            raise Forbidden("The token is for another user. Open a new socket for them.")
        if identity.issued_at <= self.revoked_until:
            raise Forbidden("The token was revoked.")
        if self.is_open:
            self.identity = identity
            self._schedule()
            self.send(frames.ok(request.ref))

    def _seconds_left(self) -> float:
        # Less one sweep, so that delivery never outlasts the leeway.
        return self.identity.expires_at + CLOCK_LEEWAY - SWEEP_INTERVAL - time.time()

    def _schedule(self) -> None:
        silent = self.heard_at + self.server.settings.heartbeat * _SILENT_HEARTBEATS
        self.due = min(self.next_ping, silent, time.monotonic() + self._seconds_left())
