"""`GET /ws`: the opening handshake of a WebSocket (RFC 6455, section 4.2)."""

import binascii
import hashlib
import re
from functools import lru_cache
from http import HTTPStatus
from typing import NamedTuple

from websockets.exceptions import InvalidHandshake
from websockets.extensions.permessage_deflate import ServerPerMessageDeflateFactory
from websockets.headers import build_extension, parse_extension

from gateway.sockets import encodings
from gateway.sockets.encodings import Encoder
from gateway.sockets.http import HttpConnection, HttpRequest, Response
from gateway.sockets.parser import ParserPool
from gateway.sockets.services import Services
from gateway.sockets.websocket import WebSocket

_KEY = re.compile(rb"[A-Za-z0-9+/]{22}==")
_KEY_SUFFIX = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_LONGEST_OFFER = 512
# Safari 15.0 to 15.3, and so each browser on those versions of iOS, ignores `client_no_context_takeover`.
_KEEPS_CONTEXT = re.compile(rb"Version/15\.[0-3]\b| OS 15_[0-3][_ ]")
_ACCEPTED = (
    b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    b"Sec-WebSocket-Accept: %b\r\n%b\r\n"
)
_HINTS = {"Allow": "GET", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
_WRONG_METHOD = Response(HTTPStatus.METHOD_NOT_ALLOWED, b"Use GET.\n", _HINTS)
_NO_UPGRADE = Response(
    HTTPStatus.UPGRADE_REQUIRED,
    b"This is a WebSocket. If you asked for one, a proxy has dropped the Upgrade or Connection header.\n",
    _HINTS,
)
_WRONG_VERSION = Response(HTTPStatus.BAD_REQUEST, b"Sec-WebSocket-Version must be 13.\n", _HINTS)
_BAD_KEY = Response(HTTPStatus.BAD_REQUEST, b"Sec-WebSocket-Key must be 16 bytes in base64.\n", _HINTS)

# Without context takeover, a message is compressed once for everyone, and no socket keeps a compressor.
_DEFLATE = ServerPerMessageDeflateFactory(server_no_context_takeover=True, client_no_context_takeover=True)


class _Compression(NamedTuple):
    header: bytes = b""
    """The line of the response that accepts the client's offer."""
    encode: Encoder = encodings.text_frame


class WebSocketEndpoint:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._pools = {inflates: ParserPool(services.settings.max_frame_bytes, inflates) for inflates in (False, True)}

    def handle(self, connection: HttpConnection, request: HttpRequest) -> None:
        services, headers = self._services, request.headers
        key = headers.get(b"sec-websocket-key", b"").rstrip()
        if refusal := _check(request, key):
            return connection.respond(refusal)
        offer = headers.get(b"sec-websocket-extensions", b"") if services.settings.compression else b""
        if len(offer) > _LONGEST_OFFER or (offer and _KEEPS_CONTEXT.search(headers.get(b"user-agent", b""))):
            offer = b""
        header, encode = _negotiate(offer)
        socket = WebSocket(services, connection.transport, encode, self._pools[bool(header)])
        early_input = connection.hand_over(socket, socket.session)
        accept = binascii.b2a_base64(hashlib.sha1(key + _KEY_SUFFIX, usedforsecurity=False).digest(), newline=False)
        socket.outbox.write(_ACCEPTED % (accept, header))
        if no_room := services.registry.refusal():
            socket.session.close(*no_room)
        if early_input:
            socket.data_received(early_input)
        return None


def _check(request: HttpRequest, key: bytes) -> Response | None:
    get = request.headers.get
    if request.method != b"GET":
        return _WRONG_METHOD
    if get(b"upgrade", b"").rstrip().lower() != b"websocket" or b"upgrade" not in get(b"connection", b"").lower():
        return _NO_UPGRADE
    if get(b"sec-websocket-version", b"").rstrip() != b"13":
        return _WRONG_VERSION
    return None if _KEY.fullmatch(key) else _BAD_KEY


@lru_cache(maxsize=64)
def _negotiate(offers: bytes) -> _Compression:
    """Takes the first offer of permessage-deflate that it can. Clients of one kind all make the same offer."""
    try:
        extensions = parse_extension(offers.decode("latin-1")) if offers else []
    except InvalidHandshake:
        return _Compression()
    for name, parameters in extensions:
        if name != _DEFLATE.name:
            continue
        try:
            accepted, deflate = _DEFLATE.process_request_params(parameters, [])
        except (InvalidHandshake, ValueError):
            continue
        header = f"Sec-WebSocket-Extensions: {build_extension([(name, accepted)])}\r\n".encode()
        # The shared frames use the largest window. A client that asks for a smaller one gets uncompressed frames.
        return (
            _Compression(header, encodings.compressed_frame)
            if deflate.local_max_window_bits == 15
            else _Compression(header)
        )
    return _Compression()
