"""A published message: whom it is for, and its data as raw bytes."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec

from gateway.protocol import json
from gateway.protocol.errors import BadRequest
from gateway.protocol.ids import parse_id, parse_ids
from gateway.protocol.limits import Limits
from gateway.protocol.segments import Narrowing, parse_narrowing

_Ids = list[str | int] | None


class Audience(msgspec.Struct, omit_defaults=True, kw_only=True, gc=False):
    """The fields of a message's JSON that say whom it is for."""

    teams: _Ids = None
    users: _Ids = None
    all: bool | None = None
    exclude: _Ids = None
    only: tuple[str, ...] | None = None
    unless: tuple[str, ...] | None = None
    tab: str | int | None = None


class RawJson(Audience, forbid_unknown_fields=True, gc=False):
    """A message as `PUBLISH` takes it. A null counts as an absent field."""

    data: msgspec.Raw
    id: str | int | None = None
    author: str | int | None = None


class MessageJson(RawJson, gc=False):
    """A message as the SDK, the HTTP API and the command line take it."""

    durable: bool | None = None
    notify_offline: bool | None = None


class _StoredJson(MessageJson, forbid_unknown_fields=False, gc=False):
    """A newer version may have written fields that this one does not know."""

    retracts: str | None = None
    """Makes it the announcement that the message with its id, by this user or "" for a backend, was withdrawn."""


class _Targets(msgspec.Struct):
    teams: list[str | int] = []
    users: list[str | int] = []
    all: bool | None = None


class Message(msgspec.Struct, gc=False):
    data: msgspec.Raw
    teams: Sequence[str] = ()
    users: Sequence[str] = ()
    id: str | None = None
    has_one_target: bool = False
    """Whether it names just one user or one team, with no `exclude` or `tab`. A team may still have a `narrowing`."""
    narrowing: Narrowing | None = None
    all: bool = False
    exclude: Sequence[str] = ()
    tab: str | None = None
    durable: bool = False
    notify_offline: bool = False
    author: str | None = None
    sender: str = ""
    """Once it is published: the user who sent it, unless a backend did."""
    cursor: str = ""
    """Once it is logged."""
    unreadable: bool = False
    """The log has dropped its data, or this version cannot read it. Its recipients get a gap in its place."""
    is_retraction: bool = False
    """It has no data, and says that the message with its `id` and `sender` was withdrawn."""


_RAW = msgspec.json.Decoder(RawJson)
_FULL = msgspec.json.Decoder(MessageJson)
_STORED = msgspec.json.Decoder(_StoredJson)


def parse_raw(payload: bytes, limits: Limits) -> Message:
    """A message from a plain `PUBLISH`."""
    if len(payload) > limits.max_message_bytes:
        raise _too_large(payload, limits)
    return _normalise(json.decode(_RAW, payload, "message", limits.max_nesting), limits)


def parse_message(payload: bytes, limits: Limits) -> Message:
    """A message on its way into Redis through a script."""
    if len(payload) > limits.max_message_bytes:
        raise _too_large(payload, limits)
    return _normalise_full(json.decode(_FULL, payload, "message", limits.max_nesting), limits)


def parse_accepted(body: str) -> Message:
    """A message that its publisher checked. It was acknowledged, so no limit of this process may drop it."""
    message = _normalise_full(fields := _STORED.decode(body), None)
    if fields.retracts is not None:
        message.data, message.sender, message.is_retraction = msgspec.Raw(), fields.retracts, True
    return message


def retraction(audience: Audience, id: str, sender: str) -> str:
    """The stored form of the announcement that a message was withdrawn."""
    fields = _StoredJson(msgspec.Raw(b"null"), id, retracts=sender, **msgspec.structs.asdict(audience))
    return msgspec.json.encode(fields).decode()


def parse_stored(body: str) -> Message:
    """As `parse_accepted`, but it never fails. An `unreadable` message is for its targets, or else for all."""
    if not body:  # it was withdrawn, and is for nobody
        return Message(msgspec.Raw())
    try:
        return parse_accepted(body)
    except (ValueError, RecursionError):
        targets = _Targets()
        with suppress(ValueError, RecursionError):
            targets = msgspec.json.decode(body, type=_Targets)
    teams, users = [*map(str, targets.teams)], [*map(str, targets.users)]
    return Message(msgspec.Raw(), teams, users, all=not (teams or users) or bool(targets.all), unreadable=True)


def _normalise_full(fields: MessageJson, limits: Limits | None) -> Message:
    message = _normalise(fields, limits)
    message.durable = fields.durable is not False
    message.notify_offline = bool(fields.notify_offline)
    if fields.author is not None:
        message.author = parse_id(fields.author, "author")
    return message


def _normalise(fields: RawJson, limits: Limits | None) -> Message:
    teams, users, exclude = fields.teams, fields.users, fields.exclude
    name = None if fields.id is None else parse_id(fields.id, "message")
    narrowing = _narrowing(fields.only or (), fields.unless or (), limits) if fields.only or fields.unless else None
    if not (fields.all or exclude) and fields.tab is None:
        if teams and len(teams) == 1 and not users:
            return Message(fields.data, (parse_id(teams[0], "team"),), (), name, True, narrowing)
        if users and len(users) == 1 and not teams and not narrowing:
            return Message(fields.data, (), (parse_id(users[0], "user"),), name, True)

    if teams is None and users is None and not fields.all:
        raise BadRequest('The message has no target. Give "teams", "users" or "all": true.')
    if limits:
        if teams and len(teams) > limits.max_teams:
            raise _too_many(len(teams), "teams", "max_teams", limits.max_teams)
        if users and len(users) > limits.max_users:
            raise _too_many(len(users), "users", "max_users", limits.max_users)
        if exclude and len(exclude) > limits.max_users:
            raise _too_many(len(exclude), "users to exclude", "max_users", limits.max_users)
    return Message(
        fields.data,
        [parse_id(team, "team") for team in teams] if teams else (),
        parse_ids(users, "user") if users else (),
        name,
        narrowing=narrowing,
        all=fields.all is True,
        exclude=parse_ids(exclude, "user") if exclude else (),
        tab=None if fields.tab is None else parse_id(fields.tab, "tab"),
    )


def _narrowing(only: tuple[str, ...], unless: tuple[str, ...], limits: Limits | None) -> Narrowing:
    if limits and len(only) + len(unless) > limits.max_segments:
        raise _too_many(len(only) + len(unless), "segments", "max_segments", limits.max_segments)
    return parse_narrowing(only, unless)


def _too_large(payload: bytes, limits: Limits) -> BadRequest:
    return BadRequest(
        f"The message is {len(payload)} bytes; the limit (max_message_bytes) is {limits.max_message_bytes}. "
        "Split it into smaller messages."
    )


def _too_many(count: int, what: str, setting: str, limit: int) -> BadRequest:
    return BadRequest(f"The message names {count} {what}; the limit ({setting}) is {limit}.")
