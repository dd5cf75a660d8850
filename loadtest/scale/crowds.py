"""Very many sockets or tenants that connect, return or recover at once."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from math import ceil
from time import monotonic, sleep

import numpy as np

from loadtest.generator.bench import helper_processes
from loadtest.generator.check import check
from loadtest.generator.crowd import Crowd
from loadtest.generator.model import Client, Integers
from loadtest.generator.publisher import publish, raw_feed
from loadtest.generator.stage import staged
from loadtest.generator.wire import END_OF_HEADERS, FIRST_NUMBER, MARK, Handshake, message, request, upgrade
from loadtest.generator.workloads import WORKLOADS, Workload
from loadtest.measuring.machine import require
from loadtest.measuring.meter import resident_bytes
from loadtest.measuring.tables import Row, Table, percentiles

SOCKETS_PER_RECEIVER = 15_000
PATIENCE_SECONDS = 120
RESUME_SECONDS = 10
VISITOR_BYTES = 3 * 1024

_crowd: Crowd  # in each receiving process of `broadcast`


def broadcast(share: float) -> Iterator[Table]:
    """One message to 50,000 sockets on four workers, from before the PUBLISH until the last has read it."""
    sockets = ceil(50_000 * share)
    receivers, workers = ceil(sockets / SOCKETS_PER_RECEIVER), max(2, ceil(4 * share))
    workload = replace(WORKLOADS["everyone"], users=sockets, sockets=sockets, team_sockets=sockets, sample=0)
    with staged(workload, sockets=sockets // min(workers, receivers)) as stage:
        stage.use_both_cores()
        node = stage.node("--workers", workers, "--drain-timeout", 1, on_both_cores=True)
        pools = [stage.stack.enter_context(helper_processes(1)) for _ in range(receivers)]
        handshakes, empty = [*map(node.handshake, stage.model.clients)], resident_bytes(node.process)
        jobs = [
            pool.submit(_connect, node.port, f"127.0.0.{2 + number}", handshakes[number::receivers])
            for number, pool in enumerate(pools)
        ]
        starts, ends = zip(*(job.result() for job in jobs), strict=True)
        each = (resident_bytes(node.process) - empty) / sockets
        yield "sockets", [{"sockets": sockets, "connects/s": sockets / (max(ends) - min(starts)), "bytes each": each}]

        [everyone], rounds, rows = stage.model.targets, max(2, ceil(5 * share)), list[Row]()
        with raw_feed(stage.redis.url, [(everyone, message(everyone, FIRST_NUMBER, 200))] * rounds) as send:
            for number in range(rounds):
                arrivals = [pool.submit(_hear_one) for pool in pools]
                sleep(0.5)
                published = monotonic()
                send(number, number + 1)
                rows.append({"round": number + 1, "ms": 1000 * (max(job.result() for job in arrivals) - published)})
        yield "until the last socket", rows


def _connect(port: int, source: str, handshakes: list[Handshake]) -> tuple[float, float]:
    global _crowd
    _crowd, started = Crowd(port, (), source), monotonic()
    _crowd.connect(handshakes)
    return started, monotonic()


def _hear_one() -> float:
    """Returns when the last socket had it."""
    deadline = monotonic() + PATIENCE_SECONDS
    while not _crowd.received and monotonic() < deadline:
        _crowd.pump()
    return _crowd.expect(1)


def resume(share: float) -> Iterator[Table]:
    """The standard tenant's clients return after 30 s, in which 30,000 messages were logged."""
    with staged(replace(WORKLOADS["standard"], durable=True, sample=1000).at(share)) as stage:
        model, node = stage.model, stage.node()
        drawn = model.draw(ceil(30_000 * share))
        with closing(Crowd(node.port, ())) as crowd:
            crowd.connect(map(node.handshake, model.clients))
        cursor = stage.backend.tenant(model.tenants[0].name).cursor()  # the one that every welcome gave
        publish(node.feed(), model.targets, drawn, FIRST_NUMBER, model.workload.data_bytes, 1000)

        handshakes, crowd = [node.handshake(each, cursor) for each in model.clients], stage.crowd(node, model.sample)
        started, cpu = monotonic(), stage.cpu(node)
        crowd.connect(handshakes)
        row: Row = {"clients": len(crowd), "messages": len(drawn), "welcomed s": monotonic() - started}
        crowd.drain(int(model.counts_owed(drawn).sum()), linger=0)
        row |= {"caught up s": (seconds := monotonic() - started), **_cpu_columns(stage.cpu(node) - cpu)}
        crowd.drain(0)
        yield "the return", [row | {"deliveries": crowd.received, "node MiB": resident_bytes(node.process) / 2**20}]
        replace(check(model, drawn, FIRST_NUMBER, *crowd.take()).faults, dropped=crowd.dropped).require_none()
        require(share != 1 or seconds <= RESUME_SECONDS, f"Catching up took over {RESUME_SECONDS} s.")


def move(share: float) -> Iterator[Table]:
    """A node dies, and its 15,000 clients resume on one that serves 4,000, under 100 durable messages a second."""
    moved, served, rate, seconds = ceil(15_000 * share), ceil(4_000 * share), 100, max(0.5, 15 * share)
    with staged(replace(WORKLOADS["standard"], durable=True, sample=500).scaled_to(moved + served)) as stage:
        model, helpers, dying, node = stage.model, stage.helpers, stage.node(), stage.node()
        owed = model.counts_owed(drawn := model.draw(round(rate * seconds)))
        cursor = stage.backend.tenant(model.tenants[0].name).cursor()
        staying = stage.crowd(node, [socket for socket in model.sample if socket < served])
        staying.connect(map(node.handshake, model.clients[:served]))
        handshakes = [node.handshake(each, cursor) for each in model.clients[served:]]
        moving = helpers.submit(_move, dying.port, node.port, handshakes, int(owed[served:].sum()))
        while dying.metric("gateway_sockets") < moved and not moving.done():
            staying.pump_for(0.5)
        staying.pump_for(0.5)  # for the last welcomes
        job = helpers.submit(publish, node.feed(), model.targets, drawn, FIRST_NUMBER, model.workload.data_bytes, rate)
        staying.pump_for(0.15 * seconds)
        cpu, killed = stage.cpu(node), monotonic()
        dying.process.kill()
        while not (job.done() and moving.done()):
            staying.pump()
        cpu = stage.cpu(node) - cpu
        staying.drain(int(owed[:served].sum()))
        (counts, frames), (welcomed, moved_counts, dropped) = staying.take(), moving.result()
    yield "from the kill on", [{"moved": len(moved_counts), "all welcomed s": welcomed - killed, **_cpu_columns(cpu)}]
    checked = check(model, drawn, FIRST_NUMBER, np.concatenate([counts, moved_counts]), frames)
    replace(checked.faults, dropped=staying.dropped + dropped).require_none()
    published = job.result().start + checked.messages / rate
    periods = {"before": published < killed - 0.5, "during the move": (killed <= published) & (published <= welcomed)}
    delays = checked.arrivals - published
    yield "delivery to those that stayed", [{"published": n, **percentiles(delays[periods[n]])} for n in periods]


def _move(first_port: int, second_port: int, handshakes: list[Handshake], owed: int) -> tuple[float, Integers, int]:
    """When all were welcomed again, how many messages each then got, and how many were dropped again."""
    with closing(Crowd(first_port, (), source="127.0.0.2")) as crowd:
        crowd.connect(handshakes)
        while not crowd.dropped:
            crowd.pump()
    with closing(Crowd(second_port, (), source="127.0.0.3")) as crowd:
        crowd.connect(handshakes)
        welcomed = monotonic()
        crowd.drain(owed, linger=0.5, hurry=False)
        return welcomed, crowd.take()[0], crowd.dropped


def tenants(share: float) -> Iterator[Table]:
    """What 10,000 small tenants cost an idle node, and how soon all deliver again after Redis restarts."""
    count, seconds = ceil(10_000 * share), max(0.2, 5 * share)
    with staged(Workload(count, users=10, sockets=1, groups=2, teams=2, groups_per_user=1, sample=0)) as stage:
        redis, node = stage.redis, stage.node()
        crowd = stage.crowd(node, range(count))

        def watch() -> Row:
            redis.client.config_resetstat()
            cpu = stage.cpu(node)
            crowd.pump_for(seconds)
            return {
                "sockets": len(crowd),
                "node cores": float((stage.cpu(node) - cpu)[0]) / seconds,
                "node MiB": resident_bytes(node.process) / 2**20,
                "Redis connections": (info := redis.client.info())["connected_clients"] - 1,
                "Redis commands/s": info["total_commands_processed"] / seconds,
                "Redis MiB": info["used_memory"] / 2**20,
            }

        def restart(keeps_data: bool) -> Row:
            """A socket gets its `gap` when it is live again. A message to each, not timed, then proves that."""
            redis.shut_down()
            if not keeps_data:
                redis.forget_snapshot()
            crowd.take()
            redis.start()
            started, cpu, back = monotonic(), stage.cpu(node), dict[int, float]()
            while len(back) < count:
                in_time = monotonic() - started < PATIENCE_SECONDS
                require(in_time and not crowd.dropped, f"{len(back)} tenants came back, and {crowd.dropped} closed.")
                crowd.pump_for(0.2)
                back |= {n: time for n, got in crowd.take()[1].items() for time, frame in got if b'"gap"' in frame}
            row: Row = {"Redis": "with its data" if keeps_data else "empty", "back s": max(back.values()) - started}
            row |= _cpu_columns(stage.cpu(node) - cpu)
            for tenant in stage.model.tenants:
                stage.backend.tenant(tenant.name).publish(MARK.decode(), all=True)
            crowd.expect(1)
            return row

        without_sockets = watch()
        crowd.connect(map(node.handshake, stage.model.clients))
        yield "idle", [without_sockets, watch()]
        yield "after a restart of Redis", [restart(keeps_data=True), restart(keeps_data=False)]


def visitors(share: float) -> Iterator[Table]:
    """15,000 visitors of one team take all that a node allows them, on each transport. Then 100 users connect."""
    count, users, team, rows = max(2, ceil(15_000 * share)), ceil(100 * share), "public:status", list[Row]()
    auth = request(op="auth", tenant="acme", subscribe={"teams": [team]})
    handshakes = {
        "WebSocket": [(upgrade("/ws"), END_OF_HEADERS), (auth, b'"welcome"')],
        "SSE": [(f"GET /sse?tenant=acme&team={team} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n".encode(), b'"welcome"')],
    }
    for transport, handshake in handshakes.items():
        with staged(sockets=count + users) as stage:
            tenant, redis = stage.backend.tenant("acme"), stage.redis.client
            tenant.add(team, range(users))
            node = stage.node("--public-prefix", "public:", "--max-visitors", count)
            crowd = stage.crowd(node)
            crowd.connect([handshake])  # with which the node attaches to the tenant, as it does for a first user
            keys, empty, started = {*redis.scan_iter()}, resident_bytes(node.process), monotonic()
            crowd.connect([handshake] * (count - 1))
            row: Row = {"transport": transport, "visitors": len(crowd), "connects/s": count / (monotonic() - started)}
            each, new_keys = (resident_bytes(node.process) - empty) / count, {*redis.scan_iter()} - keys
            row |= {"bytes each": each, "new keys": len(new_keys), "online": tenant.status().online}
            seconds = []
            for user in range(users):
                started = monotonic()
                crowd.connect([node.handshake(Client("acme", str(user)))])
                seconds.append(monotonic() - started)
            tenant.publish(MARK.decode(), teams=[team])
            crowd.expect(1)
            rows.append(row | {"users": users, **percentiles(seconds)})
    yield "the crowd, and a user's wait for the welcome", rows
    require(not any(row["new keys"] or row["online"] for row in rows), "Visitors left something in Redis.")
    largest = max(float(row["bytes each"] or 0) for row in rows)
    require(share < 1 or largest < VISITOR_BYTES, f"A visitor takes over {VISITOR_BYTES} bytes.")


def _cpu_columns(seconds: np.ndarray) -> Row:
    return dict(zip(("node CPU s", "Redis CPU s"), seconds.tolist(), strict=True))
