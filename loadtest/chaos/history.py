"""What the backend did and the clients saw. It shares no code with the gateway, so the checker can judge from it."""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

Kind = Literal["durable", "live", "raw"]


class Edge(NamedTuple):
    op: Literal["join", "grant"]
    group: str
    name: str  # a user or a team


@dataclass(frozen=True)
class Access:
    """Bounds on a tenant's access: a change that is under way, or that Redis may have lost, is only `possible`."""

    sure: frozenset[Edge] = frozenset()
    possible: frozenset[Edge] = frozenset()

    def after(self, changes: Mapping[Edge, bool]) -> "Access":
        if not changes:
            return self
        added = {edge for edge, present in changes.items() if present}
        return Access(self.sure.difference(changes) | added, self.possible.difference(changes) | added)

    def either(self, other: "Access") -> "Access":
        return self if other == self else Access(self.sure & other.sure, self.possible | other.possible)

    @cached_property
    def sure_readers(self) -> set[tuple[str, str]]:
        return _readers(self.sure)

    @cached_property
    def possible_readers(self) -> set[tuple[str, str]]:
        return _readers(self.possible)


def _readers(edges: frozenset[Edge]) -> set[tuple[str, str]]:
    joins, grants = ([edge for edge in edges if edge.op == op] for op in ("join", "grant"))
    return {(join.name, grant.name) for join in joins for grant in grants if join.group == grant.group}


@dataclass
class Step:
    """One call of the tenant's writer. It lasts until the next begins."""

    began: float
    access: Access


@dataclass
class Message:
    number: int
    step: int
    kind: Kind
    targets: dict[str, Any]
    data: object
    acknowledged: bool = False


@dataclass
class Loss:
    """Redis was emptied or replaced, and may have lost the steps after `survived`."""

    survived: int
    noticed: int
    trusted: float = float("inf")  # the step after which the tenant can no longer be stale for it


@dataclass
class Transcript:
    """The frames of one client over all its sockets, each with its time of arrival."""

    user: str
    frames: list[tuple[float, dict[str, Any]]] = field(default_factory=list)


@dataclass
class History:
    tenant: str
    steps: list[Step] = field(default_factory=lambda: [Step(0, Access())])
    messages: list[Message] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)
    transcripts: list[Transcript] = field(default_factory=list)

    def step_at(self, time: float) -> int:
        return bisect_right(self.steps, time, key=lambda step: step.began) - 1

    def access_since(self, message: Message, time: float) -> list[Access]:
        """From the message's publication until that time."""
        return [step.access for step in self.steps[message.step : self.step_at(time) + 1]]
