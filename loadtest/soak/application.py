"""What an application runs beside the node: PostgreSQL and its follower, webhooks, and a backend that approves."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from random import Random
from time import monotonic
from typing import Any

import psutil
import psycopg

from gateway import Backend
from loadtest.generator.hooks import Hook, posting_events, serve_hook
from loadtest.harness.follower_process import FollowerProcess
from loadtest.harness.postgres_server import PostgresServer
from loadtest.measuring.machine import Cores
from loadtest.outbox.scene import set_up, until
from loadtest.outbox.writers import SCHEMA
from loadtest.soak.events import EventChecker
from loadtest.soak.residents import FOLLOWER_OPTIONS, TENANT, Residents, approve
from loadtest.soak.tally import PATIENCE_SECONDS, Tally


@dataclass(frozen=True)
class Application:
    database_url: str
    approvals: Hook
    hook: Hook
    """Where `webhooks` posts."""
    webhooks: psutil.Process
    follower: psutil.Process
    events: EventChecker
    residents: Residents
    tally: Tally

    def outbox_bytes(self) -> int:
        with psycopg.connect(self.database_url) as database:
            return int(database.execute("SELECT pg_total_relation_size('gateway.outbox')").fetchall()[0][0])

    async def await_events(self, store: Any) -> None:
        """All that Redis has must arrive, and with them those that the residents are owed."""

        def count_unposted() -> int:
            streams = {key.decode()[8:-1]: key for key in store.scan_iter("events:{*}", 10_000)}
            last = {name: int(store.xrevrange(key, count=1)[0][0].split(b"-")[1]) for name, key in streams.items()}
            return sum(abs(number - self.events.numbers[name]) for name, number in last.items())

        deadline = monotonic() + PATIENCE_SECONDS
        while (unposted := count_unposted()) or self.events.owed:
            if monotonic() > deadline:
                break
            await asyncio.sleep(0.2)
        self.tally.fail("an event was never posted", unposted)
        for kind, *_ in self.events.owed:
            self.tally.fail(f"a {kind} event that was owed never came")


@asynccontextmanager
async def run_application(redis_url: str, cores: Cores, tally: Tally, seed: int) -> AsyncIterator[Application]:
    """The follower and `gateway webhooks` share the node's core."""
    async with AsyncExitStack() as stack:
        events = EventChecker(tally, TENANT)
        approvals = await stack.enter_async_context(serve_hook(approve))
        hook = await stack.enter_async_context(serve_hook(events.receive))
        webhooks = stack.enter_context(posting_events(redis_url, hook, cores.server))
        set_up(url := stack.enter_context(PostgresServer()).create_database(), SCHEMA)
        database = await stack.enter_async_context(await psycopg.AsyncConnection.connect(url))
        backend = await stack.enter_async_context(Backend(redis_url))
        residents = Residents(backend.tenant(TENANT), database, events, tally, Random(seed))
        await residents.prepare()
        follower = stack.enter_context(FollowerProcess(url, redis_url, *FOLLOWER_OPTIONS))
        (process := psutil.Process(follower.process.pid)).cpu_affinity([cores.server])

        async def has_loaded() -> bool:
            return bool(await asyncio.to_thread(follower.metric, "syncs_total"))

        await until(has_loaded, "the follower to load its tenant")
        yield Application(url, approvals, hook, webhooks, process, events, residents, tally)
