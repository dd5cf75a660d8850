"""A user's sockets. Redis knows only which nodes have any, so those are asked over the tenant's channel."""

import secrets
from typing import Literal

import anyio
import msgspec

from gateway.scheduling.backoff import Backoff
from gateway.store.script import Scope, Script

_ANSWER_SECONDS = 2
_KEPT_SECONDS = 60


class FilterInfo(msgspec.Struct, frozen=True):
    teams: list[str]
    prefixes: list[str]
    more: int
    """How many teams and prefixes are not listed."""


class SocketInfo(msgspec.Struct, frozen=True, kw_only=True):
    host: str
    pid: int
    transport: Literal["websocket", "sse"]
    tab: str | None
    since: int
    """Unix seconds, by its node's clock."""
    filter: FilterInfo | None
    """None if it hears all of the user's teams."""


class UserSockets(msgspec.Struct, frozen=True):
    sockets: list[SocketInfo]
    """Oldest first."""
    unanswered: int
    """Processes that have the user online, but did not list their sockets in time."""


_ASK = Script("users/ask_sockets", list[str])
_ANSWER = Script("users/answer_sockets", bool)
_READ = Script("users/read_sockets", list[str])
_SOCKETS = msgspec.json.Decoder(list[SocketInfo])


async def ask(scope: Scope, user: str) -> UserSockets:
    query = secrets.token_hex(8)
    nodes = await scope.run(_ASK, {"user": user, "query": query, "seconds": _KEPT_SECONDS})
    deadline, backoff = anyio.current_time() + _ANSWER_SECONDS, Backoff(0.002, 0.1)
    answers: list[str] = []
    while len(answers) < len(nodes) and anyio.current_time() < deadline:
        await backoff.sleep()
        answers = await scope.run(_READ, {"query": query, "nodes": nodes})
    sockets = [socket for answer in answers for socket in _SOCKETS.decode(answer)]
    sockets.sort(key=lambda socket: (socket.since, socket.host, socket.pid, socket.tab or ""))
    return UserSockets(sockets, len(nodes) - len(answers))


async def answer(scope: Scope, query: str, node: str, sockets: list[SocketInfo]) -> None:
    await scope.run(_ANSWER, {"query": query, "node": node}, msgspec.json.encode(sockets))
