"""A quiet tenant on the same node and Redis, which times its own deliveries in a process of its own."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing import get_context
from multiprocessing.connection import Connection
from time import monotonic
from typing import NamedTuple

import numpy as np
import psutil
from websockets.sync.client import connect

from gateway import SyncBackend, create_token
from loadtest.generator.servers import Gateway
from loadtest.measuring.meter import cpu_seconds

TENANT = "quiet"
PAUSE_SECONDS = 0.01
DELIVERY_MS = 100
"""No other tenant may hold one of its messages up for this long."""


class Timing(NamedTuple):
    """In seconds, from a publish to its receipt."""

    longest: float
    p99: float
    cpu: float
    """The most that the given processes took within one delivery, which a busy machine inflates less."""


@contextmanager
def bystander(server: Gateway, pids: list[int]) -> Iterator[Callable[[], Timing]]:
    """Yields a function that gives the times since it was last called."""
    context = get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_keep_timing, args=(server.redis_url, server.port, server.secret, pids, theirs))
    process.start()
    theirs.close()

    def timing() -> Timing:
        ours.send(None)
        seconds, cpu = zip(*ours.recv(), strict=True)
        return Timing(max(seconds), float(np.percentile(seconds, 99)), max(cpu))

    try:
        timing()
        yield timing
    finally:
        process.kill()
        process.join()


def _keep_timing(redis_url: str, port: int, secret: str, pids: list[int], pipe: Connection) -> None:
    with SyncBackend(redis_url) as backend, connect(f"ws://127.0.0.1:{port}/ws", proxy=None) as socket:
        (tenant := backend.tenant(TENANT)).add("team", ["user"])
        socket.send(json.dumps({"op": "auth", "token": create_token(secret, TENANT, "user")}))
        socket.recv()
        servers, times = [*map(psutil.Process, pids)], []
        while True:
            started, cpu = monotonic(), cpu_seconds(servers)
            tenant.publish(None, teams=["team"])
            while json.loads(socket.recv())["op"] != "message":
                pass
            times.append((monotonic() - started, cpu_seconds(servers) - cpu))
            if pipe.poll(PAUSE_SECONDS):
                pipe.recv()
                pipe.send(times)
                times.clear()
