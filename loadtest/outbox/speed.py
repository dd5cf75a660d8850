"""The `follow` scenario of the `scale` command."""

import asyncio
import json
import re
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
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
from loadtest.harness.pgbouncer import pgbouncer
from loadtest.harness.postgres_server import PG_CTL, PostgresServer
from loadtest.measuring.machine import SetupError, program, require
from loadtest.measuring.meter import cpu_seconds
from loadtest.measuring.tables import Row, Table
from loadtest.outbox.scene import PATIENCE, log_in, set_up, until

_PER_TRANSACTION = 100
_SMALL_TENANT_USERS = 10
_WRITERS = 32
_SECONDS_TO_SLOWEST_POLL = 5.1
_QUERIES = "--members", "TABLE members", "--grants", "TABLE grants", "--sync-seconds", 100_000

# Each user is in one of 100 groups, all of which are within the group that is granted the team.
_POPULATE = """
    ALTER TABLE memberships DISABLE TRIGGER refresh; ALTER TABLE subgroups DISABLE TRIGGER refresh;
    ALTER TABLE grants DISABLE TRIGGER refresh;
    INSERT INTO memberships SELECT 't' || t, u, 'g' || u % 100
        FROM generate_series(1, {tenants}) t, generate_series(1, {users}) u;
    INSERT INTO subgroups SELECT DISTINCT tenant, group_id, 'staff' FROM memberships;
    INSERT INTO grants SELECT 't' || t, 'staff', 'eng', true FROM generate_series(1, {tenants}) t;
    CREATE TABLE plain (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, tenant text, body text);
    ANALYZE;
"""
_MESSAGE = f"""'{{"teams":["eng"],"data":"{"x" * 100}"}}'"""
_PUBLISH = f"SELECT count(gateway.publish(%s, {_MESSAGE})) FROM generate_series(1, %s)"


def follow(share: float) -> Iterator[Table]:
    """Measures `gateway follow` on the schema of docs/how-to/postgres.md, with a PostgreSQL that syncs its commits.

    It times commits, refreshes and reloads, directly and through PgBouncer. For the rate of commits, pgbench's 32
    connections each commit one statement at a time, with the flush set by commit_delay. Three rounds of a plain INSERT
    alternate with three of gateway.publish, and the medians are compared. Idle CPU is that of the follower,
    PostgreSQL's backends and the pooler over a minute.
    """
    seconds, samples = max(0.1, 20 * share), max(2, round(500 * share))
    users, tenants = max(100, round(1_000_000 * share)), max(2, round(1_000 * share))
    tables: defaultdict[str, list[Row]] = defaultdict(list)

    async def measure() -> None:
        for route in "direct", "PgBouncer":
            async with _scene(postgres, redis, node, 1, _SMALL_TENANT_USERS, route != "direct") as scene:
                for title, row in {
                    "from just before COMMIT to the frame on a socket": await scene.latency(samples),
                    "when all is quiet": await scene.quiet(share),
                    "in transactions of 100": await scene.throughput(10_000, seconds),
                    "in one transaction": await scene.large_calls(share),
                }.items():
                    tables[title].append({"route": route, **row})
                for flush_ms in 2, 8:
                    tables["32 writers of one message"].append({"route": route, **await scene.commits(share, flush_ms)})
        async with _scene(postgres, redis, node, 1, users) as scene:
            tables["a refresh of one user"].append({"users": users, **await scene.refresh(samples)})
        for count, size in (1, max(users // 10, 1)), (tenants, _SMALL_TENANT_USERS):
            async with _scene(postgres, redis, node, count, size) as scene:
                row = await scene.recovery(count)
                tables["after a flush of Redis"].append({"tenants": count, "users each": size, **row})

    program("pgbouncer", "Install it, and put it on the PATH.")
    with PostgresServer(fsync=True) as postgres, RedisServer() as redis, Gateway(redis.url) as node:
        uvloop.run(measure())
    yield from tables.items()


@asynccontextmanager
async def _scene(
    postgres: PostgresServer, redis: RedisServer, node: Gateway, tenants: int, users: int, is_pooled: bool = False
) -> AsyncIterator["_Scene"]:
    [schema] = re.findall(r'"schema.sql"\n(.*?)```', (ROOT / "docs/how-to/postgres.md").read_text(), re.DOTALL)
    set_up(url := postgres.create_database(), schema + _POPULATE.format(tenants=tenants, users=users))
    redis.client.flushall()
    with (
        pgbouncer(url, pool_size=_WRITERS + 12) if is_pooled else nullcontext(url) as url,
        FollowerProcess(url, redis.url, *_QUERIES) as follower,
    ):
        async with await psycopg.AsyncConnection.connect(url, prepare_threshold=None) as connection:
            scene = _Scene(url, connection, postgres, redis, node, follower)
            await scene.await_syncs(tenants)
            yield scene


@dataclass
class _Scene:
    url: str
    connection: psycopg.AsyncConnection[Any]
    postgres: PostgresServer
    redis: RedisServer
    node: Gateway
    follower: FollowerProcess

    async def await_syncs(self, count: int) -> None:
        async def are_done() -> bool:
            return (await asyncio.to_thread(self.follower.metric, "syncs_total") or 0) >= count

        await until(are_done, "the tenants to be loaded")

    async def latency(self, samples: int) -> Row:
        return _percentiles(await self._time([0.01] * samples, self._publish_one, "message"))

    async def refresh(self, samples: int) -> Row:
        """A trigger refreshes the user as they are banned and let in again."""
        statements = "INSERT INTO bans VALUES ('t1', 1)", "DELETE FROM bans"
        times = await self._time([0.01] * samples, lambda n: self.connection.execute(statements[n % 2]), "access")
        return _percentiles(times)

    async def quiet(self, share: float) -> Row:
        """A quiet minute and a commit. Then more, each as soon as the follower polls at its slowest again."""
        await asyncio.sleep(_SECONDS_TO_SLOWEST_POLL * share)
        processes, began = await self._processes(), monotonic()
        cpu = cpu_seconds(processes)
        await asyncio.sleep(60 * share)
        busy = (cpu_seconds(processes) - cpu) / (monotonic() - began)
        pauses = [0, *((_SECONDS_TO_SLOWEST_POLL + step / 100) * share for step in range(10))]
        times = await self._time(pauses, self._publish_one, "message")
        return {"% of a core": 100 * busy, "first ms": times[0], "median ms": median(times), "slowest ms": max(times)}

    async def large_calls(self, share: float) -> Row:
        """Each from its call until the follower has taken the last row out."""
        row: Row = {}
        for count in 10_000, 100_000:
            times = [await self._drain(_PUBLISH, "t1", max(1, round(count * share))) for _ in range(3)]
            row[f"{count:,} messages, s"] = median(times)

        def changes(group: str) -> list[dict[str, object]]:
            users = range(1000, 1000 + max(1, round(5000 * share)))
            return [{"op": "set_groups", "user": user, "groups": [group]} for user in users]

        by_sql, by_sdk = [], []
        async with Backend(self.redis.url) as backend:
            for _ in range(5):
                by_sql.append(await self._drain("SELECT gateway.apply('t1', %s)", json.dumps(changes("g1"))))
                began = monotonic()
                await backend.tenant("t1").apply(changes("g2"))
                by_sdk.append(monotonic() - began)
        return row | {"5,000 changes, s": median(by_sql), "by the SDK, s": median(by_sdk)}

    async def commits(self, share: float, flush_ms: int) -> Row:
        """Rounds of a plain INSERT take turns with rounds of `gateway.publish`, which the follower carries over."""
        plain, calls = [], []
        length = f"--time={round(2 * share)}" if share >= 0.5 else "--transactions=1"
        self._configure(f"SET commit_delay = {1000 * flush_ms}", "SET commit_siblings = 0")
        for _ in range(max(1, round(3 * share))):
            plain.append(await self._pgbench(f"INSERT INTO plain (tenant, body) VALUES ('t1', {_MESSAGE})", length))
            calls.append(await self._pgbench(f"SELECT gateway.publish('t1', {_MESSAGE})", length))
            await self._drain(_PUBLISH, "t1", 1)
        self._configure("RESET ALL")
        rates = {"INSERT commits/s": median(plain), "publish commits/s": median(calls)}
        return {"flush ms": flush_ms, **rates, "ratio": median(calls) / median(plain)}

    def _configure(self, *settings: str) -> None:
        with psycopg.connect(self.postgres.url, autocommit=True) as admin:
            for setting in settings:
                admin.execute(f"ALTER SYSTEM {setting}")
            admin.execute("SELECT pg_reload_conf()")

    async def _pgbench(self, statement: str, length: str) -> float:
        """Commits a second."""
        pgbench = program("pgbench", "It comes with PostgreSQL's server.", Path(PG_CTL).parent)
        with tempfile.NamedTemporaryFile("w", buffering=1) as script:
            print(statement, file=script)
            options = "--no-vacuum", f"--client={_WRITERS}", length, f"--file={script.name}", self.url
            process = await asyncio.create_subprocess_exec(pgbench, *options, stdout=asyncio.subprocess.PIPE)
            report, _ = await process.communicate()
        require(process.returncode == 0, "pgbench failed.")
        return float(re.findall(rb"tps = ([\d.]+)", report)[-1])

    async def _drain(self, statement: str, *values: object) -> float:
        """The seconds until what the statement queues has left the outbox."""
        began = monotonic()
        await self.connection.execute(statement, values)
        [(last,)] = await self._query("SELECT currval('gateway.outbox_id_seq')")

        async def is_done() -> bool:
            row = f"SELECT 1 FROM gateway.outbox WHERE tenant = 't1' AND id = {last}"
            await self.connection.execute("SET LOCAL enable_seqscan = off")
            return not await self._query(row)

        await until(is_done, "the outbox to be empty", pause=0.005)
        return monotonic() - began

    async def _query(self, query: str) -> list[Any]:
        rows = await (await self.connection.execute(query)).fetchall()
        await self.connection.commit()
        return rows

    async def _processes(self) -> list[psutil.Process]:
        """The follower, any pooler, and PostgreSQL's processes for this database."""
        backends = await self._query("SELECT pid FROM pg_stat_activity WHERE datname = current_database()")
        poolers = [child for child in psutil.Process().children() if child.name() == "pgbouncer"]
        return [psutil.Process(self.follower.process.pid), *poolers, *(psutil.Process(pid) for (pid,) in backends)]

    async def _publish_one(self, _: int) -> None:
        await self.connection.execute(_PUBLISH, ("t1", 1))

    async def _time(self, pauses: list[float], write: Callable[[int], Awaitable[object]], op: str) -> list[float]:
        """The milliseconds from each commit to its frame. A pause runs from the commit before."""
        times, began = [], monotonic()
        async with await log_in(self.node, "t1", 1) as socket:
            for number, pause in enumerate(pauses):
                await asyncio.sleep(began + pause - monotonic())
                await write(number)
                began = monotonic()
                await self.connection.commit()
                await _receive(socket, op)
                times.append(1000 * (monotonic() - began))
        return times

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


def _percentiles(times: list[float]) -> Row:
    return {"median ms": median(times), "p99 ms": quantiles(times, n=100, method="inclusive")[-1]}


async def _receive(socket: ClientConnection, op: str) -> None:
    try:
        async with asyncio.timeout(PATIENCE):
            while f'"op":"{op}"' not in await socket.recv(decode=True):
                pass
    except TimeoutError:
        raise SetupError(f"No {op} frame came.") from None
