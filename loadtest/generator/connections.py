"""A client's connection, on either transport. Each raises `OSError` when it cannot go on."""

import json
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import aiohttp
from websockets import WebSocketException
from websockets.asyncio.client import ClientConnection, connect

Frame = dict[str, Any]

HANDSHAKE_SECONDS = 2
_LONGEST_LINE = 2**20


@dataclass(frozen=True)
class Filter:
    teams: frozenset[str] = frozenset()
    prefixes: frozenset[str] = frozenset()

    def select(self, teams: Iterable[str]) -> set[str]:
        return {team for team in teams if team in self.teams or team.startswith((*self.prefixes,))}

    def after(self, request: Frame) -> "Filter":
        if not request["op"].endswith("subscribe"):
            return self
        change = frozenset[str].union if request["op"] == "subscribe" else frozenset[str].difference
        return Filter(change(self.teams, request.get("teams", ())), change(self.prefixes, request.get("prefixes", ())))


UNFILTERED = Filter(prefixes=frozenset({""}))


class Closed(OSError):
    def __init__(self, code: int | None, cause: str = "") -> None:
        super().__init__(cause or f"code {code}")
        self.code = code


class Connection(Protocol):
    async def receive(self) -> Frame: ...

    async def send(self, request: Frame) -> Frame | None:
        """Returns an answer only if it will not come among the frames."""

    async def close(self) -> None:
        """In good order. Leaving its block just cuts it."""


@asynccontextmanager
async def open_socket(
    port: int, token: str, cursor: str | None = None, tab: str | None = None, filter: Filter = UNFILTERED
) -> AsyncIterator[Connection]:
    try:
        socket = await connect(
            f"ws://127.0.0.1:{port}/ws", open_timeout=HANDSHAKE_SECONDS, ping_interval=None, max_queue=None, proxy=None
        )
    except WebSocketException as error:
        raise Closed(None) from error
    try:
        subscribe = None if filter == UNFILTERED else {"teams": [*filter.teams], "prefixes": [*filter.prefixes]}
        connection = _Socket(socket)
        await connection.send({"op": "auth", "token": token, "cursor": cursor, "tab": tab, "subscribe": subscribe})
        yield connection
    finally:
        socket.transport.abort()


class _Socket:
    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket

    async def receive(self) -> Frame:
        try:
            return dict(json.loads(await self._socket.recv()))
        except WebSocketException as error:
            raise Closed(self._socket.close_code) from error

    async def send(self, request: Frame) -> Frame | None:
        try:
            await self._socket.send(json.dumps(request))
        except WebSocketException as error:
            raise Closed(self._socket.close_code) from error
        return None

    async def close(self) -> None:
        await self._socket.close()


@asynccontextmanager
async def open_stream(
    port: int, token: str, cursor: str | None, tab: str | None, filter: Filter, any_port: Callable[[], int]
) -> AsyncIterator[Connection]:
    query = [("tab", tab)] if tab else []
    if filter != UNFILTERED:
        query += [("subscribe", "true"), *(("team", team) for team in filter.teams)]
        query += [("prefix", prefix) for prefix in filter.prefixes]
    async with aiohttp.ClientSession(
        headers={"Authorization": f"Bearer {token}"}, read_bufsize=_LONGEST_LINE
    ) as session:
        with _as_closed():
            resume = {"Last-Event-ID": cursor} if cursor else {}
            timeout = aiohttp.ClientTimeout(connect=HANDSHAKE_SECONDS)
            response = await session.get(f"http://127.0.0.1:{port}/sse", params=query, headers=resume, timeout=timeout)
        async with response:
            yield _Stream(session, response, any_port)


class _Stream:
    """Its requests go to any node."""

    def __init__(
        self, session: aiohttp.ClientSession, response: aiohttp.ClientResponse, any_port: Callable[[], int]
    ) -> None:
        self._session = session
        self._response = response
        self._any_port = any_port
        self._id = ""

    async def receive(self) -> Frame:
        with _as_closed():
            async for line in self._response.content:
                if line.startswith(b"data:") and line.endswith(b"\n"):
                    frame: Frame = json.loads(line.removeprefix(b"data:"))
                    if frame["op"] == "close":
                        raise Closed(frame["code"])
                    self._id = frame.get("stream", self._id)
                    return frame
        raise Closed(None)

    async def send(self, request: Frame) -> Frame | None:
        url = f"http://127.0.0.1:{self._any_port()}/sse"
        with _as_closed():
            async with self._session.post(url, json=request | {"stream": self._id}) as response:
                answer: Frame = json.loads(await response.read())
        if request["op"] in ("send", "cancel"):
            return answer
        if answer["op"] == "error" and answer["code"] not in ("forbidden", "bad_request"):
            raise Closed(None, answer["code"])  # nothing says whether the request reached the stream
        return None

    async def close(self) -> None:
        self._response.close()


@contextmanager
def _as_closed() -> Iterator[None]:
    try:
        yield
    except aiohttp.ClientError as error:
        raise Closed(None) from error
