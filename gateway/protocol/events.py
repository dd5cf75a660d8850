"""What the scripts publish on a tenant's private channel, as MessagePack arrays. Every node sees them in one order."""

import msgspec


class _Event(msgspec.Struct, array_like=True, gc=False):
    epoch: str


class Logged(_Event, tag="logged"):
    """Durable messages with consecutive numbers. The log stores this very event."""

    first: int
    previous_tag: str
    tag: str
    checkpoint: bool
    """The log has moved so far that quiet sockets need a newer cursor."""
    sender: str
    """The user who sent them, or empty for a backend."""
    bodies: list[str]

    @property
    def last(self) -> int:
        return self.first + len(self.bodies) - 1


class Live(_Event, tag="live"):
    """Messages that skip the log."""

    sender: str
    bodies: list[str]


class Typing(_Event, tag="typing"):
    team: str
    user: str


class _Change(_Event):
    previous: str
    stamp: str
    """Names this change in the tenant's history, so that a node can tell when Redis has lost it."""
    removal: bool


class AccessChanged(_Change, tag="access"):
    teams: list[str]
    users: list[str] | None = None
    """Whose access to `teams` may have changed; None for anyone's."""


class Kicked(_Change, tag="kick"):
    user: str | None = None
    """None for the whole tenant."""


class SegmentChanged(_Event, tag="segment"):
    name: str
    buckets: list[str]
    """Those of the experiment of that name, or none if it is a flag's."""
    indexes: list[int] | None = None
    """Of the users who may have entered or left it; None for anyone."""


class PresenceChanged(_Event, tag="presence"):
    users: list[str]


class Marker(_Event, tag="marker"):
    """Shows one node where a script of its own ran among the other events."""

    holder: str
    number: int


class Restart(_Event, tag="restart"):
    """What the holder knows no longer holds, so it must attach again. None means every holder."""

    holder: str | None = None


Event = Logged | Live | Typing | AccessChanged | Kicked | SegmentChanged | PresenceChanged | Marker | Restart

_DECODER = msgspec.msgpack.Decoder(Event)


def parse_event(payload: bytes) -> Event:
    event: Event = _DECODER.decode(payload)
    return event
