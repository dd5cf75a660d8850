"""Tabs: one subscription among very many teams, who is here, and confirmed delivery."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from math import ceil
from random import Random
from time import monotonic, sleep

import numpy as np
import orjson

from loadtest.generator.crowd import Crowd
from loadtest.generator.model import Client
from loadtest.generator.servers import Gateway
from loadtest.generator.stage import Stage, staged
from loadtest.generator.wire import pong, request
from loadtest.measuring.machine import require
from loadtest.measuring.meter import resident_bytes
from loadtest.measuring.tables import Row, Table, percentiles

_PROMISED_SECONDS = 10
"""Within which a missed message is reported."""


def subscriber(share: float) -> Iterator[Table]:
    """A user of 30,000 teams opens 500 sockets in turn, each subscribed to one team."""
    teams, sockets, rows = [f"doc:{number}" for number in range(ceil(30_000 * share))], ceil(500 * share), list[Row]()
    with staged() as stage:
        node = stage.node("--max-sockets-per-user", sockets, "--max-connects", sockets)
        stage.backend.tenant("a group").join("readers", ["ada"])
        stage.backend.tenant("a group").grant("readers", teams, write=True)
        stage.backend.tenant("direct").apply({"op": "add", "team": t, "users": ["ada"], "write": True} for t in teams)
        for way in "a group", "direct":
            crowd, before, seconds = stage.crowd(node, range(sockets)), resident_bytes(node.process), []
            for team in teams[:sockets]:
                handshake, started = node.handshake(Client(way, "ada"), subscribe={"teams": [team]}), monotonic()
                crowd.connect([handshake])
                seconds.append(monotonic() - started)
            welcomes = [frames[0][1] for frames in crowd.take()[1].values()]
            named = [team for welcome in welcomes for team in orjson.loads(welcome)["teams"]]
            require(named == teams[:sockets], "The welcomes do not name just the teams that were subscribed to.")
            row: Row = {"teams through": way, "welcome bytes": max(map(len, welcomes)), **percentiles(seconds)}
            rows.append(row | {"KiB a socket": (resident_bytes(node.process) - before) / sockets / 1024})
    yield "from connecting to the welcome", rows


def _readers(stage: Stage, count: int, *steps: tuple[bytes, bytes]) -> tuple[list[Gateway], list[Crowd]]:
    """Users 0 to `count`, who read the team `doc`. User `n` is socket `n // 2` of crowd `n % 2`."""
    stage.backend.tenant("acme").add("doc", range(count))
    nodes = [stage.node(), stage.node()]
    crowds = [stage.crowd(node, range(count)) for node in nodes]
    for side, (node, crowd) in enumerate(zip(nodes, crowds, strict=True)):
        crowd.connect([*node.handshake(Client("acme", str(n)), tab="t"), *steps] for n in range(side, count, 2))
    return nodes, crowds


def _pump(crowds: list[Crowd], until: float) -> None:
    while monotonic() < until:
        for crowd in crowds:
            crowd.pump(hurry=True)
        sleep(0.001)  # Redis shares this core


def here(share: float) -> Iterator[Table]:
    """100 tabs in one document, on two nodes, each move 20 times a second for 10 s."""
    count, moves, rate = max(4, ceil(100 * share)), max(4, ceil(200 * share)), 20
    with staged() as stage:
        nodes, crowds = _readers(stage, count, (request(op="enter", team="doc"), b'"ok"'))
        started, cpu = monotonic(), stage.cpu(*nodes)
        due = started + (np.arange(moves) + np.arange(count)[:, None] / count) / rate
        for move, user in np.ndindex(moves, count):
            _pump(crowds, float(due[user, move]))
            state = {"move": move, "x": 317 + move, "y": 120 + user}
            crowds[user % 2].send(user // 2, request(op="enter", ref=move, team="doc", state=state, list=False))
        busy = (stage.cpu(*nodes) - cpu)[:2].max() / (monotonic() - started)

        @cache
        def moves_in(payload: bytes) -> tuple[list[int], list[int]]:
            moved = [tab for tab in orjson.loads(payload).get("entered", ()) if tab["state"]]
            return [int(tab["user"]) for tab in moved], [tab["state"]["move"] for tab in moved]

        seen = np.full((count, count, moves), np.inf)  # by whom, whose, and which move
        while np.isinf(seen[:, :, -1]).any():
            require(monotonic() < due.max() + 30, "Some tab never saw another's last move.")
            _pump(crowds, monotonic() + 0.3)
            for side, crowd in enumerate(crowds):
                for number, frames in crowd.take()[1].items():
                    for arrival, payload in (frame for frame in frames if b'"entered"' in frame[1]):
                        seen[2 * number + side][moves_in(payload)] = arrival
    # A move that was merged away counts as seen when a later one is.
    delays = np.minimum.accumulate(seen[:, :, ::-1], axis=2)[:, :, ::-1] - due
    yield "from a move to its sight", [{"sightings": delays.size, **percentiles(delays), "node cores": float(busy)}]


def missed(share: float) -> Iterator[Table]:
    """Of 10,000 sockets on two nodes, one in ten falls silent. Ten messages with `notify_offline` go to all."""
    count, published = max(10, ceil(10_000 * share)), list[float]()
    silent = set(Random(1).sample(range(count), count // 10))
    received, reported, delays = set[tuple[int, int]](), Counter[tuple[int, int]](), list[float]()
    with staged(sockets=count) as stage, ThreadPoolExecutor(1) as thread:
        tenant, crowds = stage.backend.tenant("acme"), _readers(stage, count)[1]

        def consume() -> None:
            for event in consumer:
                if event.kind == "missed":
                    reported.update((event.data, int(user)) for user in event.users)
                    delays.append(monotonic() - published[event.data])
                consumer.ack(event)

        def answer_pings(seconds: float) -> None:
            end = monotonic() + seconds
            while monotonic() < end:
                _pump(crowds, monotonic() + 0.05)
                for side, crowd in enumerate(crowds):
                    for number, frames in crowd.take()[1].items():
                        for _, payload in frames if (user := 2 * number + side) not in silent else ():
                            if payload.startswith(b'{"op"'):
                                received.add((orjson.loads(payload).get("data"), user))
                            else:
                                crowd.send(number, pong(payload))

        with stage.backend.events("push", kinds=["missed"]) as consumer:
            consuming = thread.submit(consume)
            for number in range(10):
                published.append(monotonic())
                tenant.publish(number, teams=["doc"], notify_offline=True)
                answer_pings(0.5)
            answer_pings(_PROMISED_SECONDS - 0.5)
        consuming.result()
    row: Row = {"silent": len(silent), "reports": reported.total(), "slowest s": max(delays, default=None)}
    yield "confirmed delivery", [row | {"reported though received": len(received & reported.keys())}]
    require(set(np.ndindex(10, count)) <= received | reported.keys(), "A message was neither received nor reported.")
    require(reported.total() == len(reported), "A missed message was reported twice.")
