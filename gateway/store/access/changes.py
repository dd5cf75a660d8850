"""Changing who may read what."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from gateway.protocol.changes import Add, Change, Grant, Join, Leave, Remove, Revoke, SetGroups, SetTeams
from gateway.protocol.errors import BadRequest, RedisFull
from gateway.protocol.limits import MAX_GROUPS_PER_USER
from gateway.store.script import Script
from gateway.store.slices import batches
from gateway.store.store import TenantScope

_NAMES_PER_STEP = 200
_NAMES_PER_CALL = 600


class Step(msgspec.Struct, omit_defaults=True):
    """A piece of a change."""

    op: str
    subject: str
    """The group; for `add` and `remove`, the team; for `set_groups` and `remove_everywhere`, the user."""
    names: list[str]
    write: bool = False
    writable: list[str] | None = None
    version: str | None = None
    after: str | None = None
    up_to: str | None = None
    """With `after`, the range of team ids that this piece of a `set_teams` replaces."""
    position: int | None = None
    """Of a replacing change in its caller's list."""

    @property
    def adds(self) -> bool:
        return self.op not in ("leave", "revoke", "remove") and bool(self.names)

    @property
    def removes(self) -> bool:
        return self.op not in ("join", "grant", "add")


@dataclass(slots=True)
class SyncTicket:
    """Marks changes as a sync's, which give way to all others. See `access/sync_notes.lua`."""

    token: str
    stamp: str = ""
    overtaken: int = 0
    """How many memberships and grants it has left alone."""
    direct: bool = False
    """Whether its source has the direct members too."""


class _Outcome(NamedTuple):
    steps: int
    names: int
    """Finished in the step after those."""
    settled: bool
    """Whether every change of members, whoever made it, has reached all of the group's teams."""
    removed: bool
    withheld: bool
    overtaken: int
    stamp: str
    outdated: list[int]
    user_at_limit: str | None = None
    """A user who was left out of a group, because they have the most that one may."""


_CHANGE = Script("access/change", _Outcome, grows=True)
_REMOVE = Script("access/change", _Outcome)
_TRUST = Script("access/trust", bool)


async def apply_changes(
    tenant: TenantScope,
    changes: Iterable[Change],
    *,
    sync: SyncTicket | None = None,
    advance: Callable[[int], None] | None = None,
) -> list[int]:
    """Applies them in order, in slices that are each short, and safe to interrupt and repeat.

    Returns the positions of those that were ignored, because a higher version had come first.
    `advance` is told how many more users, groups or teams have been dealt with.
    A full Redis takes all the removals and none of the additions, and then `RedisFull` is raised.
    """
    steps = deque(step for position, change in enumerate(changes) for step in _steps(change, position))
    return await _run(tenant, steps, sync, advance)


async def apply_removals(tenant: TenantScope, changes: Iterable[Change]) -> None:
    """Does only what the changes take away, ahead of their turn, and records none of their versions."""
    await _run(tenant, deque(step for change in changes for step in _steps(change, 0)), None, None, early=True)


async def remove_all_access(tenant: TenantScope, user: str) -> None:
    """Takes the user out of all their groups and direct teams."""
    await _run(tenant, deque([Step("set_groups", user, []), Step("remove_everywhere", user, [])]), None, None)


async def finish_interrupted(tenant: TenantScope, sync: SyncTicket | None = None) -> None:
    """Completes the changes that were left half-way through their slices."""
    await _run(tenant, deque([Step("finish", "", [])]), sync, None)


async def trust(tenant: TenantScope, since_ms: int | None = None, sync: SyncTicket | None = None) -> bool:
    """Accepts the loss of removals from before that time on Redis's clock. Returns whether that ended staleness."""
    return await tenant.run(_TRUST, {"since": since_ms, "sync": sync})


async def _run(
    tenant: TenantScope,
    pending: deque[Step],
    sync: SyncTicket | None,
    advance: Callable[[int], None] | None,
    *,
    early: bool = False,
) -> list[int]:
    full: RedisFull | None = None
    outdated: set[int] = set()
    user_at_limit = None
    settled, withheld = True, False
    while pending or not settled:
        batch = _next_batch(pending) if settled else []
        try:
            outcome = await tenant.run(
                _CHANGE if not (full or early) and any(step.adds for step in batch) else _REMOVE,
                {"steps": msgspec.to_builtins(batch), "sync": sync, "full": bool(full) or early, "early": early},
                # A repeated removal changes nothing, but the first may not have reached the replicas yet.
                removes=_always if any(step.removes for step in batch) else _removed,
            )
        except RedisFull as error:
            if full:
                raise
            full = error
            continue
        settled, withheld = outcome.settled, withheld or outcome.withheld
        outdated.update(outcome.outdated)
        user_at_limit = user_at_limit or outcome.user_at_limit
        finished = sum(len(pending.popleft().names) for _ in range(outcome.steps))
        if outcome.names:
            pending[0].names = pending[0].names[outcome.names :]
        if sync:
            sync.stamp = outcome.stamp
            sync.overtaken += outcome.overtaken
        if advance:
            advance(finished + outcome.names)
    if full and withheld:
        raise full
    if user_at_limit:
        raise BadRequest(
            f"The user {user_at_limit!r} is in {MAX_GROUPS_PER_USER:,} groups, which is the limit, and joined no more. "
            "All other changes were applied. Use `add` to give one user many teams."
        )
    return sorted(outdated)


def _always(_: object) -> bool:
    return True


def _removed(outcome: _Outcome) -> bool:
    return outcome.removed


def _next_batch(pending: deque[Step]) -> list[Step]:
    batch: list[Step] = []
    names = 0
    for step in pending:
        if names >= _NAMES_PER_CALL:
            break
        batch.append(step)
        names += len(step.names) + 1
    return batch


def _steps(change: Change, position: int) -> Iterable[Step]:
    match change:
        case Join():
            return (Step("join", change.group, users) for users in _slices(change.users))
        case Leave():
            return (Step("leave", change.group, users) for users in _slices(change.users))
        case Grant():
            return (Step("grant", change.group, teams, change.write) for teams in _slices(change.teams))
        case Revoke():
            return (Step("revoke", change.group, teams) for teams in _slices(change.teams))
        case Add():
            return (Step("add", change.team, users, change.write) for users in _slices(change.users))
        case Remove():
            return (Step("remove", change.team, users) for users in _slices(change.users))
        case SetGroups():
            return [Step("set_groups", change.user, change.groups, version=_padded(change.version), position=position)]
        case SetTeams():
            return _ranges(change, position)


def _ranges(change: SetTeams, position: int) -> Iterator[Step]:
    # Python orders text as Redis orders its UTF-8.
    slices, writable, after = _slices(sorted(change.teams)) or [[]], set(change.write), None
    for teams in slices:
        up_to = None if teams is slices[-1] else teams[-1]
        writes = [team for team in teams if team in writable]
        yield Step("set_teams", change.group, teams, False, writes, _padded(change.version), after, up_to, position)
        after = up_to


def _slices(names: list[str]) -> list[list[str]]:
    return batches(names, _NAMES_PER_STEP)


def _padded(version: int | None) -> str | None:
    return None if version is None else f"{version:019}"
