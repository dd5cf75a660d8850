"""The life of one socket: its token, its welcome, its heartbeat and its end. `handlers.py` has its requests.

A session deals in JSON payloads. How they travel is up to its `SessionProtocol`.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable
from enum import Enum, auto
from functools import partial
from typing import Literal, NamedTuple, Self

from gateway.protocol import frames, requests
from gateway.protocol.errors import BadRequest, Forbidden, GatewayError, RateLimited, Unavailable
from gateway.protocol.frames import Close, Payload
from gateway.protocol.limits import CLOCK_LEEWAY
from gateway.protocol.tokens import Identity
from gateway.routing.hub import Hub
from gateway.sockets import metrics
from gateway.sockets.auth import OtherUser, UnknownKey
from gateway.sockets.encodings import CACHES, Encoder
from gateway.sockets.outbox import Outbox
from gateway.sockets.queue import RequestQueue
from gateway.sockets.services import Services
from gateway.sockets.settings import FRAME_WINDOW

SWEEP_INTERVAL = 0.25
_SILENT_HEARTBEATS = 2.2
_MOST_CONFIRMATIONS = 4096
"""Pings that one socket may leave unanswered. Past it, the oldest are forgotten."""
_CANNOT_CHECK = "The gateway cannot check access at the moment."
_NOT_AUTH = 'The first frame must be {"op":"auth","token":"…"}.'


class State(Enum):
    ANONYMOUS = auto()
    VERIFYING = auto()
    """Its token's key is being fetched, or a visitor's tenant looked up."""
    ADMITTING = auto()
    LIVE = auto()
    CLOSING = auto()
    CLOSED = auto()


class Trigger(Enum):
    LOOKUP_NEEDED = auto()
    AUTHENTICATED = auto()
    ADMITTED = auto()
    CLOSE = auto()
    LOST = auto()


_OPEN = (State.ANONYMOUS, State.VERIFYING, State.ADMITTING, State.LIVE)

TRANSITIONS: dict[tuple[State, Trigger], State] = {
    (State.ANONYMOUS, Trigger.LOOKUP_NEEDED): State.VERIFYING,
    (State.ANONYMOUS, Trigger.AUTHENTICATED): State.ADMITTING,
    (State.VERIFYING, Trigger.AUTHENTICATED): State.ADMITTING,
    (State.ADMITTING, Trigger.ADMITTED): State.LIVE,
    (State.LIVE, Trigger.ADMITTED): State.LIVE,  # again after each break in the Redis link
    **{(state, Trigger.CLOSE): State.CLOSING for state in _OPEN},
    **{(state, Trigger.LOST): State.CLOSED for state in (*_OPEN, State.CLOSING)},
}


class SessionProtocol(asyncio.Protocol):
    """The base of both transports: a TCP connection that has left HTTP behind, and now carries one session."""

    __slots__ = ("outbox", "session")

    answers_pings: bool
    stream_id: str | None
    """The name by which POSTs reach the session."""

    def __init__(self, services: Services, transport: asyncio.Transport, encode: Encoder) -> None:
        self.outbox = Outbox(transport, services.registry.stalled)
        self.session = Session(services, self, self.outbox, encode)

    def ping(self, number: int) -> bytes:
        """The bytes that ask the client for a sign of life."""
        raise NotImplementedError

    def close(self, code: Close, reason: str) -> None:
        """Tells the client why, behind what is in the outbox."""
        raise NotImplementedError

    def pause_writing(self) -> None:
        self.outbox.on_blocked()

    def resume_writing(self) -> None:
        self.outbox.on_unblocked()

    def connection_lost(self, exc: Exception | None) -> None:
        self.session.on_lost()
        self.outbox.on_lost()
        del self.session  # it refers back to this, which would leave both to the cycle collector


class Confirmation(NamedTuple):
    """A ping that routing has asked for. Later pings have higher numbers, and the heartbeat has 0."""

    number: int
    on_confirmed: Callable[["Session"], None]


class Session:
    __slots__ = (
        *("connection", "encode", "frames", "is_open", "last_send", "outbox", "services", "state"),
        *("confirmations", "hub", "identity", "queue", "revoked_until", "slot", "tab", "told_position", "typed"),
        *("due", "heard_at", "next_ping", "opened_at", "pongs_owed", "received", "window_began"),
    )

    hub: Hub
    identity: Identity
    tab: str | None
    revoked_until: float
    next_ping: float
    slot: int
    """Its place among its tenant's outboxes."""

    def __init__(self, services: Services, connection: SessionProtocol, outbox: Outbox, encode: Encoder) -> None:
        self.services = services
        self.connection = connection
        self.outbox = outbox
        self.frames = outbox.frames
        self.encode = encode
        self.state = State.ANONYMOUS
        self.is_open = True
        self.queue: RequestQueue | None = None
        self.confirmations: deque[Confirmation] | None = None
        self.pongs_owed = 0
        self.last_send: str | None = None
        """The id of its latest send, unless that has to be repeated."""
        self.typed: asyncio.Future[int] | None = None
        """Redis's reply to the latest typing notice that skipped the queue."""
        self.told_position: object = None
        self.heard_at = time.monotonic()
        self.opened_at = self.window_began = services.registry.swept_at
        self.received = 0
        """Frames in the current window."""
        self.due = self.heard_at + services.settings.auth_timeout
        services.registry.sessions += 1

    # Called by routing; see `routing.sockets.Socket`.

    @property
    def transport_name(self) -> Literal["websocket", "sse"]:
        return "sse" if self.connection.stream_id else "websocket"

    def welcome(self, teams: Iterable[str], cursor: str, **fields: object) -> None:
        fields["max_frame_bytes"] = self.services.settings.max_frame_bytes
        if stream := self.connection.stream_id:
            fields["stream"] = stream
        self.send(frames.welcome(self.identity.tenant, self.identity.user, teams, cursor, **fields))

    def admitted(self, revoked_until: float) -> None:
        self.revoked_until = revoked_until
        first = self.state is State.ADMITTING
        self._advance(Trigger.ADMITTED)
        if first:
            self.told_position = None if self.outbox.stall else self.hub.position
            self.heard_at = time.monotonic()  # the wait for admission was not the client's silence
            self.next_ping = self.heard_at + self.services.settings.heartbeat
            self._schedule()
            if self.queue:
                self.queue.start()

    def send(self, payload: Payload) -> None:
        if self.is_open:
            self.outbox.send(self.encode(payload))

    def answer(self, payload: Payload, *, ahead: bool = False) -> None:
        if ahead and self.is_open:
            self.outbox.send_ahead([self.encode(payload)])
        else:
            self.send(payload)
        if self.queue and (job := self.queue.first("ordinary")):
            job.settle(payload)

    def queue_ping(self, confirmation: Confirmation) -> None:
        if self.is_open and self.connection.answers_pings:
            self.frames.append(self.connection.ping(confirmation.number))
            self.confirmations = self.confirmations or deque(maxlen=_MOST_CONFIRMATIONS)
            self.confirmations.append(confirmation)
            self.pongs_owed += 1

    def hold(self) -> None:
        self.outbox.hold()

    def send_ahead(self, payloads: list[Payload], on_written: Callable[[Self], None]) -> None:
        self.outbox.send_ahead([*map(CACHES[self.encode].__getitem__, payloads)], partial(on_written, self))

    def release(self) -> None:
        self.outbox.release()

    def close(self, code: Close, reason: str) -> None:
        """Sends the queued frames first, unless the client is too slow for them. After `close_timeout` it aborts."""
        # A user who is shut out must not go on sending. But a drain waits for what came before a client's goodbye.
        if self.queue and (self.is_open or code is not Close.DRAINING):
            self.queue.abandon()
        if self.is_open:
            metrics.CLOSES.labels(code.value).inc()
            self._advance(Trigger.CLOSE)
            self.outbox.discard_unsent(only_held=code is not Close.TOO_SLOW)
            self.connection.close(code, reason)

    def close_revoked(self, revoked_until: float) -> None:
        """Tells the client how long it will be until a new token gets in."""
        reason, wait = "The token was revoked.", round(max(revoked_until + 1 - time.time(), 0), 3)
        self.send(frames.error(None, Forbidden.code, reason, reason="revoked", retry_after=wait))
        self.close(Close.BAD_TOKEN, reason)

    # Called by the server; see `registry.Peer`.

    def abort(self) -> None:
        self.on_closing()
        self.outbox.transport.abort()

    def extend_deadlines(self, pause: float) -> None:
        self.heard_at = min(self.heard_at + pause, time.monotonic())
        if self.state is not State.LIVE:  # a live session's `due` also stands for its token's end
            self.due += pause

    def on_due(self, now: float) -> None:
        settings = self.services.settings
        if not self.connection.answers_pings:  # then silence says nothing about the client
            self.heard_at = now
        if self.state is State.ANONYMOUS:
            self.close(Close.BAD_TOKEN, f"No auth frame within {settings.auth_timeout:g} s.")
        elif self.state is State.VERIFYING or self.state is State.ADMITTING:
            self.close(Close.TRY_AGAIN, _CANNOT_CHECK)
        elif not self.is_open or now - self.heard_at >= settings.heartbeat * _SILENT_HEARTBEATS:
            self.abort()
        elif self._seconds_left() <= 0:
            self.close(Close.BAD_TOKEN, "The token has expired.")
        else:
            if now >= self.next_ping:
                self.next_ping = now + settings.heartbeat
                self._send_heartbeat()
            self._schedule()

    # Called by the connection and by the handlers.

    def count_frame(self) -> bool:
        """Closes the session and returns False if the client has sent too many."""
        if (now := self.services.registry.swept_at) - self.window_began >= FRAME_WINDOW:
            self.window_began, self.received = now, 0
        self.received += 1
        if self.received > (limit := self.services.settings.max_frames):
            self.close(Close.TOO_MANY, f"More than {limit} frames in {FRAME_WINDOW} s (max_frames).")
        return self.is_open

    def accepts(self, identity: Identity) -> bool:
        """Whether the bearer of that token may make requests for this session."""
        if self.state is not State.LIVE:
            return False
        if identity.is_visitor:  # then the stream's id is the only proof
            return self.identity.is_visitor
        return self._is_same_user(identity) and identity.issued_at > self.revoked_until

    def on_pong(self, number: int) -> None:
        """The client has answered the ping with that number, and so has read all that came before it."""
        if number and self.pongs_owed:  # an answer that routing asked for does not count towards `max_frames`
            self.pongs_owed -= 1
        else:
            self.count_frame()
        while (pending := self.confirmations) and pending[0].number <= number:
            pending.popleft().on_confirmed(self)
        self.confirmations = pending or None

    def on_closing(self) -> None:
        """The client has said goodbye. The requests that it sent before still count."""
        if self.is_open:
            self._advance(Trigger.CLOSE)

    def on_lost(self) -> None:
        self._advance(Trigger.LOST)
        self.services.registry.remove(self)
        self.services.registry.sessions -= 1

    def authenticate(self, request: requests.Request | requests.Malformed) -> None:
        """Takes a WebSocket's first frame."""
        try:
            if not isinstance(request, requests.Auth):
                raise BadRequest(request.cause if isinstance(request, requests.Malformed) else _NOT_AUTH)
            if (request.token is None) == (request.tenant is None):
                raise BadRequest('The auth frame needs either a user\'s "token" or a visitor\'s "tenant".')
            login = requests.parse_login(request)
            if request.token is None:
                identity, login = self.services.visitors.parse(request.tenant, login)
        except BadRequest as error:
            self.send(frames.error(request.ref, error.code, str(error)))
            return self.close(Close.BAD_TOKEN, str(error))
        self.due = time.monotonic() + self.services.settings.auth_timeout
        if request.token is None:
            self._advance(Trigger.LOOKUP_NEEDED)
            return self.services.spawn(self, self._visit, identity, login)
        try:
            identity = self.services.authenticator.verify(request.token)
        except UnknownKey:
            self._advance(Trigger.LOOKUP_NEEDED)
            return self.services.spawn(self, self._log_in_with_fresh_keys, request.token, login)
        except BadRequest as error:
            return self.close(Close.BAD_TOKEN, str(error))
        return self.log_in(identity, login)

    def log_in(self, identity: Identity, login: requests.Login) -> None:
        """Asks the tenant's hub to admit the bearer of a verified token, or a visitor who has been checked."""
        services, settings = self.services, self.services.settings
        if self.is_open and (refusal := services.registry.refusal(is_visitor=identity.is_visitor)):
            return self.close(*refusal)
        try:
            if not identity.is_visitor:
                services.connects.count(identity)
        except RateLimited as error:
            return self.close(Close.TOO_MANY, str(error))
        if not self.is_open:  # the client left while the token's key was fetched, and its sends still count
            self.identity = identity
            return self.queue.start() if self.queue else None
        hub = services.router.hub(identity.tenant)
        if identity.is_visitor:
            services.registry.visitors[self] = None
        elif hub.sockets_per_user[identity.user] >= (limit := settings.max_sockets_per_user):
            return self.close(Close.TOO_MANY, f"The user has {limit} sockets already (max_sockets_per_user).")
        self._advance(Trigger.AUTHENTICATED)
        services.registry.anonymous.pop(self, None)
        self.hub, self.identity = hub, identity._replace(tenant=hub.name)  # one copy of the name for all its sockets
        self.tab = login.tab
        hub.add(self, login.cursor, login.filter)
        return None

    def turn_away(self, error: GatewayError) -> None:
        """Closes a visitor's session that `Visitors.check` has refused."""
        if isinstance(error, Unavailable):  # its cause may name Redis's address
            self.close(Close.TRY_AGAIN, _CANNOT_CHECK)
        else:
            self.close(Close.TOO_MANY if isinstance(error, RateLimited) else Close.BAD_TOKEN, str(error))

    async def renew(self, token: str | None) -> None:
        if token is None:
            raise BadRequest('To renew a token, give the new one as "token".')
        try:
            identity = await self.services.authenticator.authenticate(token)
        except BadRequest as error:
            raise Forbidden(str(error)) from None
        if not self._is_same_user(identity):
            raise OtherUser("The token is for another user. Open a new socket for them.")
        if identity.issued_at <= self.revoked_until:
            raise Forbidden("The token was revoked.")
        if self.is_open:
            self.identity = self.identity._replace(issued_at=identity.issued_at, expires_at=identity.expires_at)
            self._schedule()

    def _advance(self, trigger: Trigger) -> None:
        was_open, in_hub = self.is_open, self.state is State.ADMITTING or self.state is State.LIVE
        self.state = TRANSITIONS[self.state, trigger]
        self.is_open = self.state in _OPEN
        if was_open and not self.is_open:
            self.due = time.monotonic() + self.services.settings.close_timeout
            if in_hub:
                self.hub.remove(self)
                if self.queue:  # sends need no admission, since Redis judges each
                    self.queue.start()

    async def _log_in_with_fresh_keys(self, token: str, login: requests.Login) -> None:
        try:
            identity = await self.services.authenticator.authenticate(token)
        except Unavailable:
            self.close(Close.TRY_AGAIN, "The gateway cannot fetch the token's key at the moment.")
        except BadRequest as error:
            self.close(Close.BAD_TOKEN, str(error))
        else:
            self.log_in(identity, login)

    async def _visit(self, identity: Identity, login: requests.Login) -> None:
        try:
            await self.services.visitors.check(identity.tenant)
        except GatewayError as error:
            self.turn_away(error)
        else:
            self.log_in(identity, login)

    def _is_same_user(self, identity: Identity) -> bool:
        return (identity.tenant, identity.user) == (self.identity.tenant, self.identity.user)

    def _send_heartbeat(self) -> None:
        self.outbox.send_ahead([self.connection.ping(0)])
        # Otherwise a user who gets no messages would come back with a cursor that the log has left behind.
        if (position := self.hub.position) and position != self.told_position:
            self.told_position = position
            self.send(frames.pong(self.hub.cursor_of(self)))

    def _seconds_left(self) -> float:
        # One sweep early, so that no frame is delivered after the leeway has run out.
        return self.identity.expires_at + CLOCK_LEEWAY - SWEEP_INTERVAL - time.time()

    def _schedule(self) -> None:
        silent = self.heard_at + self.services.settings.heartbeat * _SILENT_HEARTBEATS
        self.due = min(self.next_ping, silent, time.monotonic() + self._seconds_left())
