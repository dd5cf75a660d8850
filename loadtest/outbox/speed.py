"""The `follow` scenario of the `scale` command."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from statistics import median, quantiles
from time import monotonic
from typing import Any

import psutil
import psycopg
import uvloop
from websockets.asyncio.client import ClientConnection

from gateway import Backend
from loadtest.harness.follower_process import FollowerProcess
from loadtest.harness.gateway_process import ROOT, Gateway
from loadtest.harness.local_redis import RedisServer
from loadtest.harness.postgres_server import PostgresServer
from loadtest.measuring.machine import SetupError
from loadtest.measuring.tables import Row, Table
from loadtest.outbox.scene import PATIENCE, log_in, set_up, until

_PER_TRANSACTION = 100
_SMALL_TENANT_USERS = 10
_QUERIES = "--members", "TABLE members", "--grants", "TABLE grants", "--sync-seconds", 100_000

# Each user is in one of 100 groups, all of which are within the group that is granted the team.
_POPULATE = """
    ALTER TABLE memberships DISABLE TRIGGER refresh; ALTER TABLE subgroups DISABLE TRIGGER refresh;
    ALTER TABLE grants DISABLE TRIGGER refresh;
    INSERT INTO memberships SELECT 't' || t, u, 'g' || u % 100
        FROM generate_series(1, {tenants}) t, generate_series(1, {users}) u;
    INSERT INTO subgroups SELECT DISTINCT tenant, group_id, 'staff' FROM memberships;
    INSERT INTO grants SELECT 't' || t, 'staff', 'eng', true FROM generate_series(1, {tenants}) t;
    ANALYZE;
"""
_PUBLISH = """SELECT count(gateway.publish(%s, '{"teams":["eng"],"data":"' || repeat('x', 100) || '"}'))
    FROM generate_series(1, %s)"""


def follow(share: float) -> Iterator[Table]:
    """Measures `gateway follow` on the schema of docs/how-to/postgres.md, with a PostgreSQL that syncs its commits."""
    rate, seconds, samples = 10_000, max(0.1, 30 * share), max(2, round(500 * share))
    users, tenants = max(100, round(1_000_000 * share)), max(2, round(1_000 * share))

    async def measure() -> dict[str, list[Row]]:
        async with _scene(postgres, redis, node, 1, _SMALL_TENANT_USERS) as scene:
            latency = await scene.latency(samples)
            throughput = await scene.throughput(rate, seconds)
        async with _scene(postgres, redis, node, 1, users) as scene:
            refresh = await scene.refresh(samples, users)
        recovery = []
        for count, size in (1, max(users // 10, 1)), (tenants, _SMALL_TENANT_USERS):
            async with _scene(postgres, redis, node, count, size) as scene:
                recovery.append({"tenants": count, "users each": size, **await scene.recovery(count)})
        return {"latency": [latency, refresh], "throughput": [throughput], "recovery": recovery}

    with PostgresServer(fsync=True) as postgres, RedisServer() as redis, Gateway(redis.url) as node:
        found = uvloop.run(measure())
    yield "from just before COMMIT to the frame on a socket", found["latency"]
    yield "through the outbox", found["throughput"]
    yield "after a flush of Redis", found["recovery"]


@asynccontextmanager
async def _scene(
    postgres: PostgresServer, redis: RedisServer, node: Gateway, tenants: int, users: int
) -> AsyncIterator["_Scene"]:
    [schema] = re.findall(r'"schema.sql"\n(.*?)```', (ROOT / "docs/how-to/postgres.md").read_text(), re.DOTALL)
    set_up(url := postgres.create_database(), schema + _POPULATE.format(tenants=tenants, users=users))
    redis.client.flushall()
    with FollowerProcess(url, redis.url, *_QUERIES) as follower:
        async with await psycopg.AsyncConnection.connect(url) as connection:
            scene = _Scene(connection, redis, node, follower)
            await scene.await_syncs(tenants)
            yield scene


@dataclass
class _Scene:
    connection: psycopg.AsyncConnection[Any]
    redis: RedisServer
    node: Gateway
    follower: FollowerProcess

    async def await_syncs(self, count: int) -> None:
        async def are_done() -> bool:
            return (await asyncio.to_thread(self.follower.metric, "syncs_total") or 0) >= count

        await until(are_done, "the tenants to be loaded")

    async def latency(self, samples: int) -> Row:
        return await self._time("a message", samples, lambda _: self.connection.execute(_PUBLISH, ("t1", 1)), "message")

    async def refresh(self, samples: int, users: int) -> Row:
        """A trigger refreshes the user as they are banned and let in again."""
        statements = "INSERT INTO bans VALUES ('t1', 1)", "DELETE FROM bans"
        what = f"a refresh of one user among {users:,}"
        return await self._time(what, samples, lambda number: self.connection.execute(statements[number % 2]), "access")

    async def _time(self, what: str, samples: int, write: Callable[[int], Awaitable[object]], op: str) -> Row:
        times = []
        async with await log_in(self.node, "t1", 1) as socket:
            for number in range(samples + 1):
                await write(number)
                began = monotonic()
                await self.connection.commit()
                await _receive(socket, op)
                times.append(1000 * (monotonic() - began))
                await asyncio.sleep(0.01)
        return {"of": what, "median ms": median(times), "p99 ms": quantiles(times, n=100, method="inclusive")[-1]}

    async def throughput(self, rate: int, seconds: float) -> Row:
        transactions = int(rate * seconds / _PER_TRANSACTION)
        sizes, committed, lags = list[float](), list[float](), list[float]()

        async def write() -> None:
            for number in range(transactions):
                await asyncio.sleep(began + number * _PER_TRANSACTION / rate - monotonic())
                await self.connection.execute(_PUBLISH, ("t1", _PER_TRANSACTION))
                if number % 10 == 0 or number == transactions - 1:
                    cursor = await self.connection.execute("SELECT pg_total_relation_size('gateway.outbox')")
                    sizes.append((await cursor.fetchall())[0][0] / 2**20)
                committed.append(monotonic())
                await self.connection.commit()

        async def read(socket: ClientConnection) -> None:
            for number in range(transactions):
                for _ in range(_PER_TRANSACTION):
                    await socket.recv(decode=False)
                lags.append(1000 * (monotonic() - committed[number]))

        process = psutil.Process(self.follower.process.pid)
        async with await log_in(self.node, "t1", 1) as socket, asyncio.timeout(seconds + PATIENCE):
            began, cpu = monotonic(), sum(process.cpu_times()[:2])
            await asyncio.gather(write(), read(socket))
            took = monotonic() - began
        return {
            "messages/s received": transactions * _PER_TRANSACTION / took,
            "median ms": median(lags),
            "slowest ms": max(lags),
            "follower cores": (sum(process.cpu_times()[:2]) - cpu) / took,
            "table MiB halfway": sizes[len(sizes) // 2],
            "table MiB at the end": sizes[-1],
        }

    async def recovery(self, tenants: int) -> Row:
        """Nothing is queued meanwhile, since that would also put a tenant first."""
        names = [f"t{number}" for number in range(tenants, 0, -50)]
        sockets = [await log_in(self.node, name, 1) for name in names]
        await asyncio.sleep(1.5)  # for the follower to see who has sockets
        async with Backend(self.redis.url) as backend:

            async def have_loaded() -> bool:
                return all([(await backend.tenant(name).status()).last_sync for name in names])

            self.redis.client.flushall()
            began = monotonic()
            await until(have_loaded, "the tenants with sockets")
            with_sockets = monotonic() - began
        await self.await_syncs(2 * tenants)
        for name, socket in zip(names, sockets, strict=True):
            await self.connection.execute(_PUBLISH, (name, 1))
            await self.connection.commit()
            await _receive(socket, "message")
            await socket.close()
        return {"s until those with sockets are loaded": with_sockets, "s until all are served": monotonic() - began}


async def _receive(socket: ClientConnection, op: str) -> None:
    try:
        async with asyncio.timeout(PATIENCE):
            while f'"op":"{op}"' not in await socket.recv(decode=True):
                pass
    except TimeoutError:
        raise SetupError(f"No {op} frame came.") from None
