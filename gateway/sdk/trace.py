"""What the log holds, and why one of its messages did or did not reach a user."""

from collections.abc import Iterable, Sequence, Set
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from gateway.protocol import json
from gateway.protocol.cursors import Cursor
from gateway.protocol.deltas import AccessHistory, reader_changes
from gateway.protocol.errors import BadRequest
from gateway.protocol.ids import Id, parse_id
from gateway.protocol.limits import MIB
from gateway.protocol.messages import Message, parse_stored
from gateway.protocol.recipients import RecipientRule
from gateway.protocol.segments import Active, Narrowing, Segment
from gateway.sdk.paging import first_index, page_size
from gateway.store import trace as store
from gateway.store.audiences.resolver import resolve_segments
from gateway.store.messages import log
from gateway.store.store import TenantScope

_PAGE_BYTES = 4 * MIB
_SEQ_DIGITS = 13
_TEAMS_NAMED = 5

Outcome = Literal["not_found", "retracted", "no_access", "excluded", "entitled"]


class LoggedMessage(msgspec.Struct, frozen=True, kw_only=True):
    cursor: str
    at: float
    """When Redis accepted it, in seconds since 1970."""
    id: str | None
    sender: str | None
    """The user whose client sent it."""
    author: str | None
    teams: list[str]
    users: list[str]
    all: bool
    exclude: list[str]
    only: list[str]
    unless: list[str]
    tab: str | None
    data: Any
    truncated: bool
    """The log has dropped its data, which is null here, because its sender took more than their share."""


class LogPage(msgspec.Struct, omit_defaults=True):
    messages: list[LoggedMessage]
    next: str | None = None
    """If there are more, pass this as `after` to get them."""


class Trace(msgspec.Struct, frozen=True):
    outcome: Outcome
    reason: str
    online: bool | None = None
    """Whether the user had a socket then, unless that is no longer known."""


_NOT_FOUND = Trace(
    "not_found",
    "The log has no such message. Ids and senders are compared exactly. Live-only and raw messages are never logged, "
    "and the log drops those that are past its retention or came before a reset.",
)


class TraceMethods:
    """The part of `Tenant` that looks back."""

    scope: TenantScope

    async def log(
        self, team: Id | None = None, *, after: str | None = None, limit: int = 100, raw: bool = False
    ) -> LogPage:
        """A page of the durable messages, or of a team's, newest first. With `raw`, each `data` is a `Raw`."""
        name, before = None if team is None else parse_id(team, "team"), first_index(after, _SEQ_DIGITS)
        page, size = LogPage([]), 0
        async with aclosing(store.recent(self.scope, name, before, page_size(limit) + 1)) as messages:
            async for seq, at, message in messages:
                if len(page.messages) == limit or size > _PAGE_BYTES:
                    page.next = str(seq + 1)
                    break
                page.messages.append(_describe(message, at, raw))
                size += len(message.data) + sum(map(len, (*message.teams, *message.users, *message.exclude)))
        return page

    async def trace(
        self, user: Id, *, id: Id | None = None, sender: Id | None = None, cursor: str | None = None
    ) -> Trace:
        """Why the user did or did not get a durable message, as things were when Redis accepted it.

        Args:
            id: The message's id.
            sender: The user whose client sent it. Without one, only a backend's message matches.
            cursor: The message's cursor, in place of its id.
        """
        if (id is None) == (cursor is None) or (id is None and sender is not None):
            raise BadRequest("Name the message either by `id`, with `sender` if a client sent it, or by `cursor`.")
        place = Cursor.parse(cursor) if isinstance(cursor, str) else None
        if cursor is not None and place is None:
            raise BadRequest("`cursor` is not a cursor. Give that of a receipt, of a frame or of `log`.")
        name, message_id = parse_id(user, "user"), None if id is None else parse_id(id, "message")
        found = await store.find(
            self.scope, name, message_id, "" if sender is None else parse_id(sender, "sender"), place
        )
        if found.state == "retracted":
            return Trace("retracted", "The message was withdrawn. A socket that was open may have got it before.")
        message = parse_stored(found.body)
        past = await _look_back(self.scope, name, message, found) if found.state == "logged" else None
        return Trace(*_judge(message, past), past.online) if past else _NOT_FOUND


def _describe(message: Message, at: int, raw: bool) -> LoggedMessage:
    narrowing, data = message.narrowing, message.data or msgspec.Raw(b"null")
    return LoggedMessage(
        cursor=message.cursor,
        at=at / 1000,
        id=message.id,
        sender=message.sender or None,
        author=message.author,
        teams=[*message.teams],
        users=[*message.users],
        all=message.all,
        exclude=[*message.exclude],
        only=sorted(map(str, narrowing.only)) if narrowing else [],
        unless=sorted(map(str, narrowing.unless)) if narrowing else [],
        tab=message.tab,
        data=data if raw else json.decode_value(bytes(data)),
        truncated=message.unreadable,
    )


@dataclass(frozen=True, eq=False)
class _Socket:
    tab: str | None


class _OneUser:
    """A roster in which one user has one socket."""

    def __init__(self, user: str, tab: str | None) -> None:
        self.sockets = self.with_user = {_Socket(tab)}
        self.by_user = {user: [*self.sockets]}
        self.userless = set[_Socket]()
        self.replayed: dict[_Socket, set[str]] = {}

    def sockets_of(self, users: Iterable[str]) -> set[_Socket]:
        return {socket for user in users for socket in self.by_user.get(user, ())}


@dataclass(frozen=True)
class _Past:
    """How a user stood when Redis accepted a message."""

    user: str
    is_known: bool
    online: bool | None
    teams: set[str]
    """Those of the message's that they could read."""
    teams_now: list[str]
    segments: set[Segment]
    unread: list[str]
    """Teams that nobody could read."""
    forgot_teams: bool
    forgot_segments: bool

    def route(self, message: Message) -> list[str | None]:
        """The target through which the message was for them, in a list that is empty if it was not."""
        roster, nobody = _OneUser(self.user, message.tab), set[_Socket]()

        def narrow(sockets: Set[_Socket], narrowing: Narrowing, _team: str | None) -> Set[_Socket]:
            return narrowing.apply(sockets, lambda segment: roster.sockets if segment in self.segments else nobody)

        rule = RecipientRule(lambda team: roster.sockets if team in self.teams else nobody, roster, narrow)
        return [team for team, sockets, skipped in rule.at_once(message) if len(sockets) > len(skipped)]


async def _look_back(scope: TenantScope, user: str, message: Message, found: store.Found) -> _Past | None:
    """Reads how things are now, and then undoes what has changed since the message."""
    index, seq = found.user_index, found.cursor.seq
    named = dict.fromkeys(message.narrowing.segments if message.narrowing else ())
    lasting = [segment for segment in named if segment.lasting]
    members, _ = await resolve_segments(scope, named, within=[] if index is None else [index])
    if not (present := await store.read_present(scope, found, message.teams, _TEAMS_NAMED)):
        return None

    history, readers = AccessHistory(), dict(zip(message.teams, present.readers, strict=False))
    names, start, floor, segment_floor = [*message.teams, *map(str, lasting)], str(seq), 0, 0
    while start and names:
        page = await log.read_deltas(scope, start, present.last_delta, [index or 0], names)
        for team, change in reader_changes([delta for _, delta in page.deltas], readers.keys()):
            readers[team] -= change
        if index is not None:
            history += (entry for entry in page.deltas if entry[1].among({index}))
            [floor], [segment_floor] = page.floors, page.segment_floors
        start = page.next
    forgotten = await log.read_segment_floors(scope, lasting) if segment_floor >= seq else {}

    online = await store.was_online(scope, user, found, present)
    # Whoever has a socket is active.
    is_in = {
        each: index in users or bool(online and type(each) is Active)
        for each, users in zip(named, members, strict=True)
    }
    is_in |= {segment: not enters for _, segment, enters in reversed(history.segment_changes({*lasting}))}
    reads = dict.fromkeys(present.reads, True)
    reads |= {team: not gains for _, team, gains in reversed(history.team_changes({*message.teams}))}
    return _Past(
        user,
        is_known=index is not None,
        online=online,
        teams={*filter(reads.get, reads)},
        teams_now=present.reads,
        segments={*filter(is_in.get, is_in)},
        unread=[team for team, count in readers.items() if not count],
        forgot_teams=floor >= seq and bool(message.teams),
        # An earlier format logged no changes of flags and buckets.
        forgot_segments=bool(lasting and found.events is None) or any(each >= seq for each in forgotten.values()),
    )


def _judge(message: Message, past: _Past) -> tuple[Outcome, str]:
    """The rule decides. It is asked again about parts of the message, to find the part that did."""
    user, targets = past.user, replace(message, exclude=(), narrowing=None)
    if past.forgot_teams:
        message, targets = replace(message, teams=()), replace(targets, teams=())
    is_target = past.route(targets)
    is_excluded = is_target and not past.route(replace(targets, exclude=message.exclude))
    if is_excluded:
        return "excluded", f"The message names {user} in exclude."
    if past.forgot_segments if is_target else past.forgot_teams:
        what = "flags and buckets" if is_target else "teams"
        return "not_found", f"The log has the message, but has had to drop later changes of the {what} of {user}."
    if not is_target:
        return "no_access", _why_no_target(message, past)
    if route := past.route(message):
        return "entitled", _why_entitled(message, past, *route)
    assert message.narrowing
    for field, side, verb in ("only", message.narrowing.only, "was not"), ("unless", message.narrowing.unless, "was"):
        for segment in sorted(side, key=lambda segment: (not segment.lasting, str(segment))):
            if (segment in past.segments) == (field == "unless"):
                return "excluded", f"The message has {segment} in {field}, and {user} {verb} in it.{_clock([segment])}"
    raise AssertionError("The rule left out a user whom nothing excludes.")


def _why_no_target(message: Message, past: _Past) -> str:
    sentences = [f"{past.user} could not read {_some(message.teams, 'or')}."] if message.teams else []
    if message.users or not message.teams:
        sentences.append(f"The message does not name {past.user} among its users.")
    if past.unread:
        sentences.append(f"There was no reader at all of {_some(past.unread, 'or')}. Ids are compared exactly.")
    if past.teams_now:
        sentences.append(f"They have been given {_some(past.teams_now, 'and')} since.")
    if not past.is_known:
        sentences.append("The tenant has no such user, or has erased them.")
    return " ".join(sentences)


def _why_entitled(message: Message, past: _Past, team: str | None) -> str:
    user = past.user
    why = f"{user} could read {team}" if team else f"The message is to {'all' if message.all else user}"
    tab = f", but only the tab {message.tab} was to get it" if message.tab else ""
    presence = {
        True: "They were online, which does not show that a socket subscribed to it or received it.",
        False: "They were offline, so only a replay could bring it.",
        None: "Whether they were online is no longer known.",
    }[past.online]
    lost = (
        f" They have lost {team} since, so no replay has it now."
        if team and not (past.teams_now or past.route(replace(message, teams=())))
        else ""
    )
    return f"{why}{tab}. {presence}{lost}{_clock(message.narrowing.segments if message.narrowing else ())}"


def _clock(segments: Iterable[Segment]) -> str:
    moving = sorted(str(segment) for segment in segments if not segment.lasting)
    return f" For {_some(moving, 'and')} only the present is known." if moving else ""


def _some(names: Sequence[str], word: str) -> str:
    *first, last = [*names[:_TEAMS_NAMED], f"{len(names) - _TEAMS_NAMED} more"] if len(names) > _TEAMS_NAMED else names
    return f"{', '.join(first)} {word} {last}" if first else last
