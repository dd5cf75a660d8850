"""An observed team's items, from the frames so far. No I/O."""

from dataclasses import dataclass, field
from typing import Any

from gateway.client.received import Fields


@dataclass(slots=True)
class ObservedItem:
    key: str
    data: Any = None
    status: str | None = None
    pieces: list[str] = field(default_factory=list)
    """Of its text. They are joined only when it is asked for, so that an append costs what it adds."""

    def fields(self) -> Fields:
        if self.status is None:
            return {"key": self.key, "data": self.data}
        self.pieces = ["".join(self.pieces)]
        return {"key": self.key, "data": self.data, "text": self.pieces[0], "status": self.status}


def apply_items(items: dict[str, ObservedItem], frame: Fields) -> None:
    """The frame has the whole list, or changes."""
    if "items" in frame:
        items.clear()
        for item in frame["items"]:
            items[item["key"]] = ObservedItem(item["key"], item["data"], item.get("status"), [item.get("text", "")])
    for change in frame.get("changes", ()):
        key = change["key"]
        match change["op"]:
            case "set":
                items[key] = ObservedItem(key, change["data"])
            case "append":
                item = items.setdefault(key, ObservedItem(key))
                item.status = "open"
                item.pieces.append(change["text"])
            case "finish":
                items[key].status = change["status"]
            case "delete":
                del items[key]
