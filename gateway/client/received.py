"""What a client knows from the frames so far, and those that its caller has yet to read. No I/O."""

import json as standard_json
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from gateway.protocol import json

Fields = dict[str, Any]


class Frame(dict[str, Any]):
    """A frame's fields. `text` is the frame exactly as it came."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        super().__init__(json.decode_value(text))
        self.text = text

    @classmethod
    def of(cls, **fields: object) -> "Frame":
        """A frame of the client's own, which reports what changed during a break as the gateway would have."""
        # Another tab's state may have held a number that was read as an infinity, which `json.encode` refuses.
        return cls(standard_json.dumps(fields, separators=(",", ":")))


class UnreadFrames:
    def __init__(self) -> None:
        self._frames: deque[tuple[Frame, str | None]] = deque()
        self.characters = 0

    def __bool__(self) -> bool:
        return bool(self._frames)

    @property
    def cursor(self) -> str | None:
        """The cursor from before the oldest frame."""
        return self._frames[0][1]

    def add(self, frame: Frame, cursor_before: str | None) -> None:
        self._frames.append((frame, cursor_before))
        self.characters += len(frame.text)

    def pop(self) -> Frame:
        frame, _ = self._frames.popleft()
        self.characters -= len(frame.text)
        return frame


class TeamRights:
    """The teams that the user can read and write, of those that the client hears."""

    def __init__(self) -> None:
        self.readable: set[str] = set()
        self.writable: set[str] = set()

    def apply(self, access: Mapping[str, Any]) -> None:
        # New sets, so that a caller can go through the old ones across an `await`.
        self.readable = self.readable.union(access["granted"]).difference(access["revoked"])
        writable = self.writable.union(access.get("writable", ()))
        self.writable = writable.difference(access["revoked"], access.get("read_only", ()))

    def replace(self, is_covered: Callable[[str], bool], answer: Mapping[str, Any]) -> Frame | None:
        """Takes the covered teams from a `welcome` or an `ok`, and returns the difference as an `access` frame."""

        def covered(teams: Iterable[str]) -> list[str]:
            return sorted(filter(is_covered, teams))

        readable, writable = set(answer.get("teams", ())), set(answer.get("writable", ()))
        change = {"granted": covered(readable - self.readable), "revoked": covered(self.readable - readable)}
        rights = {"writable": writable - self.writable, "read_only": (self.writable - writable) & readable}
        change |= {name: teams for name, changed in rights.items() if (teams := covered(changed))}
        self.apply(change)
        return Frame.of(op="access", **change) if any(change.values()) else None
