"""A quiet tenant on the same node and Redis, which times its own deliveries in a process of its own."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing import get_context
from multiprocessing.connection import Connection
from time import monotonic

import psutil
from websockets.sync.client import connect

from gateway import SyncBackend, create_token
from loadtest.generator.servers import Gateway
from loadtest.measuring.meter import cpu_seconds

TENANT = "quiet"
PAUSE_SECONDS = 0.01
DELIVERY_MS = 100
"""No other tenant may hold one of its messages up for this long."""


@contextmanager
def bystander(server: Gateway, pids: list[int]) -> Iterator[Callable[[], tuple[float, float]]]:
    """Yields a function that gives the longest time from a publish to its receipt since it was last called.

    It also gives the most CPU time that these processes took within one delivery, which a busy machine inflates less.
    """
    context = get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_keep_timing, args=(server.redis_url, server.port, server.secret, pids, theirs))
    process.start()
    theirs.close()

    def longest() -> tuple[float, float]:
        ours.send(None)
        seconds, cpu = ours.recv()
        return seconds, cpu

    try:
        longest()
        yield longest
    finally:
        process.kill()
        process.join()


def _keep_timing(redis_url: str, port: int, secret: str, pids: list[int], pipe: Connection) -> None:
    with SyncBackend(redis_url) as backend, connect(f"ws://127.0.0.1:{port}/ws", proxy=None) as socket:
        (tenant := backend.tenant(TENANT)).add("team", ["user"])
        socket.send(json.dumps({"op": "auth", "token": create_token(secret, TENANT, "user")}))
        socket.recv()
        servers, longest = [*map(psutil.Process, pids)], (0.0, 0.0)
        while True:
            started, cpu = monotonic(), cpu_seconds(servers)
            tenant.publish(None, teams=["team"])
            while json.loads(socket.recv())["op"] != "message":
                pass
            longest = max(longest[0], monotonic() - started), max(longest[1], cpu_seconds(servers) - cpu)
            if pipe.poll(PAUSE_SECONDS):
                pipe.recv()
                pipe.send(longest)
                longest = 0, 0
