"""What a client says to a gateway."""

import re
from contextlib import suppress
from typing import Annotated, NamedTuple

import msgspec

from gateway.protocol import json
from gateway.protocol.errors import BadRequest
from gateway.protocol.frames import Ref
from gateway.protocol.ids import MAX_ID_BYTES, parse_id
from gateway.protocol.subscriptions import UNFILTERED, Filter, parse_filter

_Ref = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] | Annotated[str, msgspec.Meta(max_length=256)] | None


class _Referenced(msgspec.Struct, kw_only=True, gc=False):
    ref: _Ref = None


class _Request(_Referenced, tag_field="op", forbid_unknown_fields=True, kw_only=True):
    stream: Annotated[str, msgspec.Meta(max_length=256)] | None = None
    """The event stream that a POST concerns."""


class Subscription(msgspec.Struct, forbid_unknown_fields=True):
    teams: list[str | int] | None = None
    prefixes: list[str] | None = None


class Auth(_Request, tag="auth"):
    token: str | None = None
    cursor: object = None
    """Of any type, because a malformed cursor earns a gap and not an error."""
    tab: str | int | None = None
    subscribe: Subscription | None = None
    tenant: str | int | None = None
    """A visitor gives it in place of a token."""


class Send(_Request, tag="send"):
    teams: Annotated[list[str | int], msgspec.Meta(min_length=1)]
    data: msgspec.Raw
    id: str | int | None = None
    durable: bool = True
    after: str | int | None = None
    """The id of the socket's previous send, if this one must not overtake a repeat of that."""


class Typing(_Request, tag="typing"):
    team: str | int


class Watch(_Request, tag="watch"):
    team: str | int
    users: list[str | int] | None = None


class Unwatch(_Request, tag="unwatch"):
    team: str | int


class Subscribe(_Request, tag="subscribe"):
    teams: list[str | int] | None = None
    prefixes: list[str] | None = None
    cursor: object = None
    check: bool = False
    """Whether a gap is to name the teams that the socket hears already, if they have had a message since `cursor`."""


class Unsubscribe(_Request, tag="unsubscribe"):
    teams: list[str | int] | None = None
    prefixes: list[str] | None = None


class Replay(_Request, tag="replay"):
    team: str | int
    cursor: object = None


class Enter(_Request, tag="enter"):
    team: str | int
    state: msgspec.Raw = msgspec.Raw(b"null")
    list: bool = True
    """Whether the answer is to list who is here."""


class Exit(_Request, tag="exit"):
    team: str | int


class Observe(_Request, tag="observe"):
    team: str | int


class Unobserve(_Request, tag="unobserve"):
    team: str | int


class Cancel(_Request, tag="cancel"):
    team: str | int
    key: str | int


class Ping(_Request, tag="ping"):
    pass


class Confirm(_Request, tag="confirm"):
    number: int


Request = (
    Auth
    | Confirm
    | Send
    | Typing
    | Watch
    | Unwatch
    | Subscribe
    | Unsubscribe
    | Replay
    | Enter
    | Exit
    | Observe
    | Unobserve
    | Cancel
    | Ping
)

_REQUEST: msgspec.json.Decoder[Request] = msgspec.json.Decoder(Request)
_REFERENCED = msgspec.json.Decoder(_Referenced)
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_DATA_FIELD = re.compile(rb',\s*"(?:data|state)"\s*:')


class Malformed(NamedTuple):
    """A frame that is no request. Its refusal waits its turn among the answers."""

    ref: Ref
    cause: str


class Login(NamedTuple):
    """What a socket asks for when it connects."""

    cursor: str | None
    tab: str | None
    filter: Filter


def parse_login(request: Auth) -> Login:
    cursor = None if request.cursor is None else str(request.cursor)
    if cursor and not (len(cursor) <= MAX_ID_BYTES and cursor.isprintable()):
        cursor = "malformed"  # the welcome repeats it, and on an event stream a line break would begin a new field
    return Login(
        cursor,
        None if request.tab is None else parse_id(request.tab, "tab"),
        parse_filter(request.subscribe.teams, request.subscribe.prefixes) if request.subscribe else UNFILTERED,
    )


def parse_request(payload: bytes, max_nesting: int) -> Request | Malformed:
    try:
        return json.decode(_REQUEST, payload, "frame", max_nesting)
    except BadRequest as error:
        return Malformed(_find_ref(payload), str(error))


def _find_ref(payload: bytes) -> Ref:
    """The `ref` of a malformed frame, so that its sender can match the error. The fault is often in its data."""
    without_surrogates = _SURROGATE.sub(rb"\\u00", payload)
    for candidate in payload, without_surrogates, _DATA_FIELD.split(without_surrogates, 1)[0] + b"}":
        with suppress(ValueError, RecursionError):
            return _REFERENCED.decode(candidate).ref
    return None
