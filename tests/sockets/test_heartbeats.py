"""Quiet sockets, and clients that are gone without a word."""

import asyncio
import signal

import pytest

from gateway import Backend
from loadtest.harness.gateway_process import Gateway
from loadtest.harness.relay import Relay
from tests.support.peer import Peer, make_token
from tests.support.waiting import settles_on

HEARTBEAT = 1


@pytest.fixture(scope="module")
def lively_node(shared_redis):
    with Gateway(shared_redis.url, "--heartbeat", HEARTBEAT) as node:
        yield node


async def connect_through(proxy, tenant, user):
    return await (await Peer.open(f"ws://127.0.0.1:{proxy.port}/ws")).log_in(make_token(tenant.name, user))


async def test_a_client_that_only_answers_pings_stays_behind_an_impatient_proxy(acme, lively_node):
    """The proxy's patience is to the heartbeat as the usual 60 s are to the default of 25 s."""
    with Relay(lively_node.port, idle_timeout=2.4 * HEARTBEAT) as proxy:
        ada = await connect_through(proxy, acme, "ada")
        idler, writer = await asyncio.open_connection("127.0.0.1", proxy.port)
        assert await idler.read() == b""
        writer.close()
        await asyncio.sleep(HEARTBEAT)
        await acme.publish("hello", all=True)
        assert await ada.data(acme) == ["hello"]
        await ada.close()


async def test_a_vanished_client_goes_offline(acme, lively_node, connect):
    await connect(lively_node, acme, "bob")
    with Relay(lively_node.port) as proxy:
        ada = await connect_through(proxy, acme, "ada")
        proxy.stall()
        await settles_on(lambda: acme.recipients(all=True), (["bob"], ["ada"]))
        ada.abort()


async def test_a_node_that_was_paused_keeps_its_sockets_and_restores_their_presence(
    shared_redis, acme, node, start_node, connect
):
    paused = start_node(shared_redis.url, "--heartbeat", HEARTBEAT, "--lease-seconds", 1)
    ada = await connect(paused, acme, "ada")
    paused.process.send_signal(signal.SIGSTOP)
    await asyncio.gather(settles_on(lambda: acme.recipients(all=True), ([], ["ada"])), asyncio.sleep(2.5 * HEARTBEAT))
    await acme.publish("meanwhile", all=True)
    paused.process.send_signal(signal.SIGCONT)
    assert (await ada.until("message"))["data"] == "meanwhile"
    await settles_on(lambda: acme.recipients(all=True), (["ada"], []))


async def test_the_wait_for_admission_is_not_held_against_a_client_as_silence(own_redis, start_node, dial):
    node = start_node(own_redis.url, "--heartbeat", HEARTBEAT)
    ada = await dial(node)
    own_redis.freeze()
    logging_in = asyncio.create_task(ada.log_in(make_token("acme", "ada")))
    await asyncio.sleep(2.5 * HEARTBEAT)
    own_redis.revive()
    await logging_in
    await asyncio.sleep(HEARTBEAT)
    async with Backend(own_redis.url) as backend:
        await backend.tenant("acme").publish("hello", all=True)
    assert (await ada.until("message"))["data"] == "hello"
