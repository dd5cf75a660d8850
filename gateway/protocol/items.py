"""A team's items, and the changes that backends make to them."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

import msgspec

from gateway.protocol import json
from gateway.protocol.errors import BadRequest
from gateway.protocol.ids import parse_id
from gateway.protocol.limits import Limits
from gateway.protocol.numbers import parse_number

DEFAULT_SECONDS = 3600
MIN_SECONDS, MAX_SECONDS = 0.001, 30 * 24 * 3600
MAX_CHANGES = 1000

Ending = Literal["done", "cancelled", "abandoned"]
Status = Literal["open", "done", "cancelled", "abandoned"]


class Item(msgspec.Struct, omit_defaults=True, gc=False):
    """Only one that is streamed has `text` and `status`."""

    key: str
    data: Any
    text: str | None = None
    status: Status | None = None


class _KeyedChange(msgspec.Struct, tag_field="op", forbid_unknown_fields=True, gc=False):
    key: str | int


class SetItem(_KeyedChange, tag="set"):
    """Replaces the item. It expires `seconds` after its last change."""

    data: msgspec.Raw
    seconds: float = DEFAULT_SECONDS
    author: str | int | None = None


class AppendText(_KeyedChange, tag="append"):
    """`offset` is the text's length so far in UTF-8 bytes, so a retry adds nothing. The first opens the item."""

    offset: Annotated[int, msgspec.Meta(ge=0, le=2**40)]
    text: str
    author: str | int | None = None


class FinishItem(_KeyedChange, tag="finish"):
    status: Ending = "done"


class DeleteItem(_KeyedChange, tag="delete"):
    pass


ItemChange = SetItem | AppendText | FinishItem | DeleteItem

CHANGES = msgspec.json.Decoder(list[ItemChange])
_ANY = msgspec.json.Decoder(msgspec.Raw)


def check_changes(changes: list[ItemChange], limits: Limits) -> None:
    """Also turns their ids into text."""
    if len(changes) > MAX_CHANGES:
        raise BadRequest(f"There are {len(changes):,} changes; one call takes {MAX_CHANGES:,}. Split them up.")
    if (size := size_of(changes)) > (most := limits.max_team_item_bytes):
        raise BadRequest(f"The changes hold {size} bytes; the limit (max_team_item_bytes) is {most}.")
    for change in changes:
        change.key = parse_id(change.key, "item")
        if isinstance(change, SetItem | AppendText) and change.author is not None:
            change.author = parse_id(change.author, "user")
        if isinstance(change, SetItem):
            change.seconds = parse_number(change.seconds, "An item's seconds", MIN_SECONDS, MAX_SECONDS)
            if len(change.data) > (most := limits.max_message_bytes):
                raise BadRequest(f"The data is {len(change.data)} bytes; the limit (max_message_bytes) is {most}.")
            json.decode(_ANY, b"[%b]" % change.data, "data", limits.max_nesting)


def size_of(changes: Iterable[ItemChange]) -> int:
    """The bytes of their data and text."""
    return sum(
        len(each.text.encode()) if isinstance(each, AppendText) else len(each.data) if type(each) is SetItem else 0
        for each in changes
    )
