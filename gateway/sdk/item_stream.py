"""Writing an item's text piece by piece, as a model's answer is written."""

import asyncio
import codecs
import reprlib
from typing import Self

import anyio

from gateway.protocol.errors import BadRequest, Conflict, GatewayError, Unavailable
from gateway.protocol.items import AppendText, Ending, FinishItem, ItemChange
from gateway.protocol.limits import Limits
from gateway.store.items import changes
from gateway.store.store import TenantScope

_TICK = 0.05
"""Text gathers until the next multiple of this, so that all of a process's streams share a call."""
_IDLE_TICKS = 20
"""After so many without text, an empty append keeps the item open, and finds out whether it was cancelled."""


class ItemStream:
    """`async with` opens the item, and finishes it as `done`, or after an exception as `abandoned`."""

    def __init__(self, scope: TenantScope, limits: Limits, team: str, key: str, author: str | None) -> None:
        self.cancelled = False
        """Whether a client has cancelled the item. Further text is then dropped."""
        self._scope, self._limits, self._team, self._key, self._author = scope, limits, team, key, author
        self._text = bytearray()
        self._sent = 0
        self._failure: GatewayError | None = None
        self._has_ended = False
        self._sender: asyncio.Task[None] | None = None
        self._pause: asyncio.Future[None] | None = None
        self._is_idle = False

    @property
    def text(self) -> str:
        """What has been appended. Once the item is cancelled, what it had by then."""
        return (self._text[: self._sent] if self.cancelled else self._text).decode()

    def append(self, text: str) -> None:
        """Returns at once, on any thread. Raises what made an earlier append fail."""
        if self._failure:
            raise self._failure
        if self._sender is None or self._has_ended:
            raise BadRequest("The item is not open. Append inside the `with` block.")
        try:
            encoded = str.encode(text)
        except (TypeError, UnicodeError):
            raise BadRequest(f"Expected text that is valid Unicode, not {reprlib.repr(text)}.") from None
        if self.cancelled:
            return
        if (size := len(self._text) + len(encoded)) > (most := self._limits.max_team_item_bytes):
            raise BadRequest(f"The text would be {size} bytes; the limit (max_team_item_bytes) is {most}.")
        self._text += encoded
        if self._is_idle:
            self._is_idle = False
            self._sender.get_loop().call_soon_threadsafe(self._wake)

    async def __aenter__(self) -> Self:
        if self._sender:
            raise BadRequest("This stream has been opened before. Call `stream_item` again.")
        await self._change(AppendText(self._key, 0, "", self._author))
        self._sender = asyncio.create_task(self._keep_sending(), name="item stream")
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        assert self._sender
        self._has_ended = True
        self._wake()
        with anyio.CancelScope(shield=True):
            await self._sender
            try:
                # After a conflict the item is not this stream's. After an outage, a further wait would help nobody.
                if not (self.cancelled or isinstance(self._failure, Conflict | Unavailable)):
                    await self._finish("abandoned" if kind or self._failure else "done")
            except GatewayError as error:
                self._failure = self._failure or error
        if self._failure and not kind:
            raise self._failure

    async def _finish(self, status: Ending) -> None:
        try:
            if not self._failure:
                await self._send(FinishItem(self._key, status))
                return
        except BadRequest as error:  # there is no room for the rest
            self._failure = error
        await self._change(FinishItem(self._key, "abandoned"))

    async def _keep_sending(self) -> None:
        clock = asyncio.get_running_loop().time
        try:
            while not (self._has_ended or self.cancelled):
                self._is_idle = True  # set before the text is read, since another thread may be adding to it
                if len(self._text) == self._sent:
                    await self._sleep(_IDLE_TICKS * _TICK - clock() % _TICK)
                self._is_idle = False
                if not self._has_ended:
                    await self._send()
                    await self._sleep(_TICK - clock() % _TICK)
        except GatewayError as error:
            self._failure = error

    async def _send(self, *last: ItemChange) -> None:
        """Sends the text that there is now, and then `last`."""
        end, is_complete = len(self._text), False
        while not (is_complete or self.cancelled):
            piece = self._text[self._sent : min(end, self._sent + changes.SLICE_BYTES)]
            text, size = codecs.utf_8_decode(piece, "strict", False)  # which leaves out a character that is cut
            is_complete = self._sent + size == end
            try:
                await self._change(changes.MoreText(self._key, self._sent, text), *last if is_complete else ())
            except changes.MissingText:  # a failover has lost the newest text
                self._sent, is_complete = 0, False
            else:
                self._sent += 0 if self.cancelled else size

    async def _change(self, *batch: ItemChange) -> None:
        if await changes.change(self._scope, self._team, [*batch], self._limits, gather=True):
            self.cancelled = True

    async def _sleep(self, seconds: float) -> None:
        if not self._has_ended:
            loop = asyncio.get_running_loop()
            self._pause, timer = loop.create_future(), loop.call_later(seconds, self._wake)
            try:
                await self._pause
            finally:
                timer.cancel()

    def _wake(self) -> None:
        if self._pause and not self._pause.done():
            self._pause.set_result(None)
