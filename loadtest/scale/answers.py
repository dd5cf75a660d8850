"""Streamed answers: many at once, and a long one against a short one."""

import asyncio
from collections.abc import Iterator
from contextlib import AsyncExitStack
from math import ceil
from time import monotonic, process_time

import numpy as np
import orjson
import uvloop
from numpy.typing import NDArray

from gateway import Backend
from loadtest.generator.crowd import PATIENCE_SECONDS, Crowd
from loadtest.generator.model import Client
from loadtest.generator.servers import Gateway
from loadtest.generator.stage import Stage, staged
from loadtest.generator.wire import request
from loadtest.measuring.machine import require
from loadtest.measuring.tables import Row, Table, percentiles

_RATE, _OBSERVERS, _TOKEN_BYTES = 50, 5, 6

Place = tuple[str, str]
"""A tenant and a team."""


def answers(share: float) -> Iterator[Table]:
    """200 answers of 500 tokens at 50 a second, with five observers each. Then 2,000 tokens against 20,000."""
    count, tokens = ceil(200 * share), max(10, ceil(500 * share))
    with staged(sockets=2 * _OBSERVERS * (count + 1)) as stage:
        node = stage.node()
        yield "from append to receipt", [_at_once(stage, node, count, tokens, tenants) for tenants in (1, 20)]
        _, short, long = (_alone(stage, node, ceil(size * share)) for size in (200, 2000, 20_000))
    ratios = {name: long[name] / short[name] for name in long}
    yield "a call for each token", [Row(short), Row(long), Row(ratios, tokens="ratio")]


def _token(number: int) -> str:
    return f"{number:>{_TOKEN_BYTES}}"


def _at_once(stage: Stage, node: Gateway, count: int, tokens: int, tenants: int) -> Row:
    places = [(f"{number % tenants} of {tenants}", f"chat:{number}") for number in range(count)]
    crowd, helpers = _observers(stage, node, places), stage.helpers
    cpu, writing = stage.cpu(node), helpers.submit(_run_streams, stage.redis.url, places, tokens)
    while not writing.done():
        crowd.pump()
    appended, caller = writing.result()
    cores = np.append(stage.cpu(node) - cpu, caller) / (appended.max() - appended.min())
    delays = _arrivals(crowd, tokens) - appended.repeat(_OBSERVERS, axis=0)
    busy = dict(zip(("node cores", "Redis cores", "caller cores"), cores.tolist(), strict=True))
    return {"answers": count, "tenants": min(count, tenants), "receipts": delays.size, **percentiles(delays), **busy}


def _run_streams(url: str, places: list[Place], tokens: int) -> tuple[NDArray[np.float64], float]:
    """When each token of each answer was appended, and the CPU time that it all took."""

    async def write() -> None:
        async with Backend(url) as backend, AsyncExitStack() as stack:
            streams = [await stack.enter_async_context(backend.tenant(t).stream_item(team, "k")) for t, team in places]
            began = monotonic()
            for turn, (number, answer) in enumerate(np.ndindex(tokens, len(places))):
                if (early := began + turn / len(places) / _RATE - monotonic()) > 0 or not answer:
                    await asyncio.sleep(max(early, 0.001))
                appended[answer, number] = monotonic()
                streams[answer].append(_token(number))

    appended, cpu = np.zeros((len(places), tokens)), process_time()
    uvloop.run(write())
    return appended, process_time() - cpu


def _alone(stage: Stage, node: Gateway, tokens: int) -> dict[str, float]:
    """A stream would merge tokens that come so quickly, and hide what one costs."""

    async def write() -> None:
        async with Backend(stage.redis.url) as backend:
            tenant = backend.tenant(place[0])
            for number in range(tokens):
                change = {"op": "append", "key": "k", "offset": number * _TOKEN_BYTES, "text": _token(number)}
                await tenant.change_items(place[1], [change])
                crowd.pump(hurry=True)
            await tenant.change_items(place[1], [{"op": "finish", "key": "k"}])

    crowd = _observers(stage, node, [place := ("alone", str(tokens))])
    before = np.append(stage.cpu(node), process_time())
    uvloop.run(write())
    cpu = 1000 * (np.append(stage.cpu(node), process_time()) - before)
    _arrivals(crowd, tokens)
    return {"tokens": tokens, **dict(zip(("node CPU ms", "Redis CPU ms", "caller CPU ms"), cpu.tolist(), strict=True))}


def _observers(stage: Stage, node: Gateway, places: list[Place]) -> Crowd:
    crowd, handshakes = stage.crowd(node, range(_OBSERVERS * len(places))), []
    for tenant, team in places:
        stage.backend.tenant(tenant).add(team, users := [f"{team} {number}" for number in range(_OBSERVERS)])
        observe = request(op="observe", team=team), b'"items"'
        handshakes += [[*node.handshake(Client(tenant, user)), observe] for user in users]
    crowd.connect(handshakes)
    return crowd


def _arrivals(crowd: Crowd, tokens: int) -> NDArray[np.float64]:
    """When each socket got each token. All must end with exactly the text."""
    arrivals, texts, unfinished = np.zeros((len(crowd), tokens)), [""] * len(crowd), len(crowd)
    heard = monotonic()
    while unfinished:
        require(monotonic() < heard + PATIENCE_SECONDS, f"{unfinished} observers never saw their answer end.")
        crowd.pump_for(0.1)
        for number, frames in crowd.take()[1].items():
            for arrival, payload in (frame for frame in frames if b'"changes"' in frame[1]):
                known, heard = len(texts[number]) // _TOKEN_BYTES, monotonic()
                for change in orjson.loads(payload)["changes"]:
                    texts[number] += change.get("text", "")
                    unfinished -= change.get("status") == "done"
                arrivals[number, known : len(texts[number]) // _TOKEN_BYTES] = arrival
    require({*texts} == {"".join(map(_token, range(tokens)))}, "An observer's text differs from the answer.")
    crowd.leave()
    return arrivals
