"""What the scripts publish on a tenant's private channel, as MessagePack arrays. Every node sees them in one order."""

from collections.abc import Set
from itertools import repeat
from typing import Literal

import msgspec
from bitarray import bitarray

from gateway.protocol.cursors import format_cursor
from gateway.protocol.messages import Message, parse_stored

_STRING_HEADERS = {0xD9: 2, 0xDA: 3, 0xDB: 5}
_MOST_SEARCHED = 4


class AnyEvent(msgspec.Struct, array_like=True, gc=False):
    epoch: str


class Logged(AnyEvent, tag="logged"):
    """Durable messages with consecutive numbers. The log stores this very event."""

    first: int
    previous_tag: str
    tag: str
    checkpoint: bool
    """The log has moved so far that quiet sockets need a newer cursor."""
    senders: list[str] | str
    """The user who sent each, or them all; empty for a backend."""
    bodies: list[str]

    @property
    def last(self) -> int:
        return self.first + len(self.bodies) - 1

    def messages(self) -> list[Message]:
        messages = _parse_all(self.bodies, self.senders)
        for seq, message in enumerate(messages, self.first):
            message.cursor = format_cursor(self.epoch, seq, self.tag)
        return messages


class Live(AnyEvent, tag="live"):
    """Messages that skip the log."""

    senders: list[str] | str
    bodies: list[str]

    def messages(self) -> list[Message]:
        return _parse_all(self.bodies, self.senders)


def _parse_all(bodies: list[str], senders: list[str] | str) -> list[Message]:
    messages = [*map(parse_stored, bodies)]
    if senders:
        for message, sender in zip(messages, repeat(senders) if isinstance(senders, str) else senders, strict=False):
            message.sender = sender
    return messages


class TypingNotice(AnyEvent, tag="typing"):
    team: str
    user: str
    exclude: list[str] = []


class _StampedEvent(AnyEvent):
    previous: str
    stamp: str
    """Names this change in the tenant's history, so that a node can tell when Redis has lost it."""
    removal: bool


class Delta(msgspec.Struct, array_like=True, gc=False):
    """The same change in each of these teams, for the same users."""

    kind: Literal["gained", "lost", "writable", "rerouted", "entered", "left"]
    """`gained` and `lost` are exact changes of reading. `writable` may repeat what was so already.

    `rerouted` says that one of the users' grants has gone or changed, so those who still read may no longer write.
    `entered` and `left` are exact too. Their `teams` are flags and buckets, as a message names them.
    """
    teams: list[str]
    listed: str
    """The users' indexes, between spaces. If they are many, `bitmap` has them instead."""
    bitmap: msgspec.Raw
    """Raw, because Lua packs any bytes as text."""

    def among(self, indexes: Set[int]) -> Set[int]:
        """Which of these users the delta concerns."""
        if self.listed and len(indexes) <= _MOST_SEARCHED:  # far quicker than parsing a long list
            listed = f" {self.listed} "
            return {index for index in indexes if f" {index} " in listed}
        if self.listed:
            return indexes & {*map(int, self.listed.split())}
        bits = self._bits()
        if bits.count() < len(indexes):
            return indexes & {*bits.search(1)}
        return {index for index in indexes if index < len(bits) and bits[index]}

    def count(self) -> int:
        return self.listed.count(" ") + 1 if self.listed else self._bits().count()

    def _bits(self) -> bitarray:
        packed = memoryview(self.bitmap)
        return bitarray(buffer=packed[_STRING_HEADERS.get(packed[0], 1) :], endian="big")


class AccessChanged(_StampedEvent, tag="access"):
    deltas: list[Delta]
    """In the order in which they happened."""


class Kicked(_StampedEvent, tag="kick"):
    user: str | None = None
    """None for the whole tenant."""


class Withdrawn(_StampedEvent, tag="withdrawn"):
    """Messages have left the log or the events. Only its stamp matters to a node."""


class SegmentChanged(_StampedEvent, tag="segment"):
    deltas: list[Delta]


class PresenceChanged(AnyEvent, tag="presence"):
    users: list[str]


class MirroredChange(AnyEvent):
    """Nodes apply it to their copy of a list, so it counts only if it comes from the server that they read."""

    server: str
    """A deposed primary that wakes may run a call that was stuck, and a Cluster passes its event on."""


class HereChanged(MirroredChange, tag="here"):
    changes: list[tuple[str, str, str]]
    """Each is a team, a user and their tab with a newline between, and that tab's JSON, or nothing if it has left."""


class ItemsChanged(MirroredChange, tag="items"):
    wait: int | bool
    """The ms until one of the tenant's items may expire or be abandoned, or False if it has none."""
    teams: list[tuple[str, str]]
    """Each with the JSON of its changes."""


class ItemsDropped(MirroredChange, tag="items-dropped"):
    """All of the tenant's items are gone."""


class ItemsRead(AnyEvent, tag="items-read"):
    """Shows a node where it read a team's items among their changes."""

    team: str
    reading: str


class ConfirmationsWanted(AnyEvent, tag="confirm"):
    jobs: list[str]
    """A job id for each `notify_offline` message of the preceding event."""


class SocketsWanted(AnyEvent, tag="sockets"):
    """An operator asks these nodes for the user's sockets."""

    user: str
    query: str
    nodes: list[str]


class Marker(AnyEvent, tag="marker"):
    """Shows one node where a script of its own ran among the other events."""

    attachment: str
    number: int


class Restart(AnyEvent, tag="restart"):
    """What the attachment knows no longer holds, so it must attach again. None means every attachment."""

    attachment: str | None = None


ChannelEvent = (
    Logged
    | Live
    | TypingNotice
    | AccessChanged
    | Kicked
    | Withdrawn
    | SegmentChanged
    | PresenceChanged
    | HereChanged
    | ItemsChanged
    | ItemsDropped
    | ItemsRead
    | ConfirmationsWanted
    | SocketsWanted
    | Marker
    | Restart
)

_DECODER = msgspec.msgpack.Decoder(ChannelEvent)


def parse_event(payload: bytes) -> ChannelEvent:
    event: ChannelEvent = _DECODER.decode(payload)
    return event


def is_segment_change(payload: bytes) -> bool:
    """Tells so without parsing the event: its tag follows the one byte that opens the array."""
    return payload.startswith(b"\xa7segment", 1)


def stamp_order(stamp: str) -> tuple[int, ...]:
    """Sorts the stamps of a tenant's changes. The empty one comes before all."""
    return (*map(int, stamp.split("-")),) if stamp else ()
