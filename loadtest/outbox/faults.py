"""The `follow-faults` command."""

import asyncio
import json
import math
import signal
import sys
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import ExitStack
from random import Random
from time import monotonic
from typing import Any

import psycopg
import uvloop
from websockets.asyncio.client import ClientConnection

from gateway import Backend, PostgresQueries
from loadtest.harness.follower_process import FollowerProcess
from loadtest.harness.gateway_process import Gateway
from loadtest.harness.local_redis import RedisServer
from loadtest.harness.pgbouncer import pgbouncer
from loadtest.harness.postgres_server import PostgresServer
from loadtest.measuring.tables import print_table
from loadtest.outbox import writers
from loadtest.outbox.history import Arrival, History, Publish, Transaction
from loadtest.outbox.scene import log_in, set_up, until
from loadtest.outbox.writers import GROUPS, OBSERVER, QUERIES, TEAMS, USERS

FAULTS = "kill_leader", "freeze_leader", "crash_postgres", "restart_redis", "roll_back_redis", "flush_redis"
_WRITERS = 4
_LEADER_SECONDS = 0.5


def follow_faults(*, faults: int = 60, seed: int = 1, pooler: bool = False) -> None:
    """Kill followers, Redis and PostgreSQL under concurrent transactions, and check what every user received.

    Four writers change access, publish and roll back. Each delivery is judged by the follower's promises, from the
    writers' own clock. A loss, a repeat or early access is excused only around a fault of Redis that gave that user a
    reset.

    Parameters
    ----------
    seed
        Fixes the faults and the transactions, though not how they interleave.
    pooler
        Puts PgBouncer, in transaction mode, before the database.
    """
    counts, violations = uvloop.run(run(faults, seed, pooler))
    print_table("Checked", [{**counts, "violations": len(violations)}])
    if violations:
        sys.exit("\n".join(violations[:20]))


async def run(faults: int, seed: int, pooler: bool = False) -> tuple[Counter[str], list[str]]:
    with ExitStack() as stack:
        scene = _Scene(stack, pooler)
        await scene.play(faults, seed)
        violations = [f"{tenant} has drifted: {drift}" async for tenant, drift in scene.drift()]
    for tenant, history in scene.histories.items():
        violations += [f"In {tenant}: {violation}" for violation in history.violations(OBSERVER)]
    return sum((history.counts for history in scene.histories.values()), Counter(faults=faults)), violations


class _Scene:
    def __init__(self, stack: ExitStack, pooler: bool) -> None:
        self.histories = {tenant: History(GROUPS) for tenant in ("acme", "globex")}
        self._stack = stack
        self._postgres = stack.enter_context(PostgresServer())
        self._redis = stack.enter_context(RedisServer())
        set_up(self._postgres.url, writers.SCHEMA + "ALTER ROLE CURRENT_USER SET deadlock_timeout = '20ms';")
        self._url = stack.enter_context(pgbouncer(self._postgres.url, pool_size=10)) if pooler else self._postgres.url
        for tenant in self.histories:
            for link in ("members", OBSERVER, "all"), *(("grants", "all", team) for team in TEAMS):
                self._query(writers.SET_LINK, tenant, *link, True)
        self._followers = [self._start_follower(), self._start_follower()]
        self._node = stack.enter_context(Gateway(self._redis.url))

    async def play(self, faults: int, seed: int) -> None:
        random, stop = Random(seed), asyncio.Event()
        order = [fault for _ in range(0, faults, len(FAULTS)) for fault in random.sample(FAULTS, len(FAULTS))][:faults]
        async with asyncio.TaskGroup() as tasks:
            sockets = []
            for tenant, history in self.histories.items():
                for user in OBSERVER, *USERS:
                    sockets.append(await log_in(self._node, tenant, user))
                    tasks.create_task(_listen(sockets[-1], history.arrivals[user]))
            await self._catch_up()  # the first load is exempt from the promise
            writing = [
                tasks.create_task(writers.write_until(stop, self._url, self.histories, Random(random.random())))
                for _ in range(_WRITERS)
            ]
            for fault in order:
                await asyncio.sleep(random.uniform(0, 0.3))
                if random.random() < 0.7:  # the others strike in the middle of a recovery
                    await self._catch_up()
                await asyncio.to_thread(getattr(self, fault))
            await self._catch_up()
            await asyncio.sleep(1)  # no sync follows these writes, so any drift from them stays to be found
            stop.set()
            await asyncio.wait(writing)
            await self._catch_up()
            await asyncio.gather(*(socket.close() for socket in sockets))
        for tenant, number in self._query("TABLE commits"):
            self.histories[tenant].committed.add(number)

    async def drift(self) -> AsyncIterator[tuple[str, object]]:
        async with Backend(self._redis.url) as backend:
            for name in self.histories:
                tenant = backend.tenant(name)
                queries = (f"SELECT a, b FROM ({query}) q WHERE tenant = '{name}'" for query in QUERIES.values())
                report = await tenant.sync(PostgresQueries(self._postgres.url, *queries), dry_run=True)
                if drift := (report.differences and report) or await tenant.verify() or (await tenant.status()).stale:
                    yield name, drift

    def kill_leader(self) -> None:
        self._followers.remove(leader := self._leader())
        leader.kill()
        self._followers.append(self._start_follower())

    def freeze_leader(self) -> None:
        (leader := self._leader()).process.send_signal(signal.SIGSTOP)
        self._query("SELECT pg_sleep(%s)", 2 * _LEADER_SECONDS)
        leader.process.send_signal(signal.SIGCONT)

    def crash_postgres(self) -> None:
        self._postgres.crash()
        self._postgres.start()

    def restart_redis(self) -> None:
        self._note_loss()
        self._redis.shut_down()
        self._redis.start()

    def roll_back_redis(self) -> None:
        self._note_loss()
        self._redis.snapshot()
        self._query("SELECT pg_sleep(0.2)")
        self._redis.restart()

    def flush_redis(self) -> None:
        self._note_loss()
        self._redis.client.flushall()

    def _note_loss(self) -> None:
        for history in self.histories.values():
            history.losses.append((monotonic(), math.inf))

    def _start_follower(self) -> FollowerProcess:
        options = [word for kind, query in QUERIES.items() for word in (f"--{kind}", query)]
        options += ["--leader-seconds", str(_LEADER_SECONDS), "--sync-seconds", "100000"]
        return self._stack.enter_context(FollowerProcess(self._url, self._redis.url, *options))

    def _leader(self) -> FollowerProcess:
        return max(self._followers, key=lambda follower: follower.metric("leader") or 0)

    async def _catch_up(self) -> None:
        """Publishes until the observer of each tenant gets one of these messages."""
        for tenant, history in self.histories.items():
            await self._await_marker(tenant, history)
            history.losses = [(start, min(end, monotonic())) for start, end in history.losses]

    async def _await_marker(self, tenant: str, history: History) -> None:
        markers, start = set[int](), len(history.arrivals[OBSERVER])

        async def has_arrived() -> bool:
            if any(number in markers for _, number in history.arrivals[OBSERVER][start:]):
                return True
            number, transaction = len(history.messages), len(history.transactions)
            history.messages.append(Publish(transaction, monotonic(), TEAMS[0]))
            self._query("SELECT gateway.publish(%s, %s)", tenant, json.dumps({"teams": TEAMS[:1], "data": number}))
            history.transactions.append(Transaction(monotonic()))
            history.committed.add(transaction)
            markers.add(number)
            return False

        await until(has_arrived, f"a message in {tenant}", pause=0.1)

    def _query(self, query: str, *values: object) -> list[Any]:
        with psycopg.connect(self._postgres.url) as connection:
            cursor = connection.execute(query, values)
            return cursor.fetchall() if cursor.description else []


async def _listen(socket: ClientConnection, arrivals: list[Arrival]) -> None:
    async for text in socket:
        frame = json.loads(text)
        if frame["op"] == "message" or frame.get("reason") == "reset":
            arrivals.append(Arrival(monotonic(), frame.get("data")))
