"""`/sse`: a GET opens an event stream, and a POST, to any node, carries one request."""

import asyncio
import math
import secrets
import time
from http import HTTPStatus
from urllib.parse import parse_qs

import anyio
import msgspec

from gateway.protocol import frames, requests
from gateway.protocol.errors import BadRequest, Conflict, Forbidden, GatewayError, RateLimited, Unavailable
from gateway.protocol.frames import Close, Payload
from gateway.protocol.limits import KIB
from gateway.protocol.tokens import Identity
from gateway.sockets import handlers, visitors
from gateway.sockets.event_stream import EventStream
from gateway.sockets.http import JSON, HttpConnection, HttpRequest, Response
from gateway.sockets.queue import Job, TooManyWaiting
from gateway.sockets.services import Services
from gateway.sockets.session import Session
from gateway.store.relay import Relay

_ANSWER_SECONDS = 20
_RELAY_START_SECONDS = 2
_CONNECTION_BYTES = 32 * KIB
"""What a POST counts as besides its body, since it holds a connection. It allows a user about 250 at once."""
_MOST_PARAMETERS = 2000
_LONGEST_VISITOR_ANSWER = 16 * KIB
"""A longer one comes only on the stream, since the answer to a POST may pass through Redis's memory."""
_METHODS = "GET, POST, OPTIONS"
_STATUSES = {
    BadRequest.code: HTTPStatus.BAD_REQUEST,
    "unauthorized": HTTPStatus.UNAUTHORIZED,
    Forbidden.code: HTTPStatus.FORBIDDEN,
    "not_found": HTTPStatus.NOT_FOUND,
    Conflict.code: HTTPStatus.CONFLICT,
    RateLimited.code: HTTPStatus.TOO_MANY_REQUESTS,
}
_CHALLENGE = {**JSON, "WWW-Authenticate": "Bearer"}


class _Unauthorized(GatewayError):
    code = "unauthorized"


class _NoSuchStream(GatewayError):
    code = "not_found"


class _StreamRequest(msgspec.Struct, array_like=True):
    """A request on its way to the process that holds its stream."""

    stream: str
    identity: Identity
    payload: bytes


class SseEndpoint:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._streams: dict[str, Session] = {}
        self._relay = Relay(services.router.store, self._ask_own_stream, services.tasks.start_soon)

    def handle(self, connection: HttpConnection, request: HttpRequest) -> None:
        if request.method == b"GET":
            self._services.spawn(connection, self._get, connection, request)
        elif request.method == b"POST":
            self._services.spawn(connection, self._post, connection, request)
        elif request.method == b"OPTIONS":
            preflight = {
                "Access-Control-Allow-Methods": _METHODS,
                "Access-Control-Allow-Headers": "Authorization, Content-Type, Last-Event-ID, Cache-Control, *",
                "Access-Control-Max-Age": "7200",
            }
            connection.respond(Response(HTTPStatus.OK, b"", preflight), keep_alive=True)
        else:
            connection.respond(Response(HTTPStatus.METHOD_NOT_ALLOWED, b"Use GET or POST.\n", {"Allow": _METHODS}))

    async def _get(self, connection: HttpConnection, request: HttpRequest) -> None:
        """Stock clients give up at any status but 200. So a passing failure gets 200 and a `close` frame."""
        services = self._services
        outcome: Identity | GatewayError
        try:
            login, confirms, tenant = _parse_query(request)
            if is_visitor := tenant is not None and self._is_from_visitor(request):
                outcome, login = services.visitors.parse(tenant, login)
                await services.visitors.check(outcome.tenant)
            else:
                outcome = await self._authenticate(request)
        except (_Unauthorized, Forbidden) as error:
            refusal = frames.close(Close.BAD_TOKEN, str(error))
            return connection.respond(Response(HTTPStatus.UNAUTHORIZED, refusal.json, _CHALLENGE))
        except BadRequest as error:
            return connection.respond(Response(HTTPStatus.BAD_REQUEST, handlers.refusal(None, error).json, JSON))
        except (Unavailable, RateLimited) as error:
            outcome = error.with_traceback(None)  # which would refer to this frame
        with anyio.move_on_after(_RELAY_START_SECONDS):
            await self._relay.listen()
        if connection.is_open:
            stream_id = f"{self._relay.process_id}.{secrets.token_urlsafe(12)}"
            stream = EventStream(services, connection, self._streams, stream_id, confirms and not is_visitor)
            connection.hand_over(stream, stream.session)
            if isinstance(outcome, Identity):
                stream.session.log_in(outcome, login)
            elif is_visitor:
                stream.session.turn_away(outcome)
            else:
                stream.session.close(Close.TRY_AGAIN, "The gateway cannot fetch the token's key at the moment.")
        return None

    async def _post(self, connection: HttpConnection, http_request: HttpRequest) -> None:
        payload = bytes(http_request.body)
        request = requests.parse_request(payload, self._services.router.limits.max_nesting)
        try:
            if isinstance(request, visitors.REQUESTS) and request.stream and self._is_from_visitor(http_request):
                identity = visitors.ANY_VISITOR
            else:
                identity = await self._authenticate(http_request)
                self._services.registry.anonymous.pop(connection, None)
            answer = await self._answer(identity, request, payload)
        except GatewayError as error:
            answer = handlers.refusal(request.ref, error)
        status, headers = HTTPStatus.OK, {**JSON}
        if answer.error:
            status = _STATUSES.get(answer.error, HTTPStatus.SERVICE_UNAVAILABLE)
            if status is HTTPStatus.UNAUTHORIZED:
                headers = _CHALLENGE
            elif answer.retry_after is not None:
                headers["Retry-After"] = str(math.ceil(answer.retry_after))
        connection.respond(Response(status, answer.json, headers), keep_alive=status is not HTTPStatus.UNAUTHORIZED)

    def _is_from_visitor(self, request: HttpRequest) -> bool:
        return self._services.visitors.are_allowed and _bearer_token(request) is None

    async def _authenticate(self, request: HttpRequest) -> Identity:
        if (token := _bearer_token(request)) is None:
            raise _Unauthorized("Send the user's token in the header `Authorization: Bearer <token>`.")
        try:
            return await self._services.authenticator.authenticate(token)
        except BadRequest as error:
            raise _Unauthorized(str(error)) from None

    async def _answer(
        self, identity: Identity, request: requests.Request | requests.Malformed, payload: bytes
    ) -> Payload:
        services = self._services
        if identity.is_visitor:
            services.visitors.count(len(payload))
        elif isinstance(request, handlers.KEEPALIVES) and request.stream is not None:
            # A keepalive that reaches its stream counts there instead, so that a user's tabs do not share one limit.
            services.keepalives.count(identity)
            answer = await self._ask_stream(request.stream, identity, payload)
            services.keepalives.refund(identity)
            return answer
        else:
            services.posts.count(identity)
        owner = visitors.OWNER if identity.is_visitor else (identity.tenant, identity.user)
        charge = owner, len(payload) + _CONNECTION_BYTES
        if not services.memory.take(*charge):
            raise TooManyWaiting
        try:
            if isinstance(request, requests.Send | requests.Typing | requests.Malformed) or request.stream is None:
                return await handlers.perform(services, identity, None, Job(request)) or frames.ok(request.ref)
            return await self._ask_stream(request.stream, identity, payload)
        finally:
            services.memory.give_back(*charge)

    async def _ask_stream(self, stream: str, identity: Identity, payload: bytes) -> Payload:
        call = msgspec.msgpack.encode(_StreamRequest(stream, identity, payload))
        with anyio.move_on_after(_ANSWER_SECONDS):
            if (answer := await self._relay.call(stream.partition(".")[0], call)) is None:
                raise _NoSuchStream("The stream has ended, or is not this user's. Open a new one.")
            return msgspec.msgpack.decode(answer, type=Payload)
        raise Unavailable(f"The stream's node did not answer within {_ANSWER_SECONDS} s.")

    async def _ask_own_stream(self, call: bytes) -> bytes | None:
        request = msgspec.msgpack.decode(call, type=_StreamRequest)
        session = self._streams.get(request.stream)
        if session is None or not session.accepts(request.identity):
            return None
        answer: asyncio.Future[Payload | None] = asyncio.get_running_loop().create_future()
        session.heard_at = time.monotonic()
        handlers.receive(session, request.payload, answer.set_result)
        payload = await asyncio.shield(answer)  # the session answers even if this caller has given up
        if payload and request.identity.is_visitor and len(payload.json) > _LONGEST_VISITOR_ANSWER:
            payload = frames.ok(None)
        return None if payload is None else msgspec.msgpack.encode(payload)


def _bearer_token(request: HttpRequest) -> str | None:
    scheme, _, token = (request.header(b"authorization") or "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def _parse_query(request: HttpRequest) -> tuple[requests.Login, bool, str | None]:
    """What a WebSocket would say in its `auth` frame, whether the client answers `confirm` frames, and its tenant."""
    try:
        text = request.target.partition(b"?")[2].decode()
        query = parse_qs(text, keep_blank_values=True, errors="strict", max_num_fields=_MOST_PARAMETERS)
    except ValueError:
        raise BadRequest(f"The query must be UTF-8, and have at most {_MOST_PARAMETERS} parameters.") from None
    # Other names are let through, because some libraries add one to get past caches.
    for plural, name in ("teams", "team"), ("prefixes", "prefix"):
        if plural in query:
            raise BadRequest(f'The query has "{plural}". Give "{name}" once for each.')
    single = {name: values[-1] for name, values in query.items()}
    for name in "confirm", "subscribe":
        if single.get(name, "false") not in ("true", "false"):
            raise BadRequest(f"The parameter {name} must be true or false.")
    cursor = request.header(b"last-event-id") or single.get("cursor") or None
    auth = requests.Auth("", cursor, single.get("tab"))
    if "team" in query or "prefix" in query or single.get("subscribe") == "true":
        auth.subscribe = requests.Subscription([*filter(None, query.get("team", ()))], query.get("prefix", []))
    return requests.parse_login(auth), single.get("confirm") == "true", single.get("tenant")
