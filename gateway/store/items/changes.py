"""Changing items."""

import math
from typing import NamedTuple

import msgspec

from gateway.protocol.errors import BadRequest, Conflict, GatewayError
from gateway.protocol.items import AppendText, FinishItem, ItemChange, SetItem, size_of
from gateway.protocol.limits import KIB, Limits
from gateway.store.group_commit import GroupCommit
from gateway.store.script import Scope, Script
from gateway.store.store import TenantScope

SLICE_BYTES = 128 * KIB
"""About the most that several posts may hold in one call. Redis drops a subscriber that is sent too much at once."""
_BYTES_PER_CHANGE = 256


class MissingText(Conflict):
    """An append's offset lies past the end of the item's text."""


class _Verdict(msgspec.Struct):
    refusal: tuple[str, str] | None = None
    cancelled: list[str] = []


class _Changed(NamedTuple):
    taken: int
    verdicts: list[tuple[int, _Verdict]]


class _Post(NamedTuple):
    team: str
    changes: list[ItemChange]


_APPLIED = _Verdict()
_REFUSALS: dict[str, type[GatewayError]] = {"conflict": Conflict, "hole": MissingText, "full": BadRequest}
_GROW = Script("items/change", _Changed, grows=True)
_SHRINK = Script("items/change", _Changed)
_ERASE = Script("items/erase", bool)


async def change(scope: TenantScope, team: str, changes: list[ItemChange], limits: Limits) -> list[str]:
    """Applies checked changes, all or none, in a call that others may share. Returns the keys that are cancelled."""
    bounds = limits.max_team_items, limits.max_team_item_bytes, limits.max_tenant_item_bytes
    grows = any(isinstance(each, SetItem | AppendText) for each in changes)
    verdict = await _GROUPS.submit((scope, bounds, grows), _Post(team, changes))
    if verdict.refusal:
        raise _REFUSALS[verdict.refusal[0]](verdict.refusal[1])
    return [*dict.fromkeys(verdict.cancelled)]


async def erase_author(scope: Scope, user: str) -> None:
    while not await scope.run(_ERASE, {"user": user}):
        pass


async def _commit(key: tuple[TenantScope, tuple[int, int, int], bool], posts: list[_Post]) -> list[_Verdict]:
    (scope, bounds, grows), size = key, 0
    packed: list[object] = []
    for team, changes in posts:
        if (size := size + size_of(changes) + _BYTES_PER_CHANGE * len(changes)) > SLICE_BYTES and packed:
            break
        packed.append((team, [*map(_packed, changes)]))
    args = {"posts": packed, "limits": bounds, "grows": grows}
    while not (changed := await scope.run(_GROW if grows else _SHRINK, args)).taken:
        pass
    verdicts = dict(changed.verdicts)
    return [verdicts.get(position, _APPLIED) for position in range(changed.taken)]


_GROUPS = GroupCommit(_commit)


def _packed(change: ItemChange) -> tuple[object, ...]:
    if isinstance(change, AppendText):
        return "append", change.key, change.offset, change.text, change.author or False
    if isinstance(change, SetItem):
        return "set", change.key, str(change.data, "utf-8"), math.ceil(change.seconds * 1000), change.author or False
    if isinstance(change, FinishItem):
        return "finish", change.key, change.status
    return "delete", change.key
