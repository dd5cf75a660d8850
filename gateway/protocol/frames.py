"""What a gateway says to a client, as JSON. Each transport wraps these payloads in its own way."""

from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import Literal

import msgspec
from orjson import Fragment, dumps

from gateway.protocol.messages import Message

Ref = int | str | None
GapReason = Literal["expired", "reset", "link"]
Repeat = Literal["", "replay", "copy"]
"""Why a socket gets a message that it may also get in the ordinary way."""


class Close(IntEnum):
    UNSUPPORTED = 1003
    INVALID_TEXT = 1007
    INTERNAL_ERROR = 1011
    DRAINING = 1012
    TRY_AGAIN = 1013
    BAD_TOKEN = 4401
    KICKED = 4403
    TOO_SLOW = 4408
    TOO_MANY = 4429


class Payload(msgspec.Struct, frozen=True, cache_hash=True, array_like=True, gc=False):
    """A frame's JSON, with what a transport has to know about it."""

    json: bytes
    cursor: str = ""
    """From where a client that has this frame resumes, if the frame says so."""
    data_size: int = 0
    """Of a message's data, which is the last value in the JSON."""
    error: str = ""
    """The code of an `error` frame."""
    retry_after: float | None = None


class _MessageFrame(msgspec.Struct, omit_defaults=True, gc=False):
    op: str
    sender: str = msgspec.field(name="from", default="")
    team: str | None = None
    id: str | None = None
    cursor: str = ""
    position: str = ""
    repeat: Repeat = ""
    data: msgspec.Raw | None = None


_encode = msgspec.json.Encoder().encode


def message(content: Message, team: str | None, catching_up: bool = False, repeat: Repeat = "") -> Payload:
    """A `repeat`, or a frame for a socket `catching_up` on subscriptions, has a `position` in place of a `cursor`."""
    data: msgspec.Raw | None
    sender, cursor, data = content.sender, content.cursor, content.data
    op, size = "user_message" if sender else "message", len(data)
    if content.is_retraction:
        op, data = "retracted", None
    if catching_up or repeat:
        return Payload(_encode(_MessageFrame(op, sender, team, content.id, "", cursor, repeat, data)), "", size)
    return Payload(_encode(_MessageFrame(op, sender, team, content.id, cursor, "", "", data)), cursor, size)


def welcome(tenant: str, user: str, teams: Iterable[str], cursor: str, **more: object) -> Payload:
    who = {"tenant": tenant, "user": user} if user else {"tenant": tenant}
    fields = {"op": "welcome", **who, "teams": sorted(teams), "cursor": cursor, **more}
    return Payload(dumps(fields), cursor)


def access(
    granted: Iterable[str], revoked: Iterable[str], writable: Iterable[str], read_only: Iterable[str]
) -> Payload:
    writing = {name: sorted(teams) for name, teams in (("writable", writable), ("read_only", read_only)) if teams}
    return Payload(dumps({"op": "access", "granted": sorted(granted), "revoked": sorted(revoked), **writing}))


def presence(team: str, online: Iterable[str], offline: Iterable[str]) -> Payload:
    return Payload(dumps({"op": "presence", "team": team, "online": sorted(online), "offline": sorted(offline)}))


def here(team: str, changes: Mapping[str, str]) -> Payload:
    """`changes` has each tab's JSON, or nothing if it has left, by its user and id with a newline between."""
    entered = Fragment(f"[{','.join(filter(None, changes.values()))}]")
    left = [dict(zip(("user", "tab"), tab.split("\n"), strict=True)) for tab, json in changes.items() if not json]
    return Payload(dumps({"op": "here", "team": team, "entered": entered, "left": left}))


def typing(team: str, user: str) -> Payload:
    return Payload(dumps({"op": "typing", "team": team, "from": user}))


def gap(reason: GapReason, cursor: str) -> Payload:
    return Payload(dumps({"op": "gap", "reason": reason, "cursor": cursor}), cursor)


def team_gap(reason: GapReason, teams: Iterable[str]) -> Payload:
    """In place of what newly subscribed teams had. It has no cursor, because the socket's other teams lack nothing."""
    return Payload(dumps({"op": "gap", "reason": reason, "teams": sorted(teams)}))


def pong(cursor: str, ref: Ref = None) -> Payload:
    return Payload(_answer("pong", ref, {"cursor": cursor}), cursor)


def confirm(number: int) -> Payload:
    """On an event stream it stands for a WebSocket's ping."""
    return Payload(dumps({"op": "confirm", "number": number}))


def close(code: Close, reason: str) -> Payload:
    """On an event stream it stands for a WebSocket's close frame."""
    return Payload(dumps({"op": "close", "code": code, "reason": reason}))


def ok(ref: Ref, *, cursor: str = "", **fields: object) -> Payload:
    if cursor:
        fields["cursor"] = cursor
    if fields or ref is None:
        return Payload(_answer("ok", ref, fields), cursor)
    return Payload(b'{"op":"ok","ref":%b}' % dumps(ref))


def ok_here(ref: Ref, tabs: Iterable[str]) -> Payload:
    return ok(ref, here=Fragment(f"[{','.join(tabs)}]"))


def error(ref: Ref, code: str, text: str, *, retry_after: float | None = None, **more: object) -> Payload:
    if retry_after is not None:
        more["retry_after"] = retry_after
    return Payload(_answer("error", ref, {"code": code, "message": text, **more}), error=code, retry_after=retry_after)


def _answer(op: str, ref: Ref, fields: dict[str, object]) -> bytes:
    return dumps({"op": op, **fields} if ref is None else {"op": op, "ref": ref, **fields})
