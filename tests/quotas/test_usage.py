"""Usage, held against what sockets received."""

import json
import random
import signal
from contextlib import closing
from datetime import date

import msgspec
import numpy as np
import pytest

from gateway import Backend, BadRequest, RateLimited
from loadtest.generator.check import check
from loadtest.generator.crowd import Crowd
from loadtest.generator.model import Model
from loadtest.generator.wire import END_OF_HEADERS, FIRST_NUMBER, MARK, message, request, upgrade
from loadtest.generator.workloads import Workload
from loadtest.harness.gateway_process import run_gateway
from tests.loadtest.commands import linux_only
from tests.quotas.test_quotas import try_socket
from tests.support.clocked_redis import ClockedRedis
from tests.support.peer import make_token
from tests.support.waiting import eventually, settles_on


async def totals(tenant):
    """Of two days, in case the test runs at midnight."""
    days = (await tenant.usage(2)).days
    return tuple(sum(getattr(day, name) for day in days) for name in ("messages", "deliveries", "bytes"))


async def minutes(tenant):
    return sum(day.socket_minutes for day in (await tenant.usage(2)).days)


@linux_only
async def test_after_a_checked_load_on_two_nodes_it_equals_the_checkers_counts(
    shared_redis, node, other_node, api, acme
):
    model = Model(Workload(users=90, sockets=60, groups=9, teams=8, team_sockets=12, sample=60))
    await acme.apply(model.tenants[0].changes())
    drawn, pick = model.draw(600), random.Random(1)
    with closing(Crowd(node.port, range(30))) as first, closing(Crowd(other_node.port, range(30))) as second:
        for crowd, clients in (first, model.clients[:30]), (second, model.clients[30:]):
            tokens = (make_token(acme.name, client.user) for client in clients)
            crowd.connect(
                [(upgrade("/ws"), END_OF_HEADERS), (request(op="auth", token=t), b'"welcome"')] for t in tokens
            )
        for number, target in enumerate(drawn.tolist(), FIRST_NUMBER):
            body = message(model.targets[target], number, model.workload.data_bytes)
            match pick.choice(["raw", "live", "twice", "http"]):
                case "raw":
                    shared_redis.client.publish(acme.scope.store.keys.of("messages", acme.name), body)
                    await acme.cursor()
                case "live":
                    await acme.publish_many([b'{"durable":false,' + body[1:]])
                case "twice":
                    await acme.publish_many([b'{"id":%d,' % number + body[1:]] * 2)
                case "http":
                    (await api.post(f"/v1/tenants/{acme.name}/messages", content=body)).raise_for_status()
        owed = model.counts_owed(drawn)
        first.drain(owed[:30].sum())
        second.drain(owed[30:].sum())
        (counts, frames), (more_counts, more_frames) = first.take(), second.take()
    frames |= {30 + number: heard for number, heard in more_frames.items()}
    checked = check(model, drawn, FIRST_NUMBER, np.concatenate([counts, more_counts]), frames)
    checked.faults.reordered = 0  # in a Cluster, a raw message may come through another server
    checked.faults.require_none()
    size = sum(len(frame) for heard in frames.values() for _, frame in heard if MARK in frame)
    await settles_on(lambda: totals(acme), (600, len(checked.messages), size))
    assert max(day.peak_sockets for day in (await acme.usage(2)).days) == 60


async def test_raw_messages_count_once_while_nodes_come_and_go(shared_redis, node, other_node, acme, connect):
    async def publish(count, *peers):
        for _ in range(count):
            shared_redis.client.publish(acme.scope.store.keys.of("messages", acme.name), '{"all":true,"data":1}')
        for peer in peers * count:
            await peer.until("message")

    ada = await connect(node, acme, "ada")
    shared_redis.client.publish(acme.scope.store.keys.of("messages", acme.name), "no message")
    await publish(1, ada)
    bob = await connect(other_node, acme, "bob")
    await publish(2, ada, bob)
    await ada.close()
    await publish(4, bob)
    cy = await connect(node, acme, "cy")
    await publish(8, bob, cy)
    await settles_on(lambda: totals(acme), (15, 25, 25 * len('{"op":"message","data":1}')))


async def test_sends_items_and_replays_count_and_refusals_do_not(node, acme, connect, api, shared_redis):
    await acme.add("eng", ["ada"], write=True)
    cursor, ada = await acme.cursor(), await connect(node, acme, "ada")
    await ada.request(op="observe", ref=1, team="eng")
    await acme.set_item("eng", "job", 1)
    heard = [await ada.receive()]
    await ada.send(op="send", teams=["eng"], data=1)
    heard.append(await ada.until("user_message"))
    await ada.send(op="send", teams=["closed"], data=1)
    await ada.until("error")
    heard.append(await (await connect(node, acme, "ada", cursor)).until("user_message"))
    await acme.set_quota(messages_per_second=0.01)
    await acme.publish(1, users=["nobody"])
    with pytest.raises(RateLimited):
        await acme.set_item("eng", "job", 2)
    await settles_on(lambda: totals(acme), (3, 3, sum(len(msgspec.json.encode(frame)) for frame in heard)))

    over_http = (await api.get(f"/v1/tenants/{acme.name}/usage")).json()["days"]
    assert [*over_http[0]] == ["day", "messages", "deliveries", "bytes", "peak_sockets", "socket_minutes"]
    assert (len(over_http), over_http[0]["day"] > over_http[1]["day"]) == (30, True)
    printed = run_gateway("usage", acme.name, "--days", "2", "--json", "--redis", shared_redis.url).stdout
    assert sum(day["messages"] for day in json.loads(printed)["days"]) == 3
    assert "Peak sockets" in run_gateway("usage", acme.name, "--redis", shared_redis.url).stdout
    for bad in 0, 91, 1.5:
        with pytest.raises(BadRequest, match="days"):
            await acme.usage(bad)
    await acme.erase()
    assert (await totals(acme), await minutes(acme)) == ((0, 0, 0), 0)


async def test_a_node_that_stops_writes_what_it_has_counted(shared_redis, start_node, acme, connect):
    node = start_node(shared_redis.url)
    ada = await connect(node, acme, "ada")
    async with node.api() as api:
        await api.post(f"/v1/tenants/{acme.name}/messages", json={"all": True, "data": 1, "durable": False})
    await ada.receive()
    await ada.close()
    node.process.send_signal(signal.SIGINT)
    await settles_on(lambda: totals(acme), (1, 1, len('{"op":"message","data":1}')))


async def test_a_dead_nodes_sockets_stop_counting_where_its_lease_ended(start_node, connect, dial):
    with ClockedRedis("2031-03-01T12:00:00") as redis:
        async with Backend(redis.url) as backend:
            acme, doomed = backend.tenant("acme"), start_node(redis.url)
            await acme.set_quota(sockets=2)
            for user in "ada", "bob":
                await connect(doomed, acme, user)
            assert not await try_socket(dial, doomed, acme, "cy")
            doomed.kill()
            redis.set_clock("2031-03-01T20:00:00")
            successor = start_node(redis.url, "--lease-seconds", 3)
            await eventually(lambda: try_socket(dial, successor, acme, "cy"))
            assert 2 * 5 / 60 < await minutes(acme) < 5


async def test_days_divide_the_sockets_time_and_90_are_kept(start_node, connect):
    with ClockedRedis("2031-03-01T23:00:00") as redis:
        async with Backend(redis.url) as backend:
            acme, node = backend.tenant("acme"), start_node(redis.url, "--lease-seconds", 10**6)
            peers = [await connect(node, acme, user) for user in ("ada", "bob", "cy")]
            await acme.publish(1, users=["nobody"])
            redis.set_clock("2031-03-03T02:00:00")

            async def check_days():
                days = (await acme.usage(4)).days
                assert [(day.day.day, day.messages, day.peak_sockets) for day in days] == [
                    (3, 0, 3),
                    (2, 0, 3),
                    (1, 1, 3),
                    (28, 0, 0),
                ]
                assert [day.socket_minutes for day in days] == pytest.approx([360, 4320, 180, 0], abs=6)

            await check_days()
            for peer in peers:
                await peer.close()
            await eventually(lambda: not redis.client.exists("attachment-sockets:{acme}"))
            await check_days()

            redis.set_clock("2031-05-29T12:00:00")
            oldest = (await acme.usage(90)).days[-1]
            assert (oldest.day, oldest.messages) == (date(2031, 3, 1), 1)
            redis.set_clock("2031-06-01T12:00:00")
            assert not redis.client.keys("usage:*")
