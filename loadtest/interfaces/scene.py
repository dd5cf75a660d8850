"""A loaded tenant, a node and some sockets, and how one operation on them is timed."""

import asyncio
import json
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from time import perf_counter, process_time
from typing import Any, NamedTuple

import anyio
import httpx
import numpy as np
import orjson
import psutil
import psycopg

from gateway import Backend, Client, create_token
from loadtest.generator.connections import UNFILTERED, Filter
from loadtest.generator.servers import UnthrottledGateway
from loadtest.generator.stage import Stage
from loadtest.harness.follower_process import FollowerProcess
from loadtest.harness.postgres_server import PostgresServer
from loadtest.interfaces.tabs import Login
from loadtest.measuring.meter import cpu_seconds
from loadtest.measuring.tables import Row, percentiles
from loadtest.outbox.scene import set_up
from loadtest.outbox.writers import Connection

Action = Callable[[], Awaitable[object]]

DATA = "x" * 200
_USERS_PER_ITEM = 1000
_FEW_CALLS = 3
_OVERTIME = 5
"""An operation too slow for `_FEW_CALLS` in the given time gets up to this many times as long."""


class Case(NamedTuple):
    name: str
    run: Action
    prepare: Action | None = None
    """Comes before each run, untimed."""
    items: int = 1
    through: str = ""
    """The interface, in a part that has several."""
    server: psutil.Process | None = None
    """Whose CPU time counts as the node's, if it is not the scene's node."""


class Call(NamedTuple):
    """One call of a backend in the words of each interface that has it. It becomes a `Case` for each."""

    name: str
    sdk: Callable[[Any], Any]
    """Takes a `Tenant` or a `SyncTenant`."""
    http: tuple[str, object] | None = None
    """The method with the path below the tenant, and the body."""
    cli: tuple[str, Sequence[str]] | None = None
    """The command, and the arguments that follow the tenant."""
    sql: tuple[str, object] | None = None
    """The function, and what follows the tenant. A tuple is several arguments, and a list or dict is JSON."""
    until: Action | None = None
    """Waits for the call's effect."""
    prepare: Action | None = None
    items: int = 1


def in_turn(*actions: Action | None) -> Action:
    async def run() -> None:
        for action in filter(None, actions):
            await action()

    return run


class Scene(AsyncExitStack):
    def __init__(self, stage: Stage) -> None:
        super().__init__()
        [plan] = stage.model.tenants
        self.stage, self.node = stage, stage.node(kind=UnthrottledGateway)
        self.backend = Backend(stage.redis.url)
        self.tenant = self.backend.tenant(plan.name)
        self.team = next(iter(plan.grants))
        """The largest."""
        self.team_size, self.group = len(readers := plan.readers(self.team)), plan.grants[self.team][0]
        self.users = sorted(readers)[: stage.model.workload.users // _USERS_PER_ITEM]
        """A thousandth of the tenant's users. They hold a socket, and make up the lists in requests."""
        self.socket_url = f"ws://127.0.0.1:{self.node.port}/ws"
        self._api = httpx.AsyncClient(
            base_url=f"http://127.0.0.1:{self.node.api_port}/v1/tenants/{plan.name}",
            headers={"Authorization": f"Bearer {UnthrottledGateway.key}"},
            timeout=300,
            trust_env=False,
        )
        self._postgres: PostgresServer | None = None
        self._database: Connection | None = None

    async def open(self) -> None:
        """The user `probe` reads `team`, and may write to `probed`."""
        await self.enter_async_context(self.backend)
        await self.enter_async_context(self._api)
        await self.tenant.set_groups("probe", ["probes", self.group])
        await self.tenant.grant("probes", ["probed"], write=True)
        for start in range(0, len(self.users), 100):
            await asyncio.gather(*(self.enter_async_context(self.client(u)) for u in self.users[start : start + 100]))

    def login(self, user: str = "probe", filter: Filter = UNFILTERED, tenant: str | None = None) -> Login:
        return Login(self.node.port, create_token(self.node.secret, tenant or self.tenant.name, user), filter)

    def client(self, user: str) -> Client:
        return Client(self.socket_url, self.login(user).token)

    def request(self, call: str, body: object = None) -> Action:
        method, path = call.split()
        url = self._api.base_url.copy_with(path=path) if path in ("/metrics", "/healthz", "/v1/tenants") else path
        content = None if body is None else orjson.dumps(body)

        async def send() -> None:
            (await self._api.request(method, url, content=content)).raise_for_status()

        return send

    async def python(self, *arguments: str) -> None:
        await anyio.run_process([sys.executable, *arguments], env=os.environ | self.node.variables())

    async def command(self, *arguments: str) -> None:
        await self.python("-m", "gateway", *arguments)

    def messages(self, count: int) -> list[dict[str, Any]]:
        """To a team without sockets, so that publishing is timed and not delivery."""
        return [{"teams": ["quiet"], "data": DATA}] * count

    @asynccontextmanager
    async def followed(self, schema: str = "", *options: str) -> AsyncIterator[Connection]:
        """A new database with its follower. Each statement commits."""
        self._postgres = self._postgres or self.enter_context(PostgresServer())
        set_up(url := self._postgres.create_database(), schema)
        with FollowerProcess(url, self.stage.redis.url, *options):
            async with await psycopg.AsyncConnection.connect(url, autocommit=True) as database:
                yield database

    async def cases(self, call: Call) -> list[Case]:
        async def blocking() -> None:
            call.sdk(blocking_tenant)

        tenant, blocking_tenant = self.tenant.name, self.stage.backend.tenant(self.tenant.name)
        ways: dict[str, Action] = {"sdk": lambda: call.sdk(self.tenant), "sync": blocking}
        if call.http:
            ways["http"] = self.request(*call.http)
        if call.cli:
            ways["cli"] = partial(self.command, *call.cli[0].split(), tenant, *call.cli[1])
        if call.sql:
            self._database = self._database or await self.enter_async_context(self.followed())
            function, given = call.sql
            values = [tenant, *(given if isinstance(given, tuple) else [given])]
            values = [json.dumps(value) if isinstance(value, list | dict) else value for value in values]
            statement = f"SELECT gateway.{function}({', '.join(['%s'] * len(values))})"
            ways["sql"] = partial(self._database.execute, statement, values)
        return [Case(call.name, in_turn(run, call.until), call.prepare, call.items, way) for way, run in ways.items()]

    async def measure(self, case: Case, seconds: float) -> Row:
        """CPU times stay true on a busy machine. Those of commands tick only every 10 ms."""

        def clocks() -> np.ndarray:
            servers = [cpu_seconds([each]) for each in (case.server or self.node.process, self.stage.redis.process)]
            return np.array([perf_counter(), process_time() + sum(os.times()[2:4]), *servers])

        runs, began = list[np.ndarray](), perf_counter()
        while not runs or perf_counter() - began < (seconds if len(runs) >= _FEW_CALLS else _OVERTIME * seconds):
            await in_turn(case.prepare)()
            before = clocks()
            await case.run()
            runs.append(clocks() - before)
        mean, *cpu = np.mean(runs, axis=0).tolist()
        return {
            "operation": case.name,
            "through": case.through,
            "items": case.items,
            **percentiles([run[0] for run in runs]),
            "items/s": case.items / mean,
            **{f"{whose} CPU ms": 1000 * each for whose, each in zip(("caller", "node", "Redis"), cpu, strict=True)},
        }
