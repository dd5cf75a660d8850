"""The one path by which messages enter a tenant's order, from backends and from clients."""

import asyncio
import math
from collections.abc import Awaitable, Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import msgspec

from gateway.protocol import json
from gateway.protocol.cursors import Cursor, format_cursor
from gateway.protocol.errors import Forbidden, GatewayError, RateLimited, Stale, Unavailable
from gateway.protocol.events import TypingNotice
from gateway.protocol.limits import KIB, Limits, Rate
from gateway.protocol.messages import Message, parse_message
from gateway.redis.link import Link
from gateway.store.activity.figures import DAY_MS
from gateway.store.events import missed
from gateway.store.group_commit import GroupCommit
from gateway.store.script import Scope, Script
from gateway.store.store import TenantScope

# Redis drops a subscriber to which one script publishes too much, however fast that subscriber reads.
_SLICE_BYTES = 128 * KIB
_SLICE_MESSAGES = 500
_BYTES_PER_JOB = 2 * KIB  # a `notify_offline` message has its recipients copied

_REFUSALS: dict[str, type[GatewayError]] = {"forbidden": Forbidden, "stale": Stale}

Action = Literal["send", "live", "typing"]
"""What a client does. Each has a rate of its own."""


class Receipt(NamedTuple):
    cursor: str | None
    """The message's place in the log, or None if it is not durable."""
    duplicate: bool
    """Its id was published before, so this time it was not, and `cursor` is that of the first."""


class Outgoing(msgspec.Struct, gc=False):
    body: bytes
    message: Message


class Sender(msgspec.Struct, gc=False):
    """A client in the course of one action."""

    user: str
    issued_at: float
    """Of their token, which may have been revoked since."""
    rate: Rate
    is_counted: bool = False
    """Whether an earlier call has counted this action towards the rate."""
    routes: Sequence[str] = ()
    """How far an earlier call got with checking their teams. See `messages/senders.lua`."""


class _Unpublished(msgspec.Struct):
    """The verdict on a message that was not published."""

    refusal: tuple[str, str] | None = None
    wait_ms: int = 0
    """If the refusal is for the sender's rate, or the tenant's quota."""
    routes: list[str] | None = None
    original: Cursor | bool = False
    """Without either of the above it is a duplicate, and this is the place of the first if that was durable."""


class _MessagePost(msgspec.Struct, gc=False):
    outgoing: Outgoing
    sender: Sender | None
    job: missed.Job | Literal[False]


class _Published(NamedTuple):
    taken: int
    epoch: str
    seq: int
    """Of the log, before these messages."""
    tag: str
    at_ms: int
    verdicts: list[tuple[int, _Unpublished]]


_LIVE = Receipt(None, False)
_PUBLISH = Script("messages/publish", _Published, grows=True)
_AUTHORIZE = Script[_Unpublished | bool]("messages/authorize", _Unpublished | bool)  # type: ignore[arg-type]


def prepare(message: Mapping[str, object] | bytes, limits: Limits) -> Outgoing:
    """Checks a message's fields, or its JSON."""
    body = message if isinstance(message, bytes) else json.encode(message, "message")
    return Outgoing(body, parse_message(body, limits))


async def publish_one(scope: TenantScope, outgoing: Outgoing, sender: Sender | None = None) -> Receipt:
    """Shares a call with the tenant's other single messages, if there are any, but gets a verdict of its own."""
    message = outgoing.message
    job = message.notify_offline and missed.describe(message)
    key, post = (scope, message.durable), _MessagePost(outgoing, sender, job)
    while not isinstance(result := await _GROUPS.submit(key, post), Receipt):
        _apply_verdict(sender, result)
    if job:
        await missed.report_offline(scope, [job])
    return result


async def publish_many(scope: TenantScope, batch: Sequence[Outgoing]) -> list[Receipt]:
    """In order, with one call for each of its `slices`."""
    receipts: list[Receipt] = []
    # Said for the whole batch, so that a stale tenant refuses it before any part is published.
    to_teams = any(outgoing.message.teams for outgoing in batch)
    has_begun = False
    for part in slices(batch):
        posts = [
            _MessagePost(each, None, each.message.notify_offline and missed.describe(each.message)) for each in part
        ]
        try:
            results = await _publish(scope, posts, {"to_teams": to_teams, "batch": "begun" if has_begun else True})
        except Stale as error:
            if receipts:  # `Stale` would say that nothing was published
                raise Unavailable(f"Only the first {len(receipts)} messages were published. {error}") from None
            raise
        receipts += [result for result in results if isinstance(result, Receipt)]
        has_begun = has_begun or not all(receipt.duplicate for receipt in receipts[-len(part) :])
        if jobs := [post.job for post in posts if post.job]:
            await missed.report_offline(scope, jobs)
    return receipts


async def authorize(scope: Scope, sender: Sender, teams: Sequence[str], action: Action, **args: object) -> None:
    """Refuses as publishing would, and counts the action, but publishes no message."""
    args |= {"action": action, "rate": _packed_rate(sender.rate)}
    while isinstance(verdict := await scope.run(_AUTHORIZE, {**args, "sender": _packed(sender, teams)}), _Unpublished):
        _apply_verdict(sender, verdict)
    sender.is_counted, sender.routes = True, ()


def announce_typing(link: Link, scope: TenantScope, epoch: str, team: str, user: str) -> asyncio.Future[int]:
    """For a notice that the node has judged itself. With the `epoch`, it cannot reach a later tenant of that name."""
    notice = msgspec.msgpack.encode(TypingNotice(epoch, team, user))
    return link.call("SPUBLISH", scope.store.keys.of("private", scope.name), notice)


def slices(batch: Iterable[Outgoing]) -> Iterator[list[Outgoing]]:
    part: list[Outgoing] = []
    size = 0
    for outgoing in batch:
        body, message = outgoing.body, outgoing.message
        size += (weight := len(body) + _BYTES_PER_JOB * message.notify_offline)
        if part and (size > _SLICE_BYTES or len(part) == _SLICE_MESSAGES or message.durable != part[0].message.durable):
            yield part
            part, size = [], weight
        part.append(outgoing)
    if part:
        yield part


def _commit(key: tuple[TenantScope, bool], posts: list[_MessagePost]) -> Awaitable[list[Receipt | _Unpublished]]:
    if len(posts) > 1:
        posts = posts[: len(next(slices(post.outgoing for post in posts)))]
    return _publish(key[0], posts, {})


_GROUPS = GroupCommit(_commit)


async def _publish(
    scope: TenantScope, posts: list[_MessagePost], args: dict[str, object]
) -> list[Receipt | _Unpublished]:
    """One call. It has a result for each post that the script took."""
    durable, bodies = posts[0].outgoing.message.durable, []
    if not durable:
        args["live"] = True
    for post in posts:
        bodies.append(post.outgoing.body)
        message = post.outgoing.message
        if message.id and "ids" not in args:
            args["ids"] = [each.outgoing.message.id or False for each in posts]
        if message.author and "authors" not in args:
            args["authors"] = [each.outgoing.message.author or False for each in posts]
        if not message.teams and "teamless" not in args:
            args["teamless"] = [not each.outgoing.message.teams for each in posts]
        if post.job and "notify" not in args:
            args["notify"] = [each.job for each in posts]
        if post.sender and "senders" not in args:  # a store's clients all have the same rate for one kind of send
            args["rate"] = _packed_rate(post.sender.rate)
            args["senders"] = [
                _packed(each.sender, each.outgoing.message.teams) if each.sender else False for each in posts
            ]
    taken, epoch, seq, tag, at_ms, listed = await scope.run(_PUBLISH, args, *bodies)

    verdicts, figures = dict(listed), scope.store.figures
    results: list[Receipt | _Unpublished] = []
    tally = figures.tally(scope.name, epoch, at_ms // DAY_MS) if len(verdicts) < taken else None
    if tally:
        tally.messages += taken - len(verdicts)
    for position in range(taken):
        if verdict := verdicts.get(position):
            is_duplicate = not (verdict.refusal or verdict.routes)
            results.append(
                Receipt(str(verdict.original) if verdict.original else None, True) if is_duplicate else verdict
            )
        elif tally and durable:
            seq, post = seq + 1, posts[position]
            tally.count_for_teams(post.outgoing.message.teams, post.sender.user if post.sender else None)
            results.append(Receipt(format_cursor(epoch, seq, tag), False))
        else:
            results.append(_LIVE)
    if figures.prompt_writes and tally:
        await figures.write_promptly()
    return results


def _packed(sender: Sender, teams: Sequence[str]) -> tuple[object, ...]:
    packed = sender.user, sender.issued_at, teams, not sender.is_counted
    return (*packed, sender.routes) if sender.routes else packed


def _packed_rate(rate: Rate) -> tuple[int, str]:
    return rate.count, str(math.ceil(rate.seconds * 1000))


def _apply_verdict(sender: Sender | None, verdict: _Unpublished) -> None:
    """Raises a refusal, or readies the sender for the next call of a check that is not complete."""
    if verdict.refusal:
        code, text = verdict.refusal
        raise RateLimited(text, verdict.wait_ms / 1000) if verdict.wait_ms else _REFUSALS[code](text)
    assert sender and verdict.routes
    sender.is_counted, sender.routes = True, verdict.routes
