"""A message's recipients over all nodes, by name."""

from collections.abc import Callable

from gateway.protocol.messages import Message
from gateway.protocol.segments import Narrowing
from gateway.store import resolver
from gateway.store.script import Scope


async def split_by_presence(scope: Scope, message: Message) -> tuple[list[str], list[str]]:
    """Those who are online, and those who are not."""
    teams = [resolver.EVERYONE] if message.all else message.teams
    readers = set[int]().union(*await resolver.resolve(scope, teams))
    passes = await _test_of(scope, message.narrowing)
    if message.narrowing:
        readers = set(filter(passes, readers))
    present = readers & set[int]().union(*await resolver.resolve(scope, teams, online=True))
    found = {
        True: await resolver.names(scope, sorted(present)),
        False: await resolver.names(scope, sorted(readers - present)),
    }
    named = [*set(message.users).difference(*found.values())]
    for user, profile in zip(named, await resolver.profiles(scope, named), strict=True):
        if passes(profile.user_index):
            found[profile.online].append(user)
    excluded = set(message.exclude)
    online, offline = ([user for user in found[state] if user not in excluded] for state in (True, False))
    return online, offline


async def _test_of(scope: Scope, narrowing: Narrowing | None) -> Callable[[int | None], bool]:
    """Whether the user at an index passes. One who has no index is in no segment."""
    if narrowing is None:
        return lambda _: True
    only = await resolver.resolve_segments(scope, dict.fromkeys(narrowing.only))
    barred = set[int]().union(*await resolver.resolve_segments(scope, dict.fromkeys(narrowing.unless)))
    if only:
        return (set.intersection(*only) - barred).__contains__
    return lambda index: index not in barred
