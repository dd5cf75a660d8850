"""Flags, experiments' buckets and places."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from gateway.protocol.segments import Narrowing
from gateway.store.audiences.resolver import resolve_segments
from gateway.store.script import Scope, Script
from gateway.store.slices import USERS_PER_CALL, for_users, scan


class Place(msgspec.Struct):
    longitude: float
    latitude: float
    expires: float
    """In seconds since 1970."""


class FlagPage(msgspec.Struct, omit_defaults=True):
    count: int
    """Of all the users who have the flag."""
    users: list[str]
    next: str | None = None
    """If there are more, pass this as `after` to get them."""


_FLAG_PAGE = Script("segments/flag_page", FlagPage)
_SET_FLAG = Script("segments/flag", int, grows=True)
_CLEAR_FLAG = Script("segments/flag", int)
_ASSIGN = Script("segments/assign", list[str], grows=True)
_UNASSIGN = Script("segments/assign", list[str])
_MEMBERSHIPS = Script("segments/memberships", list[str])
_DROP = Script("segments/drop", int)
_CATALOGUE = Script[list[Any]]("segments/catalogue")
_SET_PLACE = Script("segments/move", bool, grows=True)
_CLEAR_PLACE = Script("segments/move", bool)
_PLACE = Script[Place | None]("segments/place", Place | None)  # type: ignore[arg-type]


async def narrow(scope: Scope, indexes: set[int], narrowing: Narrowing) -> set[int]:
    """Those of the users who pass the narrowing."""
    asked = dict.fromkeys(narrowing.segments)
    members = dict(zip(asked, (await resolve_segments(scope, asked, within=indexes)).members, strict=True))
    return {*narrowing.apply(indexes, members.__getitem__)}


async def change_flag(scope: Scope, flag: str, users: list[str], on: bool) -> None:
    await for_users(scope, _SET_FLAG if on else _CLEAR_FLAG, {"flag": flag, "on": on}, users)


async def flag_page(scope: Scope, flag: str, first_index: int, limit: int) -> FlagPage:
    return await scope.run(_FLAG_PAGE, {"flag": flag, "from": first_index, "limit": limit})


async def assign(
    scope: Scope, experiment: str, users: list[str], buckets: list[str], choose: Callable[[str], int], *, keep: bool
) -> dict[str, str]:
    """`choose` gives a position in `buckets`, counted from 1, or 0 for none. Returns where each user is now."""
    assigned: list[str] = []
    while rest := users[len(assigned) : len(assigned) + USERS_PER_CALL]:
        args = {"experiment": experiment, "users": rest, "buckets": buckets, "choices": [*map(choose, rest)]}
        assigned += await scope.run(_ASSIGN if buckets else _UNASSIGN, {**args, "keep": keep})
    return dict(zip(users, assigned, strict=True))


async def memberships(scope: Scope, subject: Mapping[str, str], users: list[str]) -> dict[str, str]:
    """Those who have the "flag" that `subject` names, or a bucket of its "experiment", each with that name."""
    found: list[str] = []
    while rest := users[len(found) : len(found) + USERS_PER_CALL]:
        found += await scope.run(_MEMBERSHIPS, {**subject, "users": rest})
    return {user: name for user, name in zip(users, found, strict=True) if name}


async def drop(scope: Scope, subject: Mapping[str, str]) -> None:
    code = 1
    while code:
        code = await scope.run(_DROP, {**subject, "from": code})


async def count_flags(scope: Scope, only: str | None = None) -> dict[str, int]:
    entries = await scan(scope, _CATALOGUE, {"kind": "flags", "name": only})
    return {flag: int(entries[flag]) for flag in sorted(entries)}


async def count_buckets(scope: Scope, only: str | None = None) -> dict[str, dict[str, int]]:
    entries = await scan(scope, _CATALOGUE, {"kind": "experiments", "name": only})
    return {name: dict(sorted(zip(*msgspec.msgpack.decode(entries[name]), strict=True))) for name in sorted(entries)}


async def set_place(scope: Scope, user: str, longitude: float, latitude: float, ms: int) -> None:
    await scope.run(_SET_PLACE, {"user": user, "longitude": longitude, "latitude": latitude, "ms": ms})


async def clear_place(scope: Scope, user: str) -> None:
    await scope.run(_CLEAR_PLACE, {"user": user})


async def place(scope: Scope, user: str) -> Place | None:
    return await scope.run(_PLACE, {"user": user})
