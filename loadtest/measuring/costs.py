"""What an operation costs this process, its children and Redis."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter

import numpy as np

from loadtest.harness.local_redis import RedisServer
from loadtest.measuring.tables import Row


def watched_redis() -> RedisServer:
    return RedisServer("--slowlog-log-slower-than", 2000, "--slowlog-max-len", 1_000_000)


@contextmanager
def costs(redis: RedisServer, operation: str, rows: list[Row]) -> Iterator[Row]:
    """Appends the row that it yields. CPU times stay true on a busy machine; the others do not."""

    def clocks() -> tuple[float, float, float]:
        cpu = redis.client.info("cpu")
        return perf_counter(), sum(os.times()[:4]), cpu["used_cpu_user"] + cpu["used_cpu_sys"]

    rows.append(row := dict[str, str | float | None](operation=operation))
    redis.client.slowlog_reset()
    before = clocks()
    yield row
    row.update(zip(("s", "client CPU s", "Redis CPU s"), map(float.__sub__, clocks(), before), strict=True))
    slow = slow_commands(redis)
    row["longest command, ms"] = max(slow, default=None)
    row["commands over 50 ms"] = sum(duration > 50 for duration in slow)


def slow_commands(redis: RedisServer) -> list[float]:
    """The durations, in ms, of those that were logged since the last call."""
    entries = redis.client.slowlog_get(-1)
    redis.client.slowlog_reset()
    return [entry["duration"] / 1000 for entry in entries if not entry["command"].startswith(b"SLOWLOG")]


def percentiles(seconds: Sequence[float]) -> Row:
    p50, p99 = np.percentile(seconds, [50, 99]).tolist()
    return {"p50 ms": 1000 * p50, "p99 ms": 1000 * p99}
