"""A message's recipients over all nodes, by name."""

from collections.abc import Iterable, Sequence

import anyio.lowlevel
from bitarray import bitarray

from gateway.protocol.ids import EVERYONE
from gateway.protocol.messages import Message
from gateway.store.audiences import resolver
from gateway.store.script import Scope
from gateway.store.segments import narrow

_USERS_PER_TURN = 65_536
"""Millions of users at once would hold the interpreter, and in a node all delivery, for too long."""


async def split_by_presence(scope: Scope, message: Message) -> tuple[list[str], list[str]]:
    """The message's recipients who are online, and those who are not."""
    teams = [EVERYONE] if message.all else message.teams
    named = dict(zip(message.users, await resolver.profiles(scope, message.users), strict=True))
    known = {profile.user_index: profile.online for profile in named.values() if profile.user_index >= 0}
    readers = await _unite([*await resolver.resolve(scope, teams), [*known]])
    present = await _unite([*await resolver.resolve(scope, teams, online=True), [*filter(known.get, known)]])

    excluded = set(message.exclude)
    online: list[str] = []
    offline: list[str] = []
    for start in range(0, len(readers), _USERS_PER_TURN):
        indexes = set(readers.search(1, start, start + _USERS_PER_TURN))
        if indexes and message.narrowing:
            indexes = await narrow(scope, indexes, message.narrowing)
        connected = indexes.intersection(present.search(1, start, start + _USERS_PER_TURN))
        for found, part in ((online, connected), (offline, indexes - connected)):
            found += (user for user in await resolver.names(scope, sorted(part)) if user not in excluded)
    if not (message.narrowing and message.narrowing.only):  # a user who was never named before is in no segment
        offline += (user for user, profile in named.items() if profile.user_index < 0 and user not in excluded)
    return online, offline


async def _unite(lists: Iterable[Sequence[int]]) -> bitarray:
    united = bitarray()
    for indexes in lists:
        for start in range(0, len(indexes), _USERS_PER_TURN):
            part = indexes[start : start + _USERS_PER_TURN]
            united += bitarray(max(0, max(part) + 1 - len(united)))
            united[part] = 1
            await anyio.lowlevel.checkpoint()
    return united
