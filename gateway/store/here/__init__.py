"""The tabs that have entered a team. See `here/here.lua`."""

from collections.abc import Sequence

import msgspec

from gateway.store.script import Scope, Script


class TabEntry(msgspec.Struct):
    user: str
    tab: str
    state: msgspec.Raw


class Write(msgspec.Struct, array_like=True):
    team: str
    tab: str
    """The user's id and the tab's, with a newline between."""
    visit: str
    """Only the visit that wrote an entry can remove it, so a tab's old socket cannot undo what its new one did."""
    json: str
    """A `TabEntry`, or empty for leaving."""
    is_restore: bool
    """It only repeats an earlier write, so it gives way to another visit of the same tab."""
    must_write: bool = False
    """The team is listen-only."""


_WRITE = Script("here/write", tuple[int, list[str]])
_READ = Script("here/read", list[tuple[str, str]])
_TAB = msgspec.json.Decoder(TabEntry)


async def write(attachment: Scope, writes: Sequence[Write], max_tabs: int) -> list[str]:
    """Returns the visits that were refused because their team is full."""
    rest, full = [*map(msgspec.structs.astuple, writes)], list[str]()
    while rest:
        taken, refused = await attachment.run(_WRITE, {"writes": rest, "max_tabs": max_tabs})
        rest, full = rest[taken:], full + refused
    return full


async def read_json(scope: Scope, team: str) -> dict[str, str]:
    """Each `Write.json`, by its `Write.tab`."""
    return dict(await scope.run(_READ, {"team": team}))


async def read(scope: Scope, team: str) -> list[TabEntry]:
    """In the order of their users and ids."""
    return [_TAB.decode(json) for _, json in sorted((await read_json(scope, team)).items())]
