"""A webhook's body. One that the backend refused would block its tenant's events, so no client may cause that."""

import math
from json import JSONDecoder

import msgspec

from gateway.protocol import json
from gateway.protocol.backend_events import Event
from gateway.protocol.limits import KIB

MAX_BODY_BYTES = 96 * KIB
"""Express refuses bodies over 100 KiB."""
_PORTABLE_NESTING = 50
"""The parsers of .NET, Ruby and Rust stop at a depth of 64, 100 and 128."""
_PORTABLE_DIGITS = 1000
_PORTABLE_KEY = 50_000
"""Jackson refuses longer numbers and keys."""
_RAW = msgspec.json.Decoder(msgspec.Raw)


def encode_body(tenant: str, events: list[Event]) -> tuple[bytes, int]:
    """Returns a body with as many of the first events as fit, at least one, and their count."""
    room = MAX_BODY_BYTES - len(_body(tenant, []))
    parts, size = list[bytes](), -1
    for event in events:
        part = msgspec.json.encode(fields := _fields(event))
        if len(part) > room and event.kind == "send":
            part = msgspec.json.encode(fields | {"data": None, "raw": None, "truncated": True})
        size += len(b",") + len(part)
        if parts and size > room:
            break
        parts.append(part)
    return _body(tenant, parts), len(parts)


def _body(tenant: str, parts: list[bytes]) -> bytes:
    return msgspec.json.encode({"tenant": tenant, "events": [*map(msgspec.Raw, parts)]})


def _fields(event: Event) -> dict[str, object]:
    fields = {"kind": event.kind, "time": event.time, **msgspec.structs.asdict(event)}
    if "raw" in fields:
        raw = fields.pop("raw") or b"null"
        fields |= {"data": msgspec.Raw(raw)} if _is_portable(raw) else {"data": None, "raw": raw.decode()}
    return fields


def _is_portable(data: bytes) -> bool:
    """Whether the parsers of common web frameworks all accept it."""
    try:
        json.decode(_RAW, data, "data", _PORTABLE_NESTING)
        _CHECKER.decode(data.decode())
    except ValueError:
        return False
    return True


def _check_number(text: str) -> None:
    if len(text) > _PORTABLE_DIGITS or math.isinf(float(text)):
        raise ValueError


def _check_object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    for key, value in pairs:
        # Fastify and hapi refuse what could replace a prototype, and PHP a key that begins with NUL.
        is_prototype = key == "__proto__" or (key == "constructor" and isinstance(value, dict) and "prototype" in value)
        if is_prototype or key.startswith("\0") or len(key) > _PORTABLE_KEY:
            raise ValueError
    return dict(pairs)


_CHECKER = JSONDecoder(parse_int=_check_number, parse_float=_check_number, object_pairs_hook=_check_object)
