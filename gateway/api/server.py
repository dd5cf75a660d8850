"""Serving the API on a thread and an event loop of its own, so that its work never queues in front of a delivery."""

import asyncio
import logging
import socket
import sys
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from typing import Any

import anyio
import anyio.to_thread
from aiohttp import web
from aiohttp.http import HttpProcessingError

from gateway.api.app import App, create_app
from gateway.api.context import Context
from gateway.event_loop import run_loop
from gateway.protocol.limits import KIB
from gateway.sockets.accepting import accepting
from gateway.sockets.http import IDLE_SECONDS

MAX_LINE_BYTES = 32 * KIB
"""Of the request line and of each header. A browser's cookies for `localhost` can pass the usual 8 KiB."""
MAX_HEADERS = 64

_FEWEST_CONNECTIONS, _MOST_CONNECTIONS = 32, 16_384
"""The first are among the descriptors that a node keeps from its sockets."""
_SWITCH_INTERVAL = 0.0005
"""How long the API's thread may keep the interpreter from the sockets' thread, each time that one wants it."""


def _is_own_fault(record: logging.LogRecord) -> bool:
    """A malformed request is answered and not logged, since aiohttp would quote its headers, the key included."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError))


_log = logging.getLogger(__name__)
_log.addFilter(_is_own_fault)


class _BoundedServer(web.Server):
    """Takes at most half of the spare descriptors. Past that it closes connections without a call, the oldest first."""

    def __init__(self, app: App, spare_descriptors: Callable[[], int], **options: Any) -> None:
        super().__init__(self._handle, **options)
        self._app = app
        self._spare_descriptors = spare_descriptors
        self._open: dict[object, asyncio.Transport] = {}
        self._idle = OrderedDict[object, None]()

    def connection_made(self, handler: Any, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self._open[handler], self._idle[handler] = transport, None
        self.close_excess()

    def connection_lost(self, handler: Any, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._open.pop(handler, None)
        self._idle.pop(handler, None)

    def close_excess(self) -> None:
        limit = max(_FEWEST_CONNECTIONS, min(self._spare_descriptors() // 2, _MOST_CONNECTIONS))
        while self._idle and len(self._open) > limit:
            self._open.pop(self._idle.popitem(last=False)[0]).abort()

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        self._idle.pop(handler := request.protocol, None)
        try:
            return await self._app.handle(request)
        finally:
            if handler in self._open:
                self._idle[handler] = None


class ApiServer:
    def __init__(
        self, context: Context, listener: socket.socket, create: Callable[[Context], App] = create_app
    ) -> None:
        self._backend = context.backend
        self._spare_descriptors = context.spare_descriptors
        self._listener = listener
        self._app = create(context)
        self._stopping, self._abandoning = Future[None](), Future[None]()
        self._stopped = anyio.Event()

    async def run(self) -> None:
        """Serves until `stop`. If cancelled, it abandons the requests under way."""
        sys.setswitchinterval(_SWITCH_INTERVAL)
        try:
            await anyio.to_thread.run_sync(run_loop, self._serve_until_abandoned, abandon_on_cancel=True)
        finally:
            self._abandoning.cancel()
            self._stopped.set()

    async def stop(self) -> None:
        """Takes no more requests, and waits for those under way."""
        self._stopping.cancel()
        await self._stopped.wait()

    async def _serve_until_abandoned(self) -> None:
        with closing(self._backend.store):
            serving = asyncio.create_task(self._serve())
            await asyncio.wait([serving, asyncio.wrap_future(self._abandoning)], return_when=asyncio.FIRST_COMPLETED)
            if serving.done():
                serving.result()

    async def _serve(self) -> None:
        server = _BoundedServer(
            self._app,
            self._spare_descriptors,
            logger=_log,
            access_log=None,
            keepalive_timeout=IDLE_SECONDS,
            max_line_size=MAX_LINE_BYTES,
            max_field_size=MAX_LINE_BYTES,
            max_headers=MAX_HEADERS,
            auto_decompress=False,
        )
        runner = web.ServerRunner(server)
        await runner.setup()
        async with accepting(self._listener.dup(), server):
            stopping = asyncio.wrap_future(self._stopping)
            while not stopping.done():
                server.close_excess()  # the sockets may have grown
                await asyncio.wait([stopping], timeout=1)
        await runner.cleanup()
        await self._backend.store.figures.write_last()
