"""A session's connection as a stream of server-sent events."""

import random
import socket

from gateway.protocol import frames
from gateway.protocol.frames import Close
from gateway.sockets.encodings import http_chunk, sse_chunk, sse_event
from gateway.sockets.http import HttpConnection
from gateway.sockets.services import Services
from gateway.sockets.session import Session, SessionProtocol

# The last two lines keep proxies from buffering.
_RESPONSE_HEAD = (
    b"HTTP/1.1 200 OK\r\n"
    b"Connection: close\r\n"
    b"Access-Control-Allow-Origin: *\r\n"
    b"Cache-Control: no-store, no-transform\r\n"
    b"X-Accel-Buffering: no\r\n"
)
# Some libraries make an event of every blank line, so none follows this or the `retry` line.
_COMMENT = b":\n"
_RETRY_MILLISECONDS = 500, 2000
"""Stock clients wait as long as they are told. Each is told another time, so that they do not all return at once."""
_UNACKNOWLEDGED_HEARTBEATS = 1.2


class EventStream(SessionProtocol):
    __slots__ = ("_is_chunked", "_streams", "answers_pings", "stream_id")

    stream_id: str

    def __init__(
        self, services: Services, connection: HttpConnection, streams: dict[str, Session], id: str, confirms: bool
    ) -> None:
        """It keeps its session in `streams` for as long as it lasts."""
        # Without chunks, some libraries wait for a full buffer. HTTP/1.0, which is nginx's default, has none.
        transport, request, self._is_chunked = connection.transport, connection.request, connection.is_http_1_1
        super().__init__(services, transport, sse_chunk if self._is_chunked else sse_event)
        self.stream_id = id
        self.answers_pings = confirms
        self._streams = streams
        streams[id] = self.session
        if hasattr(socket, "TCP_USER_TIMEOUT"):  # a client that answers no pings must at least acknowledge the bytes
            milliseconds = min(int(1000 * _UNACKNOWLEDGED_HEARTBEATS * services.settings.heartbeat), 2**31 - 1)
            transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
        # Without a charset, `requests` reads Latin-1. With one, the check that other libraries document fails.
        charset = b"; charset=utf-8" if b"python-requests" in request.headers.get(b"user-agent", b"") else b""
        head = b"%bContent-Type: text/event-stream%b\r\n" % (_RESPONSE_HEAD, charset)
        head += b"Transfer-Encoding: chunked\r\n\r\n" if self._is_chunked else b"\r\n"
        self.outbox.write(head + self._wrap(b"retry: %d\n" % random.randint(*_RETRY_MILLISECONDS)))

    def ping(self, number: int) -> bytes:
        return self._wrap(sse_event(frames.confirm(number)) if self.answers_pings else _COMMENT)

    def close(self, code: Close, reason: str) -> None:
        self.outbox.hold()
        last = self._wrap(sse_event(frames.close(code, reason))) + self._wrap(b"")  # an empty chunk ends the body
        self.outbox.send_ahead([last], self.outbox.transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        del self._streams[self.stream_id]
        super().connection_lost(exc)

    def _wrap(self, data: bytes) -> bytes:
        return http_chunk(data) if self._is_chunked else data
