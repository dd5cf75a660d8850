"""Access as the edges of a graph, each a membership, a grant or a direct member, so that one rule serves all three."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gateway.follow.rows import Part
from gateway.protocol.changes import Add, Change, Grant, Join, Leave, Remove, Revoke, SetGroups, SetTeams
from gateway.sdk.acl.access import Access
from gateway.sdk.acl.transfer import SyncReport, removals_first

Vertex = tuple[str, str]
"""A field of `Part` and an id, such as ("users", "ada")."""
Edge = tuple[Vertex, Vertex]
"""A group and a user, a group and a team, or a team and a user."""

ABSENT, READ, WRITE = 0, 1, 2
"""The levels of an edge. A membership that is present is at READ."""

_ANY_GROUP, _ANY_TEAM = ("groups", ""), ("teams", "")  # no id is empty


def edges_of(access: Access) -> Iterator[tuple[Edge, int]]:
    for group, users in access.members.items():
        name = "groups", group
        yield from (((name, ("users", user)), READ) for user in users)
    for rights, first_kind, second_kind in (access.grants, "groups", "teams"), (access.direct or {}, "teams", "users"):
        for first, of_first in rights.items():
            name = first_kind, first
            yield from (((name, (second_kind, second)), READ + write) for second, write in of_first.items())


def differences(report: SyncReport) -> dict[Edge, tuple[int, int]]:
    """Each edge's level in Redis, and in the queries."""
    return {
        **{edge: (level, ABSENT) for edge, level in edges_of(report.removed)},
        **{edge: (ABSENT, level) for edge, level in edges_of(report.added)},
        **{edge: (READ + WRITE - level, level) for edge, level in edges_of(report.changed)},
    }


def level_in(access: Access, edge: Edge) -> int:
    (first_kind, first), (second_kind, second) = edge
    if (first_kind, second_kind) == ("groups", "users"):
        return READ if second in access.members.get(first, ()) else ABSENT
    write = (access.grants if first_kind == "groups" else access.direct or {}).get(first, {}).get(second)
    return ABSENT if write is None else READ + write


def effects(change: Change) -> dict[Edge, int]:
    """The levels that a change sets. One that replaces a list sets a `wildcard` first, for the edges that it omits."""
    match change:
        case Join() | Leave():
            level = READ if isinstance(change, Join) else ABSENT
            return {(("groups", change.group), ("users", user)): level for user in change.users}
        case Grant() | Revoke():
            level = READ + change.write if isinstance(change, Grant) else ABSENT
            return {(("groups", change.group), ("teams", team)): level for team in change.teams}
        case Add() | Remove():
            level = READ + change.write if isinstance(change, Add) else ABSENT
            return {(("teams", change.team), ("users", user)): level for user in change.users}
        case SetGroups():
            user = "users", change.user
            return {(_ANY_GROUP, user): ABSENT} | {(("groups", group), user): READ for group in change.groups}
        case SetTeams():
            group, writable = ("groups", change.group), set(change.write)
            levels = {(group, ("teams", team)): WRITE if team in writable else READ for team in change.teams}
            return {(group, _ANY_TEAM): ABSENT} | levels


def wildcard(edge: Edge) -> Edge:
    """Stands for all of the user's memberships, or all of the group's grants. A direct member stands for itself."""
    first, second = edge
    if first[0] != "groups":
        return edge
    return (_ANY_GROUP, second) if second[0] == "users" else (first, _ANY_TEAM)


def is_wildcard(edge: Edge) -> bool:
    return edge[0] == _ANY_GROUP or edge[1] == _ANY_TEAM


def vertices_of(part: Part) -> Iterator[Vertex]:
    return ((kind, id) for kind in Part.__struct_fields__ for id in getattr(part, kind))


def part_with(edges: Iterable[Edge]) -> Part:
    """A part that holds these edges. It names no group, since groups may be very large."""
    part = Part()
    for _, (kind, id) in edges:
        getattr(part, kind).add(id)
    return part


def as_changes(moves: Mapping[Edge, tuple[int, int]]) -> list[Change]:
    """The changes that take each edge from its first level to its second, removals first."""
    report = SyncReport(Access(direct={}), Access(direct={}), Access(direct={}))
    for ((first_kind, first), (second_kind, second)), (before, after) in moves.items():
        access: Any = report.removed if not after else report.changed if before else report.added
        if (first_kind, second_kind) == ("groups", "users"):
            access.members.setdefault(first, set()).add(second)
        else:
            (access.grants if first_kind == "groups" else access.direct).setdefault(first, {})[second] = after == WRITE
    return [*removals_first(report)]
