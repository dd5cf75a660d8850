"""A backend's end of the gateway's signed calls, which are approvals and webhooks."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager
from typing import Any, NamedTuple

import psutil
from aiohttp import web
from standardwebhooks.webhooks import Webhook

from loadtest.generator.servers import WEBHOOK_SECRET
from loadtest.measuring.machine import pinned


class Hook(NamedTuple):
    url: str
    connections: Callable[[], int]
    """How many its callers hold open."""


@asynccontextmanager
async def serve_hook(handle: Callable[[Any], web.Response | None]) -> AsyncIterator[Hook]:
    """`handle` gets the JSON of each call whose signature is good. If it returns None, the call hangs."""
    signatures = Webhook(WEBHOOK_SECRET)

    async def verify(request: web.BaseRequest) -> web.Response:
        response = handle(signatures.verify(await request.read(), dict(request.headers)))
        return await asyncio.Future[web.Response]() if response is None else response

    server = web.Server(verify, access_log=None, handler_cancellation=True)
    runner = web.ServerRunner(server, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048).start()
        yield Hook(f"http://127.0.0.1:{runner.addresses[0][1]}/", lambda: len(server.connections))
    finally:
        await runner.cleanup()


def posting_events(redis_url: str, hook: Hook, core: int, *options: str) -> AbstractContextManager[psutil.Popen]:
    """Runs `gateway webhooks`."""
    command = [sys.executable, "-m", "gateway", "webhooks", "--redis", redis_url, "--url", hook.url, *options]
    return pinned(command, core, {"GATEWAY_WEBHOOK_SECRET": WEBHOOK_SECRET})
