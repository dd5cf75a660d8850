"""A quiet tenant's calls to a backend that never answers about the other tenants."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from math import ceil
from time import monotonic
from typing import Any

import aiohttp
from aiohttp import web

from gateway import Backend
from loadtest.generator.hooks import posting_events, serve_hook
from loadtest.generator.model import Client
from loadtest.generator.servers import UnthrottledGateway
from loadtest.generator.stage import Stage
from loadtest.measuring.machine import require
from loadtest.shapes.bystander import PAUSE_SECONDS, TENANT

Trial = Callable[[Stage, int, float], Coroutine[None, None, float]]
"""Takes how many tenants hang, and the share of the full size. Returns the quiet tenant's longest wait in seconds."""

_SENDS_OF_ONE, _SENDS_OF_ALL = 200, 1500
_APPROVE_SECONDS, _WEBHOOK_SECONDS = 3, 10
"""The default timeouts. A trial lasts a little longer, so that it sees calls time out and come again."""


async def slowest_approval(stage: Stage, tenants: int, share: float) -> float:
    names = [TENANT, *(f"hangs{number}" for number in range(tenants))]
    for name in names:
        stage.backend.tenant(name).add("team", ["user"], write=True)
    async with (
        serve_hook(lambda send: web.json_response({}) if send["tenant"] == TENANT else None) as hook,
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as crowd,
        aiohttp.ClientSession() as quiet,
    ):
        node = stage.node("--approve-url", hook.url, kind=UnthrottledGateway)
        headers = {name: {"Authorization": f"Bearer {node.token(Client(name, 'user'))}"} for name in names}

        async def send(name: str) -> None:
            frame = {"op": "send", "teams": ["team"], "data": 0}
            http = quiet if name == TENANT else crowd
            async with http.post(f"http://127.0.0.1:{node.port}/sse", json=frame, headers=headers[name]) as answer:
                require(answer.ok == (name == TENANT), f"A send of {name} got: {await answer.text()}")

        async def keep_sending(name: str, start: float) -> None:
            await asyncio.sleep(start)
            while True:  # paced, so that the users of 48 tenants stay within the default rate limit
                await asyncio.gather(send(name), asyncio.sleep(_APPROVE_SECONDS))

        # The sends begin over one timeout, or the quiet tenant would be timing this process's own backlog.
        senders = names[1:] * ceil(share * min(_SENDS_OF_ONE, _SENDS_OF_ALL / tenants))
        spacing = _APPROVE_SECONDS / len(senders)
        await send(TENANT)
        async with asyncio.TaskGroup() as tasks:
            load = [tasks.create_task(keep_sending(name, at * spacing)) for at, name in enumerate(senders)]
            longest = await _slowest(lambda: send(TENANT), share * (2 * _APPROVE_SECONDS + 1))
            for task in load:
                task.cancel()
        return longest


async def slowest_webhook(stage: Stage, tenants: int, share: float) -> float:
    arrivals = asyncio.Queue[None]()

    def handle(batch: Any) -> web.Response | None:
        if batch["tenant"] != TENANT:
            return None
        arrivals.put_nowait(None)
        return web.Response()

    async with serve_hook(handle) as hook, Backend(stage.redis.url) as backend:

        async def notify(name: str) -> None:
            await backend.tenant(name).publish(0, users=["away"], notify_offline=True)

        async def round_trip() -> None:
            await notify(TENANT)
            await arrivals.get()

        with posting_events(stage.redis.url, hook, stage.cores.server):
            await round_trip()
            await asyncio.gather(*(notify(f"hangs{number}") for number in range(tenants)))
            return await _slowest(round_trip, share * (_WEBHOOK_SECONDS + 2))


async def _slowest(call: Callable[[], Awaitable[None]], seconds: float) -> float:
    longest, end = 0.0, monotonic() + seconds
    while not longest or monotonic() < end:
        began = monotonic()
        await call()
        longest = max(longest, monotonic() - began)
        await asyncio.sleep(PAUSE_SECONDS)
    return longest
