"""Looking users up, as an operator does."""

import msgspec

from gateway.store.script import Scope, Script

MAX_TEAMS_LISTED = 1000
CURSOR_DIGITS = 18
"""The most that a cursor of `search` has. See `scan.lua`."""
_SEARCHES_PER_PAGE = 100


class UserInfo(msgspec.Struct, frozen=True, kw_only=True):
    known: bool
    """Whether any call has named the user, or they have connected."""
    nodes: int
    """Processes on which they have a socket. With none they are offline."""
    groups: list[str]
    teams: list[str]
    """Up to 1,000 of those that their groups and direct memberships give them."""
    writable: list[str]
    more_teams: bool
    """Whether `teams` was cut off."""


class UserPage(msgspec.Struct, frozen=True, omit_defaults=True):
    users: list[str]
    next: str | None = None
    """If more may follow, pass this as `after` to get them."""


class _DescriptionPage(msgspec.Struct):
    nodes: int
    groups: list[str]
    teams: list[tuple[str, bool]]
    next: int | None = None


_DESCRIBE = Script[_DescriptionPage | None]("users/describe", _DescriptionPage | None)  # type: ignore[arg-type]
_SEARCH = Script("users/search", tuple[str, list[str]])


async def describe(scope: Scope, user: str) -> UserInfo:
    first = part = await scope.run(_DESCRIBE, {"user": user, "from": 1, "most": MAX_TEAMS_LISTED + 1})
    writes: dict[str, bool] = {}
    while part:
        for team, write in part.teams:
            writes[team] = write or writes.get(team, False)
        if not part.next:
            break
        # Later groups can only make the list's teams writable, or put other teams before them.
        writes = {team: writes[team] for team in sorted(writes)[: MAX_TEAMS_LISTED + 1]}
        part = await scope.run(_DESCRIBE, {"user": user, "from": part.next, "most": MAX_TEAMS_LISTED + 1})
    teams = sorted(writes)[:MAX_TEAMS_LISTED]
    return UserInfo(
        known=first is not None,
        nodes=first.nodes if first else 0,
        groups=sorted(first.groups) if first else [],
        teams=teams,
        writable=[team for team in teams if writes[team]],
        more_teams=len(writes) > MAX_TEAMS_LISTED,
    )


async def search(scope: Scope, prefix: str, cursor: int, limit: int) -> UserPage:
    """Users are kept in no order, so a page looks through only so many, and can be empty though more follow."""
    found, position = set[str](), str(cursor)
    for _ in range(_SEARCHES_PER_PAGE):
        count = 2000 if prefix else limit
        position, users = await scope.run(_SEARCH, {"prefix": prefix, "cursor": position, "count": count})
        found.update(users)
        if position == "0" or len(found) >= limit:
            break
    return UserPage(sorted(found), None if position == "0" else position)
