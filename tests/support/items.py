"""What a bare client makes of `items` frames. It is strict, and shares no code with the clients."""

import msgspec


def fold(items, frame):
    """Applies an `items` frame, or the answer to `observe`, to a dict of items by key."""
    if "items" in frame:
        items.clear()
        items |= {item["key"]: dict(item) for item in frame["items"]}
    for change in frame.get("changes", ()):
        key, fields = change["key"], change.keys() - {"op", "key"}
        if change["op"] == "set":
            assert fields == {"data"}
            items[key] = {"key": key, "data": change["data"]}
        elif change["op"] == "append":
            item = items.setdefault(key, {"key": key, "data": None})
            assert fields == {"offset", "text"} and item.setdefault("status", "open") == "open"
            assert change["offset"] == len(item.setdefault("text", "").encode())
            item["text"] += change["text"]
        elif change["op"] == "finish":
            assert items[key]["status"] == "open"
            items[key]["status"] = change["status"]
        else:
            assert change["op"] == "delete"
            del items[key]
    return items


async def stored_items(tenant, team):
    return {item.key: msgspec.to_builtins(item) for item in await tenant.items(team)}


class Observer:
    """A `Peer` that observes one team."""

    def __init__(self, peer, team):
        self.peer, self.team, self.items = peer, team, {}

    async def start(self):
        await self.peer.send(op="observe", ref="observe", team=self.team)
        while (answer := await self.peer.receive()).get("ref") != "observe":
            pass
        fold(self.items, {"items": answer["items"]})
        return self

    def take(self, frame):
        if frame["op"] == "items" and frame["team"] == self.team:
            fold(self.items, frame)

    async def until(self, condition):
        while not condition(self.items):
            self.take(await self.peer.receive())
        return self.items

    async def now(self, tenant):
        for frame in await self.peer.frames(tenant):
            self.take(frame)
        return self.items
