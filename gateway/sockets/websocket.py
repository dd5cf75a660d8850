"""The WebSocket protocol on one connection, with no task or timer of its own."""

import asyncio
import time
from http import HTTPStatus
from typing import TYPE_CHECKING, cast

from websockets import http11, protocol
from websockets.frames import Frame, Opcode
from websockets.server import ServerProtocol

from gateway.protocol.frames import Close
from gateway.routing.warnings import warn
from gateway.sockets import metrics, wires
from gateway.sockets.outbox import Outbox
from gateway.sockets.states import TRANSITIONS, Event, State

if TYPE_CHECKING:
    from gateway.sockets.server import SocketServer

FRAME_WINDOW = 10
_LONGEST_REQUEST = 128 * 1024
_LONGEST_REASON = 123

# Real cookies pass the library's default of 8 KB. `_LONGEST_REQUEST` bounds the whole.
http11.MAX_LINE_LENGTH = _LONGEST_REQUEST // 2


class WebSocket(Outbox):
    __slots__ = ("due", "fragments", "heard_at", "received", "server", "state", "unparsed", "window_ends", "wire")

    def __init__(self, server: "SocketServer") -> None:
        super().__init__(server.stalled)
        self.server = server
        self.state = State.HANDSHAKE
        self.wire: ServerProtocol | None = None
        self.unparsed = 0
        """Bytes that `wire` may still hold."""
        self.fragments: bytearray | None = None
        """Of the HTTP request, and later of a message."""
        self.heard_at = self.window_ends = time.monotonic()
        self.received = 0
        """Frames in the current window."""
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
        self.send_ahead([wires.PING])

    def close(self, code: Close, reason: str) -> None:
        """Sends what is queued first, unless that is the trouble. After `close_timeout` it is aborted."""
        if self.state is State.HANDSHAKE:
            self.abort()
        elif self.is_open:
            metrics.CLOSES.labels(code.value).inc()
            self.advance(Event.CLOSE)
            self.discard_unsent(only_held=code is not Close.TOO_SLOW)
            wire = self.wire = self.wire or self.server.wires.borrow()
            if wire.state is protocol.State.OPEN:  # else the client's own close came in the same read
                wire.send_close(code, reason.encode()[:_LONGEST_REASON].decode(errors="ignore"))
            self.transport.resume_reading()
            self._reply(wire)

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
        if self.wire:
            wires.discard(self.wire)

    def data_received(self, data: bytes) -> None:
        self.heard_at = time.monotonic()
        if self.state is State.HANDSHAKE:
            self._read_request(data)
            return
        wire = self.wire = self.wire or self.server.wires.borrow()
        wire.receive_data(data)
        self.unparsed += len(data)
        for frame in wire.events_received():
            assert isinstance(frame, Frame)
            self.unparsed -= wires.least_size(frame)
            if self.is_open:
                self._on_frame(frame)
        self._reply(wire)
        if not self.unparsed and self.fragments is None and wire.state is protocol.State.OPEN:
            self.wire = None
            self.server.wires.give_back(wire)

    def _reply(self, wire: ServerProtocol) -> None:
        """Sends what the library has to say: pongs, a close, and an empty item for the end of the stream."""
        if not (replies := wire.data_to_send()):
            return
        if replies[-1]:
            self.send_ahead(replies)
            return
        if self.is_open:
            self.advance(Event.CLOSE)
        if len(replies) > 1:
            self.discard_unsent()
            self.send_ahead(replies[:-1])
        if wire.parser_exc is None:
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
            payload = frame.data if self.fragments is None else self.fragments + frame.data
            self.fragments = None if frame.fin else bytearray(payload)
            if frame.fin:
                self._on_message(bytes(payload))

    def _on_message(self, payload: bytes) -> None:
        try:
            payload.decode()
        except UnicodeDecodeError as error:
            self.close(Close.INVALID_TEXT, f"The frame is not valid UTF-8 at byte {error.start}.")
        else:
            self.on_text(payload)

    def _read_request(self, data: bytes) -> None:
        self.fragments = (self.fragments or bytearray()) + data
        head, end, rest = self.fragments.partition(b"\r\n\r\n")
        if len(head) > _LONGEST_REQUEST:
            self.abort()
        elif end:
            self.fragments = None
            self._answer_request(head + end)
            if rest and self.is_open:
                self.data_received(bytes(rest))

    def _answer_request(self, head: bytearray) -> None:
        handshake = ServerProtocol(logger=wires.SILENT)
        handshake.receive_data(head)
        for request in handshake.events_received():
            assert isinstance(request, http11.Request)
            response = self._respond(handshake, request)
            if request.method == "HEAD":
                response.body = b""
            handshake.send_response(response)
        wires.discard(handshake)
        self.write(b"".join(handshake.data_to_send()))
        if handshake.state is protocol.State.OPEN:
            self.advance(Event.UPGRADED)
            if refusal := self.server.refusal():
                self.close(*refusal)
        else:
            self.advance(Event.CLOSE)
            self.transport.close()

    def _respond(self, handshake: ServerProtocol, request: http11.Request) -> http11.Response:
        path, origins = request.path.partition("?")[0], self.server.settings.allowed_origins
        if not path.endswith("/ws"):
            page = self.server.page(path)
            response = handshake.reject(page.status, page.body)
            del response.headers["Content-Type"]
            response.headers.update({"Content-Type": page.content_type, "Access-Control-Allow-Origin": "*"})
            return response
        for origin in request.headers.get_all("Origin") if origins else ():
            if origin.lower() not in self.server.origins:
                warn("Refused a socket whose Origin is not in allowed_origins", origin=origin[:200])
                return handshake.reject(HTTPStatus.FORBIDDEN, "This origin is not allowed.\n")
        return handshake.accept(request)
