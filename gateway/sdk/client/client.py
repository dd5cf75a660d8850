"""A user's connection to a gateway, for bots and tests."""

import asyncio
import itertools
import math
import random
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from ssl import SSLContext
from typing import Any, Self

import msgspec
from websockets import CloseCode, ConnectionClosed, InvalidHandshake, InvalidStatus, InvalidURI
from websockets.asyncio.client import ClientConnection, connect

from gateway.protocol import json
from gateway.protocol.errors import BadRequest, Forbidden, GatewayError, RateLimited, Unavailable
from gateway.protocol.frames import Close
from gateway.protocol.ids import Id, parse_id, parse_ids
from gateway.sdk.client.tokens import Tokens, TokenSource
from gateway.sdk.client.view import Frame, View

_ERRORS = {error.code: error for error in (BadRequest, Forbidden, RateLimited, Unavailable)}
_UNREAD_CHARACTERS = 4 * 1024 * 1024
_WATCH_INTERVAL = 0.015
"""Between renewals of watches, so that they leave a third of the default `max_frames` to other requests."""
_STEADY_SECONDS = 10
"""A link that ends sooner counts as a failed attempt, so that a client which is thrown out at once backs off."""


@dataclass(slots=True)
class _Request:
    fields: dict[str, Any]
    payload: bytes
    answer: asyncio.Future[Frame]


class Client:
    """`async with` connects, and `async for` gives the frames that the gateway pushes.

    After the first welcome it reconnects and resumes by itself. It ends with `Forbidden` if the user is
    disconnected by a backend, or if a fixed token runs out.
    """

    def __init__(
        self,
        url: str,
        token: TokenSource,
        *,
        cursor: str | None = None,
        timeout: float = 30,
        min_delay: float = 1,
        max_delay: float = 30,
        receive: bool = True,
        ssl: SSLContext | None = None,
        on_disconnect: Callable[[Exception], object] | None = None,
    ) -> None:
        self.url = url
        self._view = View(cursor, receive)
        self._tokens = Tokens(token, timeout)
        self._timeout = timeout
        self._delays = min_delay, max_delay
        self._ssl = ssl
        self._on_disconnect = on_disconnect
        self._socket: ClientConnection | None = None
        """Set from the welcome to the end of the link."""
        self._welcomed_at = math.inf
        self._failure: Exception | None = None
        self._next_watch_at = -math.inf
        self._refs = itertools.count(1)
        self._requests: dict[int, _Request] = {}
        self._sending = asyncio.Lock()
        self._changed = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    @property
    def user(self) -> str | None:
        return self._view.user

    @property
    def teams(self) -> set[str]:
        return self._view.teams

    @property
    def connected(self) -> bool:
        return self._socket is not None

    @property
    def cursor(self) -> str | None:
        """A later client that starts from it gets every durable message that this one has not handed out."""
        return self._view.unread[0][1] if self._view.unread else self._view.cursor

    def online(self, team: Id) -> set[str]:
        """Who is online in a watched team."""
        watch = self._view.watches.get(parse_id(team, "team"))
        return set(watch.online) if watch else set()

    async def send(self, data: object, *, teams: Iterable[Id], id: Id | None = None, durable: bool = True) -> str:
        """Publishes as the user, once however often the link breaks, and returns the message's id.

        After `Unavailable` the outcome is unknown: give an `id` if you mean to call again.
        """
        name = uuid.uuid4().hex if id is None else parse_id(id, "message")
        fields = {"op": "send", "teams": parse_ids(teams, "team"), "id": name, "durable": durable, "data": data}
        await self._insist(fields, self._sending)  # one at a time, or a retry could change their order
        return name

    async def typing(self, team: Id) -> None:
        """Dropped while there is no link, since it would be out of date afterwards."""
        await self._transmit(json.encode({"op": "typing", "team": parse_id(team, "team")}, "frame"))

    async def watch(self, team: Id, users: Iterable[Id] | None = None) -> set[str]:
        """Returns who is online. `presence` frames follow, across reconnects, until `unwatch` or the loss of access."""
        named = None if users is None else parse_ids(users, "user")
        return set((await self._insist({"op": "watch", "team": parse_id(team, "team"), "users": named}))["online"])

    async def unwatch(self, team: Id) -> None:
        name = parse_id(team, "team")
        self._view.watches.pop(name, None)
        await self._insist({"op": "unwatch", "team": name})

    async def close(self) -> None:
        if task := self._task:
            task.cancel()
            await asyncio.wait([task])

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self._stay_connected(), name="gateway client")
        self._task.add_done_callback(self._ended)
        try:
            async with asyncio.timeout(self._timeout):
                await self._until(lambda: self._view.user is not None)
        except BaseException as error:
            await self.close()
            if isinstance(error, TimeoutError):
                raise Unavailable(f"No welcome from {self.url} within {self._timeout:g} s.") from None
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Frame:
        await self._until(lambda: self._view.unread or (self._task and self._task.cancelled()))
        if not self._view.unread:
            raise StopAsyncIteration
        frame = self._view.next_unread()
        self._notify()
        return frame

    async def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            if self._failure or not self._task:
                raise self._failure or BadRequest("The client is not connected. Use it in `async with`.")
            await self._changed.wait()

    def _notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    def _ended(self, task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        self._failure = error if isinstance(error, Exception) else Unavailable("The client is closed.")
        self._notify()

    async def _stay_connected(self) -> None:
        attempts = 0
        while True:
            self._welcomed_at = math.inf
            try:
                await self._hold_link()
            except Exception as error:
                cause = self._judge(error)
                if self._on_disconnect:
                    self._on_disconnect(cause)
            if time.monotonic() - self._welcomed_at > _STEADY_SECONDS:
                attempts = 0
            await self._back_off(attempts)
            attempts += 1

    def _judge(self, error: Exception) -> Exception:
        """Returns the cause if another attempt may help, and else raises it.

        Before the first welcome, a failure to connect is most likely a wrong argument.
        """
        if isinstance(error, ConnectionClosed) and (close := error.rcvd):
            cause = f"The gateway closed the socket with {close.code}: {close.reason}"
            if close.code == Close.BAD_TOKEN and self._view.user is not None and self._tokens.renewable:
                self._tokens.renew_at = 0
            elif close.code in (Close.BAD_TOKEN, Close.KICKED):
                raise Forbidden(cause) from None
            return Unavailable(cause)
        if self._view.user is not None:
            return error
        if isinstance(error, InvalidURI):
            raise BadRequest(f"{error}. It should look like ws://127.0.0.1:8000/ws.") from None
        if isinstance(error, InvalidStatus) and error.response.status_code == HTTPStatus.NOT_FOUND:
            raise Unavailable(
                f"Cannot connect to {self.url}: {error}. The socket is at /ws, on the --bind port."
            ) from None
        if isinstance(error, OSError | ValueError | InvalidHandshake | ConnectionClosed | msgspec.DecodeError):
            raise Unavailable(f"Cannot connect to {self.url}: {error}") from None
        raise error

    async def _back_off(self, attempts: int) -> None:
        least, most = self._delays
        await asyncio.sleep(random.uniform(0, min(most, least * 2 ** min(attempts, 20))))

    async def _hold_link(self) -> None:
        if time.time() >= self._tokens.renew_at:
            await self._tokens.renew()
        options: dict[str, Any] = {"ssl": self._ssl} if self._ssl else {}
        async with connect(
            self.url, open_timeout=self._timeout, close_timeout=1, ping_interval=None, max_size=None, **options
        ) as socket:
            chores: list[asyncio.Task[None]] = []
            try:
                with suppress(ConnectionClosed):  # reading tells why
                    auth = {"op": "auth", "token": self._tokens.current, "cursor": self._view.cursor}
                    await socket.send(json.encode(auth, "frame"), text=True)
                while True:
                    frame = await self._read(socket)
                    self._take(frame)
                    if frame["op"] == "welcome":
                        self._socket, self._welcomed_at = socket, time.monotonic()
                        self._next_watch_at = -math.inf
                        jobs = [self._keep_token_fresh(), *map(self._watch_again, self._view.watches)]
                        chores += map(asyncio.create_task, jobs)
            except ConnectionClosed as closed:
                if closed.rcvd and closed.rcvd.code == CloseCode.MESSAGE_TOO_BIG and self._requests:
                    self._refuse_largest()
                raise
            finally:
                self._socket = None
                self._notify()
                for chore in chores:
                    chore.cancel()
                await asyncio.gather(*chores, return_exceptions=True)

    async def _read(self, socket: ClientConnection) -> Frame:
        # A slow consumer slows the socket, unless it waits for an answer that lies behind the unread frames.
        await self._until(lambda: self._view.unread_size < _UNREAD_CHARACTERS or self._requests)
        for pinged in (False, True):
            with suppress(TimeoutError):
                async with asyncio.timeout(self._timeout / 2):
                    if pinged:
                        await self._transmit(b'{"op":"ping"}')
                    return Frame(await socket.recv(decode=True))
        socket.transport.abort()
        raise TimeoutError(f"The gateway was silent for {self._timeout:g} s.")

    def _take(self, frame: Frame) -> None:
        if (request := self._requests.get(frame.get("ref", 0))) and not request.answer.done():
            request.answer.set_result(frame)
            if frame["op"] == "ok":
                self._view.accepted(request.fields, frame)
        self._view.take(frame)
        self._notify()

    def _refuse_largest(self) -> None:
        """Sending it again would close every new link too."""
        request = max(self._requests.values(), key=lambda request: len(request.payload))
        if not request.answer.done():
            size = len(request.payload)
            request.answer.set_exception(BadRequest(f"The frame is {size} bytes, past the gateway's max_frame_bytes."))

    async def _transmit(self, payload: bytes) -> None:
        if self._socket:
            with suppress(ConnectionClosed):
                await self._socket.send(payload, text=True)

    async def _insist(self, fields: dict[str, Any], turn: asyncio.Lock | None = None) -> Frame:
        """Repeats the request until the gateway accepts or refuses it, or the time is up."""
        cause = "There was no link to the gateway, or no answer."
        with suppress(TimeoutError):
            async with asyncio.timeout(self._timeout), turn or asyncio.Lock():
                for attempts in itertools.count():
                    if (answer := await self._ask(fields)) is None:
                        continue
                    if answer["op"] == "ok":
                        return answer
                    if answer["code"] != Unavailable.code:
                        raise _ERRORS.get(answer["code"], GatewayError)(answer["message"])
                    cause = answer["message"]
                    await self._back_off(attempts)
        raise Unavailable(f"The {fields['op']} was not confirmed within {self._timeout:g} s. {cause}")

    async def _ask(self, fields: dict[str, Any]) -> Frame | None:
        """None if the link ended first."""
        ref = next(self._refs)
        payload = json.encode({**fields, "ref": ref}, "frame")
        request = self._requests[ref] = _Request(fields, payload, asyncio.get_running_loop().create_future())
        try:
            self._notify()
            await self._until(lambda: self._socket)
            socket = self._socket
            await self._transmit(payload)
            await self._until(lambda: request.answer.done() or self._socket is not socket)
            return request.answer.result() if request.answer.done() else None
        finally:
            del self._requests[ref]

    async def _watch_again(self, team: str) -> None:
        for attempts in itertools.count():
            self._next_watch_at = max(self._next_watch_at + _WATCH_INTERVAL, time.monotonic())
            await asyncio.sleep(self._next_watch_at - time.monotonic())
            if not (watch := self._view.watches.get(team)):
                return
            answer = await self._ask({"op": "watch", "team": team, "users": watch.users})
            if answer is None or answer["op"] == "ok":
                return
            if answer["code"] != Unavailable.code:
                self._view.watches.pop(team, None)
                self._view.tell(op="error", team=team, code=answer["code"], message=answer["message"])
                self._notify()
                return
            await self._back_off(attempts)

    async def _keep_token_fresh(self) -> None:
        attempts = 0
        while self._tokens.renewable:
            await asyncio.sleep(self._tokens.renew_at - time.time())
            try:
                await self._tokens.renew()
                await self._insist({"op": "auth", "token": self._tokens.current})
                attempts = 0
            except Exception:  # the old token may last until a later attempt; if not, the link ends and says why
                self._tokens.renew_at = 0
                await self._back_off(attempts := attempts + 1)
