"""Flags, activity, places and buckets at their largest, each held against a model."""

import asyncio
from collections.abc import Awaitable, Iterator
from math import ceil
from random import Random
from typing import TypeVar

import numpy as np
import uvloop

from gateway import Backend, Tenant
from gateway.protocol.segments import DAYS_KEPT, parse_segment
from gateway.store import activity
from gateway.store.audiences.resolver import resolve_segments
from loadtest.generator.stage import Stage, staged
from loadtest.measuring.machine import require
from loadtest.measuring.tables import Row, Table

T = TypeVar("T")

GRID_DAYS = 30
_RUN = 100  # users who are created at consecutive indexes, or placed at once


def segments(share: float) -> Iterator[Table]:
    """1,000,000 users get a flag and 90 days of activity, 200,000 a place, and as many a bucket."""
    users, sample = [*map(str, range(ceil(1_000_000 * share)))], _RUN * ceil(200_000 * share / _RUN)

    async def measure() -> None:
        async with Backend(stage.redis.url) as backend:
            dense, wide = (_Segments(stage, backend.tenant(name), rows) for name in ("dense", "wide"))
            await dense.tenant.track(users)
            await dense.flag(users)
            await dense.activity(len(users))
            await dense.places(users[:sample])
            await wide.buckets(ceil(20_000_000 * share), sample)

    with staged() as stage:
        stage.use_both_cores()
        rows: list[Row] = []
        uvloop.run(measure())
    yield "operations", rows


class _Segments:
    def __init__(self, stage: Stage, tenant: Tenant, rows: list[Row]) -> None:
        self.tenant = tenant
        self._stage, self._redis, self._rows, self._random = stage, stage.redis.client, rows, Random(1)

    async def flag(self, users: list[str]) -> None:
        writing = self.tenant.set_flag("beta", self._random.sample(users, len(users)))
        await self._time(f"Flag {len(users):,} users in random order", writing, "flag", "flags")
        await self._resolve("flag:beta", len(users))

    async def activity(self, users: int) -> None:
        # Written as whole bitmaps, since tracking tens of millions of visits would take minutes.
        today, _ = await activity.extent(self.tenant.scope)
        epoch = self._redis.hget(self._key("tenant"), "epoch").decode()
        generator, days = np.random.default_rng(1), np.zeros((DAYS_KEPT, users), bool)
        for position, day in enumerate(days, 1):
            joined = max(1, users * position // DAYS_KEPT)
            day[:joined] = generator.random(joined) < 0.3
            name = f"{self._key('active')}:{epoch}:{today - DAYS_KEPT + position}"
            self._redis.set(name, np.packbits(day[:joined]).tobytes())
        stats = await self._time(f"Stats with a {GRID_DAYS}-day grid", self.tenant.stats(days=GRID_DAYS), "active")
        for first, cohort in enumerate(stats.retention, DAYS_KEPT - GRID_DAYS):
            new = days[first] & ~days[:first].any(axis=0)
            retained = [np.count_nonzero(new & day) for day in days[first:]]
            require(cohort.retained == retained, f"The retention of {cohort.day} is wrong.")
        await self._resolve(f"active:{DAYS_KEPT}d", int(days.any(axis=0).sum()))

    async def places(self, users: list[str]) -> None:
        async def write() -> None:
            for start in range(0, len(users), _RUN):
                spots = [(user, 13.3 + self._random.random() / 5, 52.5) for user in users[start : start + _RUN]]
                await asyncio.gather(*(self.tenant.set_place(*spot) for spot in spots))

        await self._time(f"Place {len(users):,} users in one city", write(), "places", "place-expiry")
        await self._resolve("near:13.4,52.5,50km", len(users))
        await self._resolve("near:13.4,52.6,10km", 0)

    async def buckets(self, indexes: int, sample: int) -> None:
        """A bitmap's size depends only on its highest index, so few users are spread over many indexes."""
        await self.tenant.cursor()
        users = [*map(str, range(sample))]
        for end in range(_RUN, sample + 1, _RUN):
            self._redis.hset(self._key("tenant"), "users", indexes * end // sample - _RUN)
            await self.tenant.track(users[end - _RUN : end])
        assigning = self.tenant.assign_buckets("home", self._random.sample(users, sample), {"a": 1, "b": 1})
        assigned = await self._time(f"Assign two buckets over {indexes:,} indexes", assigning, "buckets", "experiments")
        await self._resolve("bucket:home=b", [*assigned.values()].count("b"))

    async def _resolve(self, segment: str, expected: int) -> None:
        resolving = resolve_segments(self.tenant.scope, {parse_segment(segment): None})
        [found], _ = await self._time(f"Resolve {segment}, {expected:,} users", resolving)
        require(len(found) == expected, f"{segment} has {len(found)} users instead of {expected}.")

    async def _time(self, title: str, operation: Awaitable[T], *kinds: str) -> T:
        """Also takes `MEMORY USAGE` of the keys of these kinds."""
        with self._stage.timed(title, self._rows) as row:
            result = await operation
        keys = [key for kind in kinds for key in self._redis.scan_iter(self._key(kind) + "*", 5000)]
        row["bytes"] = sum(self._redis.memory_usage(key, samples=0) for key in keys) or None
        return result

    def _key(self, kind: str) -> str:
        return self.tenant.scope.store.keys.of(kind, self.tenant.name)
