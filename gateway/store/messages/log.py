"""The log of durable messages, and the access log beside it."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from gateway.protocol.cursors import Cursor
from gateway.protocol.events import Delta, Logged
from gateway.protocol.segments import Segment
from gateway.store.script import Scope, Script
from gateway.store.slices import batches

_SEGMENTS_PER_CALL = 1000
_MOST_SOUGHT = 20

_POSITION = Script("messages/position", Cursor)
_RETAIN = Script("messages/retain", bool)
_READ = Script[list[Any]]("messages/read")
_READ_DELTAS = Script[list[Any]]("messages/read_deltas")
_SEGMENT_FLOORS = Script[list[int]]("messages/segment_floors")
_LOGGED = msgspec.msgpack.Decoder(Logged)
_DELTAS = msgspec.msgpack.Decoder(list[Delta])


class Page(NamedTuple):
    expired_through: int
    events: list[Logged]


class DeltaPage(NamedTuple):
    deltas: list[tuple[int, Delta]]
    """Each with the seq of the message before it."""
    floors: list[int]
    """For each user asked about: their cursors before this seq have expired."""
    segment_floors: list[int]
    """For each of them: up to this seq, changes of their flags and buckets may be forgotten."""
    next: str


async def position(scope: Scope) -> Cursor:
    return await scope.run(_POSITION, {})


async def read_page(attachment: Scope, after: int, last: int) -> Page:
    """`last` must end a batch, as every position of the log's head does."""
    expired_through, *entries = await attachment.run(_READ, {"after": after, "last": last})
    events: list[Logged] = []
    for last_seq, packed in zip(entries[::2], entries[1::2], strict=True):
        # An entry that is unreadable, or evicted, counts as expired once those before it have been served.
        event = parse_entry(packed)
        if event is None or (events and event.first != events[-1].last + 1):
            return Page(expired_through, events) if events else Page(last_seq, [])
        events.append(event)
    return Page(expired_through, events)


def parse_entry(packed: bytes) -> Logged | None:
    try:
        return _LOGGED.decode(packed)
    except ValueError:
        return None


async def read_deltas(
    scope: Scope, start: str, last: int | str, indexes: Sequence[int], names: Sequence[str] = ()
) -> DeltaPage:
    """Who gained and lost teams, flags and buckets. `start` is a seq, or the `next` of the page before.

    With `names`, it may leave out the deltas of other teams and segments.
    """
    args = {"from": start, "last": last, "indexes": indexes, "names": names if len(names) <= _MOST_SOUGHT else None}
    following, floors, segment_floors, *entries = await scope.run(_READ_DELTAS, args)
    pairs = zip(entries[::2], entries[1::2], strict=True)
    deltas = [(int(seq), delta) for seq, packed in pairs for delta in _DELTAS.decode(packed)]
    return DeltaPage(deltas, floors, segment_floors, following.decode())


async def read_segment_floors(scope: Scope, segments: Iterable[Segment]) -> dict[Segment, int]:
    """The flags and buckets of which changes are forgotten, each with the seq up to which they are."""
    found: dict[Segment, int] = {}
    for batch in batches([*segments], _SEGMENTS_PER_CALL):
        floors = await scope.run(_SEGMENT_FLOORS, {"segments": [*map(str, batch)]})
        found.update((segment, floor) for segment, floor in zip(batch, floors, strict=False) if floor)
    return found


async def set_retention(scope: Scope, ms: int | None, messages: int | None, size: int | None) -> None:
    keep = {"keep_ms": ms, "keep_messages": messages, "keep_bytes": size}
    while not await scope.run(_RETAIN, {"keep": {name: value for name, value in keep.items() if value}}):
        pass
