"""Reading only what names some users, groups or teams."""

from collections.abc import Collection
from typing import NamedTuple

import msgspec

from gateway.store.script import Scope, Script

_LISTS_PER_CALL = 500


class _PartPage(msgspec.Struct, array_like=True):
    finished: int
    members: list[tuple[str, str]]
    grants: list[tuple[str, str, bool]]
    direct: list[tuple[str, str, bool]]
    after: str | int | None = None


class PartOfAccess(NamedTuple):
    members: dict[str, set[str]]
    grants: dict[str, dict[str, bool]]
    direct: dict[str, dict[str, bool]]


_PART = Script("access/part", _PartPage)


async def read_part(
    scope: Scope, users: Collection[str], groups: Collection[str], teams: Collection[str], with_direct: bool
) -> PartOfAccess:
    lists = [
        *((kind, user) for user in users for kind in (("groups", "direct_teams") if with_direct else ("groups",))),
        *((kind, group) for group in groups for kind in ("members", "teams")),
        *(("grantees" if with_direct else "granted_groups", team) for team in teams),
    ]
    found, finished, after = PartOfAccess({}, {}, {}), 0, None
    while finished < len(lists):
        page = await scope.run(_PART, {"lists": lists[finished : finished + _LISTS_PER_CALL], "after": after})
        finished, after = finished + page.finished, page.after
        for user, group in page.members:
            found.members.setdefault(group, set()).add(user)
        for rights, rows in (found.grants, page.grants), (found.direct, page.direct):
            for first, second, write in rows:
                rights.setdefault(first, {})[second] = write
    return found
