"""The one path by which messages enter a tenant's order, from backends and from clients."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import msgspec

from gateway.protocol import json
from gateway.protocol.cursors import Cursor, format_cursor
from gateway.protocol.errors import Forbidden, GatewayError, RateLimited, Stale, Unavailable
from gateway.protocol.limits import KIB, Limits, Rate
from gateway.protocol.messages import Message, parse_message
from gateway.store.events import missed
from gateway.store.group_commit import GroupCommit
from gateway.store.script import Scope, Script
from gateway.store.store import TenantScope

# Redis drops a subscriber to which one script publishes too much, however fast that subscriber reads.
_SLICE_BYTES = 128 * KIB
_SLICE_MESSAGES = 500
_BYTES_PER_TEAM = 64  # each is counted for its figures, so a slice names only so many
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


class _Verdict(msgspec.Struct):
    """On a message that was not published."""

    refusal: tuple[str, str] | None = None
    wait_ms: int = 0
    """If the refusal is for the sender's rate."""
    routes: list[str] | None = None
    original: Cursor | bool = False
    """Without either of the above it is a duplicate, and this is the place of the first if that was durable."""


class _Outcome(NamedTuple):
    taken: int
    before: Cursor
    tag: str
    verdicts: list[tuple[int, _Verdict]]


class _Post(msgspec.Struct, gc=False):
    outgoing: Outgoing
    sender: Sender | None
    job: missed.Job | Literal[False]


_PUBLISH = Script("messages/publish", _Outcome, grows=True)
_AUTHORIZE = Script[_Verdict | bool]("messages/authorize", _Verdict | bool)  # type: ignore[arg-type]


def prepare(message: Mapping[str, object] | bytes, limits: Limits) -> Outgoing:
    """Checks a message's fields, or its JSON."""
    body = message if isinstance(message, bytes) else json.encode(message, "message")
    return Outgoing(body, parse_message(body, limits))


async def publish_one(scope: TenantScope, outgoing: Outgoing, sender: Sender | None = None) -> Receipt:
    """Shares a call with the tenant's other single messages, if there are any, but gets a verdict of its own."""
    message = outgoing.message
    job = message.notify_offline and missed.describe(message)
    key, post = (scope, message.durable), _Post(outgoing, sender, job)
    while not isinstance(result := await _GROUPS.submit(key, post), Receipt):
        _apply_verdict(sender, result)
    if job:
        await missed.report_offline(scope, [job])
    return result


async def publish_many(scope: Scope, batch: Sequence[Outgoing]) -> list[Receipt]:
    """In order, with one call for each of its `slices`."""
    receipts: list[Receipt] = []
    # Said for the whole batch, so that a stale tenant refuses it before any part is published.
    to_teams = any(outgoing.message.teams for outgoing in batch)
    for part in slices(batch):
        jobs = [each.message.notify_offline and missed.describe(each.message) for each in part]
        try:
            results = await _call(scope, part, {"to_teams": to_teams, "notify": any(jobs) and jobs})
        except Stale as error:
            if receipts:  # `Stale` would say that nothing was published
                raise Unavailable(f"Only the first {len(receipts)} messages were published. {error}") from None
            raise
        receipts += [result for result in results if isinstance(result, Receipt)]
        if any(jobs):
            await missed.report_offline(scope, [job for job in jobs if job])
    return receipts


async def authorize(scope: Scope, sender: Sender, teams: Sequence[str], action: Action, **args: object) -> None:
    """Refuses as publishing would, and counts the action, but publishes no message."""
    args |= {"teams": teams, "action": action, "rate": _packed_rate(sender.rate)}
    while isinstance(verdict := await scope.run(_AUTHORIZE, {**args, "sender": _packed(sender)}), _Verdict):
        _apply_verdict(sender, verdict)
    sender.is_counted, sender.routes = True, ()


async def publish_typing(scope: Scope, sender: Sender, team: str, exclude: Iterable[str] = ()) -> None:
    await authorize(scope, sender, [team], "typing", typing=True, exclude=[*exclude])


def slices(batch: Iterable[Outgoing]) -> Iterator[list[Outgoing]]:
    part: list[Outgoing] = []
    size = 0
    for outgoing in batch:
        body, message = outgoing.body, outgoing.message
        size += (weight := len(body) + _BYTES_PER_TEAM * len(message.teams) + _BYTES_PER_JOB * message.notify_offline)
        if part and (size > _SLICE_BYTES or len(part) == _SLICE_MESSAGES or message.durable != part[0].message.durable):
            yield part
            part, size = [], weight
        part.append(outgoing)
    if part:
        yield part


async def _commit(key: tuple[TenantScope, bool], posts: list[_Post]) -> list[Receipt | _Verdict]:
    part = [posts[0].outgoing] if len(posts) == 1 else next(slices(post.outgoing for post in posts))
    senders, jobs = [post.sender for post in posts[: len(part)]], [post.job for post in posts[: len(part)]]
    args: dict[str, object] = {"notify": any(jobs) and jobs}
    if first := next(filter(None, senders), None):  # a store's clients all have the same rate for one kind of send
        args |= {"rate": _packed_rate(first.rate), "senders": [each is not None and _packed(each) for each in senders]}
    return await _call(key[0], part, args)


_GROUPS = GroupCommit(_commit)


async def _call(scope: Scope, part: list[Outgoing], args: dict[str, object]) -> list[Receipt | _Verdict]:
    bodies, messages = [each.body for each in part], [each.message for each in part]
    durable, ids = messages[0].durable, [message.id or "" for message in messages]
    args |= {"durable": durable, "ids": any(ids) and ids, "teams": [message.teams for message in messages]}
    taken, (epoch, seq, _), tag, listed = await scope.run(_PUBLISH, args, *bodies)
    verdicts, results = dict(listed), list[Receipt | _Verdict]()
    for position in range(taken):
        if (verdict := verdicts.get(position)) is None:
            seq += 1
            results.append(Receipt(format_cursor(epoch, seq, tag) if durable else None, False))
        elif verdict.refusal or verdict.routes:
            results.append(verdict)
        else:
            results.append(Receipt(str(verdict.original) if verdict.original else None, True))
    return results


def _packed(sender: Sender) -> tuple[object, ...]:
    packed = sender.user, sender.issued_at, not sender.is_counted
    return (*packed, sender.routes) if sender.routes else packed


def _packed_rate(rate: Rate) -> tuple[int, str]:
    return rate.count, str(math.ceil(rate.seconds * 1000))


def _apply_verdict(sender: Sender | None, verdict: _Verdict) -> None:
    """Raises a refusal, or readies the sender for the next call of a check that is not complete."""
    if verdict.refusal:
        code, text = verdict.refusal
        raise RateLimited(text, verdict.wait_ms / 1000) if verdict.wait_ms else _REFUSALS[code](text)
    assert sender and verdict.routes
    sender.is_counted, sender.routes = True, verdict.routes
