"""One connection to Redis, shared by any number of callers."""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, Self, cast

import hiredis

from gateway.redis import handshake
from gateway.redis.address import Address
from gateway.redis.replies import LinkLost, NotPrimary, Role, parse_error, parse_info

Argument = str | bytes | int

_WATCHDOG_TICKS = 5
_FEED_BYTES = 8 * 1024
"""hiredis moves all its unread input after each KiB of replies, so a large read at once takes quadratic time."""


class Link(asyncio.Protocol):
    """Matches replies to commands by their order, so a caller who gives up cannot leave a reply for another.

    hiredis reads the stream directly, at a fiftieth of redis-py's cost per message, and nothing is retried or
    reconnected without the owner knowing.
    """

    def __init__(self, address: Address, writer: asyncio.StreamWriter, deadline: float, role: Role) -> None:
        self.address = address
        self.server_id = ""
        """Names the server process, so it changes with a restart or a failover."""
        self.lost: LinkLost | None = None
        self.on_lost: Callable[[str], None] | None = None
        self.scripts: set[str] = set()
        """The digests of the scripts that were loaded over this link."""
        self._role = role
        self._writer = writer  # kept, because collecting it would close the transport
        self._transport = cast(asyncio.Transport, writer.transport)
        self._reader = hiredis.Reader(replyError=partial(parse_error, role, address))
        self._waiting: deque[asyncio.Future[Any]] = deque()
        self._unwritten: list[bytes] = []
        self._loop = asyncio.get_running_loop()
        self._deadline = deadline
        self._silent_ticks = 0
        self._watchdog: asyncio.TimerHandle | None = None
        self._transport.set_protocol(self)

    @classmethod
    async def open(cls, address: Address, options: dict[str, Any], deadline: float, role: Role = "Redis") -> Self:
        writer, server_id = await handshake.connect(address, options, deadline, role)
        link = cls(address, writer, deadline, role)
        link.server_id = server_id
        return link

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting)

    def call(self, *command: Argument) -> asyncio.Future[Any]:
        """Sends the command by the loop's next turn. Calls made before any is awaited share a round trip."""
        self._write(command)
        reply = self._loop.create_future()
        self._waiting.append(reply)
        if self._watchdog is None:
            self._watchdog = self._loop.call_later(self._deadline / _WATCHDOG_TICKS, self._watch)
        return reply

    async def info(self, *sections: str) -> dict[str, str]:
        """Also notices when a proxy has put another server process behind this connection."""
        info = parse_info(await self.call("INFO", "server", *sections))
        if info.get("run_id") != self.server_id:
            self.close("another server process answers on it")
            raise LinkLost(f"Redis at {self.address} has restarted or failed over.")
        return info

    def close(self, reason: str = "it was closed") -> None:
        if self.lost:
            return
        self.lost = LinkLost(f"Lost the link to {self._role} at {self.address}: {reason}.")
        self._transport.abort()
        if self._watchdog:
            self._watchdog.cancel()
        while self._waiting:
            self._answer(LinkLost(*self.lost.args))
        if self.on_lost:
            self.on_lost(reason)

    def data_received(self, data: bytes) -> None:
        self._silent_ticks = 0
        try:
            for start in range(0, len(data), _FEED_BYTES):
                self._reader.feed(data[start : start + _FEED_BYTES])
                self._read_replies()
        except hiredis.ProtocolError:
            self.close("it does not speak the Redis protocol")

    def connection_lost(self, exc: Exception | None) -> None:
        self.close(str(exc or "Redis closed it"))

    def _write(self, command: tuple[Argument, ...]) -> None:
        if self._transport.is_closing():
            self.close("Redis closed it")
        if self.lost:
            raise LinkLost(*self.lost.args)
        packed = hiredis.pack_command(command)  # type: ignore[arg-type]
        if not self._waiting and not self._unwritten:
            self._transport.write(packed)
            return
        # On a busy link the commands of one turn share a system call, here and in Redis.
        if not self._unwritten:
            self._loop.call_soon(self._flush)
        self._unwritten.append(packed)

    def _flush(self) -> None:
        commands, self._unwritten = self._unwritten, []
        if not self._transport.is_closing():
            self._transport.write(b"".join(commands))

    def _read_replies(self) -> None:
        while (reply := self._reader.gets()) is not False:
            self._answer(reply)

    def _answer(self, reply: object) -> None:
        if not self._waiting:
            return self.close(f"it sent {reply!r} though no command was waiting")
        future = self._waiting.popleft()
        if future.cancelled():
            pass
        elif isinstance(reply, Exception):
            future.set_exception(reply)
            mark_seen(future)  # a caller may leave at the first failure, and need not hear of the others
        else:
            future.set_result(reply)
        if isinstance(reply, NotPrimary):  # behind a DNS name or a Service, only a new connection finds the primary
            self.close("it is a replica")
        return None

    def _watch(self) -> None:
        # Silence is counted in ticks and not in seconds, so that a pause of this process is not blamed on Redis.
        self._silent_ticks += 1
        if not self._waiting:
            self._watchdog, self._silent_ticks = None, 0
        elif self._silent_ticks > _WATCHDOG_TICKS:
            self.close(f"no answer for {self._deadline:g} s")
        else:
            self._watchdog = self._loop.call_later(self._deadline / _WATCHDOG_TICKS, self._watch)


def mark_seen(reply: asyncio.Future[Any]) -> None:
    if not reply.cancelled():
        reply.exception()


class ChannelLink(Link):
    """A link that subscribes to one channel. Set `on_message`, then call `SUBSCRIBE` or `SSUBSCRIBE`."""

    on_message: Callable[[bytes], None]

    def _answer(self, reply: object) -> None:
        match reply:
            case [b"message" | b"smessage", _, bytes(payload)]:
                self.on_message(payload)
            case [b"sunsubscribe", *_]:
                self.close("the channel's slot has moved")
            case _:
                super()._answer(reply)
