"""More than a client, a node or its descriptors can take."""

import asyncio
import json
import resource
import socket
import threading
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import urlsplit

import psutil
import pytest
from websockets import WebSocketException

from gateway import Backend, Limits
from tests.support.rig import story, until_gap
from tests.support.waiting import eventually, settles_on

MIB = 1024 * 1024


def memory(node):
    return psutil.Process(node.process.pid).memory_info().rss


def holds(node, peer):
    """Whether the node still has a descriptor for it."""
    return any(link.raddr == peer.address for link in psutil.Process(node.process.pid).net_connections())


async def feed(tenant, readers, count, size):
    """Publishes to everyone, and has the readers take each message before the next."""
    for number in range(count):
        await tenant.publish([number, "x" * size], all=True, durable=False)
        for reader in readers:
            assert (await reader.until("message"))["data"][0] == number


async def test_a_client_that_stops_reading_is_dropped_and_delays_nobody(acme, node, connect, connect_deaf):
    deaf, bob = await connect_deaf(node, acme, "ada"), await connect(node, acme, "bob")
    assert holds(node, deaf)
    await feed(acme, [bob], 40, 300_000)
    await eventually(lambda: not holds(node, deaf))
    assert (await acme.recipients(all=True)).online == ["bob"]


async def test_a_slow_client_that_reads_on_learns_why_and_resumes_without_loss(
    shared_redis, acme, start_node, connect, connect_deaf
):
    node = start_node(shared_redis.url, "--max-unsent-bytes", 500_000, "--close-timeout", 30)
    slow = await connect_deaf(node, acme, "ada")
    await acme.publish_many({"all": True, "data": [number, "x" * 100_000]} for number in range(80))
    await settles_on(lambda: acme.recipients(all=True), ([], ["ada"]))
    slow.socket.transport.resume_reading()
    numbers = []
    with pytest.raises(WebSocketException, match="4408"):
        while True:
            numbers.append((await slow.until("message"))["data"][0])
    again = await connect(node, acme, "ada", slow.cursor)
    assert numbers + [number for number, _ in await again.data(acme)] == [*range(80)]


async def test_a_disconnect_does_not_wait_behind_full_buffers(shared_redis, acme, start_node, connect, connect_deaf):
    node = start_node(shared_redis.url, "--max-unsent-bytes", 100 * MIB, "--close-timeout", 0.2)
    deaf, bob = await connect_deaf(node, acme, "ada"), await connect(node, acme, "bob")
    await feed(acme, [bob], 25, 300_000)
    assert holds(node, deaf)
    await acme.disconnect("ada")
    await eventually(lambda: not holds(node, deaf))
    await settles_on(lambda: acme.recipients(all=True), (["bob"], ["ada"]))


async def test_the_process_cap_takes_those_who_make_no_progress(shared_redis, acme, start_node, connect, connect_deaf):
    caps = "--max-unsent-bytes", 100 * MIB, "--max-total-unsent-bytes", 4 * MIB, "--close-timeout", 0.2
    node = start_node(shared_redis.url, *caps)
    deaf = [await connect_deaf(node, acme, number) for number in range(3)]
    bob = await connect(node, acme, "bob")
    await feed(acme, [bob], 120, 100_000)
    await eventually(lambda: not any(holds(node, peer) for peer in deaf))
    await feed(acme, [bob], 1, 1)


async def test_one_large_broadcast_closes_nobody_and_is_held_once(shared_redis, acme, start_node, connect_deaf):
    size, limits = 8 * MIB, Limits(max_message_bytes=9 * MIB)
    node = start_node(shared_redis.url, "--max-unsent-bytes", 2 * size, "--max-total-unsent-bytes", 2 * size)
    peers = [await connect_deaf(node, acme, number) for number in range(25)]
    before = memory(node)
    async with Backend(shared_redis.url, limits=limits) as backend:
        await backend.tenant(acme.name).publish("x" * size, all=True, durable=False)
    await eventually(lambda: node.metric("gateway_unsent_bytes") > 0)
    assert memory(node) - before < 12 * size
    for peer in peers:
        peer.socket.transport.resume_reading()
        assert len((await peer.until("message"))["data"]) == size


@contextmanager
def flood(redis, tenant):
    """Raw messages that cost a node more to route than they cost Redis to publish."""
    message = json.dumps({"teams": [f"t{number}" for number in range(1000)], "data": "flood"})
    burst = "for _ = 1, 200 do redis.call('SPUBLISH', KEYS[1], ARGV[1]) end"
    done = threading.Event()

    def publish():
        for _ in range(3000):
            redis.client.eval(burst, 1, f"messages:{{{tenant.name}}}", message)
            if done.wait(0.01):
                return

    thread = threading.Thread(target=publish)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize(("option", "value"), [("max_backlog_bytes", 8 * MIB), ("max_lag", 0.5)])
async def test_a_flooded_tenant_sheds_with_a_gap_and_starves_no_other(own_redis, start_node, connect, option, value):
    own_redis.client.config_set("client-output-buffer-limit", "pubsub 0 0 0")
    node = start_node(own_redis.url, f"--{option.replace('_', '-')}", value)
    async with Backend(own_redis.url) as backend:
        loud, quiet = backend.tenant("loud"), backend.tenant("quiet")
        ada, bob = await connect(node, loud, "ada"), await connect(node, quiet, "bob")
        before = memory(node)
        with flood(own_redis, loud):
            await loud.publish("durable", all=True)
            early = await until_gap(ada, "link")
            for number in range(10):
                await quiet.publish(number, all=True, durable=False)
                assert await bob.receive() == {"op": "message", "data": number}
        assert f"({option})" in node.log
        assert memory(node) - before < 400 * MIB
        with suppress(WebSocketException):
            early += await story(ada, loud)
        later = await story(await connect(node, loud, "ada", ada.cursor), loud)
        assert [data for data in early + later if data != "gap link"] == ["durable"]


async def test_a_node_that_falls_behind_backfills_what_it_shed(rig, firm, start_node, connect):
    node = start_node(rig.relay.url, "--max-backlog-bytes", 200_000)
    ada = await connect(node, firm, "ada")
    stalled = [connection for connection in rig.relay.connections if not connection.is_subscriber]
    for connection in stalled:
        connection.stall()
    await firm.publish("needs a lookup", teams=["eng"])
    await firm.publish_many({"teams": ["eng"], "data": [number, "x" * 10_000]} for number in range(100))
    await eventually(lambda: node.metric('gateway_dropped_messages_total{cause="overload"}'))
    rig.relay.heal()
    told = await story(ada, firm)
    assert "gap link" in told
    assert [data[0] for data in told if isinstance(data, list)] == [*range(100)]


def few_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))


@pytest.mark.parametrize("options", [[], ["--max-sockets", 10_000]], ids=["default", "optimistic"])
async def test_running_out_of_descriptors_refuses_only_the_excess(shared_redis, acme, start_node, connect, options):
    node = start_node(shared_redis.url, *options, preexec_fn=few_descriptors)
    first = await connect(node, acme, "first")
    results = await asyncio.gather(*(connect(node, acme, number) for number in range(400)), return_exceptions=True)
    for _ in range(100):
        results += await asyncio.gather(connect(node, acme, len(results)), return_exceptions=True)
    admitted = [result for result in results if not isinstance(result, Exception)]
    assert 100 < len(admitted) < 256
    assert all(isinstance(result, WebSocketException | OSError) for result in results if result not in admitted)
    assert node.is_ready()
    await feed(acme, [first, *admitted], 1, 1)
    assert "raise the limit on open files" in node.log
    assert len(node.log.splitlines()) < 200

    await asyncio.gather(*(peer.close() for peer in admitted))
    await feed(acme, [first, await connect(node, acme, "last")], 1, 1)


async def test_idle_connections_to_the_api_keep_nobody_out(shared_redis, acme, start_node, connect):
    node = start_node(shared_redis.url, preexec_fn=few_descriptors)
    with ExitStack() as idlers:
        for _ in range(30):
            for _ in range(10):
                idlers.enter_context(socket.create_connection(("127.0.0.1", urlsplit(node.api_url).port)))
            assert node.is_ready()
        await feed(acme, [await connect(node, acme, number) for number in range(100)], 1, 1)
        async with node.api() as api:
            assert (await api.get(f"/v1/tenants/{acme.name}/cursor")).status_code == 200


async def test_sockets_that_never_authenticate_are_closed(shared_redis, start_node, dial):
    node = start_node(shared_redis.url, "--auth-timeout", 2)
    chatty = await dial(node)
    silent, half = [await asyncio.open_connection("127.0.0.1", node.port) for _ in range(2)]
    half[1].write(b"GET /ws HTTP/1.1\r\n")
    with pytest.raises(WebSocketException, match="4401"):
        while True:
            await (await chatty.socket.ping())
            await asyncio.sleep(0.05)
    for reader, writer in silent, half:
        with suppress(ConnectionResetError):
            assert await reader.read() == b""
        writer.close()


async def test_sockets_that_never_authenticate_keep_no_user_out(shared_redis, acme, start_node, connect):
    node = start_node(shared_redis.url, "--max-sockets", 20, "--auth-timeout", 100)
    ada = await connect(node, acme, "ada")
    idlers = [socket.create_connection(("127.0.0.1", node.port)) for _ in range(100)]

    async def log_in():
        with suppress(WebSocketException, OSError):
            return await connect(node, acme, "bob")

    await feed(acme, [ada, await eventually(log_in)], 1, 1)
    for idler in idlers:
        idler.close()
