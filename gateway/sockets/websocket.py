"""A session's connection as a WebSocket, with no task or timer of its own."""

import asyncio
import time

from websockets.frames import CloseCode, Frame, Opcode
from websockets.server import ServerProtocol

from gateway.protocol.frames import Close
from gateway.protocol.limits import KIB
from gateway.sockets import encodings, handlers
from gateway.sockets.encodings import Encoder
from gateway.sockets.parser import PONG_BYTE, Parser, ParserPool
from gateway.sockets.services import Services
from gateway.sockets.session import SessionProtocol

_BYTES_PER_TURN = 256 * KIB
"""How much of one client's input, once inflated, is handled before other connections get their turn."""
_BYTES_PER_FRAME = KIB
"""What a frame costs to handle, in the same unit, however short it is."""


class WebSocket(SessionProtocol):
    __slots__ = ("_parser", "_pool")

    answers_pings = True
    stream_id = None

    def __init__(self, services: Services, transport: asyncio.Transport, encode: Encoder, pool: ParserPool) -> None:
        super().__init__(services, transport, encode)
        self._pool = pool
        self._parser: Parser | None = None

    def ping(self, number: int) -> bytes:
        return encodings.ping_frame(number)

    def close(self, code: Close, reason: str) -> None:
        self.outbox.send_ahead([encodings.close_frame(code, reason)])

    def data_received(self, data: bytes) -> None:
        session = self.session
        session.heard_at = time.monotonic()
        if self._parser is None and (payload := self._pool.read_lone_frame(data)) is not None:
            if session.is_open:
                (self._on_pong if data[0] == PONG_BYTE else self._on_message)(payload)
            return
        parser = self._parser = self._parser or self._pool.borrow()
        parser.input += data
        if not self._parse(parser) and not self.outbox.transport.is_closing():
            self.outbox.transport.pause_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._release_parser()

    def _read_on(self) -> None:
        transport = self.outbox.transport
        if self._parser and not transport.is_closing() and self._parse(self._parser) and not transport.is_closing():
            transport.resume_reading()

    def _parse(self, parser: Parser) -> bool:
        """Handles a turn's worth of the input, and returns whether more is wanted. If not, `_read_on` will follow."""
        session, work = self.session, 0
        while parser.input and work < _BYTES_PER_TURN:
            received = parser.parse_slice()
            for frame in received:
                work += len(frame.data) + _BYTES_PER_FRAME
                if session.is_open:
                    self._on_frame(parser, frame)
            self._send_replies(parser.protocol)
        if parser.input:
            asyncio.get_running_loop().call_soon(self._read_on)
            return False
        if parser.is_between_messages:
            self._release_parser()
        return True

    def _release_parser(self) -> None:
        if parser := self._parser:
            self._parser = None
            self._pool.give_back(parser)

    def _on_frame(self, parser: Parser, frame: Frame) -> None:
        if frame.opcode is Opcode.TEXT and frame.fin:
            self._on_message(bytes(frame.data))
        elif frame.opcode is Opcode.TEXT or frame.opcode is Opcode.CONT:
            message = parser.fragments = parser.fragments or bytearray()
            message += frame.data
            if frame.fin:
                parser.fragments = None
                self._on_message(bytes(message))
            else:
                self.session.count_frame()
        elif frame.opcode is Opcode.PONG:
            self._on_pong(bytes(frame.data))
        elif frame.opcode is Opcode.BINARY:
            self.session.close(Close.UNSUPPORTED, "Send JSON in text frames, not binary ones.")
        else:
            self.session.count_frame()

    def _on_pong(self, payload: bytes) -> None:
        self.session.on_pong(int.from_bytes(payload) if len(payload) == 8 else 0)

    def _on_message(self, payload: bytes) -> None:
        try:
            if not payload.isascii():
                payload.decode()
        except UnicodeDecodeError as error:
            self.session.close(Close.INVALID_TEXT, f"The frame is not valid UTF-8 at byte {error.start}.")
        else:
            handlers.receive(self.session, payload)

    def _send_replies(self, protocol: ServerProtocol) -> None:
        """Sends what the library has to say: pongs, or a close frame followed by an empty item for the end."""
        if not (replies := protocol.data_to_send()):
            return
        session, outbox = self.session, self.outbox
        if replies[-1]:
            if session.is_open:
                outbox.send_ahead(replies)
            return
        if session.is_open:
            if protocol.close_rcvd and protocol.parser_exc:  # RFC 6455 allows a close between fragments
                replies[-2] = encodings.close_frame(CloseCode.NORMAL_CLOSURE, "")
            session.on_closing()
            outbox.discard_unsent()
            outbox.send_ahead(replies[:-1])
        if protocol.close_rcvd:
            outbox.transport.close()
        elif not outbox.stall and not outbox.transport.is_closing():
            outbox.transport.write_eof()  # closing on unread input would reset the connection, and lose the close code
