"""A team's items: the newest value under each key, for whoever observes the team now."""

import reprlib
from collections.abc import Iterable, Mapping

from gateway.protocol import json
from gateway.protocol.errors import BadRequest
from gateway.protocol.ids import Id, parse_id
from gateway.protocol.items import CHANGES, DEFAULT_SECONDS, DeleteItem, Item, ItemChange, SetItem, check_changes
from gateway.protocol.limits import Limits
from gateway.sdk.item_stream import ItemStream
from gateway.sdk.messages import MessageWriter
from gateway.store.items import changes as stored
from gateway.store.items import listing
from gateway.store.store import TenantScope


class ItemMethods:
    scope: TenantScope
    writer: MessageWriter
    _limits: Limits

    async def set_item(
        self, team: Id, key: Id, data: object, seconds: float = DEFAULT_SECONDS, *, author: Id | None = None
    ) -> None:
        """Replaces the item. It expires `seconds` after its last change."""
        change = SetItem(parse_id(key, "item"), self.writer.write_data(data), seconds, _optional_user(author))
        await self._change_items(team, [change])

    async def delete_item(self, team: Id, key: Id) -> None:
        """Deletes the item, if there is one."""
        await self._change_items(team, [DeleteItem(parse_id(key, "item"))])

    def stream_item(self, team: Id, key: Id, *, author: Id | None = None) -> ItemStream:
        """A `with` block in which to append to the item's text. Data that `set_item` gave it stays."""
        team, key = parse_id(team, "team"), parse_id(key, "item")
        return ItemStream(self.scope, self._limits, team, key, _optional_user(author))

    async def change_items(self, team: Id, changes: Iterable[Mapping[str, object] | ItemChange]) -> list[str]:
        """Applies all the changes in order, or none. Returns those of their keys whose items are cancelled."""
        if isinstance(changes, str | bytes | Mapping) or not isinstance(changes, Iterable):
            raise BadRequest(f"Expected a list of changes, not {reprlib.repr(changes)}.")
        written = [
            self.writer.write(each) if isinstance(each, Mapping) else json.encode(each, "change") for each in changes
        ]
        return await self._change_items(team, json.decode(CHANGES, b"[%b]" % b",".join(written), "changes"))

    async def items(self, team: Id, *, raw: bool = False) -> list[Item]:
        """The team's items, in the order of their keys. With `raw`, each `data` is a `Raw` of its JSON."""
        items, _ = await listing.read(self.scope, parse_id(team, "team"))
        for item in () if raw else items:
            item.data = json.decode_value(bytes(item.data))
        return items

    async def _change_items(self, team: Id, changes: list[ItemChange]) -> list[str]:
        check_changes(changes, self._limits)
        return await stored.change(self.scope, parse_id(team, "team"), changes, self._limits)


def _optional_user(user: Id | None) -> str | None:
    return None if user is None else parse_id(user, "user")
