"""What a gateway says to a client, each as the bytes of a whole WebSocket frame, to be shared among sockets."""

from collections.abc import Iterable
from enum import IntEnum
from functools import lru_cache
from struct import Struct
from typing import Literal

from orjson import dumps

from gateway.protocol.messages import Message

Ref = int | str | None
GapReason = Literal["expired", "reset", "link"]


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


_FINAL_TEXT = 0x81
_SHORT, _MEDIUM, _LONG = Struct("!BB").pack, Struct("!BBH").pack, Struct("!BBQ").pack


def text_frame(payload: bytes) -> bytes:
    return _header(len(payload)) + payload


def message(content: Message, team: str | None, sender: str, cursor: str) -> bytes:
    """`sender` is empty for a backend, and `cursor` for a message that is not logged."""
    head = _message_head(team, sender) if sender else _backend_head(team)
    if content.id is not None:
        head += b'"id":%b,' % dumps(content.id)
    if cursor:
        head += b'"cursor":"%b",' % cursor.encode()
    data = content.data
    return b"".join((_header(len(head) + len(data) + 8), head, b'"data":', data, b"}"))


def _message_head(team: str | None, sender: str = "") -> bytes:
    head = b'{"op":"user_message","from":%b,' % dumps(sender) if sender else b'{"op":"message",'
    return head if team is None else b'%b"team":%b,' % (head, dumps(team))


_backend_head = lru_cache(maxsize=32_768)(_message_head)


@lru_cache(maxsize=4096)
def _header(size: int) -> bytes:
    """RFC 6455, section 5.2. The library's serialiser would cost as much as all the rest of routing a message."""
    if size < 126:
        return _SHORT(_FINAL_TEXT, size)
    return _MEDIUM(_FINAL_TEXT, 126, size) if size < 65536 else _LONG(_FINAL_TEXT, 127, size)


def welcome(tenant: str, user: str, teams: Iterable[str], cursor: str) -> bytes:
    return _frame({"op": "welcome", "tenant": tenant, "user": user, "teams": sorted(teams), "cursor": cursor})


def access(granted: Iterable[str], revoked: Iterable[str]) -> bytes:
    return _frame({"op": "access", "granted": sorted(granted), "revoked": sorted(revoked)})


def presence(team: str, online: Iterable[str], offline: Iterable[str]) -> bytes:
    return _frame({"op": "presence", "team": team, "online": sorted(online), "offline": sorted(offline)})


def typing(team: str, user: str) -> bytes:
    return _frame({"op": "typing", "team": team, "from": user})


def gap(reason: GapReason, cursor: str) -> bytes:
    return _frame({"op": "gap", "reason": reason, "cursor": cursor})


def pong(cursor: str) -> bytes:
    return _frame({"op": "pong", "cursor": cursor})


def ok(ref: Ref, **fields: object) -> bytes:
    return _answer("ok", ref, fields)


def error(ref: Ref, code: str, text: str) -> bytes:
    return _answer("error", ref, {"code": code, "message": text})


def _answer(op: str, ref: Ref, fields: dict[str, object]) -> bytes:
    return _frame({"op": op, **fields} if ref is None else {"op": op, "ref": ref, **fields})


def _frame(fields: dict[str, object]) -> bytes:
    return text_frame(dumps(fields))
