"""What a client says to a gateway."""

from typing import Annotated

import msgspec

from gateway.protocol import json
from gateway.protocol.frames import Ref

_Ref = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] | Annotated[str, msgspec.Meta(max_length=256)] | None


class _Referenced(msgspec.Struct, kw_only=True, gc=False):
    ref: _Ref = None


class _Request(_Referenced, tag_field="op", forbid_unknown_fields=True):
    pass


class Auth(_Request, tag="auth"):
    token: str
    cursor: object = None
    """Of any type, because a malformed cursor earns a gap and not an error."""


class Send(_Request, tag="send"):
    teams: Annotated[list[str | int], msgspec.Meta(min_length=1)]
    data: msgspec.Raw
    id: str | int | None = None
    durable: bool = True


class Typing(_Request, tag="typing"):
    team: str | int


class Watch(_Request, tag="watch"):
    team: str | int
    users: list[str | int] | None = None


class Unwatch(_Request, tag="unwatch"):
    team: str | int


class Ping(_Request, tag="ping"):
    pass


Request = Auth | Send | Typing | Watch | Unwatch | Ping

_REQUEST: msgspec.json.Decoder[Request] = msgspec.json.Decoder(Request)
_REFERENCED = msgspec.json.Decoder(_Referenced)


def parse_request(payload: bytes, max_nesting: int) -> Request:
    return json.decode(_REQUEST, payload, "frame", max_nesting)


def find_ref(payload: bytes) -> Ref:
    """The `ref` of a frame that is otherwise malformed, so that its sender can match the error."""
    try:
        return _REFERENCED.decode(payload).ref
    except (ValueError, RecursionError):
        return None
