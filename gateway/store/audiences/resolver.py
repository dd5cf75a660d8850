"""From teams to user indexes, and between indexes and ids."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from bitarray import bitarray

from gateway.protocol.segments import Segment
from gateway.store.script import Scope, Script
from gateway.store.slices import batches

_TEAMS_PER_CALL = 256
_SEGMENTS_PER_CALL = 16
_USERS_PER_CALL = 1000


class Profile(NamedTuple):
    user_index: int
    """Negative for a user who was never named."""
    online: bool
    teams: list[str] | bool
    """False if they have more than were asked for."""


class ResolvedSegments(NamedTuple):
    members: list[set[int]]
    stamp: str
    """Of the last change of a flag or bucket that they may show. Empty if there has been none."""


_RESOLVE = Script[list[list[Any]]]("audiences/resolve")
_RESOLVE_SEGMENTS = Script[list[Any]]("audiences/resolve_segments")
_NAMES = Script("audiences/names", list[str])
_PROFILES = Script("audiences/profiles", list[Profile])
_SIZE = Script("audiences/size", int)


async def resolve(scope: Scope, teams: Sequence[str], *, online: bool = False) -> list[list[int]]:
    """The indexes of each team's readers, in no order. An attachment's scope gives its own users, unless `online`."""
    resolved: list[list[int]] = []
    while rest := teams[len(resolved) : len(resolved) + _TEAMS_PER_CALL]:
        resolved += map(decode_indexes, await scope.run(_RESOLVE, {"teams": rest, "online": online}))
    return resolved


async def resolve_some(attachment: Scope, teams: Sequence[str]) -> list[list[Any]]:
    """For as many teams as fit in one script, the attachment's users who read them, for `decode_indexes`."""
    return await attachment.run(_RESOLVE, {"teams": teams[:_TEAMS_PER_CALL]})


async def resolve_segments(
    scope: Scope, asked: Mapping[Segment, list[int] | None], within: Collection[int] | None = None
) -> ResolvedSegments:
    """The indexes in each segment: of up to 1,000 given for it, else of those `within`, or an attachment's own."""
    mask = () if within is None else (to_bitmap(within).tobytes(),)
    queries = [msgspec.to_builtins(segment) | ({"among": among} if among else {}) for segment, among in asked.items()]
    resolved: list[set[int]] = [set() for _ in queries]
    done, resume, stamp = 0, 0, b""
    while rest := queries[done : done + _SEGMENTS_PER_CALL]:
        resume, stamp, *replies = await scope.run(_RESOLVE_SEGMENTS, {"segments": rest, "resume": resume}, *mask)
        for position, reply in enumerate(replies, done):
            resolved[position].update(decode_indexes(reply))
        done += len(replies) - bool(resume)
    return ResolvedSegments(resolved, stamp.decode())


def to_bitmap(indexes: Collection[int], least_bits: int = 0) -> bitarray:
    bitmap = bitarray(max(least_bits, max(indexes, default=0) + 1), "big")
    bitmap[[*indexes]] = 1
    return bitmap


def decode_indexes(reply: list[Any]) -> list[int]:
    indexes = [*map(int, reply[0])]
    for first, chunk in zip(reply[1::2], reply[2::2], strict=True):
        indexes += map(first.__add__, bitarray(buffer=chunk, endian="big").search(1))
    return indexes


async def names(scope: Scope, indexes: Sequence[int]) -> list[str]:
    """The ids at these indexes, without those of erased users."""
    found: list[str] = []
    for batch in batches(indexes, _USERS_PER_CALL):
        found += await scope.run(_NAMES, {"indexes": batch})
    return found


async def profiles(scope: Scope, users: Sequence[str], *, max_teams: int = 0) -> list[Profile]:
    found: list[Profile] = []
    while rest := users[len(found) : len(found) + _USERS_PER_CALL]:
        found += await scope.run(_PROFILES, {"users": rest, "max_teams": max_teams})
    return found


async def team_size(scope: Scope, team: str) -> int:
    return await scope.run(_SIZE, {"team": team})
