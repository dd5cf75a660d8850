"""A node and its load, set up once and then measured step by step.

It must run on older checkouts too, so it uses only the public interfaces of `gateway`.
"""

import asyncio
import itertools
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import orjson
import psutil
import redis
import uvloop

from gateway import Backend
from loadtest.cost.callers import Callers
from loadtest.generator import wire
from loadtest.generator.bench import Bench, helper_processes
from loadtest.generator.crowd import Crowd
from loadtest.generator.model import Client, Model, Tenant
from loadtest.generator.servers import Gateway, UnthrottledGateway, load
from loadtest.generator.workloads import WORKLOADS
from loadtest.measuring.machine import Cores
from loadtest.measuring.meter import cpu_seconds

TEAM_SIZE = 5
DATA = wire.filler(200)


@dataclass(frozen=True)
class Options:
    seconds: float
    rate: float | None
    tenants: int
    callers: int
    """In each tenant."""


@dataclass
class Sample:
    """One step. `count` is of calls or deliveries, and `node`, `redis` and `caller` are seconds of CPU."""

    count: int = 0
    seconds: float = 0
    node: float = 0
    redis: float = 0
    commands: float = 0
    caller: float = 0
    p99_ms: float = 0
    bytes_per_socket: float = 0


Steps = Callable[[], Sample]


class Trial(ExitStack):
    """Each public method sets one trial up, on an empty Redis, and returns the function that takes a step."""

    def __init__(self, url: str, cores: Cores, options: Options) -> None:
        super().__init__()
        self._url, self._cores, self._options = url, cores, options
        self._redis: Any = self.enter_context(redis.Redis.from_url(url))
        self._node: list[psutil.Process] = []
        self._last: list[float] = []
        self._teams = [f"t{number}" for number in range(-(-options.callers // TEAM_SIZE))]
        self._tenants = [f"tenant{number}" for number in range(options.tenants)]

    def workload(self, name: str) -> Steps:
        """Counts deliveries, but in `chat` the sends."""
        model, seconds = Model(WORKLOADS[name]), self._options.seconds
        chat = model.workload.chat
        rate = self._options.rate or (1000 if chat else 400)
        load(self._url, model.tenants)
        helpers = self.enter_context(helper_processes())
        bench = self.enter_context(Bench.open(Gateway(model, self._url), self._cores, helpers))
        self._node = [bench.process]
        bench.step(rate if chat else 4 * rate, seconds)  # fills the cache of audiences

        def step() -> Sample:
            with self._measured() as sample:
                done = bench.step(rate, seconds)
            done.faults.require_none()
            sample.count, sample.seconds = max(1, round(rate * seconds)) if chat else done.delivered, seconds
            sample.p99_ms, sample.bytes_per_socket = done.p99_ms, bench.connected.bytes_per_socket
            return sample

        return step

    def send(self) -> Steps:
        ids = itertools.count()
        return self._requests(
            lambda team: {"op": "send", "ref": 1, "id": f"m{next(ids)}", "teams": [team], "data": DATA},
            {b'"ok"': 1, wire.MARK: TEAM_SIZE},
        )

    def typing(self) -> Steps:
        return self._requests(lambda team: {"op": "typing", "team": team}, {b'"typing"': TEAM_SIZE - 1})

    def http(self) -> Steps:
        """Nobody is connected, so that only the way in is measured."""
        server, body = self._serve(), orjson.dumps({"teams": ["t0"], "data": DATA})
        head = (
            f"POST /v1/tenants/%s/messages HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {server.key}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        requests = [(head % tenant).encode() + body for tenant in self._tenants] * self._options.callers

        def step() -> Sample:
            # The node closes idle HTTP connections, so each step has its own.
            with closing(Callers(server.api_port, [([[]], 1)] * len(requests))) as callers, self._measured() as sample:
                sample.count = callers.call_for(self._options.seconds, requests.__getitem__, {b'"cursor"': 1})
            return sample

        return step

    def publish(self) -> Steps:
        """There is no node, so the SDK takes the node's core."""

        async def keep_publishing(name: str, sample: Sample, end: float) -> None:
            tenant = backend.tenant(name)
            while time.monotonic() < end:
                await tenant.publish(DATA, teams=["t0"])
                sample.count += 1

        async def step() -> Sample:
            end, started = time.monotonic() + self._options.seconds, time.process_time()
            with self._measured() as sample:
                names = self._tenants * self._options.callers
                await asyncio.gather(*(keep_publishing(name, sample, end) for name in names))
            sample.caller = time.process_time() - started
            return sample

        self._load()
        psutil.Process().cpu_affinity([self._cores.server])
        runner = self.enter_context(asyncio.Runner(loop_factory=uvloop.new_event_loop))
        backend = Backend(self._url)
        self.callback(lambda: runner.run(backend.__aexit__(None, None, None)))
        runner.run(backend.__aenter__())
        return lambda: runner.run(step())

    def connect(self) -> Steps:
        return self._visits(closes=False)

    def leave(self) -> Steps:
        return self._visits(closes=True)

    def _load(self) -> None:
        members = {team: [f"{team}u{number}" for number in range(TEAM_SIZE)] for team in self._teams}
        grants = {team: [team] for team in members}
        load(self._url, [Tenant(name, members, grants, [], [], {}, True) for name in self._tenants])

    def _serve(self) -> UnthrottledGateway:
        self._load()
        server = UnthrottledGateway(Model(WORKLOADS["tiny"]), self._url)
        self._node = [self.enter_context(server.running(self._cores.server))]
        return server

    def _requests(self, request: Callable[[str], object], effects: dict[bytes, int]) -> Steps:
        server, callers = self._serve(), self._options.callers
        parties = (
            ([server.handshake(Client(tenant, f"{team}u{user}")) for user in range(TEAM_SIZE)], callers - first)
            for tenant in self._tenants
            for team, first in zip(self._teams, itertools.count(0, TEAM_SIZE))
        )
        clients = self.enter_context(closing(Callers(server.port, parties)))

        def frame(party: int) -> bytes:
            return wire.text_frame(orjson.dumps(request(self._teams[party % len(self._teams)])))

        def step() -> Sample:
            with self._measured() as sample:
                sample.count = clients.call_for(self._options.seconds, frame, effects)
            return sample

        return step

    def _visits(self, closes: bool) -> Steps:
        """Users come, and go, in waves of one for each caller. A further socket keeps each tenant open."""
        server = self._serve()
        residents = self.enter_context(closing(Crowd(server.port, ())))
        residents.connect(server.handshake(Client(tenant, "resident")) for tenant in self._tenants)
        places = [*itertools.product(range(self._options.callers), self._tenants)]
        waves = [
            [server.handshake(Client(name, f"t{n // TEAM_SIZE}u{(n + wave) % TEAM_SIZE}")) for n, name in places]
            for wave in range(TEAM_SIZE if self._options.callers == 1 else 1)
        ]

        def come(crowds: list[Crowd]) -> None:
            for crowd, wave in zip(crowds, waves, strict=True):
                crowd.connect(wave)

        def go(crowds: list[Crowd]) -> None:
            for crowd in crowds:
                crowd.leave()

        def step() -> Sample:
            with ExitStack() as stack:
                crowds = [stack.enter_context(closing(Crowd(server.port, ()))) for _ in waves]
                samples = []
                for move in come, go:
                    self._last = self._clocks()
                    with self._measured() as sample:
                        move(crowds)
                        sample.count, sample.seconds = len(waves) * len(places), time.monotonic() - self._last[0]
                        while self._node[0].cpu_percent(0.1) > 10:  # Redis is written to after the socket has closed
                            pass
                    samples.append(sample)
            return samples[closes]

        return step

    def _clocks(self) -> list[float]:
        info = self._redis.info()
        redis_cpu = info["used_cpu_sys"] + info["used_cpu_user"]
        return [time.monotonic(), cpu_seconds(self._node), redis_cpu, info["total_commands_processed"]]

    @contextmanager
    def _measured(self) -> Iterator[Sample]:
        """Costs count from the end of the last step, so that work which a node puts off is not missed."""
        started, before = time.monotonic(), self._last or self._clocks()
        yield (sample := Sample())
        self._last = self._clocks()
        _, sample.node, sample.redis, commands = (now - then for now, then in zip(self._last, before, strict=True))
        sample.seconds, sample.commands = sample.seconds or self._last[0] - started, commands - 1  # which is the INFO


CALLS: dict[str, Callable[[Trial], Steps]] = {
    "send": Trial.send,
    "typing": Trial.typing,
    "publish": Trial.publish,
    "http": Trial.http,
    "connect": Trial.connect,
    "close": Trial.leave,
}
TRIALS = CALLS | {name: partial(Trial.workload, name=name) for name in WORKLOADS}

if __name__ == "__main__":  # takes a step for each line of input
    _name, _url, _cores, _options = orjson.loads(sys.argv[1])
    with Trial(_url, Cores(**_cores), Options(**_options)) as _trial:
        _step = TRIALS[_name](_trial)
        for _ in sys.stdin:
            print(orjson.dumps(_step()).decode(), flush=True)
