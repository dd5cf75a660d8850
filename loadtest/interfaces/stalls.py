"""Delivery by a node while its API works on the largest requests that it takes."""

import asyncio
from collections.abc import AsyncIterator
from time import perf_counter

import httpx

from loadtest.interfaces.scene import Action, Scene
from loadtest.measuring.tables import Row, percentiles

_PROBE_INTERVAL = 0.005
_BYTES_PER_LISTED_USER = 160_000
"""With the standard tenant, this brings each request close to its limit of bytes, messages or values."""


async def stalls(scene: Scene, seconds: float) -> AsyncIterator[Row]:
    size = min(len(scene.users), 100) * _BYTES_PER_LISTED_USER
    leave = {"op": "leave", "group": "nobody's"}
    # Not to this process's sockets, whose reading would pass for a stall.
    notifying = {"all": True, "exclude": ["probe", *scene.users], "notify_offline": True, "data": 0}
    other = "POST ../other"
    loads = {
        "nothing": lambda: asyncio.sleep(seconds),
        "GET /status, in a row": scene.request("GET /status"),
        "POST /messages, of 200 bytes": scene.request(f"{other}/messages", scene.messages(size // 642)),
        "POST /messages, of 1 byte": scene.request(f"{other}/messages", [{"all": True, "data": 0}] * (size // 64)),
        "POST /messages, not messages": scene.request(f"{other}/messages", [0] * (size // 64)),
        "POST /acl, one change": scene.request(f"{other}/acl", {"changes": [{**leave, "users": [*range(size // 17)]}]}),
        "POST /acl, many": scene.request(f"{other}/acl", {"changes": [{**leave, "users": [1]}] * (size // 100)}),
        "POST /recipients, all": scene.request("POST /recipients", {"all": True}),
        "POST /messages, notifying all": scene.request("POST /messages", notifying),
    }
    async with scene.client("probe") as probe:
        frames = aiter(probe)
        for name, call in loads.items():
            scene.stage.longest_command_ms()
            load, waits = asyncio.create_task(_repeat(call, seconds)), list[float]()
            while not load.done():
                started = perf_counter()
                await scene.tenant.publish(0, users=["probe"], durable=False)
                await anext(frames)
                waits.append(perf_counter() - started)
                await asyncio.sleep(_PROBE_INTERVAL)
            longest = {"longest ms": 1000 * max(waits), "longest command ms": scene.stage.longest_command_ms()}
            yield {"beside": name, "s per call": load.result(), **percentiles(waits), **longest}


async def _repeat(call: Action, seconds: float) -> float:
    started, calls = perf_counter(), 0
    while not calls or perf_counter() - started < seconds:
        try:
            await call()
        except httpx.HTTPStatusError as error:
            if "$[0]" not in error.response.text:  # one of the loads is meant to be refused
                raise
        calls += 1
    return (perf_counter() - started) / calls
