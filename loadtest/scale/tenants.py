"""The `tenants` command."""

import asyncio
from contextlib import closing
from pathlib import Path
from time import monotonic

import psutil
import uvloop
from cyclopts.types import PositiveFloat, PositiveInt

from gateway import Backend
from loadtest.generator import wire
from loadtest.generator.crowd import Crowd
from loadtest.generator.model import Model
from loadtest.generator.servers import Gateway
from loadtest.generator.store import load, redis_cpu_seconds
from loadtest.generator.workloads import Workload
from loadtest.harness.local_redis import RedisServer
from loadtest.measuring.machine import Cores, SetupError, claim_machine
from loadtest.measuring.meter import Meter, resident_bytes
from loadtest.measuring.tables import Row, print_table, write_json
from loadtest.options import OUT

PATIENCE_SECONDS = 120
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
        with server.running(cores.server) as node, closing(Crowd(server.port, range(count))) as crowd:
            idle = [_watch("no sockets", node, redis, cores, seconds, crowd)]
            crowd.connect(server.handshake(client) for client in model.clients)
            idle.append(_watch("a socket each", node, redis, cores, seconds, crowd))
            restarts = [_restart(node, redis, model, crowd, keeps_data) for keeps_data in (True, False)]
    print_table(f"{count:,} idle tenants", idle)
    print_table("After a restart of Redis", restarts)
    write_json(out / "tenants.json", options={"count": count}, idle=idle, restarts=restarts)


def _watch(state: str, node: psutil.Process, redis: RedisServer, cores: Cores, seconds: float, crowd: Crowd) -> Row:
    meter = Meter(node, cores)
    redis.client.config_resetstat()
    crowd.pump_for(seconds)
    usage, info = meter.read(), redis.client.info()
    return {
        "tenants have": state,
        "Redis connections": info["connected_clients"] - 1,
        "Redis commands/s": info["total_commands_processed"] / usage.seconds,
        "Redis MiB": info["used_memory"] / 2**20,
        "server CPU": usage.server_busy,
        "server MiB": resident_bytes(node) / 2**20,
    }


def _restart(node: psutil.Process, redis: RedisServer, model: Model, crowd: Crowd, keeps_data: bool) -> Row:
    """A socket gets its `gap` when it is live again. A message to each, which is not timed, then proves that."""
    redis.shut_down()
    if not keeps_data:
        redis.forget_snapshot()
    crowd.take()
    redis.start()
    started, cpu_before, back = monotonic(), sum(node.cpu_times()[:2]), dict[int, float]()
    while len(back) < len(crowd):
        if crowd.dropped or monotonic() - started > PATIENCE_SECONDS:
            raise SetupError(f"Only {len(back)} tenants came back, and {crowd.dropped} sockets were closed.")
        crowd.pump_for(0.5)
        back |= {number: time for number, got in crowd.take()[1].items() for time, frame in got if b'"gap"' in frame}
    row: Row = {
        "Redis": "with its data" if keeps_data else "empty",
        "s until all are back": max(back.values()) - started,
        "server s of CPU": sum(node.cpu_times()[:2]) - cpu_before,
        "Redis s of CPU": redis_cpu_seconds(redis.client),
    }
    uvloop.run(_publish(redis.url, [tenant.name for tenant in model.tenants]))
    crowd.drain(len(crowd))
    if (crowd.take()[0] != 1).any():
        raise SetupError("After the restart, not every tenant delivered its message exactly once.")
    return row


async def _publish(url: str, names: list[str]) -> None:
    async with Backend(url) as backend:
        for start in range(0, len(names), PUBLISHERS):
            some = map(backend.tenant, names[start : start + PUBLISHERS])
            await asyncio.gather(*(tenant.publish(wire.MARK.decode(), all=True) for tenant in some))
