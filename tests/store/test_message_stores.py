"""What messages leave in Redis: their ids, their events and the teams' figures. Each has a bound, and a fair share."""

import asyncio
import hashlib
import random
import subprocess
import sys
import time
from datetime import datetime, timedelta

import msgspec
import pytest

from gateway import Backend
from gateway.protocol.cursors import Cursor
from gateway.protocol.limits import Limits, Rate
from gateway.protocol.stats import TeamFigures
from gateway.store import activity
from gateway.store.messages.publishing import Sender, prepare, publish_one
from tests.support.clocked_redis import ClockedRedis
from tests.support.events import receive, summary


@pytest.fixture
async def firm(acme):
    await acme.add("eng", ["ada", "bob", *map(str, range(20))], write=True)
    return acme


def send(tenant, user, data, **fields):
    sender = Sender(user, time.time(), Rate(10**6, 10)) if user else None
    return publish_one(tenant.scope, prepare({"teams": ["eng"], "data": data, **fields}, Limits()), sender)


def flood(tenant, user, count, **fields):
    return asyncio.gather(*(send(tenant, user, number, id=f"flood {number}", **fields) for number in range(count)))


def sends_kept(stored):
    events = [fields for _, fields in stored.client.xrange(stored.key("events")) if fields[b"kind"] == b"send"]
    return [(data["user"], data["message"]["data"]) for data in (msgspec.json.decode(each[b"data"]) for each in events)]


def newest_place(client, tenant, sender, id):
    digest = hashlib.sha1(client.hget(f"tenant:{{{tenant.name}}}", "epoch") + f"{sender}\n{id}".encode()).hexdigest()
    return (packed := client.hget(f"message-ids:{{{tenant.name}}}", digest)) and msgspec.msgpack.decode(packed)


async def test_live_only_sends_drop_no_durable_one(firm, stored, backend):
    await firm.set_event_retention(count=50)
    await send(firm, "ada", "line")
    for number in range(60):
        await send(firm, "ada", number, durable=False)
    async with backend.events("archive", kinds=["send"], tenants=[firm.name]) as consumer:
        assert summary(await receive(consumer, 52)) == ["10 trimmed", "line", *range(10, 60)]
    assert sends_kept(stored) == [("ada", "line"), *(("ada", number) for number in range(10, 60))]


@pytest.mark.parametrize("durable", [True, False])
@pytest.mark.parametrize(("bound", "size"), [({"count": 50}, 1), ({"max_bytes": 100_000}, 5000)])
async def test_a_user_who_floods_loses_only_their_own_events(firm, stored, durable, bound, size):
    await firm.set_event_retention(**bound)
    for user in map(str, range(20)):
        await send(firm, user, "kept", durable=durable)
        await asyncio.gather(*(send(firm, "ada", "x" * size, durable=durable) for _ in range(10)))
    await send(firm, "ada", "newest", durable=durable)
    kept = sends_kept(stored)
    assert [event for event in kept if event[0] != "ada"] == [(str(user), "kept") for user in range(20)]
    assert kept[-1] == ("ada", "newest") and len(kept) <= 50


async def test_a_user_who_floods_the_log_costs_only_their_own_readers_a_replay(firm, stored, node, connect):
    await firm.add("noise", ["ada", "cy", "dan"], write=True)
    await firm.set_retention(max_bytes=400_000)
    cursor, ada, lines = await firm.cursor(), await connect(node, firm, "ada"), []
    for turn in range(10):
        lines.append(f"{turn}" * 1000)
        await send(firm, "bob", lines[-1])
        await asyncio.gather(*(send(firm, "dan", "x" * 1000, teams=["noise"]) for _ in range(50)))
        for number in range(5):
            await ada.send(op="send", ref=1, teams=["noise"] * 1000, id=f"{turn}.{number}", data="x" * 30_000)
            await ada.until("ok")
    await send(firm, "dan", "newest" * 1000, teams=["noise"])
    assert sum(stored.client.memory_usage(key, samples=0) for key in stored.client.keys(stored.key("log") + "*")) < 6e5

    frames = await (await connect(node, firm, "bob", cursor)).frames(firm)
    assert [frame.get("data") for frame in frames] == lines
    gap, *rest = await (cy := await connect(node, firm, "cy", cursor)).frames(firm)
    assert gap["reason"] == "expired" and {frame["op"] for frame in rest} == {"user_message"}
    assert rest[-1]["data"] == "newest" * 1000
    assert await firm.retract("0.0", sender="ada")
    assert (await cy.until("retracted"))["team"] == "noise"


async def test_without_a_heavy_user_the_oldest_events_go(firm, stored):
    await firm.set_event_retention(count=40)
    sent = [(str(number % 20), number) for number in range(100)]
    for user, number in sent:
        await send(firm, user, number)
    assert sends_kept(stored) == sent[-40:]
    assert stored.client.hlen(stored.key("event-shares")) == 20


async def test_live_only_ids_go_with_their_events(firm, stored):
    await firm.set_event_retention(count=100)
    await send(firm, "bob", "once", id="his", durable=False)
    await flood(firm, "ada", 3000, durable=False)
    assert stored.client.hlen(stored.key("message-ids")) < 1000
    assert not stored.client.keys(stored.key("message-id", "*"))
    assert (await send(firm, "bob", "twice", id="his", durable=False)).duplicate


@pytest.mark.parametrize("user", ["ada", None])
async def test_an_id_is_a_duplicate_after_the_log_and_the_events_have_dropped_it(firm, stored, user):
    await firm.set_retention(messages=10)
    await firm.set_event_retention(count=10)
    first = await flood(firm, user, 1500)
    assert stored.client.hlen(stored.key("message-ids")) < 1100  # the log holds the last call's 500
    assert await flood(firm, user, 1500) == [(cursor, True) for cursor, _ in first]


async def test_an_id_takes_under_200_bytes(own_redis):
    def used():
        return own_redis.client.memory_usage("message-ids:{acme}", samples=0)

    async with Backend(own_redis.url) as backend:
        await (acme := backend.tenant("acme")).add("eng", ["ada"], write=True)
        await acme.set_retention(messages=2000)
        await acme.set_event_retention(count=2000)
        await flood(acme, "ada", 8000)
    assert 2000 * 80 < used() < 2000 * 200


@pytest.mark.parametrize("seed", range(2))
async def test_a_message_is_found_by_its_id_while_the_log_or_the_events_hold_it(firm, stored, seed):
    chance, client = random.Random(seed), stored.client
    await firm.set_retention(messages=chance.randint(20, 200))
    await firm.set_event_retention(count=chance.randint(20, 200))
    for number in range(0, 900, 3):
        user = chance.choice(["ada", "ada", "ada", None, None, str(chance.randrange(20))])
        fields = {"durable": chance.random() < 0.7, "notify_offline": not user and chance.random() < 0.5}
        await asyncio.gather(*(send(firm, user, id, id=id, **fields) for id in range(number, number + 3)))

    for _, fields in client.xrange(stored.key("log")):
        _, _, first, _, tag, _, senders, bodies, *_ = msgspec.msgpack.decode(fields[b"event"])
        for at, body in enumerate(bodies):
            place = newest_place(client, firm, senders and senders[at], msgspec.json.decode(body)["id"])
            assert place[1:3] == [first + at, tag]
    kinds = set()
    for event_id, fields in client.xrange(stored.key("events")):
        data, event_id = msgspec.json.decode(fields[b"data"]), event_id.decode()
        kinds.add(fields[b"kind"])
        if fields[b"kind"] == b"send":
            at, _, _, number = newest_place(client, firm, data["user"], data["message"]["id"])
            assert f"{at}-{number}" == event_id
        else:
            assert event_id in newest_place(client, firm, "", data["message_id"])[5:]
    assert kinds == {b"send", b"missed"}
    assert client.hlen(stored.key("message-ids")) < 900


async def test_an_id_may_be_used_again_after_15_minutes_and_both_are_found():
    start = datetime(2031, 6, 1, 12)
    with ClockedRedis(str(start)) as redis:
        async with Backend(redis.url) as backend:
            acme, receipts = backend.tenant("acme"), []
            for minutes in 0, 14, 16, 30:
                redis.set_clock(str(start + timedelta(minutes=minutes)))
                receipts.append(await send(acme, None, minutes, id="x"))
        assert [(Cursor.parse(cursor).seq, again) for cursor, again in receipts] == [
            (1, False),
            (1, True),
            (2, False),
            (2, True),
        ]
        [packed] = [value for field, value in redis.client.hgetall("message-ids:{acme}").items() if field]
        assert [place[1] for place in msgspec.msgpack.decode(b"\x92" + packed)] == [2, 1]
        redis.set_clock(str(start + timedelta(hours=55)))
        assert redis.client.keys("message-id*") + redis.client.keys("log:*") == []


async def test_made_up_teams_leave_bounded_figures_and_the_busy_ones(firm):
    await asyncio.gather(*(send(firm, user, 1) for user in ("ada", "bob")))
    await firm.publish_many({"teams": [f"made up {number}"], "data": 1} for number in range(5000))
    assert (await firm.stats(top=1)).busiest_teams == [TeamFigures("eng", 2, 2)]
    today, _ = await activity.extent(firm.scope)
    assert 1000 <= len(await activity.count_messages(firm.scope, range(today - 1, today + 1))) <= 2000


async def test_figures_wait_for_a_redis_that_refuses_them(own_redis):
    async with Backend(own_redis.url, timeout=0.2) as backend:
        await send(acme := backend.tenant("acme"), None, 1)
        own_redis.client.config_set("min-replicas-to-write", 1)
        await backend.store.figures.write()
        assert not own_redis.client.keys("team-messages:*")
        own_redis.client.config_set("min-replicas-to-write", 0)
        assert (await acme.stats()).busiest_teams == [TeamFigures("eng", 1, 0)]


async def test_an_erased_tenant_gets_no_late_figures(firm, stored):
    await send(firm, "ada", 1)
    await firm.erase()
    await firm.scope.store.figures.write()
    assert stored.keys() == [stored.key("revoked")]


ENDINGS = {
    "exit": "acme = SyncBackend(url).tenant(name)\nfor _ in range(30): acme.publish(1, teams=['exit'])",
    "fork": "SyncBackend(url).tenant(name).publish_many([{'teams': ['fork'], 'data': 1}] * 30); os._exit(0)",
    "loop": "asyncio.run(Backend(url).tenant(name).publish_many([{'teams': ['loop'], 'data': 1}] * 30))",
}


async def test_a_program_that_closes_nothing_loses_no_figures(acme, shared_redis):
    start = f"import asyncio, os\nfrom gateway import *\nurl, name = {shared_redis.url!r}, {acme.name!r}\n"
    programs = [subprocess.Popen([sys.executable, "-c", start + code]) for code in ENDINGS.values()]
    assert [program.wait(60) for program in programs] == [0, 0, 0]
    assert (await acme.stats()).busiest_teams == [TeamFigures(team, 30, 0) for team in ENDINGS]
