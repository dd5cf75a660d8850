"""The bytes of messages and of a minimal WebSocket client."""

from collections.abc import Iterable, Iterator
from functools import cache

import orjson

from loadtest.generator.model import Target

# Once in every message and in no other frame, so counting it counts messages. Its length lets a search skip ahead.
MARK = b"#" * 24
FIRST_NUMBER = 10**9  # keeps every message's number at ten digits
END_OF_HEADERS = b"\r\n\r\n"
CLOSE = b"\x88\x82\0\0\0\0\x03\xe8"

# What a client sends, each with the bytes that it then waits for.
Handshake = list[tuple[bytes, bytes]]


@cache
def filler(data_bytes: int) -> str:
    return MARK.decode().ljust(data_bytes - len(orjson.dumps({"n": FIRST_NUMBER, "text": ""})), "x")


def message(target: Target, number: int, data_bytes: int) -> bytes:
    data = {"n": number, "text": filler(data_bytes)}
    encoded = orjson.dumps({target.kind: target.names, **target.narrowing, "data": data})
    return bytes(memoryview(encoded))  # orjson's own result keeps kilobytes of spare room


def message_number(payload: bytes, data_bytes: int) -> int | None:
    """The number in a frame: None if it is no message, and 0, which nobody is owed, if its data was changed."""
    if MARK not in payload:
        return None
    try:
        value = orjson.loads(payload.removeprefix(b"42"))  # Socket.IO sends 42["event",message]
        data = (value[1] if isinstance(value, list) else value)["data"]
        return int(data["n"]) if data["text"] == filler(data_bytes) else 0
    except (ValueError, LookupError):
        return 0


def upgrade(path: str, headers: str = "") -> bytes:
    return (
        f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
        f"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: bG9hZHRlc3Rsb2FkdGVzdA==\r\n{headers}\r\n"
    ).encode()


def text_frame(payload: bytes) -> bytes:
    """A client's frame of under 64 KiB. Its mask is zero, which leaves the payload as it is."""
    length = bytes([0x80 | len(payload)]) if len(payload) < 126 else b"\xfe" + len(payload).to_bytes(2)
    return b"\x81" + length + bytes(4) + payload


def request(**fields: object) -> bytes:
    return text_frame(orjson.dumps(fields))


def pong(payload: bytes = b"") -> bytes:
    return b"\x8a" + text_frame(payload)[1:]


class FrameReader:
    """Splits a server's stream into payloads."""

    def __init__(self) -> None:
        self._rest = b""

    def read(self, chunks: Iterable[tuple[float, bytes]]) -> Iterator[tuple[float, bytes]]:
        """Each payload with the time of the chunk that completed it."""
        for arrival, chunk in chunks:
            stream, position = self._rest + chunk, 0
            while position + 2 <= len(stream):
                start, length = position + 2, stream[position + 1]
                if length >= 126:
                    start += 2 if length == 126 else 8
                    length = int.from_bytes(stream[position + 2 : start])
                if start + length > len(stream):
                    break
                position = start + length
                yield arrival, stream[start:position]
            self._rest = stream[position:]


class EventReader:
    """The same for a stream of server-sent events."""

    def __init__(self) -> None:
        self._rest = b""

    def read(self, chunks: Iterable[tuple[float, bytes]]) -> Iterator[tuple[float, bytes]]:
        for arrival, chunk in chunks:
            *events, self._rest = (self._rest + chunk).split(b"\n\n")
            yield from ((arrival, event.partition(b"data: ")[2]) for event in events)
