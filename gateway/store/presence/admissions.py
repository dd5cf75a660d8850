"""Looking up the teams of a node's sockets, which also brings their users online."""

import sys
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from gateway.store.script import Scope, Script


class Query(msgspec.Struct, omit_defaults=True):
    user: str
    teams: Sequence[str]
    prefixes: Sequence[str]
    issued_at: float | None = None
    """Of the token of a socket that is arriving."""
    resume: list[Any] | None = None
    is_new: bool = False
    """The socket has yet to be counted towards the quota."""


class TeamsAnswer(msgspec.Struct, array_like=True):
    """A page of a user's teams, as they were where the script ran. It may hold more than the query asked for."""

    index: int
    """Negative if the socket is refused, or the user is gone."""
    refusal: str
    """`quota`, or why the token is revoked: see `tenants/revocations.lua`."""
    revoked_until: int
    runs: tuple[int, ...] = ()
    """Numbers, from 1."""
    teams: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    resume: list[Any] | bool = False
    """If there are more pages, the next query's `resume`."""


class Run:
    """Teams of one group, which all its members' answers share."""

    def __init__(self, reads: str, writes: str) -> None:
        self._reads, self._writes = reads, writes

    @cached_property
    def teams(self) -> list[str]:
        return _teams_of(self._reads)

    @cached_property
    def writable(self) -> list[str]:
        return _teams_of(self._writes)


class TeamsAnswers(NamedTuple):
    answers: list[TeamsAnswer]
    runs: list[Run]


_ADMIT = Script("presence/admit", tuple[list[TeamsAnswer], list[tuple[str, str]]])


async def admit(
    attachment: Scope, queries: Sequence[Query], leaving: Sequence[int], sockets: int, marker: int
) -> TeamsAnswers:
    """Answers as many of the queries as fit in one script, and takes the `leaving` users offline."""
    args = {"queries": msgspec.to_builtins(queries), "leaving": leaving, "sockets": sockets, "marker": marker}
    answers, runs = await attachment.run(_ADMIT, args)
    return TeamsAnswers(answers, [Run(*run) for run in runs])


def _teams_of(edges: str) -> list[str]:
    # Interned, because a node keeps these names for every socket.
    return [*map(sys.intern, edges.split("\n")[2::3])]
