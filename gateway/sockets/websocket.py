"""The WebSocket protocol on one connection, with no task or timer of its own."""

import asyncio
import logging
import time
from http import HTTPStatus
from typing import TYPE_CHECKING, cast

from websockets import http11, protocol
from websockets.frames import Frame, Opcode
from websockets.server import ServerProtocol

from gateway.protocol.frames import Close
from gateway.routing.warnings import warn
from gateway.sockets import metrics
from gateway.sockets.outbox import Outbox
from gateway.sockets.states import TRANSITIONS, Event, State

if TYPE_CHECKING:
    from gateway.sockets.server import SocketServer

FRAME_WINDOW = 10
_LONGEST_REQUEST = 128 * 1024
_LONGEST_REASON = 123

# Real cookies pass the library's default of 8 KB. `_LONGEST_REQUEST` bounds the whole.
http11.MAX_LINE_LENGTH = _LONGEST_REQUEST // 2
# At debug level the library logs frames, and the first one holds the token.
_SILENT = logging.Logger("gateway.websocket", logging.CRITICAL)


class WebSocket(Outbox):
    __slots__ = ("due", "fragments", "heard_at", "received", "server", "state", "window_ends", "wire")

    def __init__(self, server: "SocketServer") -> None:
        super().__init__(server.stalled)
        self.server = server
        self.state = State.HANDSHAKE
        self.wire = ServerProtocol(max_size=server.settings.max_frame_bytes, logger=_SILENT)
        self.fragments: bytearray | None = None
        self.heard_at = self.window_ends = time.monotonic()
        self.received = 0
        """Bytes during the handshake; then frames in the current window."""
        self.due = self.heard_at + server.settings.auth_timeout
        """When the server next calls `on_due`."""

    def on_text(self, payload: bytes) -> None:
        raise NotImplementedError

    def on_end(self) -> None:
        """Called once, as soon as nothing more will be sent to it."""
        raise NotImplementedError

    @property
    def is_open(self) -> bool:
        return self.state is not State.CLOSING and self.state is not State.CLOSED

    def advance(self, event: Event) -> None:
        was_open, self.state = self.is_open, TRANSITIONS[self.state, event]
        if was_open and not self.is_open:
            self.due = time.monotonic() + self.server.settings.close_timeout
            self.on_end()

    def send(self, frame: bytes) -> None:
        if self.is_open:
            super().send(frame)

    def ping(self) -> None:
        self.wire.send_ping(b"")
        self.send_ahead(self.wire.data_to_send())

    def close(self, code: Close, reason: str) -> None:
        """Sends what is queued first, unless that is the trouble. After `close_timeout` it is aborted."""
        if self.state is State.HANDSHAKE:
            self.abort()
        elif self.is_open:
            metrics.CLOSES.labels(code.value).inc()
            self.advance(Event.CLOSE)
            self.discard_unsent(only_held=code is not Close.TOO_SLOW)
            self.wire.send_close(code, reason.encode()[:_LONGEST_REASON].decode(errors="ignore"))
            self.send_ahead(self.wire.data_to_send())
            self.transport.resume_reading()

    def abort(self) -> None:
        if self.is_open:
            self.advance(Event.CLOSE)
        self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        # Whatever the kernel does not take at once stays in the outbox, where frames are shared.
        self.transport.set_write_buffer_limits(0)

    def connection_lost(self, exc: Exception | None) -> None:
        self.advance(Event.LOST)
        self.discard_unsent()
        self.stall = None
        self.stalled.discard(self)
        self.wire.parser.close()  # it refers back to the protocol, which would leave both to the cycle collector

    def data_received(self, data: bytes) -> None:
        self.heard_at = time.monotonic()
        if self.state is State.HANDSHAKE:
            return self._read_request(data)
        wire = self.wire
        wire.receive_data(data)
        for frame in wire.events_received():
            if self.is_open and isinstance(frame, Frame):
                self._on_frame(frame)
        if replies := wire.data_to_send():
            self._reply(replies)
        return None

    def _reply(self, replies: list[bytes]) -> None:
        """The library's own answers: pongs, and a close that ends in an empty item."""
        if replies[-1]:
            if self.is_open:
                self.send_ahead(replies)
            return
        if self.is_open:
            self.advance(Event.CLOSE)
            self.discard_unsent()
            self.send_ahead(replies[:-1])
        if self.wire.parser_exc is None:
            self.transport.close()
        elif not self.stall and not self.transport.is_closing():
            self.transport.write_eof()  # closing on unread input would reset the connection, and lose the close code

    def _on_frame(self, frame: Frame) -> None:
        if self.heard_at >= self.window_ends:
            self.window_ends, self.received = self.heard_at + FRAME_WINDOW, 0
        self.received += 1
        if self.received > (limit := self.server.settings.max_frames):
            self.close(Close.TOO_MANY, f"More than {limit} frames in {FRAME_WINDOW} s (max_frames).")
        elif frame.opcode is Opcode.BINARY:
            self.close(Close.UNSUPPORTED, "Send JSON in text frames, not binary ones.")
        elif frame.opcode is Opcode.TEXT or frame.opcode is Opcode.CONT:
            if self.fragments is None and frame.fin:
                return self.on_text(bytes(frame.data))
            self.fragments = (self.fragments or bytearray()) + frame.data
            if frame.fin:
                payload, self.fragments = bytes(self.fragments), None
                self.on_text(payload)
        return None

    def _read_request(self, data: bytes) -> None:
        wire = self.wire
        self.received += len(data)
        wire.receive_data(data)
        events = wire.events_received()
        if events and isinstance(events[0], http11.Request):
            wire.send_response(self._respond(events[0]))
        elif not wire.handshake_exc:
            return self.abort() if self.received > _LONGEST_REQUEST else None
        self.write(b"".join(wire.data_to_send()))
        if wire.state is not protocol.State.OPEN or len(events) > 1:  # no frame may precede the response
            self.advance(Event.CLOSE)
            return self.transport.close()
        # A new one, because the first keeps the request and its headers for as long as it lives.
        wire.parser.close()
        self.wire = ServerProtocol(state=protocol.State.OPEN, max_size=wire.max_message_size, logger=_SILENT)
        self.received = 0
        self.advance(Event.UPGRADED)
        if refusal := self.server.refusal():
            self.close(*refusal)
        return None

    def _respond(self, request: http11.Request) -> http11.Response:
        path, origins = request.path.partition("?")[0], self.server.settings.allowed_origins
        if not path.endswith("/ws"):
            page = self.server.page(path)
            response = self.wire.reject(page.status, page.body)
            del response.headers["Content-Type"]
            response.headers.update({"Content-Type": page.content_type, "Access-Control-Allow-Origin": "*"})
            return response
        for origin in request.headers.get_all("Origin") if origins else ():
            if origin.lower() not in self.server.origins:
                warn("Refused a socket whose Origin is not in allowed_origins", origin=origin[:200])
                return self.wire.reject(HTTPStatus.FORBIDDEN, "This origin is not allowed.\n")
        return self.wire.accept(request)
