"""Strict decoding of JSON from outside."""

from array import array
from itertools import accumulate
from typing import TypeVar

import msgspec

from gateway.protocol.errors import BadRequest

T = TypeVar("T")

_LONGEST_CAUSE = 200
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))


def decode(decoder: msgspec.json.Decoder[T], payload: bytes, what: str, max_nesting: int | None = None) -> T:
    """Decodes an object whose values may nest `max_nesting` deep."""
    # Its length or a count settles nearly every payload without a look at its strings.
    if max_nesting and len(payload) > 2 * max_nesting and payload.count(b"{") + payload.count(b"[") > max_nesting:
        depth = _depth(payload) - 1
        if depth > max_nesting:
            raise BadRequest(f"The {what} nests {depth} deep; the limit (max_nesting) is {max_nesting}.")
    try:
        # Raw values are forwarded unread, and a browser closes its socket on invalid UTF-8.
        if not payload.isascii():
            payload.decode()
        return decoder.decode(payload)
    except UnicodeDecodeError as error:
        raise BadRequest(f"The {what} is not valid UTF-8 at byte {error.start}.") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadRequest(f"Bad {what}: {str(error)[:_LONGEST_CAUSE]}") from None


def encode(value: object, what: str) -> bytes:
    try:
        return msgspec.json.encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise BadRequest(f"The {what} cannot be written as JSON: {error}") from None


def _depth(payload: bytes) -> int:
    unescaped = payload.replace(b"\\\\", b"").replace(b'\\"', b"")
    outside_strings = b"".join(unescaped.split(b'"')[::2])
    return max(accumulate(array("b", outside_strings.translate(_STEPS, _NOT_BRACKETS))), default=0)
