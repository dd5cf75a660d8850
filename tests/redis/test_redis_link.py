"""Links to Redis that break, go silent or come back late."""

import asyncio
import time
from contextlib import suppress
from itertools import takewhile

import pytest
from websockets import ConnectionClosed

from gateway import Backend, Unavailable
from gateway.protocol.events import Marker, parse_event
from loadtest.harness.local_redis import RedisServer
from loadtest.harness.relay import Relay
from tests.support.access_model import RawTenant
from tests.support.peer import make_token
from tests.support.rig import LINK_TIMEOUT, fill, messages, story, until_gap
from tests.support.waiting import eventually, settles_on


@pytest.fixture
async def far(rig, firm):
    """The tenant as a backend behind a relay of its own sees it, with its links open, and that relay."""
    with Relay(rig.redis.port) as relay:
        async with Backend(relay.url, timeout=LINK_TIMEOUT) as backend:
            tenant = backend.tenant(firm.name)
            await tenant.publish("warm-up", teams=[])
            await tenant.leave("developers", ["nobody"])
            yield tenant, relay


@pytest.mark.parametrize("subscriber", [True, False], ids=["subscriber", "commands"])
async def test_a_silent_link_is_replaced(rig, firm, connect, subscriber):
    ada = await connect(rig.node, firm, "ada")
    for connection in rig.relay.connections:
        if connection.is_subscriber == subscriber:
            connection.stall()
    await firm.publish("durable", teams=["eng"])
    assert await until_gap(ada, "link") + await messages(ada, firm) == ["durable"]
    assert "no answer for 1 s" in rig.node.log


async def test_sockets_stay_through_an_outage_and_are_backfilled(rig, firm, connect):
    ada = await connect(rig.node, firm, "ada")
    await rig.cut_off()
    assert (rig.node.status("/healthz"), rig.node.status("/readyz")) == (200, 503)
    await firm.publish(1, teams=["eng"])
    await firm.publish("live-only", teams=["eng"], durable=False)
    rig.publish_raw(firm, "raw", teams=["eng"])
    await firm.publish(2, teams=["eng"])
    before = ada.cursor
    assert await ada.request(op="ping") == {"op": "pong", "cursor": before}

    rig.relay.heal()
    assert await ada.receive() == {"op": "gap", "reason": "link", "cursor": before}
    assert await messages(ada, firm) == [1, 2]
    assert rig.node.is_ready()


async def test_delivery_returns_after_an_outage_longer_than_every_retry(start_node, connect):
    """Without the append-only file, an outage that also outlasts the witness's lease would make the tenant stale."""
    with RedisServer("--appendonly", "yes") as server:
        node = start_node(server.url, "--redis-timeout", LINK_TIMEOUT, "--lease-seconds", 3)
        async with Backend(server.url) as backend:
            firm = await fill(backend.tenant("firm"))
            ada = await connect(node, firm, "ada")
            server.shut_down()
            await eventually(lambda: not node.is_ready())
            assert (await ada.request(op="send", ref=1, teams=["eng"], data="lost"))["code"] == "unavailable"
            await asyncio.sleep(2 * LINK_TIMEOUT)  # with the retries of that send, past the lease as well
            server.start()
            await firm.publish("back", teams=["eng"])
            told = await story(ada, firm)
            assert told[0] == "gap link"
            assert [item for item in told if item != "gap link"] == ["back"]
            await settles_on(lambda: firm.online("eng"), ["ada"])


async def test_an_outage_past_the_log_ends_in_an_expired_gap(rig, firm, connect):
    await firm.set_retention(messages=2)
    ada = await connect(rig.node, firm, "ada")
    await rig.cut_off()
    for number in range(5):
        await firm.publish(number, teams=["eng"])
    rig.relay.heal()
    assert await until_gap(ada, "expired") == []


async def test_what_changed_during_an_outage_counts_for_the_backfill(rig, firm, connect):
    ada, bob, cy = [await connect(rig.node, firm, user) for user in ("ada", "bob", "cy")]
    await firm.publish("fills the cache", teams=["eng"])
    await ada.until("message")
    await rig.cut_off()
    await firm.leave("developers", ["ada"])
    await firm.disconnect("cy")
    await firm.publish("secret", teams=["eng", "ops"])
    rig.relay.heal()
    assert await ada.receive() == {"op": "access", "granted": [], "revoked": ["eng"]}
    assert await messages(ada, firm) == []
    assert await messages(bob, firm) == ["fills the cache", "secret"]
    with pytest.raises(Exception, match="4403"):
        await cy.until("message")


async def test_a_node_that_hears_messages_but_cannot_look_up_access_delivers_nothing(rig, firm, connect):
    ada, bob = await connect(rig.node, firm, "ada"), await connect(rig.node, firm, "bob")
    await firm.publish("fills the cache", teams=["eng"])
    await ada.until("message")
    for connection in rig.relay.connections:
        if not connection.is_subscriber:
            connection.stall()
    await firm.leave("developers", ["ada"])
    await firm.publish("secret", teams=["eng"])
    assert await messages(ada, firm) == []
    assert await messages(bob, firm) == ["fills the cache", "secret"]


async def test_nobody_is_welcomed_without_redis(rig, firm, start_node, dial):
    node = start_node(rig.relay.url, "--auth-timeout", 2)
    await rig.cut_off()
    peer = await dial(node)
    await peer.send(op="auth", token=make_token(firm.name, "ada"))
    with pytest.raises(Exception, match="1013"):
        await peer.receive()


async def test_the_first_client_misses_nothing_behind_a_slow_link(rig, firm, connect):
    rig.relay.delay = 0.05
    ada = await connect(rig.node, firm, "ada")
    rig.publish_raw(firm, "at once", teams=["eng"])
    assert (await ada.receive())["data"] == "at once"


async def test_an_idle_link_is_kept(rig, firm, start_node, connect):
    """Longer than the link's deadline, than the relay's patience and than redis-py's default of 5 s."""
    with Relay(rig.redis.port, idle_timeout=3) as relay:
        node = start_node(relay.url, "--redis-timeout", 4)
        ada = await connect(node, firm, "ada")
        links, log = relay.accepted, node.log
        await asyncio.sleep(5.5)
        rig.publish_raw(firm, "hello", teams=["eng"])
        assert (await ada.receive())["data"] == "hello"
        assert relay.accepted == links
        assert "level='error'" not in node.log.removeprefix(log)


@pytest.mark.parametrize("durable", [True, False])
async def test_a_retry_after_a_lost_reply_publishes_once(rig, firm, far, connect, durable):
    tenant, relay = far
    ada = await connect(rig.other_node, firm, "ada")
    for connection in relay.connections:
        connection.replies.stall()
    batch = [{"teams": ["eng"], "data": number, "durable": durable} for number in range(3)]
    publishing = asyncio.create_task(tenant.publish_many(batch))
    first_attempt = [await ada.until("message") for _ in batch]
    relay.cut()
    assert await publishing == [(frame.get("cursor"), False) for frame in first_attempt]
    assert await messages(ada, firm) == []


async def overtake(relay, call):
    """Has the call's first attempt wait in the network while its retry succeeds. Returns how to let it arrive."""
    stuck = relay.connections
    for connection in stuck:
        connection.requests.stall()
    await call
    late = {connection: connection.replies.passed for connection in stuck if b"EVALSHA" in connection.requests.held}
    assert late

    async def let_arrive():
        for connection in late:
            connection.replies.stall()
            connection.requests.resume()
        await eventually(lambda: all(each.replies.held or each.replies.passed > late[each] for each in late))

    return let_arrive


@pytest.mark.parametrize("later", [[], ["next"]])
async def test_a_stalled_publish_that_arrives_after_its_retry_does_nothing(rig, firm, far, connect, later):
    tenant, relay = far
    ada = await connect(rig.other_node, firm, "ada")
    let_arrive = await overtake(relay, tenant.publish("once", teams=["eng"]))
    for data in later:
        await tenant.publish(data, teams=["eng"])
    await let_arrive()
    assert await messages(ada, firm) == ["once", *later]


@pytest.mark.parametrize("evicted", [False, True])
async def test_a_stalled_join_cannot_undo_a_later_leave(rig, firm, far, evicted):
    tenant, relay = far
    await tenant.join("developers", ["ada"])  # so that the script is loaded, and only its call stalls
    let_arrive = await overtake(relay, tenant.join("developers", ["cy"]))
    await firm.leave("developers", ["cy"])
    if evicted:
        rig.redis.client.delete(*[key for key in rig.redis.client.scan_iter() if rig.redis.client.ttl(key) > 0])
    await let_arrive()
    assert sorted((await firm.recipients(teams=["eng"])).offline) == ["ada", "bob"]


LATE_CALLS = {
    "disconnect": lambda tenant: tenant.disconnect("ada"),
    "erase user": lambda tenant: tenant.erase_user("ada"),
    "retention": lambda tenant: tenant.set_retention(messages=1),
    "event retention": lambda tenant: tenant.set_event_retention(count=1),
    "event group": lambda tenant: tenant.delete_event_group("push"),
    "activity": lambda tenant: tenant.track(["eve"]),
    "join": lambda tenant: tenant.join("developers", ["eve"]),
}


async def test_no_stalled_write_acts_after_its_retry_even_if_the_tenant_was_erased_since(rig):
    async def play(name, call):
        with Relay(rig.redis.port) as relay:
            async with Backend(relay.url, timeout=LINK_TIMEOUT) as backend:
                await call(backend.tenant("warm-up"))  # so that Redis knows the script, and the links are open
                tenant = await fill(backend.tenant(f"late-{name}-{relay.port}".replace(" ", "-")))
                let_arrive = await overtake(relay, call(tenant))
                await tenant.erase()
                before = RawTenant(rig.redis.client, await fill(tenant)).dump()
                await let_arrive()
                assert RawTenant(rig.redis.client, tenant).dump() == before, name

    await asyncio.gather(*(play(*each) for each in LATE_CALLS.items()))


async def test_no_step_of_an_erasing_acts_when_it_arrives_again(rig, firm, far):
    tenant, _ = far
    with rig.redis.client.monitor() as monitor:
        await tenant.erase()
        rig.redis.client.echo("end")
        commands = [*takewhile(lambda command: command != "ECHO end", (seen["command"] for seen in monitor.listen()))]
    steps = [command.split(" ", 4) for command in commands if command.startswith("EVALSHA") and '"mark"' in command]
    assert len(steps) >= 3
    before = RawTenant(rig.redis.client, await fill(firm)).dump()
    for step in steps:
        rig.redis.client.execute_command(*step, NEVER_DECODE=True)
    assert RawTenant(rig.redis.client, firm).dump() == before


async def test_the_sdk_gives_up_on_a_silent_redis_and_recovers(far):
    tenant, relay = far
    relay.stall()
    with pytest.raises(Unavailable, match="Redis at"):
        await tenant.publish("unknown", teams=["eng"])
    relay.heal()
    assert (await tenant.publish("fine", teams=["eng"])).cursor


async def test_a_cancelled_call_leaves_no_reply_for_the_next(firm, far):
    tenant, relay = far
    relay.delay = 0.05
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.01):
            await tenant.recipients(teams=["eng"])
    assert (await tenant.recipients(teams=["ops"])).offline == ["cy"]


async def test_flushed_scripts_are_loaded_again(rig, firm, connect):
    ada = await connect(rig.node, firm, "ada")
    await firm.publish(1, teams=["eng"])
    rig.redis.client.script_flush()
    await firm.grant("developers", ["new"])
    await firm.publish(2, teams=["new"])
    assert await messages(ada, firm) == [1, 2]


async def test_a_message_past_the_output_buffer_limit_leaves_no_node_deaf(rig, firm, connect):
    nodes = rig.node, rig.other_node
    peers, logs = [await connect(node, firm, "ada") for node in nodes], [node.log for node in nodes]
    rig.redis.client.config_set("client-output-buffer-limit", "pubsub 128kb 0 0")
    rig.publish_raw(firm, "x" * 500_000, teams=["eng"])
    await firm.publish("small", teams=["eng"])
    for node, log, peer in zip(nodes, logs, peers, strict=True):
        assert await until_gap(peer, "link") + await messages(peer, firm) == ["small"]
        assert "client-output-buffer-limit" in node.log.removeprefix(log)


async def test_a_renewal_that_crosses_a_refused_admission_leaves_no_deaf_socket(rig, firm, connect):
    ada = await connect(rig.node, firm, "ada")
    await rig.cut_off()
    await firm.disconnect("ada")
    fresh = int(time.time()) + 12
    await eventually(lambda: time.time() + 10 > fresh)

    with rig.redis.client.pubsub() as events:

        def is_admission_judged():
            heard = events.get_sharded_message()
            event = heard and heard["type"] == "smessage" and parse_event(heard["data"])
            return isinstance(event, Marker) and event.number > 0

        events.ssubscribe(f"private:{{{firm.name}}}")
        await eventually(events.get_sharded_message)
        rig.relay.heal()
        rig.relay.delay = 0.1
        await eventually(is_admission_judged)

    with suppress(ConnectionClosed):
        await ada.send(op="auth", token=make_token(firm.name, "ada", iat=fresh))
        rig.relay.delay = 0
        await until_gap(ada, "link")
        await firm.publish("heard", teams=["eng"])
        assert await messages(ada, firm) == ["heard"]
    assert ada.socket.close_code in (None, 4403)
