"""A tenant's backend: one call after another, so that their order in Redis is known."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import product
from random import Random
from time import monotonic
from typing import Any

import tenacity

from gateway import Backend, Stale, Unavailable
from loadtest.chaos.history import Access, Edge, History, Kind, Loss, Message, Step

USERS = [f"u{number}" for number in range(16)]
GROUPS = [f"g{number}" for number in range(5)]
TEAMS = [f"t{number}" for number in range(5)]
EDGES = [
    *(Edge("join", *pair) for pair in product(GROUPS, USERS)),
    *(Edge("grant", *pair) for pair in product(GROUPS, TEAMS)),
]
DENSITY = 0.3
MEAN_PAUSE = 0.008

# Redis loses only a tail of its writes, so the last step that it remembers shows what survived. Repeating it is safe.
WITNESS = """
local last, server = unpack(redis.call('HMGET', KEYS[1], 'last', 'server'))
if tonumber(last or 0) < tonumber(ARGV[1]) then
  local here = string.match(redis.call('INFO', 'server'), 'run_id:(%x+)')
  redis.call('HSET', KEYS[1], 'last', ARGV[1], 'server', here, 'before', last or 0, 'same', server == here and 1 or 0)
end
return redis.call('HMGET', KEYS[1], 'before', 'same')
"""

until_done = tenacity.retry(retry=tenacity.retry_if_exception_type(Unavailable), wait=tenacity.wait_fixed(0.05))


class Writer:
    def __init__(self, backend: Backend, history: History, random: Random, log_messages: int | None) -> None:
        self.history = history
        self.tenant = backend.tenant(history.tenant)
        self.stopping = False
        self._store = backend.store
        self._random = random
        self._log_messages = log_messages
        self._access = Access()
        self._with_witness: dict[int, Access] = {0: Access()}
        """The access that a Redis can have, by the last step that it remembers."""

    @property
    def step(self) -> int:
        return len(self.history.steps) - 1

    @property
    def in_doubt(self) -> bool:
        return any(loss.trusted > self.step for loss in self.history.losses)

    async def run(self) -> None:
        random = self._random
        while not self.stopping or self.in_doubt:
            await asyncio.sleep(random.uniform(0, 2 * MEAN_PAUSE) if random.random() < 0.7 else 0)
            if not self._access.sure:
                await self._load()
            elif unsure := sorted(self._access.possible - self._access.sure):
                await self._change({edge: random.random() < DENSITY for edge in unsure})
            elif self.in_doubt and random.random() < 0.02:
                await self._trust()
            elif random.random() < 0.2:
                await self._change({edge: random.random() < DENSITY for edge in random.sample(EDGES, 2)})
            else:
                kind: Kind = random.choice(("durable", "durable", "live", "raw"))
                count = 1 if kind == "raw" else random.choice((1, 1, 1, 5))
                await self.publish(kind, [self._draw_targets() for _ in range(count)])

    async def publish(self, kind: Kind, targets: list[dict[str, Any]]) -> None:
        log = self.history.messages
        batch = [
            Message(number, self.step + 1, kind, some, {"tenant": self.history.tenant, "number": number})
            for number, some in enumerate(targets, len(log))
        ]
        log += batch

        async def send() -> None:
            with suppress(Unavailable, Stale):
                if kind == "raw":
                    link, body = await self._store.link(self.tenant.name), {**targets[0], "data": batch[0].data}
                    await link.call("SPUBLISH", f"messages:{{{self.tenant.name}}}", json.dumps(body))
                else:
                    durable = kind == "durable"
                    await self.tenant.publish_many({**m.targets, "data": m.data, "durable": durable} for m in batch)
                for message in batch:
                    message.acknowledged = True

        await self._take_step(send, {})

    def _draw_targets(self) -> dict[str, Any]:
        random = self._random
        targets: dict[str, Any] = {"teams": random.sample(TEAMS, random.choice((0, 1, 1, 1, 1, 2, 3)))}
        if not targets["teams"] or random.random() < 0.1:
            targets |= {"all": True} if random.random() < 0.3 else {"users": random.sample(USERS, 3)}
        if random.random() < 0.1:
            targets["exclude"] = random.sample(USERS, 3)
        return targets

    async def _load(self) -> None:
        """In a new order each time, so that after a flush the users get each other's indexes."""
        await self._change(dict.fromkeys(self._random.sample(EDGES, int(DENSITY * len(EDGES))), True))
        await self._take_step(partial(until_done(self.tenant.set_retention), messages=self._log_messages), {})

    async def _change(self, changes: Mapping[Edge, bool]) -> None:
        calls = [
            {"op": "join" if present else "leave", "group": group, "users": [name]}
            if op == "join"
            else {"op": "grant" if present else "revoke", "group": group, "teams": [name]}
            for (op, group, name), present in changes.items()
        ]

        @until_done
        async def apply() -> None:
            await self.tenant.apply(calls)

        await self._take_step(apply, changes)

    async def _trust(self) -> None:
        losses = [*self.history.losses]
        await self._take_step(until_done(self.tenant.trust), {})
        if losses == self.history.losses:
            for loss in losses:
                loss.trusted = min(loss.trusted, self.step)

    async def _take_step(self, call: Callable[[], Awaitable[object]], changes: Mapping[Edge, bool]) -> None:
        steps, previous = self.history.steps, self.step

        def perhaps_applied(witness: int) -> Access:
            access = self._with_witness[witness]
            self._with_witness[witness] = access.either(access.after(changes))
            return self._with_witness[witness]

        steps.append(Step(monotonic(), perhaps_applied(previous)))
        await call()
        self._access = self._access.after(changes)
        survived, same_server = await self._witness()
        if previous and not (survived == previous and same_server):
            self.history.losses.append(Loss(survived, self.step))
            self._access = perhaps_applied(survived)
            for step in steps[-2:]:
                step.access = step.access.either(self._access)
        self._with_witness[self.step] = self._access

    @until_done
    async def _witness(self) -> tuple[int, bool]:
        async def attempt() -> tuple[int, bool]:
            link = await self._store.link(self.tenant.name)
            before, same = await link.call("EVAL", WITNESS, 1, f"witness:{{{self.tenant.name}}}", self.step)
            return int(before), same == b"1"

        return await self._store.persist(attempt)
