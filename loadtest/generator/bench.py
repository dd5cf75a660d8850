"""One running server with its sockets, and one step of load against it."""

import gc
import os
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context

import numpy as np
from numpy.typing import NDArray

from loadtest.generator.check import Faults, check
from loadtest.generator.churn import Churn, Outcome
from loadtest.generator.crowd import LINGER_SECONDS, Crowd
from loadtest.generator.publisher import client_feed, publish
from loadtest.generator.servers import Server
from loadtest.generator.wire import FIRST_NUMBER
from loadtest.measuring.machine import Cores
from loadtest.measuring.meter import Meter, Usage, resident_bytes

MAX_GROWTH = 0.05
MAX_STEAL = 0.03
MAX_STRANGERS = 0.1
BUSY = 0.9


@dataclass(frozen=True)
class Connected:
    connects_per_second: float
    bytes_per_socket: float
    usage: Usage


@dataclass(frozen=True)
class Step:
    messages_per_second: float
    deliveries_per_second: float  # as offered
    delivered: int
    timed: int
    p50_ms: float
    p99_ms: float
    growth: float
    publisher_late_p99_ms: float
    slowest_churn_ms: float
    faults: Faults
    usage: Usage

    def meets(self, budget_ms: float) -> bool:
        return not self.faults and self.growth <= MAX_GROWTH and self.p99_ms <= budget_ms

    @property
    def spoiled(self) -> bool:
        return self.usage.steal > MAX_STEAL or self.usage.strangers > MAX_STRANGERS

    @property
    def generator_limited(self) -> bool:
        return self.usage.generator_busy > BUSY or self.publisher_late_p99_ms > max(10, self.p99_ms / 2)


def backlog_growth(arrivals: NDArray[np.float64], latencies: NDArray[np.float64], seconds: float) -> float:
    """By what share the offered rate exceeds the served one, judging by the trend of latency."""
    # In the first third latency rises while batches grow, and after the step it falls, so neither part counts.
    steady = (arrivals >= seconds / 3) & (arrivals <= seconds)
    if len(np.unique(arrivals[steady])) < 2:
        return 0
    slope = min(0.9, float(np.polyfit(arrivals[steady], latencies[steady], 1)[0]))
    return slope / (1 - slope)


def helper_processes(count: int = 2) -> Executor:
    """They are forked from a server process, because a fork of this one would hold every socket open."""
    (context := get_context("forkserver")).set_forkserver_preload([__name__])
    pool = ProcessPoolExecutor(count, context, initializer=os.sched_setaffinity, initargs=(0, os.sched_getaffinity(0)))
    list(pool.map(time.sleep, [0.05] * count))  # starts them all now, not during a step
    return pool


class Bench:
    def __init__(self, server: Server, crowd: Crowd, cores: Cores, helpers: Executor) -> None:
        self.server, self.model = server, server.model
        self.feed = partial(client_feed, crowd.send) if self.model.workload.chat else server.feed()
        # Only a thread of this process can write to the crowd's sockets.
        self._publisher = ThreadPoolExecutor(1) if self.model.workload.chat else helpers
        self.process, self.crowd, self._cores, self._helpers = server.process, crowd, cores, helpers
        self._next_number = FIRST_NUMBER
        self._churn = Churn.plan(self.model, server) if self.model.workload.churns else None
        self.connected = self._connect()

    @classmethod
    @contextmanager
    def open(
        cls, server: Server, cores: Cores, helpers: Executor, sample: Iterable[int] | None = None
    ) -> Iterator["Bench"]:
        sample = server.model.sample if sample is None else sample
        with server.running(cores.server), closing(Crowd(server.port, sample)) as crowd:
            yield cls(server, crowd, cores, helpers)

    def _connect(self) -> Connected:
        handshakes = [self.server.handshake(client) for client in self.model.clients]
        first = len(handshakes) // 50  # these are not measured, as they include the server's one-time setup
        self.crowd.connect(handshakes[:first])
        before, meter = resident_bytes(self.process), Meter(self.process, self._cores)
        with _no_collections():
            self.crowd.connect(handshakes[first:])
        usage, sockets = meter.read(), len(handshakes) - first
        time.sleep(0.2)
        return Connected(sockets / usage.seconds, (resident_bytes(self.process) - before) / sockets, usage)

    def step(self, rate: float, seconds: float, linger: float = LINGER_SECONDS) -> Step:
        """Offers `rate` messages a second, waits for the last of them, and checks who received what."""
        model, crowd, first = self.model, self.crowd, self._next_number
        drawn = model.draw(max(1, round(rate * seconds)))
        self._next_number += len(drawn)
        owed, meter = int(model.counts_owed(drawn).sum()), Meter(self.process, self._cores)
        with _no_collections():
            job = self._publisher.submit(
                publish, self.feed, model.targets, drawn, first, model.workload.data_bytes, rate
            )
            while not crowd.received and not job.done():
                crowd.pump()
            meter.restart()
            churn = self._helpers.submit(self._churn.run, seconds, first) if self._churn else None
            while not job.done():
                crowd.pump()
            usage, published = meter.read(), job.result()
            crowd.drain(owed, linger)
            delivered = crowd.received
            checked = check(model, drawn, first, *crowd.take())
        churned = churn.result() if churn else Outcome()
        checked.faults.dropped = crowd.dropped + churned.refused
        arrivals = checked.arrivals - published.start
        latencies = arrivals - checked.messages / rate
        p50, p99 = np.percentile(latencies, [50, 99]) if len(latencies) else (np.nan, np.nan)
        return Step(
            messages_per_second=rate,
            deliveries_per_second=owed * rate / len(drawn),
            delivered=delivered,
            timed=len(latencies),
            p50_ms=float(p50 * 1000),
            p99_ms=float(p99 * 1000),
            growth=backlog_growth(arrivals, latencies, seconds),
            publisher_late_p99_ms=published.lateness_p99 * 1000,
            slowest_churn_ms=churned.slowest_seconds * 1000,
            faults=checked.faults,
            usage=usage,
        )


@contextmanager
def _no_collections() -> Iterator[None]:
    """A collection in the receivers would pass for the server's latency."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
