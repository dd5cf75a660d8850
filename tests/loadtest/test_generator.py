import asyncio
import json
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from random import Random

import pytest
from websockets.frames import Frame, Opcode

from gateway import Backend
from loadtest.generator import wire
from loadtest.generator.check import Faults
from loadtest.generator.model import Model
from loadtest.generator.publisher import raw_feed
from loadtest.generator.stage import staged
from loadtest.generator.workloads import WORKLOADS
from tests.loadtest.commands import linux_only

pytestmark = linux_only

TINY = WORKLOADS["tiny"]


@contextmanager
def gateway_bench(workload):
    with staged(workload) as stage:
        stage.use_both_cores()
        yield stage.bench(stage.node())


@pytest.mark.parametrize(
    "change",
    [
        {"durable": True, "changes_per_second": 100, "reconnects_per_second": 20},
        {"teams_per_message": 3, "team_sockets": 30, "cache": False, "data_bytes": 70_000},
        {"teams_per_message": 0, "tenants": 3, "sample": 90},
        {"narrowed": True, "team_sockets": 40},
        {"chat": True, "tenants": 3, "tenant_skew": 1, "changes_per_second": 20, "reconnects_per_second": 20},
    ],
    ids=["durable with churn", "overlapping, uncached and large", "direct in several tenants", "narrowed", "chat"],
)
def test_counts_are_exact(change):
    with gateway_bench(replace(TINY, **change)) as bench:
        drawn, draw = [], bench.model.draw
        bench.model.draw = lambda count: drawn.append(draw(count)) or drawn[0]
        step = bench.step(rate=40, seconds=0.5)
    reached = [socket for target in drawn[0] for socket in bench.model.targets[target].sockets]
    assert step.faults == Faults()
    assert step.delivered == len(reached) == round(step.deliveries_per_second * 0.5)
    assert step.timed == sum(socket in bench.model.sample for socket in reached)


@contextmanager
def tampered_feed(order, redis_url, batch):
    """Publishes the batch's messages in the given order, whatever the schedule asks for."""
    with raw_feed(redis_url, [batch[place] for place in order]) as send:
        send(0, len(order))
        yield lambda start, stop: None


def test_the_checker_notices_every_kind_of_fault():
    # With one team, every message is owed to the same sockets.
    with gateway_bench(replace(TINY, teams=1, team_sockets=30)) as bench:
        model, url = bench.model, bench.server.redis_url
        (team,), (tenant,) = model.targets, model.tenants
        parsed = len(set(team.sockets) & set(model.sample))
        counted = len(team.sockets) - parsed
        parsed_strangers = len(model.sample) - parsed
        counted_strangers = len(model.clients) - len(team.sockets) - parsed_strangers
        assert min(parsed, counted, parsed_strangers, counted_strangers) > 0

        def faults(*order):
            bench.feed = partial(tampered_feed, order, url)
            return bench.step(rate=30, seconds=0.1, linger=1).faults

        async def let_everyone_in():
            async with Backend(url) as backend:
                await backend.tenant(tenant.name).grant("everyone", team.names)
                await backend.tenant(tenant.name).join("everyone", tenant.online)

        assert faults(0, 2) == Faults(lost=parsed + counted)
        assert faults(0, 1, 1, 2) == Faults(duplicated=parsed, surplus=counted)
        assert faults(0, 2, 1) == Faults(reordered=parsed)
        assert faults(0, 0, 2) == Faults(lost=parsed, duplicated=parsed)  # a count alone misses this
        asyncio.run(let_everyone_in())
        assert faults(0, 1, 2) == Faults(wrong=3 * parsed_strangers, surplus=3 * counted_strangers)


def test_changed_data_is_not_taken_for_the_message():
    body = wire.message(Model(TINY).targets[0], wire.FIRST_NUMBER, 200)
    assert len(json.dumps(json.loads(body)["data"], separators=(",", ":"))) == 200
    assert wire.message_number(body, 200) == wire.FIRST_NUMBER
    assert wire.message_number(body.replace(b"xx", b"xy", 1), 200) == 0
    assert wire.message_number(body[:-1], 200) == 0


def test_frames_survive_any_split():
    random = Random(1)
    payloads = [random.randbytes(size) for size in (0, 1, 125, 126, 127, 65_535, 65_536, 3)]
    stream = b"".join(Frame(Opcode.BINARY, payload).serialize(mask=False) for payload in payloads)
    for size in (1, 7, 1000):
        chunks = [(0.0, stream[start : start + size]) for start in range(0, len(stream), size)]
        assert [payload for _, payload in wire.FrameReader().read(chunks)] == payloads


def test_the_standard_workload_has_its_stated_shape():
    model = Model(WORKLOADS["standard"])
    assert sum(map(len, model.tenants[0].members.values())) == 300_000
    assert (len(model.clients), len(model.targets)) == (10_000, 1_000)
    assert model.counts_owed(model.draw(300)).sum() / 300 == pytest.approx(100, rel=0.05)
