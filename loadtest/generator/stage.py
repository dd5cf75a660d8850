"""What every measurement stands on: two cores, a Redis with a workload's tenants, and nodes and sockets on demand."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from gateway import SyncBackend
from loadtest.generator.bench import Bench, helper_processes
from loadtest.generator.crowd import Crowd
from loadtest.generator.model import Model
from loadtest.generator.servers import Gateway, load
from loadtest.generator.workloads import Workload
from loadtest.harness.local_redis import RedisServer
from loadtest.measuring.machine import Cores, claim_machine
from loadtest.measuring.meter import cpu_seconds
from loadtest.measuring.tables import Row


def bench_redis() -> RedisServer:
    # Without a limit on its buffer, an overloaded server falls behind instead of losing its subscription.
    slow_log = "--slowlog-log-slower-than", 2000, "--slowlog-max-len", 1_000_000
    return RedisServer("--client-output-buffer-limit", "pubsub 0 0 0", *slow_log)


@dataclass
class Stage:
    """Whatever it starts is ended with it."""

    model: Model
    cores: Cores
    redis: RedisServer
    stack: ExitStack

    def node(self, *options: object, kind: type[Gateway] = Gateway, on_both_cores: bool = False) -> Gateway:
        node = kind(self.model, self.redis.url, *options)
        self.stack.enter_context(node.running(self.cores.both if on_both_cores else self.cores.server))
        return node

    def crowd(self, node: Gateway, sample: Iterable[int] = ()) -> Crowd:
        return self.stack.enter_context(closing(Crowd(node.port, sample)))

    def bench(self, node: Gateway) -> Bench:
        """Connects all the workload's clients."""
        return Bench(node, self.crowd(node, self.model.sample), self.cores, self.helpers)

    @cached_property
    def helpers(self) -> Executor:
        return self.stack.enter_context(helper_processes())

    @cached_property
    def backend(self) -> SyncBackend:
        return self.stack.enter_context(SyncBackend(self.redis.url))

    def use_both_cores(self) -> None:
        """For this process and those that it starts from now on, which then need not wait for Redis's core."""
        os.sched_setaffinity(0, {self.cores.server, self.cores.generator})

    def cpu(self, *nodes: Gateway) -> NDArray[np.float64]:
        """The CPU seconds so far of each node, and then of Redis."""
        return np.array([*(cpu_seconds([node.process]) for node in nodes), cpu_seconds([self.redis.process])])

    def longest_command_ms(self) -> float:
        """Of Redis, since the last call. Those under 2 ms count as 0."""
        entries = self.redis.client.slowlog_get(-1)
        self.redis.client.slowlog_reset()
        return max((each["duration"] / 1000 for each in entries if b"SLOWLOG" not in each["command"]), default=0.0)

    @contextmanager
    def timed(self, operation: str, rows: list[Row]) -> Iterator[Row]:
        """Appends the row that it yields. CPU times stay true on a busy machine; the others do not."""

        def clocks() -> NDArray[np.float64]:
            return np.array([perf_counter(), sum(os.times()[:4]), *self.cpu()])

        rows.append(row := Row(operation=operation))
        self.longest_command_ms()
        before = clocks()
        yield row
        row.update(zip(("s", "caller CPU s", "Redis CPU s"), (clocks() - before).tolist(), strict=True))
        row["longest command ms"] = self.longest_command_ms()


@contextmanager
def staged(workload: Workload | None = None, seed: int = 1, sockets: int | None = None) -> Iterator[Stage]:
    """`sockets` is the most that one process will hold, if that is not all the workload's."""
    model = Model(workload or Workload(users=1, sockets=1, groups=3, teams=1, sample=0), seed)
    with claim_machine(sockets or len(model.clients)) as cores, bench_redis() as redis, ExitStack() as stack:
        load(redis.url, model.tenants if workload else [])
        yield Stage(model, cores, redis, stack)
