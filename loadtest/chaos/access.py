"""A plain model of who may read and write which team."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

Right = Literal["read", "write"]

USERS = [f"u{number}" for number in range(16)]
GROUPS = [f"g{number}" for number in range(5)]
TEAMS = ["chat:0", "chat:1", "doc:0", "doc:1", "doc:2"]
PREFIXES = ["chat:", "doc:"]
TABS = ["left", "right"]
FLAG, BUCKETS = "flag:muted", ("bucket:home=a", "bucket:home=b")


class Edge(NamedTuple):
    """A user's membership of a group or segment, or a right to a team. A direct member's is `own_group(user)`'s."""

    kind: Literal["member", "segment"] | Right
    group: str
    name: str  # a user or a team


Edges = frozenset[Edge]


def own_group(user: str) -> str:
    return f"@{user}"


@lru_cache(100_000)
def teams_of(edges: Edges, user: str, right: Right = "read") -> frozenset[str]:
    groups = {own_group(user), *(edge.group for edge in edges if edge.kind == "member" and edge.name == user)}
    return frozenset(edge.name for edge in edges if edge.kind == right and edge.group in groups)


@dataclass(frozen=True)
class Access:
    """Bounds on what Redis holds: a change that is under way, or that Redis may have lost, is only `possible`."""

    sure: Edges = frozenset()
    possible: Edges = frozenset()

    def after(self, changes: Mapping[Edge, bool]) -> "Access":
        if not changes:
            return self
        added = {edge for edge, present in changes.items() if present}
        return Access(self.sure.difference(changes) | added, self.possible.difference(changes) | added)

    def either(self, other: "Access") -> "Access":
        return self if other == self else Access(self.sure & other.sure, self.possible | other.possible)
