"""What a client knows from the frames so far, and those that its caller has yet to read. No I/O."""

from collections import deque
from typing import Any, NamedTuple

import msgspec

from gateway.protocol import json

_FRAME = msgspec.json.Decoder(dict[str, Any])


class Frame(dict[str, Any]):
    """A frame's fields. `text` is the frame exactly as it came."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        super().__init__(_FRAME.decode(text))
        self.text = text


class Watch(NamedTuple):
    users: list[str] | None
    online: set[str]


class View:
    def __init__(self, cursor: str | None, keeps_frames: bool) -> None:
        self.user: str | None = None
        self.teams: set[str] = set()
        self.watches: dict[str, Watch] = {}
        self.cursor = cursor
        self.unread: deque[tuple[Frame, str | None]] = deque()
        """Each with the cursor from before it."""
        self.unread_size = 0
        self._keeps_frames = keeps_frames

    def take(self, frame: Frame) -> None:
        op = frame["op"]
        if self._keeps_frames and "ref" not in frame and op != "pong":
            self.unread.append((frame, self.cursor))
            self.unread_size += len(frame.text)
        self.cursor = frame.get("cursor", self.cursor)
        if op == "welcome":
            teams = set(frame["teams"])
            if self.user is not None and teams != self.teams:
                self.tell(op="access", granted=sorted(teams - self.teams), revoked=sorted(self.teams - teams))
            self.user, self.teams = frame["user"], teams
        elif op == "access":
            self.teams = self.teams.union(frame["granted"]).difference(frame["revoked"])
            for team in frame["revoked"]:
                self.watches.pop(team, None)
        elif op == "presence" and (watch := self.watches.get(frame["team"])):
            watch.online.update(frame["online"])
            watch.online.difference_update(frame["offline"])

    def tell(self, **fields: object) -> None:
        """Tells of a change during a break as the gateway would have."""
        self.take(Frame(json.encode(fields, "frame").decode()))

    def accepted(self, request: dict[str, Any], answer: Frame) -> None:
        """Watches change here and not in the caller, who wakes only after later frames have been taken."""
        if request["op"] == "unwatch":
            self.watches.pop(request["team"], None)
        elif request["op"] == "watch":
            team, now = request["team"], set(answer["online"])
            before = self.watches.get(team)
            self.watches[team] = Watch(request["users"], now)
            if before and (was := before.online) != now:
                self.tell(op="presence", team=team, online=sorted(now - was), offline=sorted(was - now))

    def next_unread(self) -> Frame:
        frame, _ = self.unread.popleft()
        self.unread_size -= len(frame.text)
        return frame
