"""Calls from one gateway process to another, over a Redis channel that each has for itself."""

import asyncio
import itertools
import re
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress

import anyio
import msgspec
import structlog

from gateway.protocol.errors import RedisFull, Unavailable
from gateway.redis.link import ChannelLink
from gateway.store.store import Store

_log = structlog.get_logger()

_VERSION = 2
"""Raise it when a call or a reply changes. During an upgrade, the other version's processes then count as gone."""
_PROCESS_ID = re.compile("[0-9a-f]{16}")
_CHECK_SECONDS = 1.0
_RETRY_SECONDS = 0.2
_RETURN_SECONDS = 30
"""How long a process that does not listen is taken to have lost only its link to Redis."""


class _Call(msgspec.Struct, array_like=True, tag="call"):
    caller: str
    number: int
    body: bytes


class _Reply(msgspec.Struct, array_like=True, tag="reply"):
    number: int
    body: bytes | None


_DECODER: msgspec.msgpack.Decoder[_Call | _Reply] = msgspec.msgpack.Decoder(_Call | _Reply)


class Relay:
    """It opens its link to Redis only when it is first needed."""

    def __init__(
        self,
        store: Store,
        serve: Callable[[bytes], Awaitable[bytes | None]],
        spawn: Callable[..., object],
    ) -> None:
        """`serve` answers the calls that come to this process, each in a task that `spawn` starts."""
        self.process_id = secrets.token_hex(8)
        self._store = store
        self._serve = serve
        self._spawn = spawn
        self._numbers = itertools.count()
        self._replies: dict[int, asyncio.Future[bytes | None]] = {}
        self._listening = asyncio.Event()
        self._started = False
        self._created_at = time.monotonic()

    async def listen(self) -> None:
        """Returns once other processes can reach this one."""
        if not self._started:
            self._started = True
            self._spawn(self._keep_listening)
        await self._listening.wait()

    async def call(self, process_id: str, body: bytes) -> bytes | None:
        """That process's answer, or None if there is no such process. The caller must set a deadline.

        Raises `Unavailable` while the process is out of reach but may be alive.
        """
        if process_id == self.process_id:
            return await self._serve(body)
        if not _PROCESS_ID.fullmatch(process_id):
            return None
        await self.listen()
        number = next(self._numbers)
        reply: asyncio.Future[bytes | None] = asyncio.get_running_loop().create_future()
        self._replies[number] = reply
        try:
            if await self._publish(process_id, _Call(self.process_id, number, body)):
                return await reply
        finally:
            del self._replies[number]
        if await self._may_return(process_id):
            raise Unavailable("The process that holds the stream has no link to Redis at the moment.")
        return None

    async def _may_return(self, process_id: str) -> bool:
        """Whether the process has listened of late, or Redis has just restarted and may have forgotten that."""
        link = await self._store.link(process_id)
        if await link.call("EXISTS", self._channel(process_id)):
            return True
        uptime = int((await link.info())["uptime_in_seconds"])
        return uptime < min(_RETURN_SECONDS, time.monotonic() - self._created_at - 1)  # Redis rounds it

    async def _publish(self, process_id: str, message: _Call | _Reply) -> bool:
        """Returns whether the process listens. It is never repeated, so no call is served twice."""
        link = await self._store.link(process_id)
        return bool(await link.call("SPUBLISH", self._channel(process_id), msgspec.msgpack.encode(message)))

    def _channel(self, process_id: str) -> str:
        """Also the name of the key which says that the process has listened of late."""
        return f"{self._store.keys.of('relay', process_id)}:{_VERSION}"

    async def _keep_listening(self) -> None:
        while True:
            try:
                await self._listen_until_lost()
            except Unavailable:
                self._store.topology.invalidate()
            except Exception:
                _log.exception("The relay failed")
            self._listening.clear()
            await anyio.sleep(_RETRY_SECONDS)

    async def _listen_until_lost(self) -> None:
        store, lost = self._store, anyio.Event()
        address = (await store.link(self.process_id)).address
        with closing(await ChannelLink.open(address, store.links.options, store.links.deadline)) as listener:
            listener.on_message, listener.on_lost = self._receive, lambda _: lost.set()
            await listener.call("SSUBSCRIBE", self._channel(self.process_id))
            # After a failover the link may still work, to a server on which nobody publishes any more.
            while await self._publish(self.process_id, _Reply(-1, None)):
                link = await store.link(self.process_id)
                with suppress(RedisFull):
                    await link.call("SET", self._channel(self.process_id), "", "EX", _RETURN_SECONDS)
                self._listening.set()
                with anyio.move_on_after(_CHECK_SECONDS):
                    await lost.wait()
                await listener.call("PING")

    def _receive(self, payload: bytes) -> None:
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            message = _DECODER.decode(payload)
            if isinstance(message, _Call):
                self._spawn(self._answer, message)
            elif (reply := self._replies.get(message.number)) and not reply.done():
                reply.set_result(message.body)

    async def _answer(self, call: _Call) -> None:
        try:
            await self._publish(call.caller, _Reply(call.number, await self._serve(call.body)))
        except Unavailable:
            pass  # the caller's deadline tells it so
        except Exception:
            _log.exception("A relayed call failed")
