"""Import, export and sync."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import anyio.to_thread

from gateway.protocol.changes import Add, Change, Grant, Join, Leave, Remove, Revoke
from gateway.protocol.errors import TooManyRemovals
from gateway.sdk.acl.access import Access, Source, read_source
from gateway.store.access import graph
from gateway.store.access.changes import SyncTicket, apply_changes, finish_interrupted
from gateway.store.access.sync import RunningSync
from gateway.store.access.verify import Drift, verify
from gateway.store.store import TenantScope

_FEW_REMOVALS = 20

_Rights = dict[str, dict[str, bool]]
"""Grants, or direct members."""
Progress = Callable[[int, int], None]
"""Is told how many rows have been applied, and of how many."""


@dataclass
class SyncReport:
    """How the tenant differed from the source."""

    removed: Access
    added: Access
    changed: Access
    """The grants and direct members that differed in `write`, as the source has them."""
    overtaken: int = 0
    """How many of all these were left alone, because another change touched them after the sync began."""
    was_stale: bool = False
    """Whether the sync ended the tenant's staleness."""
    refusal: str | None = None
    """After a dry run, why the sync itself would be refused, if it would."""

    @property
    def differences(self) -> int:
        return sum(part.row_count for part in (self.removed, self.added, self.changed))


class TransferMethods:
    """The part of `Tenant` that deals with all of its access at once."""

    scope: TenantScope

    async def import_access(self, source: Source, *, progress: Progress | None = None) -> Access:
        """Checks all the source's rows, then adds them, and returns them. Nothing else is touched."""
        access = await _read(source)
        changes = await anyio.to_thread.run_sync(list[Change], _additions(access))
        await self._apply_all(changes, access.row_count, progress)
        return access

    async def export(self) -> Access:
        """All memberships, grants and direct members. One that changes meanwhile is there as it was before or after."""
        members: defaultdict[str, set[str]] = defaultdict(set)
        async for page in graph.scan_users(self.scope):
            for user, _, groups in page:
                for group in groups:
                    members[group].add(user)
        return Access(dict(members), await graph.read_grants(self.scope), await graph.read_direct(self.scope))

    async def sync(
        self,
        source: Source,
        *,
        dry_run: bool = False,
        allow_empty: bool = False,
        allow_removals: bool = False,
        progress: Progress | None = None,
    ) -> SyncReport:
        """Makes the tenant's access equal to the source's, but undoes no change that is made after this call began.

        Without `allow_empty`, it refuses to remove all rows of a kind. Without `allow_removals`, it refuses to remove
        more than half of them, if that is more than 20. Direct members are left alone unless the source has them.
        """
        if dry_run:
            return await self._compare(await _read(source), allow_empty, allow_removals)
        async with RunningSync(self.scope) as running:
            wanted = await _read(source)
            running.ticket.direct = wanted.direct is not None
            report = await self._compare(wanted, allow_empty, allow_removals)
            if report.refusal:
                raise TooManyRemovals(report.refusal)
            changes = await anyio.to_thread.run_sync(list[Change], removals_first(report))
            await finish_interrupted(self.scope, running.ticket)
            await self._apply_all(changes, report.differences, progress, running.ticket)
            report.overtaken, report.was_stale = running.ticket.overtaken, await running.complete()
        return report

    async def verify(self, *, repair: bool = False) -> list[Drift]:
        """Where bitmaps, counts and id tables disagree with the memberships and grants. It can run under traffic."""
        return await verify(self.scope, repair)

    async def _compare(self, wanted: Access, allow_empty: bool, allow_removals: bool) -> SyncReport:
        present = await self.export()
        report = await anyio.to_thread.run_sync(difference, present, wanted)
        report.refusal = _refusal(present, wanted, report, allow_empty, allow_removals)
        return report

    async def _apply_all(
        self, changes: list[Change], total: int, progress: Progress | None, sync: SyncTicket | None = None
    ) -> None:
        done = 0

        def advance(more: int) -> None:
            nonlocal done
            done += more
            if progress:
                progress(done, total)

        await apply_changes(self.scope, changes, sync=sync, advance=advance)


async def _read(source: Source) -> Access:
    return await anyio.to_thread.run_sync(read_source, source, abandon_on_cancel=True)


def _refusal(
    present: Access, wanted: Access, report: SyncReport, allow_empty: bool, allow_removals: bool
) -> str | None:
    """A source that a failed export cut short looks like one from which much was removed."""
    problems, needed = [], dict[str, str]()
    for (kind, has), wants, loses in zip(
        present.counts.items(), wanted.counts.values(), report.removed.counts.values(), strict=True
    ):
        loses_all = loses > 0 and wants == 0 and not allow_empty
        loses_most = loses > max(has / 2, _FEW_REMOVALS) and not allow_removals
        if loses_all or loses_most:
            problems.append(f"all {has:,} {kind}s" if loses == has else f"{loses:,} of {has:,} {kind}s")
        needed |= {"--allow-empty": "allow_empty=True"} if loses_all else {}
        needed |= {"--allow-removals": "allow_removals=True"} if loses_most else {}
    for kind, changed, rights in (
        ("grant", report.changed.grants, wanted.grants),
        ("direct member", report.changed.direct or {}, wanted.direct or {}),
    ):
        # Without its write column, a source makes everything read-only.
        has_writers = any(any(of_first.values()) for of_first in rights.values())
        if not (has_writers or allow_removals) and (loses := sum(map(len, changed.values()))) > _FEW_REMOVALS:
            problems.append(f"write from all {loses:,} {kind}s that have it")
            needed["--allow-removals"] = "allow_removals=True"
    if not problems:
        return None
    return (
        f"The sync would remove {' and '.join(problems)}, so its source may be cut short. "
        f"If that is meant, use {' '.join(needed)} ({', '.join(needed.values())})."
    )


def difference(present: Access, wanted: Access) -> SyncReport:
    had_direct, direct = ({}, {}) if wanted.direct is None else (present.direct or {}, wanted.direct)
    return SyncReport(
        removed=Access(
            _members_not_in(present.members, wanted.members),
            _rights_not_in(present.grants, wanted.grants),
            _rights_not_in(had_direct, direct),
        ),
        added=Access(
            _members_not_in(wanted.members, present.members),
            _rights_not_in(wanted.grants, present.grants),
            _rights_not_in(direct, had_direct),
        ),
        changed=Access({}, _rights_changed(wanted.grants, present.grants), _rights_changed(direct, had_direct)),
    )


def _members_not_in(members: dict[str, set[str]], others: dict[str, set[str]]) -> dict[str, set[str]]:
    return {group: rest for group, users in members.items() if (rest := users - others.get(group, set()))}


def _rights_not_in(rights: _Rights, others: _Rights) -> _Rights:
    return _select(rights, others, lambda _, there: there is None)


def _rights_changed(rights: _Rights, others: _Rights) -> _Rights:
    return _select(rights, others, lambda write, there: there not in (None, write))


def _select(rights: _Rights, others: _Rights, is_chosen: Callable[[bool, bool | None], bool]) -> _Rights:
    """`is_chosen` is given each right's `write`, and that of the same right among the others, if they have it."""
    selected = {}
    for first, of_first in rights.items():
        there = others.get(first, {})
        if of_first != there and (
            chosen := {second: write for second, write in of_first.items() if is_chosen(write, there.get(second))}
        ):
            selected[first] = chosen
    return selected


def removals_first(report: SyncReport) -> Iterator[Change]:
    """Removals go first, so that nobody ever has access that they neither had before nor have after."""
    yield from (Revoke(group, [*teams]) for group, teams in report.removed.grants.items())
    yield from (Leave(group, users) for group, users in report.removed.members.items())
    yield from (Remove(team, [*users]) for team, users in (report.removed.direct or {}).items())
    yield from _rights(report.changed, write=False)
    yield from _additions(report.added)
    yield from _rights(report.changed, write=True)


def _additions(access: Access) -> Iterator[Change]:
    """Members come first, because a grant then adds them all in one step, in the form that suits the tenant."""
    yield from (Join(group, users) for group, users in access.members.items())
    for write in False, True:
        yield from _rights(access, write=write)


def _rights(access: Access, *, write: bool) -> Iterator[Change]:
    """The changes that make those grants and direct members of `access` whose `write` is this."""
    for change, rights in (Grant, access.grants), (Add, access.direct or {}):
        for first, of_first in rights.items():
            if chosen := [second for second, writable in of_first.items() if writable == write]:
                yield change(first, chosen, write)
