"""The `approval` command."""

import asyncio
import re
import sys
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from time import perf_counter

import orjson
import uvloop
from cyclopts.types import PositiveInt

from gateway.redis.embedded import free_port
from loadtest.cost.callers import Callers
from loadtest.generator import wire
from loadtest.generator.model import Client, Model, Tenant
from loadtest.generator.redis_server import bench_redis
from loadtest.generator.servers import UnthrottledGateway
from loadtest.generator.store import load
from loadtest.generator.workloads import WORKLOADS
from loadtest.measuring.costs import percentiles
from loadtest.measuring.machine import claim_machine, pinned
from loadtest.measuring.tables import Row, print_table, write_json
from loadtest.options import OUT


def approval(*, sends: PositiveInt = 2000, out: Path = OUT) -> None:
    """Times a client's send until its ok, with and without a backend that allows everything at once.

    Parameters
    ----------
    sends
        To each of the two nodes, one at a time and in turns.
    out
        The directory for approval.json.
    """
    frame = wire.text_frame(orjson.dumps({"op": "send", "teams": ["eng"], "data": wire.filler(200)}))
    with claim_machine() as cores, ExitStack() as stack:
        port = free_port()
        callers = {}
        stack.enter_context(pinned([sys.executable, "-m", __name__, str(port)], cores.generator, {}))
        for name, approve_url in ("none", None), ("backend", f"http://127.0.0.1:{port}/"):
            url = stack.enter_context(bench_redis())
            uvloop.run(load(url, [Tenant("acme", {"all": ["ada"]}, {"eng": ["all"]}, ["ada"], [], {}, writable=True)]))
            server = UnthrottledGateway(Model(WORKLOADS["tiny"]), url, approve_url)
            stack.enter_context(server.running(cores.server))
            handshake = server.handshake(Client("acme", "ada", []))
            callers[name] = stack.enter_context(closing(Callers(server.port, [([handshake], 1)])))
        times: dict[str, list[float]] = {name: [] for name in callers}
        for _ in range(sends):
            for name, caller in callers.items():
                started = perf_counter()
                caller.call_for(0, lambda _: frame, {b'"ok"': 1, wire.MARK: 1})
                times[name].append(perf_counter() - started)
    rows: list[Row] = [{"approval": name, **percentiles(seconds)} for name, seconds in times.items()]
    print_table("From a send to its ok and its delivery", rows)
    write_json(out / "approval.json", rows=rows)


async def _allow_all(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
        while length := re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(wire.END_OF_HEADERS)):
            await reader.readexactly(int(length[1]))
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")


async def _serve(port: int) -> None:
    await (await asyncio.start_server(_allow_all, "127.0.0.1", port)).serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve(int(sys.argv[1])))
