"""The bytes that carry a JSON payload on each kind of connection. They are made once, and shared by its recipients."""

import asyncio
import zlib
from collections.abc import Callable
from functools import lru_cache
from struct import Struct

from gateway.protocol.frames import Payload
from gateway.protocol.limits import KIB, MIB

Encoder = Callable[[Payload], bytes]

SMALLEST_COMPRESSED = KIB
"""A shorter frame fits in one packet anyway."""
_COMPRESSION_LEVEL = 1
"""Higher levels take several times as long, to save a few percent more."""
_CACHE_BYTES = 32 * MIB
_CACHE_SECONDS = 1.0

# RFC 6455, section 5.2, and RFC 7692, section 7.2.1. The library's serialiser would cost as much as all of routing.
_TEXT, _COMPRESSED_TEXT, _CLOSE, _PING = 0x81, 0xC1, 0x88, 0x89
_SHORT, _MEDIUM, _LONG = Struct("!BB").pack, Struct("!BBH").pack, Struct("!BBQ").pack
_STORED_BLOCK = Struct("<xHH").pack


def _header(first_byte: int, size: int) -> bytes:
    if size < 126:
        return _SHORT(first_byte, size)
    return _MEDIUM(first_byte, 126, size) if size < 65536 else _LONG(first_byte, 127, size)


@lru_cache(maxsize=4096)
def _text_header(size: int) -> bytes:
    return _header(_TEXT, size)


def text_frame(payload: Payload) -> bytes:
    json = payload.json
    return _text_header(len(json)) + json


@lru_cache(maxsize=16)
def ping_frame(number: int) -> bytes:
    return _header(_PING, 8) + number.to_bytes(8)


def close_frame(code: int, reason: str) -> bytes:
    data = code.to_bytes(2) + reason.encode()[:123].decode(errors="ignore").encode()
    return _header(_CLOSE, len(data)) + data


@lru_cache(maxsize=1)
def _deflate(data: bytes) -> bytes:
    stream = zlib.compressobj(_COMPRESSION_LEVEL, wbits=-zlib.MAX_WBITS)
    return (stream.compress(data) + stream.flush(zlib.Z_SYNC_FLUSH))[:-4]


def compressed_frame(payload: Payload) -> bytes:
    if len(json := payload.json) < SMALLEST_COMPRESSED:
        return _text_header(len(json)) + json
    # A message to many teams has one payload per team, and they differ only before the data. So that head goes in a
    # block that is not compressed, and the data is compressed once for all of them.
    split = len(json) - payload.data_size - len("}") if payload.data_size else 0
    head, rest = _STORED_BLOCK(split, split ^ 0xFFFF) + json[:split], _deflate(json[split:])
    if (size := len(head) + len(rest)) >= len(json):
        return text_frame(payload)
    return b"".join((_header(_COMPRESSED_TEXT, size), head, rest))


def sse_event(payload: Payload) -> bytes:
    # In JSON a line break can only be white space, and in an event it would end the line.
    line = payload.json.replace(b"\n", b" ").replace(b"\r", b" ")
    if cursor := payload.cursor:
        return b"id: %b\ndata: %b\n\n" % (cursor.encode(), line)
    return b"data: %b\n\n" % line


def http_chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def sse_chunk(payload: Payload) -> bytes:
    return http_chunk(sse_event(payload))


class EncodingCache(dict[Payload, bytes]):
    """Recent payloads with their encoded form, for a replay, which hands the same payloads to socket after socket."""

    def __init__(self, encode: Encoder) -> None:
        self._encode = encode
        self._size = 0

    def __missing__(self, payload: Payload) -> bytes:
        if not self._size:
            asyncio.get_running_loop().call_later(_CACHE_SECONDS, self._empty)
        elif self._size > _CACHE_BYTES:
            self._empty()
        self._size += len(payload.json)
        encoded = self[payload] = self._encode(payload)
        return encoded

    def _empty(self) -> None:
        self.clear()
        self._size = 0


CACHES: dict[Encoder, EncodingCache] = {
    encode: EncodingCache(encode) for encode in (text_frame, compressed_frame, sse_event, sse_chunk)
}
