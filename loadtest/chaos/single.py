"""One Redis server, and what can go wrong with it."""

import asyncio
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from loadtest.chaos.faults import NODE_FAULTS, Deployment, Fault, Target, link_faults, persistence
from loadtest.chaos.nodes import LINK_TIMEOUT
from loadtest.harness.local_redis import RedisServer
from loadtest.harness.relay import Relay


@contextmanager
def single(appendonly: bool = False) -> Iterator[Deployment]:
    with (
        RedisServer(*persistence(appendonly)) as redis,
        Relay(redis.port) as backend,
        Relay(redis.port) as first,
        Relay(redis.port) as second,
    ):
        faults = [
            *_Server(redis, appendonly).faults,
            *link_faults("backend", lambda _: backend),
            *link_faults("node", lambda target: (first, second)[target.node]),
            *NODE_FAULTS,
        ]
        yield Deployment(backend.url, [first.url, second.url], faults, appendonly)


class _Server:
    def __init__(self, redis: RedisServer, appendonly: bool) -> None:
        self._redis = redis
        self._files = redis.folder / "appendonlydir"
        # A crash loses what followed the last snapshot, but nothing of an append-only file: the machine stays up.
        self.faults = [
            Fault("restart_redis", self._restart, "redis"),
            Fault("restart_redis_empty", self._restart_empty, "redis", keeps_data=False),
            Fault("flush_redis", self._flush, "redis", keeps_data=False),
            Fault("crash_redis", self._crash, "redis", keeps_data=appendonly),
            Fault("crash_redis_without_sockets", self._crash_without_sockets, "redis", keeps_data=appendonly),
            Fault("crash_everything", self._crash_everything, "everything", keeps_data=appendonly),
            Fault("restart_everything", self._restart_everything, "everything"),
            *([Fault("restore_backup", self._restore_backup, "redis", keeps_data=False)] if appendonly else []),
        ]

    async def _come_back(self, target: Target) -> None:
        await target.wait(LINK_TIMEOUT)
        await asyncio.to_thread(self._redis.start)

    async def _restart(self, target: Target) -> None:
        self._redis.shut_down()
        await self._come_back(target)

    async def _restart_empty(self, target: Target) -> None:
        self._redis.kill()
        self._redis.forget_snapshot()
        shutil.rmtree(self._files, ignore_errors=True)
        await self._come_back(target)

    async def _flush(self, _: Target) -> None:
        self._redis.client.flushall()

    async def _crash(self, target: Target) -> None:
        self._redis.snapshot()
        await target.wait()
        await target.write_more()
        self._redis.kill()
        await self._come_back(target)

    async def _crash_without_sockets(self, target: Target) -> None:
        async with target.without_sockets():
            await self._crash(target)

    async def _crash_everything(self, target: Target) -> None:
        self._redis.snapshot()
        await target.wait()
        self._redis.kill()
        target.nodes.close()
        await asyncio.gather(self._come_back(target), target.nodes.start_all())

    async def _restart_everything(self, target: Target) -> None:
        await asyncio.gather(*map(target.nodes.drain, target.nodes.numbers))
        await self._restart(target)
        await target.nodes.start_all()

    async def _restore_backup(self, target: Target) -> None:
        backup = shutil.copytree(self._files, self._redis.folder / "backup")
        await target.wait()
        self._redis.kill()
        shutil.rmtree(self._files)
        backup.rename(self._files)
        await self._come_back(target)
