"""A message's recipients over all nodes, by name."""

from gateway.protocol.messages import Message
from gateway.store import resolver
from gateway.store.script import Scope


async def split_by_presence(scope: Scope, message: Message) -> tuple[list[str], list[str]]:
    """Those who are online, and those who are not."""
    teams = [resolver.EVERYONE] if message.all else message.teams
    readers = set[int]().union(*await resolver.resolve(scope, teams))
    present = readers & set[int]().union(*await resolver.resolve(scope, teams, online=True))
    found = {
        True: await resolver.names(scope, sorted(present)),
        False: await resolver.names(scope, sorted(readers - present)),
    }
    named = [*set(message.users).difference(*found.values())]
    for user, profile in zip(named, await resolver.profiles(scope, named), strict=True):
        found[profile.online].append(user)
    excluded = set(message.exclude)
    online, offline = ([user for user in found[state] if user not in excluded] for state in (True, False))
    return online, offline
