"""Keeps one socket to the gateway open and its token fresh, and repeats requests over it until they are answered."""

import asyncio
import itertools
import math
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from ssl import SSLContext
from typing import Any, NamedTuple

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidHandshake, InvalidStatus, InvalidURI

from gateway.client.received import Fields, Frame
from gateway.client.tokens import ClientEnded, Tokens, other_user
from gateway.protocol import json
from gateway.protocol.errors import BadRequest, Conflict, Forbidden, GatewayError, RateLimited, Unavailable
from gateway.protocol.frames import Close
from gateway.protocol.limits import KIB
from gateway.scheduling.backoff import Backoff

_ERRORS = {error.code: error for error in (BadRequest, Conflict, Forbidden)}
_STEADY_SECONDS = 10
"""A link that ends sooner counts as a failed attempt, so that a client which is thrown out at once backs off."""


class ConnectionListener(NamedTuple):
    opening: Callable[[], Fields]
    """What the `auth` of a new link says beside the token."""
    receive: Callable[[Frame], None]
    has_room: Callable[[], bool]
    """While it gives False, the socket is not read."""


@dataclass(frozen=True, slots=True)
class LinkOptions:
    timeout: float
    min_delay: float
    max_delay: float
    ssl: SSLContext | None
    on_disconnect: Callable[[Exception], object] | None


@dataclass(slots=True)
class _SentRequest:
    accept: Callable[[Frame], None] | None
    answer: Frame | None = None


class GatewayConnection:
    def __init__(self, url: str, tokens: Tokens, options: LinkOptions, listener: ConnectionListener) -> None:
        self.socket: ClientConnection | None = None
        """Set from the welcome to the end of the link."""
        self.identity: tuple[str, str | None] | None = None
        """The tenant and the user of the first welcome."""
        self.is_closed = False
        """Whether its owner closed it, as opposed to a failure."""
        self._url = url
        self._tokens = tokens
        self._options = options
        self._listener = listener
        self._welcomed_at = math.inf
        self._revoked_for: float | None = None
        """If the latest link's token was revoked, the seconds until a new one gets in."""
        self._max_frame_bytes = 64 * KIB
        self._failure: Exception | None = None
        self._last_cause: Exception | None = None
        self._refs = itertools.count(1)
        self._requests: dict[int, _SentRequest] = {}
        self._changed = asyncio.Event()
        self._main: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    async def open(self) -> None:
        """Returns at the first welcome."""
        if self._main:
            raise BadRequest("A client can be opened only once. Create a new one, with this one's `cursor`.")
        self._main = self.start(self._stay_connected())
        self._main.add_done_callback(self._ended)
        try:
            async with asyncio.timeout(self._options.timeout):
                await self.until(lambda: self.identity)
        except BaseException as error:
            await self.close()
            if isinstance(error, TimeoutError):
                waited = f"No welcome from {self._url} within {self._options.timeout:g} s."
                kind = Forbidden if isinstance(self._last_cause, Forbidden) else Unavailable
                raise kind(f"{waited} {self._last_cause or ''}".strip()) from None
            raise

    async def close(self) -> None:
        if self._main and not self._failure:
            self.is_closed = True
            self._end(Unavailable("The client is closed."))
        if self._tasks:
            await asyncio.wait(self._tasks)

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Starts a task that `close` waits for. Its failure is not logged, since its caller may have given up."""

        def forget(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled():
                task.exception()

        task = asyncio.create_task(work, name="gateway client")
        self._tasks.add(task)
        task.add_done_callback(forget)
        return task

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self.check_open()
            await self._changed.wait()

    def check_open(self) -> None:
        if self._failure or not self._main:
            raise self._failure or BadRequest("The client is not connected. Use it in `async with`.")

    def notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def pause(self, seconds: float) -> None:
        """Waits, but no longer than until a link begins or ends."""
        socket = self.socket
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.until(lambda: self.socket is not socket)

    async def sleep_until(self, moment: float) -> None:
        """Waits until the loop's clock reaches `moment`. It raises if the client ends meanwhile."""
        while (left := moment - asyncio.get_running_loop().time()) > 0:
            await self.pause(left)

    async def report_failure(self, request: asyncio.Task[None], **fields: str) -> None:
        """Tells the reader if a request that no call waits for is refused."""
        try:
            await request
        except GatewayError as error:
            if not self._failure:
                self._listener.receive(Frame.of(op="error", **fields, code=error.code, message=str(error)))
                self.notify()

    async def transmit(self, payload: bytes) -> None:
        if self.socket:
            with suppress(ConnectionClosed):
                await self.socket.send(payload.decode())

    async def request(
        self,
        build: Callable[[], Fields | None],
        accept: Callable[[Frame], None] | None = None,
        deadline: float | None = None,
    ) -> None:
        """Repeats a request until the gateway accepts or refuses it, or the loop's clock reaches `deadline`.

        `build` is called for each attempt, and gives None if there is nothing left to ask. `accept` gets the `ok`
        before any later frame is handled.
        """
        cause, backoff = "There was no link to the gateway, or no answer.", self._backoff()
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                while True:
                    await asyncio.sleep(0)  # a deadline that has passed takes effect here, before anything is sent
                    self.check_open()
                    await self.until(lambda: self.socket)
                    if (fields := build()) is None:
                        return
                    if (answer := await self._ask(fields, accept)) is None:
                        continue
                    if answer["op"] == "ok":
                        return
                    if answer.get("reason") == "other_user":
                        raise other_user()
                    code, cause, retry_after = answer["code"], answer["message"], answer.get("retry_after", 0)
                    if code == RateLimited.code and fields["op"] == "send":
                        raise RateLimited(cause, retry_after)
                    if code not in (RateLimited.code, Unavailable.code):
                        raise _ERRORS.get(code, GatewayError)(cause)
                    await self.pause(self._delay(backoff, retry_after))
        raise Unavailable(f"The request was not confirmed within {self._options.timeout:g} s. {cause}")

    async def _ask(self, fields: Fields, accept: Callable[[Frame], None] | None) -> Frame | None:
        """Sends a request once. Returns its answer, or None if the link ended first."""
        ref, socket = next(self._refs), self.socket
        payload = json.encode({"ref": ref, **fields}, "frame")
        if (size := len(payload)) > (limit := self._max_frame_bytes):
            raise BadRequest(f"The {fields['op']} is {size} bytes; the gateway's limit (max_frame_bytes) is {limit}.")
        request = self._requests[ref] = _SentRequest(accept)
        try:
            self.notify()
            await self.transmit(payload)
            await self.until(lambda: request.answer or self.socket is not socket)
            return request.answer
        finally:
            del self._requests[ref]

    def _end(self, failure: Exception) -> None:
        self._failure = self._failure or failure
        self.notify()
        if self._main:
            self._main.cancel()

    def _ended(self, main: asyncio.Task[None]) -> None:
        error = None if main.cancelled() else main.exception()
        self._end(error if isinstance(error, Exception) else Unavailable("The client is closed."))

    async def _stay_connected(self) -> None:
        backoff = self._backoff()
        while True:
            self._welcomed_at, self._revoked_for = math.inf, None
            try:
                await self._hold_link()
            except Exception as error:
                self._last_cause = self._cause_if_temporary(error)
                if self._options.on_disconnect:
                    self._options.on_disconnect(self._last_cause)
            if not self.identity or time.monotonic() - self._welcomed_at > _STEADY_SECONDS:
                backoff.reset()
            await asyncio.sleep(self._delay(backoff, self._revoked_for or 0))

    def _cause_if_temporary(self, error: Exception) -> Exception:
        """Returns the cause if another attempt may help, and else raises it.

        Before the first welcome, a failure to connect is most likely a wrong argument.
        """
        if isinstance(error, ConnectionClosed) and (close := error.rcvd):
            cause = f"The gateway closed the socket with {close.code}: {close.reason}"
            if close.code not in (Close.BAD_TOKEN, Close.KICKED):
                return Unavailable(cause)
            if close.code == Close.BAD_TOKEN and self.identity and self._tokens.current is None:
                return Unavailable(cause)  # a visitor's tenant is back once a Redis that lost it has been synced
            # Tokens are refused for some seconds after a disconnect, also those of a user who signs in again.
            new_token_may_help = self.identity or self._revoked_for is not None
            if close.code == Close.BAD_TOKEN and self._tokens.renewable and new_token_may_help:
                self._tokens.renew_at = 0
                return Forbidden(cause)
            raise Forbidden(cause) from None
        if self.identity and not isinstance(error, ClientEnded):
            return error
        if isinstance(error, InvalidURI):
            raise BadRequest(f"{error}. It should look like ws://127.0.0.1:8000/ws.") from None
        if isinstance(error, InvalidStatus) and error.response.status_code == HTTPStatus.NOT_FOUND:
            hint = "The socket is at /ws, on the --bind port."
            raise Unavailable(f"Cannot connect to {self._url}: {error}. {hint}") from None
        if isinstance(error, OSError | ValueError | InvalidHandshake | ConnectionClosed):
            raise Unavailable(f"Cannot connect to {self._url}: {error}") from None
        raise error

    def _backoff(self) -> Backoff:
        return Backoff(self._options.min_delay, self._options.max_delay)

    def _delay(self, backoff: Backoff, retry_after: float) -> float:
        """If the gateway has asked for a wait of `retry_after` seconds, the delay does not grow."""
        if retry_after:
            backoff.reset()
        return min(self._options.max_delay, retry_after) + backoff.next_delay()

    async def _hold_link(self) -> None:
        if time.time() >= self._tokens.renew_at:
            await self._tokens.renew()
        tls: dict[str, Any] = {"ssl": self._options.ssl} if self._options.ssl else {}
        async with connect(
            self._url, open_timeout=self._options.timeout, close_timeout=1, ping_interval=None, max_size=None, **tls
        ) as socket:
            renewing = None
            try:
                with suppress(ConnectionClosed):  # the next read raises it again, with the close code
                    token = {} if self._tokens.current is None else {"token": self._tokens.current}
                    auth = {"op": "auth", **token, **self._listener.opening()}
                    await socket.send(json.encode(auth, "frame").decode())
                while True:
                    frame = await self._read(socket)
                    if frame.get("reason") == "revoked" and "ref" not in frame:
                        self._revoked_for = frame["retry_after"]
                        continue
                    if frame["op"] == "welcome":
                        self._welcomed(socket, frame)
                        renewing = self.start(self._keep_token_fresh())
                    self._dispatch(frame)
            finally:
                self.socket = None
                self.notify()
                if renewing:
                    renewing.cancel()

    def _welcomed(self, socket: ClientConnection, welcome: Frame) -> None:
        identity = welcome["tenant"], welcome.get("user")
        if self.identity not in (None, identity):
            raise other_user()
        self.identity, self.socket, self._welcomed_at = identity, socket, time.monotonic()
        self._max_frame_bytes = welcome.get("max_frame_bytes", self._max_frame_bytes)

    async def _read(self, socket: ClientConnection) -> Frame:
        # A slow consumer slows the socket, unless it waits for an answer that lies behind the unread frames.
        await self.until(lambda: self._listener.has_room() or self._requests)
        for pinged in (False, True):
            with suppress(TimeoutError):
                async with asyncio.timeout(self._options.timeout / 2):
                    if pinged:
                        await self.transmit(b'{"op":"ping"}')
                    return Frame(await socket.recv(decode=True))
        socket.transport.abort()
        raise TimeoutError(f"The gateway was silent for {self._options.timeout:g} s.")

    def _dispatch(self, frame: Frame) -> None:
        self._listener.receive(frame)
        if request := self._requests.get(frame.get("ref", 0)):
            request.answer = frame
            if frame["op"] == "ok" and request.accept:
                request.accept(frame)
        self.notify()

    async def _keep_token_fresh(self) -> None:
        backoff = self._backoff()
        while self._tokens.renewable:
            await asyncio.sleep(self._tokens.renew_at - time.time())
            try:
                await self._tokens.renew()
                await self.request(lambda: {"op": "auth", "token": self._tokens.current})
                backoff.reset()
            except ClientEnded as error:
                return self._end(error)
            except Exception:  # the old token may last until a later attempt; if not, the link ends and says why
                self._tokens.renew_at = 0
                await backoff.sleep()
        return None
