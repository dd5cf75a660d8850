"""HTTP/1.1 on the socket port. Every connection starts here, and may then be handed over to a session."""

import asyncio
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from types import MappingProxyType
from typing import NamedTuple, cast

import httptools

from gateway.protocol import frames
from gateway.protocol.errors import BadRequest
from gateway.protocol.frames import Close
from gateway.protocol.limits import KIB
from gateway.sockets.registry import Peer, Registry
from gateway.sockets.settings import SocketSettings

_LONGEST_HEAD = 128 * KIB
"""Of a request's line and headers. It is this large because cookies can be."""
_MOST_HEADERS = 128
IDLE_SECONDS = 620
"""Longer than proxies keep an idle connection (Google's: 600 s), so that none sends a request into one that closes."""
_ANSWER_SECONDS = 75
_COMMON_HEADERS = {"Content-Type": "text/plain; charset=utf-8", "Access-Control-Allow-Origin": "*"}
JSON = MappingProxyType({"Content-Type": "application/json", "Cache-Control": "no-store"})


class Response(NamedTuple):
    status: HTTPStatus
    body: bytes
    headers: Mapping[str, str] = MappingProxyType({})


_UNREADABLE = Response(HTTPStatus.BAD_REQUEST, b"This is no HTTP/1.1 request.\n")
_HEAD_TOO_LARGE = Response(
    HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE,
    b"The limit is %d headers and %d bytes.\n" % (_MOST_HEADERS, _LONGEST_HEAD),
)


class HttpRequest:
    """The parser fills it in through the `on_` methods."""

    __slots__ = ("_header_count", "body", "has_head", "headers", "is_complete", "method", "target")

    def __init__(self) -> None:
        self.method = self.target = b""
        self.headers: dict[bytes, bytes] = {}
        """By their names in lower case. The values of a repeated one are joined with commas."""
        self.body = bytearray()
        self.has_head = self.is_complete = False
        self._header_count = 0

    def header(self, name: bytes) -> str | None:
        return None if (value := self.headers.get(name)) is None else value.decode("latin-1").rstrip(" \t")

    def on_message_begin(self) -> None:
        if self.is_complete:
            raise OverflowError  # stops the parser, before it reads a second request into this one

    def on_url(self, part: bytes) -> None:
        self.target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        self._header_count += 1
        if self._header_count > _MOST_HEADERS:
            raise OverflowError
        if not self.has_head:  # else it is a trailer
            name = name.lower()
            self.headers[name] = b"%b, %b" % (self.headers[name], value) if name in self.headers else value

    def on_headers_complete(self) -> None:
        self.has_head = True

    def on_body(self, part: bytes) -> None:
        self.body += part

    def on_message_complete(self) -> None:
        self.is_complete = True


class HttpConnection(asyncio.Protocol):
    """Gives each request to `route`, which must in the end call `respond` or `hand_over`.

    It does not pipeline: a client that sends more before it has its answer gets that answer, and then the end.
    """

    transport: asyncio.Transport

    def __init__(
        self, settings: SocketSettings, registry: Registry, route: Callable[["HttpConnection", HttpRequest], None]
    ) -> None:
        self.due = time.monotonic() + settings.auth_timeout
        self._settings = settings
        self._registry = registry
        self._route = route
        self._closing = self._sent_more = False
        self._after_head = b""
        self._expect_request()

    @property
    def is_open(self) -> bool:
        return not self._closing and not self.transport.is_closing()

    @property
    def is_http_1_1(self) -> bool:
        return self._parser.get_http_version() == "1.1"

    def respond(self, response: Response, *, keep_alive: bool = False) -> None:
        if not self.is_open:
            return
        request, status, transport = self.request, response.status, self.transport
        all_read = request.is_complete and not self._sent_more and not self._after_head
        # A client that has not taken the last answer gets no further ones to pile up.
        keep_alive = keep_alive and all_read and not self._registry.draining and not transport.get_write_buffer_size()
        keep_alive = keep_alive and self.is_http_1_1
        keep_alive = keep_alive and b"close" not in request.headers.get(b"connection", b"").lower()
        headers = {**_COMMON_HEADERS, "Content-Length": str(len(response.body)), **response.headers}
        if not keep_alive:
            headers["Connection"] = "close"
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        head = f"HTTP/1.1 {status.value} {status.phrase}\r\n{lines}\r\n".encode()
        transport.write(head if request.method == b"HEAD" else head + response.body)
        if keep_alive:
            self._expect_request()
            self.due = time.monotonic() + IDLE_SECONDS
            # It counts as the newest peer again, so that a full node first drops those that have been idle longest.
            self._registry.replace(self, self)
        elif all_read:
            transport.close()
        else:  # closing on unread input would reset the connection, and lose the answer
            self._closing, self.due = True, time.monotonic() + self._settings.auth_timeout
            transport.write_eof()

    def hand_over(self, protocol: asyncio.Protocol, peer: Peer) -> bytes:
        """Gives the connection to a session. Returns what the client has sent after a request to upgrade."""
        self._closing = True
        self._registry.replace(self, peer)
        self.transport.set_protocol(protocol)
        return self._after_head

    def extend_deadlines(self, pause: float) -> None:
        self.due += pause

    def on_due(self, now: float) -> None:
        self.abort()

    def close(self, code: Close, reason: str) -> None:
        """A draining node finishes the request under way."""
        if code is not Close.DRAINING or self._closing or not self.request.is_complete:
            self.transport.close()

    def abort(self) -> None:
        self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._registry.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._registry.remove(self)

    def data_received(self, data: bytes) -> None:
        request = self.request
        if self._closing or request.is_complete:
            self._sent_more = True
            return
        had_head = request.has_head
        self._received += len(data)
        if refusal := self._parse(data) or self._check_size():
            self._sent_more = True
            self.respond(refusal)
        elif request.is_complete:
            self.due = time.monotonic() + _ANSWER_SECONDS
            self._route(self, request)
        elif request.has_head and not had_head and request.headers.get(b"expect", b"").lower() == b"100-continue":
            self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def _expect_request(self) -> None:
        self.request = HttpRequest()
        self._parser = httptools.HttpRequestParser(self.request)
        self._received = 0

    def _parse(self, data: bytes) -> Response | None:
        request, parser, refusal = self.request, self._parser, None
        try:
            parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            request.method, rest = parser.get_method(), data[upgrade.args[0] :]
            if b"content-length" in request.headers or b"transfer-encoding" in request.headers:
                return self._parse_body_alone(rest)
            self._after_head = rest
        except httptools.HttpParserError as error:
            if request.is_complete:
                self._sent_more = True
            else:
                refusal = _HEAD_TOO_LARGE if isinstance(error, httptools.HttpParserCallbackError) else _UNREADABLE
        if request.has_head and not request.method:
            request.method = parser.get_method()
        return refusal

    def _parse_body_alone(self, rest: bytes) -> Response | None:
        """The parser skips the body of a request that offers an upgrade, as Java's all do. So it gets a plain head."""
        request = self.request
        name = b"transfer-encoding" if b"transfer-encoding" in request.headers else b"content-length"
        target, request.is_complete = request.target, False
        self._parser = httptools.HttpRequestParser(request)
        refusal = self._parse(b"POST / HTTP/1.1\r\n%b: %b\r\n\r\n%b" % (name, request.headers[name], rest))
        request.target = target
        return refusal

    def _check_size(self) -> Response | None:
        request, limit = self.request, self._settings.max_frame_bytes
        if not request.has_head:
            return _HEAD_TOO_LARGE if self._received > _LONGEST_HEAD else None
        if len(request.body) <= limit and self._received <= _LONGEST_HEAD + 2 * limit:
            return None
        cause = f"The body is larger than the limit (max_frame_bytes) of {limit} bytes."
        return Response(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, frames.error(None, BadRequest.code, cause).json, JSON)
