"""What a node reads to keep its watches current."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping

from gateway.store.script import Scope, Script
from gateway.store.slices import batches

_USERS_PER_CALL = 500
_WRITER_WEIGHT = 5
"""Whether a user may write takes so many times as long to find out."""

_ONLINE = Script("watches/online", list[list[tuple[int, str]]])


async def find_online(
    attachment: Scope, asked: Mapping[str, Collection[int]], only_writers: Callable[[str], bool]
) -> dict[str, dict[int, str]]:
    """For each team, the ids of those of the given users who are online and read it, or if need be write it."""
    found = defaultdict[str, dict[int, str]](dict)
    queries: list[tuple[str, list[int], bool]] = []
    size = 0

    async def ask() -> None:
        for (team, _, _), users in zip(queries, await attachment.run(_ONLINE, {"queries": queries}), strict=True):
            found[team].update(users)
        queries.clear()

    for team, indexes in asked.items():
        weight = _WRITER_WEIGHT if (must_write := only_writers(team)) else 1
        for batch in batches([*indexes], _USERS_PER_CALL // weight):
            queries.append((team, batch, must_write))
            if (size := size + 5 + weight * len(batch)) > 2 * _USERS_PER_CALL:
                size = 0
                await ask()
    if queries:
        await ask()
    return found
