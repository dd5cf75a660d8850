"""The `tenants` command."""

import asyncio
from contextlib import closing
from pathlib import Path
from time import monotonic

import numpy as np
import psutil
import uvloop
from cyclopts.types import PositiveFloat, PositiveInt

from gateway import Backend
from loadtest import wire
from loadtest.crowd import Crowd
from loadtest.local_redis import RedisServer
from loadtest.machine import Cores, SetupError, claim_machine
from loadtest.meter import Meter, resident_bytes
from loadtest.model import Model
from loadtest.options import OUT
from loadtest.report import Row, print_table, write_json
from loadtest.servers import Gateway
from loadtest.store import load
from loadtest.workloads import Workload

PATIENCE_SECONDS = 120
QUIET_SECONDS = 0.5
PUBLISHERS = 100


def tenants(*, count: PositiveInt = 10_000, seconds: PositiveFloat = 5, out: Path = OUT) -> None:
    """Measures what small tenants cost an idle node, and how soon all of them deliver again after Redis restarts.

    Parameters
    ----------
    count
        Tenants, each with ten users and one socket.
    seconds
        How long each idle state is watched.
    out
        The directory for tenants.json.
    """
    model = Model(
        Workload(tenants=count, users=10, sockets=1, groups=2, teams=2, groups_per_user=1, team_sockets=1, sample=0)
    )
    with claim_machine(count) as cores, RedisServer() as redis:
        uvloop.run(load(redis.url, model.tenants))
        server = Gateway(model, redis.url)
        with server.running(cores.server) as node, closing(Crowd(server.port, ())) as crowd:
            idle = [_watch("no sockets", node, redis, cores, seconds, crowd)]
            crowd.connect(server.handshake(client) for client in model.clients)
            idle.append(_watch("a socket each", node, redis, cores, seconds, crowd))
            restarts: list[Row] = [{"Redis": "running", "s until all deliver": _deliver_to_all(redis, model, crowd)}]
            for state in "restarted with its data", "restarted empty":
                redis.shut_down()
                if state.endswith("empty"):
                    redis.forget_snapshot()
                redis.start()
                restarts.append({"Redis": state, "s until all deliver": _deliver_to_all(redis, model, crowd)})
    print_table(f"{count:,} idle tenants", idle)
    print_table("One durable message to each", restarts)
    out.mkdir(parents=True, exist_ok=True)
    write_json(out / "tenants.json", options={"count": count}, idle=idle, restarts=restarts)


def _watch(state: str, node: psutil.Process, redis: RedisServer, cores: Cores, seconds: float, crowd: Crowd) -> Row:
    meter = Meter(node, cores)
    redis.client.config_resetstat()
    deadline = monotonic() + seconds
    while monotonic() < deadline:
        crowd.pump()
    usage, info = meter.read(), redis.client.info()
    return {
        "tenants have": state,
        "Redis connections": info["connected_clients"] - 1,
        "Redis commands/s": info["total_commands_processed"] / usage.seconds,
        "Redis MiB": info["used_memory"] / 2**20,
        "server CPU": usage.server_busy,
        "server MiB": resident_bytes(node) / 2**20,
    }


def _deliver_to_all(redis: RedisServer, model: Model, crowd: Crowd) -> float:
    """Seconds from now until every socket has had a message that was published from now on."""
    started, waiting = monotonic(), {*range(len(crowd))}
    crowd.take()
    while waiting:
        # A socket that is told to reload is not owed what came before that, so those who lack one get another.
        uvloop.run(_publish(redis.url, [model.clients[number].tenant for number in waiting]))
        quiet_at = monotonic() + QUIET_SECONDS
        while waiting and monotonic() < quiet_at:
            for _ in range(50):
                crowd.pump(hurry=True)
            if crowd.received:
                waiting.difference_update(np.flatnonzero(crowd.take()[0]).tolist())
                quiet_at = monotonic() + QUIET_SECONDS
        if crowd.dropped or monotonic() - started > PATIENCE_SECONDS:
            raise SetupError(f"{len(waiting)} tenants did not deliver, and {crowd.dropped} sockets were closed.")
    return monotonic() - started


async def _publish(url: str, names: list[str]) -> None:
    async with Backend(url) as backend:
        for start in range(0, len(names), PUBLISHERS):
            some = map(backend.tenant, names[start : start + PUBLISHERS])
            await asyncio.gather(*(tenant.publish(wire.MARK.decode(), all=True) for tenant in some))
