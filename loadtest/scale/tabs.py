"""The `here` and `missed` commands."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, redirect_stdout
from functools import cache
from pathlib import Path
from random import Random
from typing import Any, cast

import jwt
import numpy as np
import orjson
import psutil
import uvloop
from cyclopts.types import PositiveFloat, PositiveInt

from gateway import Backend
from gateway.sdk.tenant import Tenant
from loadtest.generator import wire
from loadtest.harness.gateway_process import PATIENCE, SECRET, Gateway
from loadtest.harness.local_redis import RedisServer
from loadtest.measuring.machine import Cores, SetupError, claim_machine
from loadtest.measuring.tables import Row, print_table, write_json
from loadtest.options import OUT

_TEAM = "doc"
_CONNECTS_AT_ONCE = 200
_PROMISED_SECONDS = 10


def here(*, tabs: PositiveInt = 100, rate: PositiveFloat = 20, seconds: PositiveFloat = 10, out: Path = OUT) -> None:
    """Measures how soon the tabs in one document, on two nodes, see each other's moves.

    Parameters
    ----------
    tabs
        Each is another user's.
    rate
        Moves of each tab per second.
    seconds
        How long they move.
    out
        The directory for here.json.
    """
    with claim_machine(tabs) as cores:
        row = uvloop.run(_measure_here(cores, tabs, rate, seconds))
    print_table("Who is here", [row])
    write_json(out / "here.json", here=[row])


def missed(*, sockets: PositiveInt = 10_000, messages: PositiveInt = 10, seed: int = 1, out: Path = OUT) -> None:
    """Cuts off one socket in ten without closing it, and checks who is reported to have missed each message.

    Parameters
    ----------
    sockets
        On two nodes, each of another user.
    messages
        With notify_offline, to all of them, half a second apart.
    seed
        Seeds the choice of sockets.
    out
        The directory for missed.json.
    """
    with claim_machine(sockets) as cores:
        row = uvloop.run(_measure_missed(cores, sockets, messages, Random(seed)))
    print_table("Confirmed delivery", [row])
    write_json(out / "missed.json", missed=[row])
    if row["neither received nor reported"] or row["reported twice"]:
        raise SetupError("Some recipients were not accounted for exactly once.")


class _Socket(asyncio.Protocol):
    """Answers pings, and keeps all other frames with the times at which they came."""

    transport: asyncio.Transport

    def __init__(self, user: str) -> None:
        self.user = user
        self.frames: list[tuple[float, bytes]] = []
        self._reader: wire.FrameReader | None = None
        self._arrived = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.write(wire.upgrade("/ws"))

    def data_received(self, data: bytes) -> None:
        if not self._reader:
            self._reader, now = wire.FrameReader(), int(time.time())
            token = jwt.encode({"tenant": "acme", "sub": self.user, "iat": now, "exp": now + 3600}, SECRET)
            return self.send(op="auth", token=token, tab="t")
        for arrival, payload in self._reader.read([(time.monotonic(), data)]):
            if payload.startswith(b'{"op"'):
                self.frames.append((arrival, payload))
                self._arrived.set()
            else:
                self.transport.write(b"\x8a" + wire.text_frame(payload)[1:])
        return None

    def send(self, **frame: object) -> None:
        self.transport.write(wire.text_frame(orjson.dumps(frame)))

    async def expect(self, op: str) -> None:
        async with asyncio.timeout(PATIENCE):
            await self._arrived.wait()
        if orjson.loads(frame := self.frames.pop(0)[1])["op"] != op:
            raise SetupError(f"A socket got {frame!r} in place of {op!r}.")
        self._arrived.clear()


@asynccontextmanager
async def _scene(cores: Cores, count: int) -> AsyncIterator[tuple[Backend, Tenant, list[Gateway], list[_Socket]]]:
    """The nodes share one core, and Redis and the sockets another."""
    sockets = [_Socket(str(user)) for user in range(count)]

    async def connect(socket: _Socket) -> None:
        port = nodes[int(socket.user) % 2].port
        await asyncio.get_running_loop().create_connection(lambda: socket, "127.0.0.1", port)
        stack.callback(socket.transport.abort)
        await socket.expect("welcome")

    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(None))  # the nodes' logs
        redis = stack.enter_context(RedisServer())
        nodes = [stack.enter_context(Gateway(redis.url)) for _ in range(2)]
        for node in nodes:
            psutil.Process(node.process.pid).cpu_affinity([cores.server])
        async with Backend(redis.url) as backend:
            tenant = backend.tenant("acme")
            await tenant.join("everyone", range(count))
            await tenant.grant("everyone", [_TEAM])
            for start in range(0, count, _CONNECTS_AT_ONCE):
                await asyncio.gather(*map(connect, sockets[start : start + _CONNECTS_AT_ONCE]))
            yield backend, tenant, nodes, sockets


def _cpu_seconds(nodes: list[Gateway]) -> "np.ndarray[Any, Any]":
    return np.array([sum(psutil.Process(node.process.pid).cpu_times()[:2]) for node in nodes])


async def _measure_here(cores: Cores, count: int, rate: float, seconds: float) -> Row:
    moves = max(1, int(rate * seconds))
    async with _scene(cores, count) as (_, _, nodes, sockets):
        for socket in sockets:
            socket.send(op="enter", team=_TEAM)
            await socket.expect("ok")
        started, used = time.monotonic(), _cpu_seconds(nodes)
        due = started + (np.arange(moves) + np.arange(count)[:, None] / count) / rate
        for move in range(moves):
            for user, socket in enumerate(sockets):
                if (early := due[user, move] - time.monotonic()) > 0:
                    await asyncio.sleep(max(early, 0.001))
                state = {"move": move, "x": 317 + move, "y": 120 + user}
                socket.send(op="enter", ref=move, team=_TEAM, state=state, list=False)
        busy = (_cpu_seconds(nodes) - used) / (time.monotonic() - started)
        await asyncio.sleep(1)

    @cache
    def moves_in(payload: bytes) -> tuple[list[int], list[int]]:
        moved = [tab for tab in orjson.loads(payload).get("entered", ()) if tab["state"]]
        return [int(tab["user"]) for tab in moved], [tab["state"]["move"] for tab in moved]

    delays = []
    for socket in sockets:
        seen = np.full((count, moves), np.inf)
        for arrival, payload in socket.frames:
            seen[moves_in(payload)] = arrival
        # A move that was merged away counts as seen when a later one is.
        delays.append(np.minimum.accumulate(seen[:, ::-1], axis=1)[:, ::-1] - due)
    if not np.isfinite(delays).all():
        raise SetupError("Some tab never saw another's last move.")
    median, p99, longest = map(float, 1000 * np.percentile(delays, [50, 99, 100]))
    row: Row = {"tabs": count, "moves/s each": rate, "median ms": median, "p99 ms": p99, "longest ms": longest}
    return row | {"cores of the busier node": float(busy.max())}


async def _measure_missed(cores: Cores, count: int, messages: int, random: Random) -> Row:
    published: list[float] = []
    reported, slowest = Counter[tuple[int, str]](), 0.0
    async with (
        _scene(cores, count) as (backend, tenant, _, sockets),
        backend.events("push", kinds=["missed"]) as consumer,
    ):

        async def consume() -> None:
            nonlocal slowest
            async for event in consumer:
                if event.kind == "missed":
                    reported.update((event.data, user) for user in event.users)
                    slowest = max(slowest, time.monotonic() - published[event.data])
                await consumer.ack(event)

        cut_off = set(random.sample(sockets, count // 10))
        for socket in cut_off:
            socket.transport.pause_reading()
        consuming = asyncio.create_task(consume())
        for number in range(messages):
            published.append(time.monotonic())
            await tenant.publish(number, teams=[_TEAM], notify_offline=True)
            await asyncio.sleep(0.5)
        await asyncio.sleep(published[-1] + _PROMISED_SECONDS - time.monotonic())
        await consumer.close()
        await consuming

    received = {(orjson.loads(frame).get("data"), socket.user) for socket in sockets for _, frame in socket.frames}
    owed = {(number, socket.user) for number in range(messages) for socket in sockets}
    return {
        "sockets": count,
        "cut off": len(cut_off),
        "messages": messages,
        "reported": len(reported),
        "neither received nor reported": len(owed - received - reported.keys()),
        "reported twice": reported.total() - len(reported),
        "healthy but reported, %": 100 * len(received & reported.keys()) / (messages * (count - len(cut_off))),
        "slowest report, s": slowest,
    }
