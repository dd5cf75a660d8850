"""Reading the log for an operator: its newest messages, and how things stood when Redis accepted one."""

from collections.abc import AsyncGenerator, Sequence
from typing import Any, Literal

import msgspec

from gateway.protocol.cursors import Cursor
from gateway.protocol.messages import Message
from gateway.store import withdrawal
from gateway.store.messages.log import parse_entry
from gateway.store.script import Scope, Script
from gateway.store.store import TenantScope


class Found(msgspec.Struct):
    state: Literal["logged", "retracted", "absent", "unindexed"]
    cursor: Cursor = Cursor("", 0, "")
    at: int = 0
    """In milliseconds."""
    body: str = ""
    events: int | None = None
    """The number of the last event before the message, unless an earlier format logged it."""
    user_index: int | None = None


class Present(msgspec.Struct):
    reads: list[str]
    readers: list[int]
    online: bool
    last_delta: str
    """The id of the access log's newest entry."""
    last_event: tuple[int, int]


_RECENT = Script[list[Any]]("trace/recent")
_FIND = Script("trace/find", Found)
_PRESENT = Script[Present | None]("trace/present", Present | None)  # type: ignore[arg-type]
_PRESENCE = Script("trace/presence", tuple[str, str])


async def recent(
    scope: Scope, team: str | None, before: int, limit: int
) -> AsyncGenerator[tuple[int, int, Message], None]:
    """The seq, the time and each message before that seq, or else from the newest. `limit` only sizes the reads."""
    while True:
        args = {"text": team, "before": before or None, "limit": limit}
        following, floor, *entries = await scope.run(_RECENT, args)
        for at, event in zip(entries[::2], map(parse_entry, entries[1::2]), strict=True):
            for seq, message in reversed([*enumerate(event.messages(), event.first)] if event else []):
                is_in_range = seq > floor and (not before or seq < before)
                if is_in_range and (message.data or message.unreadable) and (team is None or team in message.teams):
                    yield seq, at, message
        if not (before := following):
            return


async def find(tenant: TenantScope, user: str, id: str | None, sender: str, cursor: Cursor | None) -> Found:
    args = {"user": user, "id": id, "sender": sender, "cursor": cursor and [*cursor]}
    while (found := await tenant.run(_FIND, args)).state == "unindexed":
        await withdrawal.index(tenant)
    return found


async def read_present(scope: Scope, found: Found, teams: Sequence[str], counted: int) -> Present | None:
    epoch, seq, _ = found.cursor
    args = {"epoch": epoch, "seq": seq, "index": found.user_index, "teams": teams, "counted": counted}
    return await scope.run(_PRESENT, args)


async def was_online(scope: Scope, user: str, found: Found, present: Present) -> bool | None:
    """Their next change of presence says what they were until then."""
    if found.events is None:
        return None
    if present.last_event[1] <= found.events:
        return present.online
    args = {"user": user, "at": found.at, "after": found.events, "to": "{}-{}".format(*present.last_event)}
    answer, start = "more", f"{found.at}-{found.events + 1}"
    while answer == "more":
        answer, start = await scope.run(_PRESENCE, {**args, "from": start})
    return {"online": False, "offline": True, "none": present.online, "dropped": None}[answer]
