"""A loaded tenant, a node and some sockets, and how one operation on them is timed."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from time import perf_counter, process_time
from typing import Any, NamedTuple

import anyio
import httpx
import numpy as np
import orjson
import psutil
from numpy.typing import NDArray

from gateway import Backend, Client, Tenant, create_token
from loadtest.generator.model import Model
from loadtest.generator.servers import UnthrottledGateway
from loadtest.generator.store import load
from loadtest.generator.workloads import WORKLOADS
from loadtest.harness.local_redis import RedisServer
from loadtest.measuring.costs import percentiles, watched_redis
from loadtest.measuring.meter import cpu_seconds
from loadtest.measuring.tables import Row

DATA = "x" * 200
_USERS_PER_ITEM = 1000
_FEW_CALLS = 3
_OVERTIME = 5
"""How many times as long a slow operation may be repeated, to get those few."""


class Case(NamedTuple):
    name: str
    run: Callable[[], Awaitable[object]]
    prepare: Callable[[], Awaitable[object]] | None = None
    """Comes before each run, untimed."""
    items: int = 1
    through: str = ""
    """The interface, in a part that has several."""
    server: psutil.Process | None = None
    """Whose CPU time counts as the node's, if it is not the scene's node."""


@dataclass(frozen=True)
class Scene:
    redis: RedisServer
    server: UnthrottledGateway
    core: int
    node: psutil.Process
    backend: Backend
    tenant: Tenant
    api: httpx.AsyncClient
    users: list[str]
    """A thousandth of the tenant's users. They hold a socket, and make up the lists in requests."""
    team: str
    """The largest."""
    team_size: int
    group: str

    @property
    def socket_url(self) -> str:
        return f"ws://127.0.0.1:{self.server.port}/ws"

    def token(self, user: str, tenant: str | None = None) -> str:
        return create_token(self.server.secret, tenant or self.tenant.name, user)

    def client(self, user: str) -> Client:
        return Client(self.socket_url, self.token(user))

    def request(self, call: str, body: object = None) -> Callable[[], Awaitable[object]]:
        method, path = call.split()
        url = self.api.base_url.copy_with(path=path) if path in ("/metrics", "/healthz", "/v1/tenants") else path
        content = None if body is None else orjson.dumps(body)

        async def send() -> None:
            (await self.api.request(method, url, content=content)).raise_for_status()

        return send

    async def python(self, *arguments: str) -> None:
        await anyio.run_process([sys.executable, *arguments], env=os.environ | self.server.variables())

    async def command(self, *arguments: str) -> None:
        await self.python("-m", "gateway", *arguments)

    def messages(self, count: int, **fields: object) -> list[dict[str, Any]]:
        """To a team without sockets, so that publishing is timed and not delivery."""
        return [{"teams": ["quiet"], "data": DATA, **fields}] * count


@asynccontextmanager
async def staged(users: int, core: int) -> AsyncIterator[Scene]:
    model = Model(replace(WORKLOADS["standard"], users=users, sockets=1000, team_sockets=10), seed=1)
    [plan] = model.tenants
    team = next(iter(plan.grants))
    async with AsyncExitStack() as stack:
        redis = stack.enter_context(watched_redis())
        await load(redis.url, [plan])
        node = UnthrottledGateway(model, redis.url)
        process = stack.enter_context(node.running(core))
        backend = await stack.enter_async_context(Backend(redis.url))
        api = httpx.AsyncClient(
            base_url=f"http://127.0.0.1:{node.api_port}/v1/tenants/{plan.name}",
            headers={"Authorization": f"Bearer {node.key}"},
            timeout=300,
            trust_env=False,
        )
        scene = Scene(
            redis,
            node,
            core,
            process,
            backend,
            backend.tenant(plan.name),
            await stack.enter_async_context(api),
            sorted(plan.readers(team))[: max(1, users // _USERS_PER_ITEM)],
            team,
            len(plan.readers(team)),
            plan.grants[team][0],
        )
        del model, plan  # or this process's collector would walk them in the middle of a measurement
        await scene.tenant.set_groups("probe", ["probes", scene.group])
        await scene.tenant.grant("probes", ["probed"], write=True)
        for start in range(0, len(scene.users), 100):
            clients = map(scene.client, scene.users[start : start + 100])
            await asyncio.gather(*map(stack.enter_async_context, clients))
        yield scene


async def measure(scene: Scene, case: Case, seconds: float) -> Row:
    """CPU times stay true on a busy machine. Those of commands tick only every 10 ms."""

    def others_cpu() -> NDArray[np.float64]:
        redis = scene.redis.client.info("cpu")
        return np.array([cpu_seconds([case.server or scene.node]), redis["used_cpu_user"] + redis["used_cpu_sys"]])

    def own_cpu() -> float:
        return process_time() + sum(os.times()[2:4])

    times: list[float] = []
    own, others = 0.0, np.zeros(2)
    began = perf_counter()
    while not times or perf_counter() - began < (seconds if len(times) >= _FEW_CALLS else _OVERTIME * seconds):
        if case.prepare:
            await case.prepare()
        others -= others_cpu()
        own -= own_cpu()
        started = perf_counter()
        await case.run()
        times.append(perf_counter() - started)
        own += own_cpu()
        others += others_cpu()
    cpu = zip(("caller", "node", "Redis"), (own, *others.tolist()), strict=True)
    return {
        "operation": case.name,
        **({"through": case.through} if case.through else {}),
        "items": case.items,
        **percentiles(times),
        "items/s": case.items * len(times) / sum(times),
        **{f"{whose} CPU ms": 1000 * total / len(times) for whose, total in cpu},
    }
