"""Serving the API on a thread and an event loop of its own, so that its work never queues in front of a delivery."""

import socket
import sys
from collections.abc import Callable
from contextlib import closing

import anyio
import anyio.to_thread
import uvicorn
from fastapi import FastAPI

from gateway.api.app import create_app
from gateway.api.context import Context

_IDLE_SECONDS = 75
"""Longer than proxies keep an idle connection, so that none sends a request into one that is being closed."""
_TURN_SECONDS = 0.0005
"""How long the API's thread may keep the interpreter from the sockets' thread, each time that one wants it."""


class ApiServer:
    def __init__(
        self, context: Context, listener: socket.socket, create: Callable[[Context], FastAPI] = create_app
    ) -> None:
        self._backend = context.backend
        self._listener = listener
        self._stopped = anyio.Event()
        self._server = uvicorn.Server(
            uvicorn.Config(
                create(context),
                http="httptools",
                ws="none",
                lifespan="off",
                log_config=None,
                log_level="error",
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=_IDLE_SECONDS,
            )
        )

    async def run(self) -> None:
        """Serves until `stop`. If cancelled, it abandons the requests under way."""
        sys.setswitchinterval(_TURN_SECONDS)
        try:
            await anyio.to_thread.run_sync(self._run_loop, abandon_on_cancel=True)
        finally:
            self._server.should_exit = self._server.force_exit = True
            self._stopped.set()

    async def stop(self) -> None:
        """Takes no more requests, and waits for those under way."""
        self._server.should_exit = True
        await self._stopped.wait()

    def _run_loop(self) -> None:
        anyio.run(self._serve, backend_options={"use_uvloop": sys.platform != "win32"})

    async def _serve(self) -> None:
        with closing(self._backend.store):
            await self._server.serve([self._listener.dup()])
