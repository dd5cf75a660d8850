"""What was done to a deployment, and what its clients saw. It shares no code with the gateway, so it can judge it."""

from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import Any, Literal, NamedTuple

from loadtest.chaos.access import Access, Edges
from loadtest.generator.connections import UNFILTERED, Filter, Frame

Kind = Literal["durable", "live", "raw"]
Items = dict[str, Frame]
"""A team's, by key."""

MESSAGE_OPS = ("message", "user_message")


@dataclass
class Step:
    """One call of the tenant's writer. It lasts until the next begins."""

    began: float
    access: Access
    undone: Edges = frozenset()
    """Those of the possible edges whose removal had returned."""
    stores: bool = False
    """Whether Redis keeps something of the call."""
    removes: bool = False

    @cached_property
    def permitted(self) -> Edges:
        return self.access.possible - self.undone if self.undone else self.access.possible


@dataclass
class Message:
    number: int
    step: int
    kind: Kind
    targets: dict[str, Any]
    data: object
    sender: str | None = None
    """The user whose client sent it."""
    answer: str | None = None
    """`ok`, or the code of a refusal. Without an answer, the message may reach Redis at any later time."""
    id: str | None = None
    author: str | None = None
    retracts: "Message | None" = None
    """Set if it is the announcement that this message was retracted."""
    withdrawing: float = inf
    """The step of the first call that may have withdrawn it."""
    withdrawn: int | None = None
    """The step of a call that has withdrawn it, and returned."""


class Loss(NamedTuple):
    """Redis was emptied or replaced. In step `noticed` it remembered the steps up to `survived`."""

    survived: int
    noticed: int


@dataclass
class Closure:
    """The steps in which the tenant was first refused as stale, and was opened again."""

    noticed: int
    opened: float = inf


class Disconnect(NamedTuple):
    user: str
    step: int
    token: str
    """One from before the call."""


class Request(NamedTuple):
    sent: float
    frame: Frame
    after: int | None = None
    """The number of the message whose cursor the request gives."""


@dataclass
class Visit:
    """One connection of a client."""

    node: int
    opened: float
    filter: Filter = UNFILTERED
    is_stream: bool = False
    requests: dict[int, Request] = field(default_factory=dict)
    """Those about subscriptions, entries and items, by ref."""
    frames: list[tuple[float, Frame]] = field(default_factory=list)
    """With their times of arrival."""
    dropped: tuple[float, int | None] | None = None
    """When and with what code the connection ended, unless the client ended it."""


@dataclass
class Transcript:
    user: str
    tab: str | None = None
    visits: list[Visit] = field(default_factory=list)
    """Only those that were welcomed."""


@dataclass
class History:
    tenant: str
    log_messages: int | None = None
    """The tenant's retention, if it is short enough for a cursor to expire."""
    steps: list[Step] = field(default_factory=lambda: [Step(0, Access())])
    messages: list[Message] = field(default_factory=list)
    announcements: dict[str, Message] = field(default_factory=dict)
    """By the id that each retracts."""
    item_changes: list[Message] = field(default_factory=list)
    """Each as a live message to its team, whose data is the change."""
    items_after: dict[int, Items] = field(default_factory=dict)
    """What Redis had right after a change, by its number, where that is known."""
    losses: list[Loss] = field(default_factory=list)
    closures: list[Closure] = field(default_factory=list)
    disconnects: list[Disconnect] = field(default_factory=list)
    readmissions: list[tuple[Disconnect, float]] = field(default_factory=list)
    """The times at which the token of a disconnected user was welcomed."""
    transcripts: list[Transcript] = field(default_factory=list)

    def step_at(self, time: float) -> int:
        return bisect_right(self.steps, time, key=lambda step: step.began) - 1

    def time_of(self, step: float) -> float:
        return self.steps[int(step)].began if step < len(self.steps) else inf

    def steps_between(self, start: float, end: float) -> list[Step]:
        return self.steps[self.step_at(start) : self.step_at(end) + 1]

    def message_in(self, frame: Frame) -> Message | None:
        """None also if the frame's data and sender are not those of any message."""
        if frame["op"] == "retracted":
            told = self.announcements.get(frame["id"])
            return told if told and told.retracts and told.retracts.sender == frame.get("from") else None
        if frame["op"] not in MESSAGE_OPS or frame["data"]["number"] >= len(self.messages):
            return None
        message: Message = self.messages[frame["data"]["number"]]
        origin = MESSAGE_OPS[bool(message.sender)], message.sender
        return message if message.data == frame["data"] and (frame["op"], frame.get("from")) == origin else None

    def is_lost_at(self, step: int, later: int) -> bool:
        """Whether Redis lacked `step` at the `later` one. A later failover can bring back what an earlier one lost."""
        for survived, noticed in reversed(self.losses):
            if noticed < later:
                if survived + 1 < step < noticed:
                    return True
                later = survived + 1
        return False


@dataclass
class Incident:
    """A fault that was injected, or a stall of the whole machine."""

    name: str
    began: float
    ended: float = inf
    nodes: frozenset[int] = frozenset()
    """The nodes that it stopped, slowed or cut off."""
    strikes_redis: bool = False
    keeps_data: bool = True


class Handover(NamedTuple):
    """The moment at which a fault gave tenants a new primary."""

    fault: str
    tenants: list[str]
    time: float


@dataclass
class Record:
    nodes: int
    appendonly: bool = False
    has_replicas: bool = False
    handovers: list[Handover] = field(default_factory=list)
    histories: list[History] = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)
