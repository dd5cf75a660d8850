"""One server's turn at one workload: from a fresh start to its capacity."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field

from loadtest.capacity.search import PRECISION, bracket, next_rate
from loadtest.generator.bench import Bench, Connected, Step
from loadtest.generator.model import Model
from loadtest.generator.servers import SERVERS
from loadtest.measuring.machine import Cores

MAX_STEPS = 20
FIRST_STRIDE = 1.2
LEAST_DELIVERIES = 2_000  # per second; a server that misses a budget even here has no capacity within it


@dataclass
class Round:
    workload: str
    server: str
    budgets_ms: tuple[int, ...]  # none when the rate was fixed
    connected: Connected | None = None
    steps: list[Step] = field(default_factory=list)
    spoiled: list[Step] = field(default_factory=list)

    def capacity(self, budget_ms: int) -> Step | None:
        return bracket(self.steps, budget_ms)[0]

    def generator_limited(self, budget_ms: int) -> bool:
        """Whether the generator, not the server, may be why the next rate up failed."""
        failed = bracket(self.steps, budget_ms)[1]
        return failed is None or failed.generator_limited


@dataclass(frozen=True)
class Runner:
    name: str
    model: Model
    redis_url: str
    cores: Cores
    helpers: Executor
    seconds: float
    repeats: int  # of a spoiled step
    on_step: Callable[[Round, Step], None]

    def run(self, server: str, previous: Round | None) -> Round:
        workload = self.model.workload
        result = Round(self.name, server, () if workload.rate else workload.budgets_ms)
        while self._next_rate(result, previous):
            with Bench.open(SERVERS[server](self.model, self.redis_url), self.cores, self.helpers) as bench:
                result.connected = result.connected or bench.connected
                # Once through the targets fills caches and starts compilers.
                warm_up = bench.step(min(len(self.model.targets), self._guess(server, 1000) / 2), seconds=1)
                if warm_up.faults:
                    result.steps.append(warm_up)
                    break
                while rate := self._next_rate(result, previous):
                    if self._step(bench, rate, result).faults:
                        break  # a fresh server keeps this step's late messages out of the next
        return result

    def _step(self, bench: Bench, rate: float, result: Round) -> Step:
        for repeats_left in range(self.repeats, -1, -1):
            step = bench.step(rate, self.seconds)
            self.on_step(result, step)
            if not step.spoiled or step.faults or not repeats_left:
                break
            result.spoiled.append(step)
        result.steps.append(step)
        return step

    def _next_rate(self, result: Round, previous: Round | None) -> float | None:
        if not result.budgets_ms:
            return None if result.steps else self.model.workload.rate
        if len(result.steps) == MAX_STEPS:
            return None
        floor = max(1, LEAST_DELIVERIES / max(self.model.mean_recipients, 10))
        guesses = {budget_ms: self._guess(result.server, budget_ms) for budget_ms in result.budgets_ms}
        if previous:
            found = {budget_ms: previous.capacity(budget_ms) for budget_ms in guesses}
            guesses = {budget_ms: step.messages_per_second if step else floor for budget_ms, step in found.items()}
        stride = PRECISION if previous and previous.workload == self.name else FIRST_STRIDE
        return next_rate(result.steps, guesses, stride, floor)

    def _guess(self, name: str, budget_ms: int) -> float:
        server, workload = SERVERS[name], self.model.workload
        nearest = min(server.guessed_deliveries, key=lambda known: abs(known - budget_ms))
        deliveries = min(server.guessed_deliveries[nearest], 3e9 / workload.data_bytes)
        messages = server.guessed_messages if workload.cache and not workload.durable else 15_000
        messages = 3_000 if workload.chat else messages
        return min(messages, deliveries / self.model.mean_recipients)
