"""Stopping a node."""

import asyncio
import signal
import socket
import time
from contextlib import ExitStack, suppress
from unittest.mock import ANY

import pytest
from websockets import ConnectionClosed

from gateway import Backend
from tests.support.events import receive
from tests.support.peer import make_token
from tests.support.waiting import PATIENCE, eventually, settles_on


async def exit_status(node):
    return await asyncio.to_thread(node.process.wait, PATIENCE)


def end_leases_of_the_away(redis, tenant):
    """Spares the test the 10 s for which a drained node's lease lasts."""
    for attachment in redis.client.hkeys(f"attachments:{{{tenant.name}}}"):
        if (node := attachment.removesuffix(b".away")) != attachment:
            assert redis.client.zscore("leases:{gateway}", node) < 1000 * (time.time() + 10)
            redis.client.zadd("leases:{gateway}", {node: 1})


async def test_only_users_who_do_not_come_back_go_offline(shared_redis, backend, acme, node, start_node, connect):
    await acme.join("developers", ["ada", "bob", "cy", "dee"])
    await acme.grant("developers", ["eng"])
    first, second = [start_node(shared_redis.url, "--drain-delay", 0, "--lease-seconds", 100) for _ in range(2)]
    ada = await connect(node, acme, "ada")
    for user in "ada", "bob", "cy", "dee":
        await connect(first, acme, user)
    await ada.request(op="watch", team="eng")
    for leaving, successor in (first, second), (second, node):
        leaving.process.terminate()
        assert await exit_status(leaving) == 0
        bob, _ = [await connect(successor, acme, user) for user in ("bob", "cy")]
    assert await acme.online("eng") == ["ada", "bob", "cy", "dee"]

    async with backend.events("test", tenants=[acme.name], kinds=["offline", "missed"]) as events:
        await acme.publish("hello", users=["ada", "dee"], notify_offline=True)
        await ada.until("message")
        await bob.close()  # he has been back, so nobody waits for him
        assert (await ada.receive())["offline"] == ["bob"]
        end_leases_of_the_away(shared_redis, acme)
        assert (await ada.receive())["offline"] == ["dee"]
        told = [(event.kind, [*event.users]) for event in await receive(events, 3)]
    assert told == [("missed", ["dee"]), ("offline", ["bob"]), ("offline", ["dee"])]
    assert await acme.online("eng") == ["ada", "cy"]


async def test_the_users_of_the_last_node_are_reported_by_a_consumer(own_redis, start_node, connect):
    only = start_node(own_redis.url, "--drain-delay", 0)
    async with Backend(own_redis.url) as backend, backend.events("test", kinds=["offline"]) as events:
        await connect(only, acme := backend.tenant("acme"), "ada")
        only.process.terminate()
        assert await exit_status(only) == 0
        end_leases_of_the_away(own_redis, acme)
        assert [*(await receive(events))[0].users] == ["ada"]
    await eventually(lambda: own_redis.client.keys("*lease*") == own_redis.client.keys("attachment*") == [])


async def test_a_draining_node_fails_readiness_and_serves_on_meanwhile(shared_redis, acme, start_node, connect):
    node = start_node(shared_redis.url, "--drain-delay", 100)
    ada = await connect(node, acme, "ada")
    node.process.terminate()
    await eventually(lambda: not node.is_ready())
    assert node.status("/healthz") == 200
    bob = await connect(node, acme, "bob")
    await acme.publish("still", all=True)
    assert await ada.data(acme) == await bob.data(acme) == ["still"]


async def test_sockets_are_closed_one_by_one_and_lose_nothing(shared_redis, acme, node, start_node, connect):
    leaving = start_node(shared_redis.url, "--drain-delay", 0, "--drain-spread", 1, "--lease-seconds", 100)
    peers = [await connect(leaving, acme, number) for number in range(20)]
    await connect(node, acme, 0)

    async def read_to_the_end(peer):
        data = []
        with pytest.raises(ConnectionClosed, match="1012"):
            while True:
                data.append((await peer.receive())["data"])
        return data

    reading = asyncio.gather(*map(read_to_the_end, peers))
    leaving.process.terminate()
    published = 0
    while not reading.done():
        await acme.publish(published, all=True)
        published += 1
        await asyncio.sleep(0.01)
    assert len({len(data) for data in reading.result()}) > 1
    assert await exit_status(leaving) == 0
    for peer, data in zip(peers, reading.result(), strict=True):
        resumed = await connect(node, acme, peer.welcome["user"], peer.cursor)
        assert data + await resumed.data(acme) == [*range(published)]


async def test_what_is_queued_goes_out_before_the_close(shared_redis, acme, start_node, connect):
    options = "--drain-delay", 100, "--max-unsent-bytes", 10**8, "--close-timeout", 20
    node = start_node(shared_redis.url, *options)
    ada, bob = await connect(node, acme, "ada"), await connect(node, acme, "bob")
    ada.socket.transport.pause_reading()
    await acme.publish_many([{"users": ["ada"], "data": "x" * 500_000}] * 30)
    await bob.frames(acme)
    node.process.send_signal(signal.SIGINT)  # which skips the delay
    assert await bob.close_code() == 1012
    ada.socket.transport.resume_reading()
    for _ in range(30):
        await ada.until("message")
    assert (await ada.close_code(), await exit_status(node)) == (1012, 0)


async def test_neither_a_deaf_client_nor_a_silent_redis_outlasts_the_deadline(rig, firm, start_node, connect):
    patient = "--close-timeout", 100, "--redis-timeout", 100
    for trouble in "client", "redis":
        node = start_node(rig.relay.url, "--drain-delay", 0, "--drain-timeout", 0.5, *patient)
        ada = await connect(node, firm, "ada")
        (ada.socket.transport.pause_reading if trouble == "client" else rig.relay.stall)()
        node.process.terminate()
        assert await exit_status(node) == 0


async def test_a_deaf_client_does_not_keep_users_online_past_the_deadline(shared_redis, acme, start_node, connect):
    options = "--drain-delay", 0, "--drain-spread", 100, "--drain-timeout", 3, "--close-timeout", 100
    node = start_node(shared_redis.url, *options, "--lease-seconds", 100)
    deaf, *others = [await connect(node, acme, number) for number in range(80)]
    deaf.socket.transport.pause_reading()
    node.process.terminate()
    assert {await peer.close_code() for peer in others} == {1012}
    assert await exit_status(node) == 0
    end_leases_of_the_away(shared_redis, acme)
    await settles_on(lambda: acme.recipients(all=True), ([], ANY))


async def test_requests_that_keep_coming_until_the_very_end_fail_nothing(shared_redis, acme, start_node):
    node = start_node(shared_redis.url, "--drain-delay", 0, "--drain-timeout", 0.3)
    request = b"GET /sse HTTP/1.1\r\nAuthorization: Bearer %b\r\n\r\n" % make_token(acme.name, "ada").encode()
    node.process.terminate()
    with ExitStack() as stack:
        waiting = []
        with suppress(ConnectionError):
            for _ in range(900):
                waiting.append(stack.enter_context(socket.create_connection(("127.0.0.1", node.port))))
                await asyncio.sleep(0.001)
        for link in reversed(waiting):
            with suppress(ConnectionError):
                link.send(request)
            await asyncio.sleep(0.001)
    assert await exit_status(node) == 0 and "Traceback" not in node.log
