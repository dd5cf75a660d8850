"""A team's items, as each client sees them. It is strict, and shares no code with the gateway's clients."""

from collections.abc import Iterator
from contextlib import suppress
from random import Random

import msgspec

from gateway import Tenant
from loadtest.chaos.history import Items, Request
from loadtest.generator.connections import Frame

MISFIT = AssertionError, KeyError
"""What `fold` raises for a change that does not fit the items."""
_KEYS = ["job", "answer", "other answer"]


def fold(items: Items, frame: Frame) -> Items:
    """Applies an `items` frame, or the answer to `observe`."""
    if "items" in frame:
        items.clear()
        items |= {item["key"]: item for item in frame["items"]}
    for change in frame.get("changes", ()):
        key, fields = change["key"], change.keys() - {"op", "key"}
        if change["op"] == "set":
            assert fields == {"data"}
            items[key] = {"key": key, "data": change["data"]}
        elif change["op"] == "append":
            item: Frame = {"key": key, "data": None, "text": "", "status": "open"} | items.get(key, {})
            assert fields == {"offset", "text"} and item["status"] == "open"
            assert change["offset"] == len(item["text"].encode())
            items[key] = item | {"text": item["text"] + change["text"]}
        elif change["op"] == "finish":
            assert items[key]["status"] == "open"
            items[key] = items[key] | {"status": change["status"]}
        else:
            assert change["op"] == "delete"
            del items[key]
    return items


async def stored_items(tenant: Tenant, team: str) -> Items:
    return {item.key: msgspec.to_builtins(item) for item in await tenant.items(team)}


class Observed(dict[str, Items]):
    """By team, on one connection."""

    def note(self, frame: Frame, request: Request | None) -> None:
        if frame["op"] == "items":
            with suppress(*MISFIT):  # the checker reports it
                fold(self[frame["team"]], frame)
        elif frame["op"] == "access":
            for team in frame["revoked"]:
                self.pop(team, None)
        elif request and frame["op"] == "ok" and request.frame["op"] == "observe":
            self[request.frame["team"]] = fold({}, frame)
        elif request and frame["op"] == "ok" and request.frame["op"] == "unobserve":
            self.pop(request.frame["team"], None)


def draw_change(items: Items, number: int, random: Random) -> Frame:
    """One that fits the items. New data and text hold its number."""
    item, luck = items.get(key := random.choice(_KEYS), {}), random.random()
    if item and luck < 0.1:
        return {"op": "delete", "key": key}
    if key == "job" or item.get("status", "open") != "open":
        return {"op": "set", "key": key, "data": number}
    if "status" in item and luck < 0.2:
        return {"op": "finish", "key": key, "status": "done"}
    return {"op": "append", "key": key, "offset": len(item.get("text", "").encode()), "text": f"{number}…"}


def numbers_in(item_or_change: Frame) -> Iterator[int]:
    if item_or_change.get("data") is not None:
        yield item_or_change["data"]
    yield from map(int, item_or_change.get("text", "").split("…")[:-1])
