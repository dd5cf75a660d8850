"""Changing items."""

import math
from typing import NamedTuple

import msgspec

from gateway.protocol.errors import BadRequest, Conflict, GatewayError, RateLimited
from gateway.protocol.items import AppendText, FinishItem, ItemChange, SetItem, size_of
from gateway.protocol.limits import KIB, Limits
from gateway.store.activity.figures import DAY_MS
from gateway.store.group_commit import GroupCommit
from gateway.store.script import Script
from gateway.store.store import TenantScope

SLICE_BYTES = 128 * KIB
"""About the most that several posts may hold in one call. Redis drops a subscriber that is sent too much at once."""
_BYTES_PER_CHANGE = 512

_Bounds = tuple[int, int, int]


class MissingText(Conflict):
    """An append's offset lies past the end of the item's text."""


class MoreText(AppendText):
    """Never opens an item, so a stream cannot bring back one that was deleted or erased before its first text."""


class _Verdict(msgspec.Struct):
    refusal: tuple[str, str] | None = None
    wait_ms: int = 0
    """If the refusal is for the tenant's quota."""
    cancelled: list[str] = []


class _Changed(NamedTuple):
    taken: int
    verdicts: list[tuple[int, _Verdict]]
    epoch: str
    at_ms: int


class Post(NamedTuple):
    team: str
    changes: list[ItemChange]


_APPLIED = _Verdict()
_REFUSALS: dict[str, type[GatewayError]] = {"conflict": Conflict, "hole": MissingText, "full": BadRequest}
_GROW = Script("items/change", _Changed, grows=True)
_SHRINK = Script("items/change", _Changed)


async def change(
    scope: TenantScope, team: str, changes: list[ItemChange], limits: Limits, *, gather: bool = False
) -> list[str]:
    """Applies checked changes, all or none, in a call that others may share. Returns the keys that are cancelled."""
    verdict = await _GROUPS.submit((scope, _bounds(limits), _grows(changes)), Post(team, changes), gather=gather)
    if verdict.refusal:
        code, text = verdict.refusal
        raise RateLimited(text, verdict.wait_ms / 1000) if verdict.wait_ms else _REFUSALS[code](text)
    return [*dict.fromkeys(verdict.cancelled)]


async def change_all(scope: TenantScope, posts: list[Post], limits: Limits) -> None:
    """Applies all the posts in one step, or raises `BadRequest` or `OverQuota`. They must fit in one call."""
    await _run(scope, posts, _bounds(limits), any(_grows(post.changes) for post in posts), whole=True)


def count_for_one_call(posts: list[Post]) -> int:
    size = 0
    for count, post in enumerate(posts):
        if (size := size + size_of(post.changes) + _BYTES_PER_CHANGE * len(post.changes)) > SLICE_BYTES:
            return max(count, 1)
    return len(posts)


def _bounds(limits: Limits) -> _Bounds:
    return limits.max_team_items, limits.max_team_item_bytes, limits.max_tenant_item_bytes


def _grows(changes: list[ItemChange]) -> bool:
    return any(isinstance(each, SetItem | AppendText) for each in changes)


async def _commit(key: tuple[TenantScope, _Bounds, bool], posts: list[Post]) -> list[_Verdict]:
    scope, bounds, grows = key
    changed = await _run(scope, posts[: count_for_one_call(posts)], bounds, grows)
    verdicts = dict(changed.verdicts)
    return [verdicts.get(position, _APPLIED) for position in range(changed.taken)]


async def _run(scope: TenantScope, posts: list[Post], bounds: _Bounds, grows: bool, *, whole: bool = False) -> _Changed:
    packed = [(team, [*map(_packed, changes)], [*map(type, changes)].count(SetItem)) for team, changes in posts]
    args = {"posts": packed, "limits": bounds, "grows": grows, "whole": whole, "batch": whole}
    while not (changed := await scope.run(_GROW if grows else _SHRINK, args)).taken:
        pass
    refused = {position for position, verdict in changed.verdicts if verdict.refusal}
    if sets := sum(post[2] for position, post in enumerate(packed[: changed.taken]) if position not in refused):
        figures = scope.store.figures
        figures.tally(scope.name, changed.epoch, changed.at_ms // DAY_MS).messages += sets
        if figures.prompt_writes:
            await figures.write_promptly()
    return changed


_GROUPS = GroupCommit(_commit)


def _packed(change: ItemChange) -> tuple[object, ...]:
    if isinstance(change, AppendText):
        return "append", change.key, change.offset, change.text, change.author or False, type(change) is MoreText
    if isinstance(change, SetItem):
        return "set", change.key, str(change.data, "utf-8"), math.ceil(change.seconds * 1000), change.author or False
    if isinstance(change, FinishItem):
        return "finish", change.key, change.status
    return "delete", change.key
