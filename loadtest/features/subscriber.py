"""The `subscriber` command."""

import asyncio
from contextlib import AsyncExitStack
from pathlib import Path
from time import perf_counter

import orjson
import psutil
import uvloop
from cyclopts.types import PositiveInt
from websockets.asyncio.client import connect

from gateway import Backend, create_token
from loadtest.generator.redis_server import bench_redis
from loadtest.harness.gateway_process import SECRET, Gateway
from loadtest.measuring.costs import percentiles
from loadtest.measuring.meter import resident_bytes
from loadtest.measuring.tables import Row, print_table, write_json
from loadtest.options import OUT


def subscriber(*, teams: PositiveInt = 30_000, sockets: PositiveInt = 500, out: Path = OUT) -> None:
    """Connects a user of very many teams with one subscription, and reports the welcome and the node's memory.

    Parameters
    ----------
    teams
        That the user has: in one row through a group, and in the other as a direct member.
    sockets
        Opened one after another, each subscribed to another team.
    out
        The directory for subscriber.json.
    """
    rows = [uvloop.run(_measure(way, teams, sockets)) for way in ("a group", "direct")]
    print_table("From connecting to the welcome", rows)
    write_json(out / "subscriber.json", rows=rows)


async def _measure(way: str, teams: int, sockets: int) -> Row:
    names = [f"doc:{number}" for number in range(teams)]
    async with AsyncExitStack() as stack:
        url = stack.enter_context(bench_redis())
        acme = (await stack.enter_async_context(Backend(url))).tenant("acme")
        if way == "direct":
            await acme.apply({"op": "add", "team": team, "users": ["ada"], "write": True} for team in names)
        else:
            await acme.join("readers", ["ada"])
            await acme.grant("readers", names, write=True)
        limits = ["--max-sockets-per-user", sockets, "--max-connects", sockets]
        node = stack.enter_context(await asyncio.to_thread(Gateway, url, *limits))
        process, token = psutil.Process(node.process.pid), create_token(SECRET, "acme", "ada")
        before, seconds, sizes = resident_bytes(process), [], []
        for number in range(sockets):
            team, started = names[number % teams], perf_counter()
            socket = await stack.enter_async_context(connect(node.url, proxy=None))
            await socket.send(orjson.dumps({"op": "auth", "token": token, "subscribe": {"teams": [team]}}), text=True)
            welcome = await socket.recv()
            seconds.append(perf_counter() - started)
            sizes.append(len(welcome))
            assert orjson.loads(welcome)["teams"] == [team]
        each = (resident_bytes(process) - before) / sockets / 1024
    return {"teams through": way, "welcome bytes": max(sizes), **percentiles(seconds), "KiB a socket": each}
