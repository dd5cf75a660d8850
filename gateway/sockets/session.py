"""The client protocol on one socket: from its token to its welcome, and its requests after that.

A session deals in JSON payloads. How they travel is up to its `Connection`.
"""

import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Literal, NamedTuple, Protocol, Self

import anyio.lowlevel

from gateway.protocol import frames, requests
from gateway.protocol.errors import BadRequest, Forbidden, GatewayError, RateLimited, Stale, Unavailable
from gateway.protocol.frames import Close
from gateway.protocol.limits import CLOCK_LEEWAY
from gateway.protocol.tokens import Identity
from gateway.routing.hub import Hub
from gateway.routing.sockets import Encoder
from gateway.sockets import actions, metrics
from gateway.sockets.auth import OtherUser, UnknownKey
from gateway.sockets.encodings import CACHES
from gateway.sockets.outbox import Outbox
from gateway.sockets.queue import Job, Lane, Reply, RequestQueue
from gateway.sockets.services import Services
from gateway.sockets.settings import FRAME_WINDOW
from gateway.sockets.states import TRANSITIONS, State, Trigger

SWEEP_INTERVAL = 0.25
_SILENT_HEARTBEATS = 2.2
_MOST_CONFIRMATIONS = 256
"""That one socket may leave unanswered. The oldest are then forgotten."""
_NOT_AUTH = 'The first frame must be {"op":"auth","token":"…"}.'


class Connection(Protocol):
    """What a session needs from its transport, besides an outbox and an encoder."""

    __slots__ = ()

    @property
    def answers_pings(self) -> bool: ...

    @property
    def stream_id(self) -> str | None:
        """The name by which requests that come another way can reach the session."""

    def ping(self, number: int) -> bytes:
        """The bytes that ask the client for a sign of life."""

    def resume_reading(self) -> None:
        """The session's queue has room again."""

    def close(self, code: Close, reason: str) -> None:
        """Tells the client why, behind what is in the outbox."""


class Confirmation(NamedTuple):
    """A ping that routing has asked for. Later pings have higher numbers, and the heartbeat has 0."""

    number: int
    on_confirmed: Callable[["Session"], None]


class Session:
    __slots__ = (
        *("connection", "encode", "frames", "outbox", "services", "state"),
        *("confirmations", "hub", "identity", "queue", "refused", "revoked_until", "slot", "tab", "told_position"),
        *("due", "heard_at", "next_ping", "opened_at", "received", "window_began"),
    )

    hub: Hub
    identity: Identity
    tab: str | None
    revoked_until: float
    next_ping: float
    slot: int
    """Its place among its tenant's outboxes."""

    def __init__(self, services: Services, connection: Connection, outbox: Outbox, encode: Encoder) -> None:
        self.services = services
        self.connection = connection
        self.outbox = outbox
        self.frames = outbox.frames
        self.encode = encode
        self.state = State.ANONYMOUS
        self.queue: RequestQueue | None = None
        self.refused: tuple[frames.Ref, Callable[[], GatewayError]] | None = None
        """The latest durable send that was refused for the time being."""
        self.confirmations: list[Confirmation] | None = None
        self.told_position: object = None
        self.heard_at = time.monotonic()
        self.opened_at = self.window_began = services.registry.swept_at
        self.received = 0
        """Frames in the current window."""
        self.due = self.heard_at + services.settings.auth_timeout
        services.registry.sessions += 1

    @property
    def is_open(self) -> bool:
        return self.state is not State.CLOSING and self.state is not State.CLOSED

    @property
    def is_backed_up(self) -> bool:
        """So many requests wait that the connection should read no more."""
        return self.queue is not None and self.queue.is_full and self.is_open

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
            self.next_ping = time.monotonic() + self.services.settings.heartbeat
            self._schedule()
            if self.queue:
                for lane in self.queue.lanes:
                    self.services.spawn(self, self._work_off, self.queue, lane)

    def send(self, payload: bytes) -> None:
        if self.is_open:
            self.outbox.send(self.encode(payload))

    def answer(self, payload: bytes, *, ahead: bool = False) -> None:
        if ahead and self.is_open:
            self.outbox.send_ahead([self.encode(payload)])
        else:
            self.send(payload)
        if self.queue and (job := self.queue.first(Lane.ORDINARY)):
            job.settle(payload)

    def queue_ping(self, confirmation: Confirmation) -> None:
        if self.is_open and self.connection.answers_pings:
            self.frames.append(self.connection.ping(confirmation.number))
            pending = self.confirmations = self.confirmations or []
            pending.append(confirmation)
            del pending[:-_MOST_CONFIRMATIONS]

    def hold(self) -> None:
        self.outbox.hold()

    def send_ahead(self, payloads: list[bytes], on_written: Callable[[Self], None]) -> None:
        self.outbox.send_ahead([*map(CACHES[self.encode].__getitem__, payloads)], partial(on_written, self))

    def release(self) -> None:
        self.outbox.release()

    def close(self, code: Close, reason: str) -> None:
        """Sends what is queued first, unless that is the trouble. After `close_timeout` it is aborted."""
        if queue := self.queue:  # a user who is shut out must not go on sending from here
            self.queue = None
            queue.abandon()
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
        if self.is_backed_up or not self.connection.answers_pings:  # then silence says nothing about the client
            self.heard_at = now
        if self.state is State.ANONYMOUS:
            self.close(Close.BAD_TOKEN, f"No auth frame within {settings.auth_timeout:g} s.")
        elif self.state is State.VERIFYING or self.state is State.ADMITTING:
            self.close(Close.TRY_AGAIN, "The gateway cannot check access at the moment.")
        elif not self.is_open or now - self.heard_at >= settings.heartbeat * _SILENT_HEARTBEATS:
            self.abort()
        elif self._seconds_left() <= 0:
            self.close(Close.BAD_TOKEN, "The token has expired.")
        else:
            if now >= self.next_ping:
                self.next_ping = now + settings.heartbeat
                self._send_heartbeat()
            self._schedule()

    # Called by the connection.

    def count_frame(self) -> bool:
        """Closes the session and returns False if the client has sent too many."""
        if (now := self.services.registry.swept_at) - self.window_began >= FRAME_WINDOW:
            self.window_began, self.received = now, 0
        self.received += 1
        if self.received > (limit := self.services.settings.max_frames):
            self.close(Close.TOO_MANY, f"More than {limit} frames in {FRAME_WINDOW} s (max_frames).")
        return self.is_open

    def on_request(self, payload: bytes, reply: Reply | None = None) -> None:
        request = requests.parse_request(payload, self.services.router.limits.max_nesting)
        job = Job(request, len(payload), reply)
        if self.state is State.ANONYMOUS:
            self._on_first_request(request)
        elif isinstance(request, requests.Confirm):
            self.on_pong(request.number)
            job.settle(frames.ok(request.ref))
        elif isinstance(request, requests.Ping) and self.state is State.LIVE:
            self._answer(job, frames.pong(self.hub.cursor_of(self), request.ref))
        else:
            self._enqueue(job)

    def accepts(self, identity: Identity) -> bool:
        """Whether the bearer of that token may make requests for this session."""
        return self.state is State.LIVE and self._is_same_user(identity) and identity.issued_at > self.revoked_until

    def on_relayed_request(self, payload: bytes, reply: Reply) -> None:
        """A request that came over another connection, so that there is no reading to pause."""
        self.heard_at = time.monotonic()
        if self.is_backed_up:
            self.close(Close.TOO_MANY, "Too many requests wait for their answers.")
        if self.count_frame():
            self.on_request(payload, reply)
        else:
            reply(None)

    def on_pong(self, number: int) -> None:
        """The client has answered the ping with that number, and so has read all that came before it."""
        if (pending := self.confirmations) and pending[0].number <= number:
            self.received -= 1  # an answer that the node asked for does not count towards `max_frames`
            self.confirmations = [confirmation for confirmation in pending if confirmation.number > number] or None
            for confirmation in pending:
                if confirmation.number <= number:
                    confirmation.on_confirmed(self)

    def on_closing(self) -> None:
        """The client has said goodbye. The requests that it sent before still count."""
        if self.is_open:
            self._advance(Trigger.CLOSE)

    def on_lost(self) -> None:
        self._advance(Trigger.LOST)
        self.services.registry.remove(self)
        self.services.registry.sessions -= 1

    def log_in(self, identity: Identity, login: requests.Login) -> None:
        """Asks the tenant's hub to admit the bearer of a verified token."""
        services, settings = self.services, self.services.settings
        if refusal := services.registry.refusal():
            return self.close(*refusal)
        try:
            services.connects.count(identity)
        except RateLimited as error:
            return self.close(Close.TOO_MANY, str(error))
        hub = services.router.hub(identity.tenant)
        if hub.sockets_per_user[identity.user] >= (limit := settings.max_sockets_per_user):
            return self.close(Close.TOO_MANY, f"The user has {limit} sockets already (max_sockets_per_user).")
        self._advance(Trigger.AUTHENTICATED)
        services.registry.anonymous.pop(self, None)
        self.hub, self.identity = hub, identity._replace(tenant=hub.name)  # one copy of the name for all its sockets
        self.tab = login.tab
        hub.add(self, login.cursor, login.filter)
        return None

    def _advance(self, trigger: Trigger) -> None:
        was_open, in_hub = self.is_open, self.state is State.ADMITTING or self.state is State.LIVE
        self.state = TRANSITIONS[self.state, trigger]
        if was_open and not self.is_open:
            self.due = time.monotonic() + self.services.settings.close_timeout
            self.services.registry.anonymous.pop(self, None)
            if in_hub:
                self.hub.remove(self)

    def _on_first_request(self, request: requests.Request | requests.Malformed) -> None:
        try:
            if not isinstance(request, requests.Auth):
                raise BadRequest(request.cause if isinstance(request, requests.Malformed) else _NOT_AUTH)
            login = requests.parse_login(request)
        except BadRequest as error:
            self.send(actions.refusal(request.ref, error))
            return self.close(Close.BAD_TOKEN, str(error))
        self.due = time.monotonic() + self.services.settings.auth_timeout
        try:
            identity = self.services.authenticator.verify(request.token)
        except UnknownKey:
            self._advance(Trigger.KEY_NEEDED)
            return self.services.spawn(self, self._log_in_with_fresh_keys, request.token, login)
        except BadRequest as error:
            return self.close(Close.BAD_TOKEN, str(error))
        return self.log_in(identity, login)

    async def _log_in_with_fresh_keys(self, token: str, login: requests.Login) -> None:
        try:
            identity = await self.services.authenticator.authenticate(token)
        except Unavailable:
            self.close(Close.TRY_AGAIN, "The gateway cannot fetch the token's key at the moment.")
        except BadRequest as error:
            self.close(Close.BAD_TOKEN, str(error))
        else:
            if self.is_open:
                self.log_in(identity, login)

    def _enqueue(self, job: Job) -> None:
        if isinstance(job.request, (requests.Ping, requests.Auth)):
            lane = Lane.KEEPALIVE
        else:
            lane = Lane.APPROVAL if self.services.publisher.needs_approval(job.request) else Lane.ORDINARY
        self.queue = self.queue or RequestQueue()
        if self.queue.add(lane, job) and self.state is State.LIVE:
            self.services.spawn(self, self._work_off, self.queue, lane)

    async def _work_off(self, queue: RequestQueue, lane: Lane) -> None:
        while self.queue is queue and (job := queue.first(lane)):
            try:
                await self._perform(job)
            except GatewayError as error:
                if self.is_open:  # a tenant's last socket takes the pipeline with it, which is no outage
                    self._answer(job, actions.refusal(job.request.ref, error))
            if job.reply:  # some requests get no answer on the socket
                job.settle(frames.ok(job.request.ref) if self.is_open else None)
            was_full = queue.is_full
            queue.remove_first(lane)
            if was_full and not queue.is_full:
                self.connection.resume_reading()
            if queue.first(lane):  # not every request waits for Redis, and its answer may be large
                await anyio.lowlevel.checkpoint()
        if self.queue is queue and not queue.lanes:
            self.queue = None

    async def _perform(self, job: Job) -> None:
        match request := job.request:
            case requests.Send() | requests.Typing():
                await self._publish(request, job.received_at)
                if self.is_open and (request.ref is not None or isinstance(request, requests.Send)):
                    # Through the writer, so that it may share a write with the sender's own copy of the message.
                    self.hub.fanout.broadcast((self,), frames.ok(request.ref))
            case _ if not self.is_open:
                pass
            case requests.Malformed():
                raise BadRequest(request.cause)
            case requests.Ping():
                self._answer(job, frames.pong(self.hub.cursor_of(self), request.ref))
            case requests.Auth():
                await self._renew(request.token)
                self._answer(job, frames.ok(request.ref))
            case _:
                assert not isinstance(request, requests.Confirm)
                if isinstance(request, requests.Enter):
                    self.services.enters.count(self.identity)
                await actions.perform(self, self.hub, request)

    async def _publish(self, request: requests.Send | requests.Typing, received_at: float) -> None:
        try:
            if self.refused and isinstance(request, requests.Send) and request.after == self.refused[0]:
                raise self.refused[1]()
            await self.services.publisher.publish(self.identity, request, received_at)
        except (RateLimited, Stale, Unavailable) as error:
            if isinstance(request, requests.Send) and request.durable and request.ref is not None:
                self.refused = request.ref, partial(_same_refusal, getattr(error, "retry_after", None))
            raise

    def _answer(self, job: Job, payload: bytes) -> None:
        self.send(payload)
        job.settle(payload)

    def _is_same_user(self, identity: Identity) -> bool:
        return (identity.tenant, identity.user) == (self.identity.tenant, self.identity.user)

    async def _renew(self, token: str) -> None:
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

    def _send_heartbeat(self) -> None:
        self.outbox.send_ahead([self.connection.ping(0)])
        # Otherwise a user who gets no messages would come back with a cursor that the log has left behind.
        if (position := self.hub.position) and position != self.told_position:
            self.told_position = position
            self.send(frames.pong(self.hub.cursor_of(self)))

    def _seconds_left(self) -> float:
        # Less one sweep, so that delivery never outlasts the leeway.
        return self.identity.expires_at + CLOCK_LEEWAY - SWEEP_INTERVAL - time.time()

    def _schedule(self) -> None:
        silent = self.heard_at + self.services.settings.heartbeat * _SILENT_HEARTBEATS
        self.due = min(self.next_ping, silent, time.monotonic() + self._seconds_left())


def _same_refusal(retry_after: float | None) -> GatewayError:
    cause = "The send before it was refused, and it must not overtake that."
    return Unavailable(cause) if retry_after is None else RateLimited(cause, retry_after)
