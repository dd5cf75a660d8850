"""The `segments` command."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from random import Random
from time import perf_counter
from typing import TypeVar

import numpy as np
import uvloop
from cyclopts.types import PositiveInt

from gateway import Backend
from gateway.protocol.segments import DAYS_KEPT, parse_segment
from gateway.sdk.tenant import Tenant
from gateway.store import activity
from gateway.store.audiences.resolver import resolve_segments
from loadtest.harness.local_redis import RedisServer
from loadtest.measuring.machine import SetupError
from loadtest.measuring.tables import Row, print_table, write_json
from loadtest.options import OUT

T = TypeVar("T")

GRID_DAYS = 30
_RUN = 100  # users who are created at consecutive indexes, or placed at once


def segments(
    *,
    users: PositiveInt = 1_000_000,
    indexes: PositiveInt = 20_000_000,
    sample: PositiveInt = 200_000,
    seed: int = 1,
    out: Path = OUT,
) -> None:
    """Measures the memory of flags and buckets, the time of a retention grid, and Redis's longest command in each.

    Parameters
    ----------
    users
        The size of the tenant that gets a flag and 90 days of activity.
    indexes
        The user indexes over which an experiment is spread.
    sample
        How many of those indexes have a user, which a bitmap's size does not depend on. As many users get a place.
    seed
        Seeds the order of writing, and the activity.
    out
        The directory for segments.json.
    """
    if not _RUN <= sample <= min(users, indexes):
        raise SetupError(f"--sample must be at least {_RUN}, and at most --users and --indexes.")

    async def measure() -> list[Row]:
        with RedisServer("--slowlog-log-slower-than", 500, "--slowlog-max-len", 100_000) as redis:
            async with Backend(redis.url) as backend:
                dense, wide = (_Bench(redis, backend.tenant(name), Random(seed)) for name in ("dense", "wide"))
                ids = [*map(str, range(users))]
                await dense.tenant.track(ids)
                parts = (
                    dense.flag(ids),
                    dense.activity(users),
                    dense.places(ids[:sample]),
                    wide.buckets(indexes, sample),
                )
                return [row for part in parts async for row in part]

    rows = uvloop.run(measure())
    print_table("Segments and activity", rows)
    options = {"users": users, "indexes": indexes, "sample": sample, "seed": seed}
    write_json(out / "segments.json", options=options, segments=rows)


@dataclass
class _Bench:
    redis: RedisServer
    tenant: Tenant
    random: Random

    async def flag(self, users: list[str]) -> AsyncIterator[Row]:
        writing = self.tenant.set_flag("beta", self.random.sample(users, len(users)))
        yield (await self._time(f"Flag {len(users):,} users in random order", writing, "flag", "flags"))[1]
        yield await self._resolve("flag:beta", len(users))

    async def activity(self, users: int) -> AsyncIterator[Row]:
        # Written as whole bitmaps, since tracking tens of millions of visits would take minutes.
        today, _ = await activity.extent(self.tenant.scope)
        epoch = self.redis.client.hget(self._key("tenant"), "epoch").decode()
        generator = np.random.default_rng(self.random.getrandbits(64))
        days = np.zeros((DAYS_KEPT, users), bool)
        for position, day in enumerate(days, 1):
            joined = max(1, users * position // DAYS_KEPT)
            day[:joined] = generator.random(joined) < 0.3
            name = f"{self._key('active')}:{epoch}:{today - DAYS_KEPT + position}"
            self.redis.client.set(name, np.packbits(day[:joined]).tobytes())

        title = f"Stats with a {GRID_DAYS}-day retention grid, {users:,} users"
        stats, row = await self._time(title, self.tenant.stats(days=GRID_DAYS), "active")
        for first, cohort in enumerate(stats.retention, DAYS_KEPT - GRID_DAYS):
            new = days[first] & ~days[:first].any(axis=0)
            if cohort.retained != [np.count_nonzero(new & day) for day in days[first:]]:
                raise SetupError(f"The retention of {cohort.day} is wrong.")
        yield row
        yield await self._resolve(f"active:{DAYS_KEPT}d", int(days.any(axis=0).sum()))

    async def places(self, users: list[str]) -> AsyncIterator[Row]:
        async def write() -> None:
            for start in range(0, len(users), _RUN):
                spots = [(user, 13.3 + self.random.random() / 5) for user in users[start : start + _RUN]]
                await asyncio.gather(*(self.tenant.set_place(user, longitude, 52.5) for user, longitude in spots))

        yield (await self._time(f"Place {len(users):,} users in one city", write(), "places", "place-expiry"))[1]
        yield await self._resolve("near:13.4,52.5,50km", len(users))
        yield await self._resolve("near:13.4,52.6,10km", 0)

    async def buckets(self, indexes: int, sample: int) -> AsyncIterator[Row]:
        await self.tenant.cursor()
        users, runs, names = [], sample // _RUN, map(str, count())
        for run in range(1, runs + 1):
            self.redis.client.hset(self._key("tenant"), "users", indexes * run // runs - _RUN)
            users += [next(names) for _ in range(_RUN)]
            await self.tenant.track(users[-_RUN:])
        self.random.shuffle(users)
        assigned, row = await self._time(
            f"Assign two buckets over {indexes:,} indexes in random order",
            self.tenant.assign_buckets("home", users, {"a": 1, "b": 1}),
            *("buckets", "experiments"),
        )
        yield row
        yield await self._resolve("bucket:home=b", [*assigned.values()].count("b"))

    async def _resolve(self, segment: str, expected: int) -> Row:
        resolving = resolve_segments(self.tenant.scope, {parse_segment(segment): None})
        [found], row = await self._time(f"Resolve {segment}, {expected:,} users", resolving)
        if len(found) != expected:
            raise SetupError(f"{segment} has {len(found)} users instead of {expected}.")
        return row

    async def _time(self, title: str, operation: Awaitable[T], *kinds: str) -> tuple[T, Row]:
        """Also takes `MEMORY USAGE` of the keys of these kinds."""
        client = self.redis.client
        client.slowlog_reset()
        start = perf_counter()
        result = await operation
        elapsed = perf_counter() - start
        longest = max((entry["duration"] / 1000 for entry in client.slowlog_get(-1)), default=None)
        keys = [key for kind in kinds for key in client.scan_iter(self._key(kind) + "*", 5000)]
        size = sum(client.memory_usage(key, samples=0) for key in keys) if kinds else None
        return result, {"operation": title, "ms": 1000 * elapsed, "longest command, ms": longest, "bytes": size}

    def _key(self, kind: str) -> str:
        return self.tenant.scope.store.keys.of(kind, self.tenant.name)
