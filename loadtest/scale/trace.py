"""Looking back through a full log."""

import asyncio
from collections.abc import Iterator
from math import ceil

import uvloop

from gateway import Backend, Client, create_token
from loadtest.generator.stage import staged
from loadtest.harness.gateway_process import SECRET, Gateway
from loadtest.measuring.machine import require
from loadtest.measuring.tables import Row, Table

_PER_CHANGE = 100
_DATA = "x" * 400
_UNLIMITED = "--max-sends", 1_000_000, "--max-frames", 1_000_000


def trace(share: float) -> Iterator[Table]:
    """Traces the oldest of 100,000 messages of 400 bytes, with a change of a team and of a flag after every 100.

    First a backend publishes them. Then a client sends them, so that a trace must also search as many events.
    """
    count = _PER_CHANGE * ceil(1000 * share) - 1

    async def measure(name: str) -> None:
        async with Backend(stage.redis.url) as backend:
            tenant = backend.tenant(name)
            await tenant.add("eng", ["ada", "bob"], write=True)
            async with Client(node.url, create_token(SECRET, name, "bob"), subscribe={}, receive=False) as client:
                await tenant.publish(0, teams=["eng", "rare"], unless=["flag:muted"], id="oldest")
                for start in range(0, count, _PER_CHANGE):
                    size = min(_PER_CHANGE, count - start)
                    if name == "published":
                        await tenant.publish_many([{"teams": ["eng"], "data": _DATA}] * size)
                    else:
                        await asyncio.gather(*(client.send(_DATA, teams=["eng"]) for _ in range(size)))
                    await tenant.add("eng", [start])
                    await tenant.set_flag("muted", [start])
                await tenant.remove("eng", ["ada"])
                with stage.timed(f"Trace the oldest of {count + 1:,} {name}", rows):
                    traced = await tenant.trace("ada", id="oldest")
                require((traced.outcome, traced.online) == ("entitled", False), f"The trace is wrong: {traced}")
                with stage.timed(f"List the newest 100 {name}", rows):
                    await tenant.log()
                with stage.timed("List a team that has only the oldest", rows):
                    require(len((await tenant.log("rare")).messages) == 1, "The log lacks its oldest message.")

    with staged() as stage, Gateway(stage.redis.url, *_UNLIMITED) as node:
        stage.use_both_cores()
        rows: list[Row] = []
        for name in "published", "sent":
            uvloop.run(measure(name))
    yield "operations", rows
