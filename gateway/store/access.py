"""Changing who may read what."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

import msgspec

from gateway.protocol.changes import Change, Grant, Join, Leave, Revoke, SetGroups, SetTeams
from gateway.store.redis import TenantScope
from gateway.store.script import Script

_NAMES_PER_STEP = 200
_NAMES_PER_CALL = 600
_REMOVALS = frozenset({"leave", "revoke", "leave_others", "revoke_others"})

_ADD = Script("change", tuple[int, int, bool], grows=True)
_REMOVE = Script("change", tuple[int, int, bool])
_TRUST = Script("trust", bool)


class Step(msgspec.Struct, omit_defaults=True):
    """A piece of a change that only adds or only removes, so that removals can run on a full Redis."""

    op: str
    subject: str
    """The group; for the halves of `set_groups`, the user."""
    names: list[str]
    write: bool = False
    writable: list[str] | None = None
    version: str | None = None


async def apply_changes(
    tenant: TenantScope,
    changes: Iterable[Change],
    *,
    sync: str | None = None,
    advance: Callable[[int], None] | None = None,
) -> None:
    """Applies them in order, in slices that are each short, and safe to interrupt and repeat.

    `advance` is told how many more users, groups or teams have been dealt with.
    """
    pending = deque(step for change in changes for step in _steps(change))
    while pending:
        batch, removal = _next_batch(pending), pending[0].op in _REMOVALS
        steps, names, _ = await tenant.run(
            _REMOVE if removal else _ADD,
            {"steps": msgspec.to_builtins(batch), "sync": sync},
            # A repeated removal changes nothing, but the first may not have reached the replicas yet.
            removes=_always if removal else _took_write_access,
        )
        finished = sum(len(pending.popleft().names) for _ in range(steps))
        if names:
            pending[0].names = pending[0].names[names:]
        if advance:
            advance(finished + names)


async def trust(tenant: TenantScope, since_ms: int | None = None) -> bool:
    """Accepts access as it stood at that time on Redis's clock. Returns whether the tenant was stale until now."""
    return await tenant.run(_TRUST, {"since": since_ms})


def _always(_: object) -> bool:
    return True


def _took_write_access(reply: tuple[int, int, bool]) -> bool:
    return reply[2]


def _next_batch(pending: deque[Step]) -> list[Step]:
    batch: list[Step] = []
    names, removal = 0, pending[0].op in _REMOVALS
    for step in pending:
        if names >= _NAMES_PER_CALL or (step.op in _REMOVALS) != removal:
            break
        batch.append(step)
        names += len(step.names) + 1
    return batch


def _steps(change: Change) -> Iterator[Step]:
    match change:
        case Join():
            yield from _sliced("join", change.group, change.users)
        case Leave():
            yield from _sliced("leave", change.group, change.users)
        case Grant():
            yield from _sliced("grant", change.group, change.teams, change.write)
        case Revoke():
            yield from _sliced("revoke", change.group, change.teams)
        case SetGroups():
            for op in ("leave_others", "join_missing"):
                yield Step(op, change.user, change.groups, version=_padded(change.version))
        case SetTeams():
            for op in ("revoke_others", "grant_missing"):
                yield Step(op, change.group, change.teams, writable=change.write, version=_padded(change.version))


def _sliced(op: str, group: str, names: list[str], write: bool = False) -> Iterator[Step]:
    for start in range(0, len(names), _NAMES_PER_STEP):
        yield Step(op, group, names[start : start + _NAMES_PER_STEP], write)


def _padded(version: int | None) -> str | None:
    return None if version is None else f"{version:019}"
