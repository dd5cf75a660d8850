"""Tenants on the shards of a Redis Cluster, while slots move and primaries fail."""

import asyncio

import pytest

from gateway import Backend, Unavailable
from gateway.store.presence.leases import HASH_TAG
from gateway.store.store import Store
from tests.support.access_model import RawTenant
from tests.support.peer import make_token, open_stream
from tests.support.rig import until_witnesses
from tests.support.topologies import restricted, tenant_on, traffic
from tests.support.waiting import eventually, settles_on


@pytest.fixture(scope="module")
def running_cluster():
    with restricted("cluster", replicas=1) as deployment:
        yield deployment


@pytest.fixture
def cluster(running_cluster):
    running_cluster.heal()
    return running_cluster


@pytest.fixture
async def tenant_at(cluster):
    """Makes a tenant on that server, in which ada and bob can read "eng"."""

    async def make(server):
        tenant = backend.tenant(tenant_on(cluster, server))
        await tenant.join("developers", ["ada", "bob"])
        await tenant.grant("developers", ["eng"])
        return tenant

    async with Backend(cluster.url) as backend:
        yield make


def subscribers(server):
    return [client for client in server.client.client_list() if "P" in client["flags"]]


async def test_a_node_has_one_subscriber_per_shard(cluster, tenant_at, start_node, connect):
    node = start_node(cluster.url)
    tenants = [await tenant_at(server) for server in cluster.primaries for _ in range(4)]
    peers = [await connect(node, tenant, "ada") for tenant in tenants]
    assert [[client["ssub"] for client in subscribers(server)] for server in cluster.primaries] == [["8"]] * 3
    for tenant, peer in zip(tenants, peers, strict=True):
        cluster.primaries[0].client.publish(f"messages:{{{tenant.name}}}", '{"all":true,"data":"over the bus"}')
        assert (await peer.receive())["data"] == "over the bus"
        assert await peer.frames(tenant) == []


async def test_delivery_follows_a_slot_move(cluster, tenant_at, start_node, connect):
    node = start_node(cluster.url)
    source = cluster.primaries[0]
    moved, neighbour = await tenant_at(source), await tenant_at(source)
    ada, undisturbed = await connect(node, moved, "ada"), await connect(node, neighbour, "ada")
    async with traffic(moved, ada) as flows:
        for slot_of in [moved.name, HASH_TAG] * 3:
            await asyncio.to_thread(cluster.move_slot, slot_of)
            await flows()
    assert not ada.was_reset
    assert await undisturbed.frames(neighbour) == []
    assert await moved.online("eng") == ["ada"]


async def test_an_idle_tenant_hears_raw_messages_after_its_slot_has_moved(cluster, tenant_at, start_node, connect):
    acme = await tenant_at(cluster.primaries[1])
    ada = await connect(start_node(cluster.url), acme, "ada")
    cluster.move_slot(acme.name)
    assert (await ada.receive())["reason"] == "link"
    cluster.primary(acme.name).call("SPUBLISH", f"messages:{{{acme.name}}}", '{"teams":["eng"],"data":1}')
    assert await ada.data(acme) == [1]


async def test_requests_reach_a_stream_after_its_relay_has_moved(cluster, tenant_at, start_node):
    acme, node, other = await tenant_at(cluster.primaries[0]), start_node(cluster.url), start_node(cluster.url)
    ada = await open_stream(node, make_token(acme.name, "ada"), post_to=other)
    await ada.until("welcome")

    async def status_of_request():
        return (await ada.socket.post(op="unwatch", ref=1, team="eng"))[0]

    assert await status_of_request() == 200
    relays = [channel for server in cluster.primaries for channel in server.client.pubsub_shardchannels("relay:*")]
    assert len(relays) == 2
    for channel in relays:
        await asyncio.to_thread(cluster.move_slot, channel.decode().partition("{")[2].partition("}")[0])
    await settles_on(status_of_request, 200)


async def test_a_scan_of_a_tenants_keys_follows_its_slot(cluster, tenant_at, monkeypatch):
    acme, scan, moves = await tenant_at(cluster.primaries[0]), Store.scan, []

    def move_and_scan(store, link, kind=None, tenant=None):
        if kind in moves:
            moves.remove(kind)
            cluster.move_slot(acme.name)
        return scan(store, link, kind, tenant)

    monkeypatch.setattr(Store, "scan", move_and_scan)
    cluster.primary(acme.name).client.sadd(f"teams:{{{acme.name}}}:stray", 0)
    moves.append("teams")
    assert [drift.name for drift in await acme.verify()] == ["stray"]
    moves.append(None)
    await acme.erase()
    assert RawTenant(cluster.primary(acme.name).client, acme).keys() == [f"revoked:{{{acme.name}}}"]


async def test_nothing_runs_on_half_of_a_tenants_keys(cluster, tenant_at, start_node, connect):
    node = start_node(cluster.url)
    source = cluster.primaries[2]
    acme = await tenant_at(source)
    ada, bob = await connect(node, acme, "ada"), await connect(node, acme, "bob")
    source.client.config_resetstat()
    with cluster.moving_slot(acme.name):
        leaving = asyncio.create_task(acme.leave("developers", ["bob"]))
        await eventually(lambda: source.client.info("errorstats").get("errorstat_ASK", {"count": 0})["count"] > 3)
        assert not leaving.done()
    await leaving
    await acme.publish("secret", teams=["eng"])
    assert (await ada.until("message"))["data"] == "secret"
    assert await bob.data(acme) == []


@pytest.mark.parametrize("fault", ["none", "kill", "freeze"])
async def test_node_and_sdk_follow_a_failover(cluster, tenant_at, start_node, connect, fault):
    node = start_node(cluster.url)
    old = cluster.primary(HASH_TAG)
    [new] = cluster.replicas(old)
    acme = await tenant_at(old)
    ada = await connect(node, acme, "ada")
    await until_witnesses(old, 1)
    cluster.await_replication()
    async with traffic(acme, ada):
        if fault != "none":
            getattr(old, fault)()
        await asyncio.to_thread(cluster.promote, new)
    assert fault != "none" or not ada.was_reset
    await settles_on(lambda: acme.online("eng"), ["ada"])


@pytest.mark.parametrize("fault", ["kill", "freeze"])
async def test_tenants_work_while_the_leases_shard_is_down(cluster, tenant_at, start_node, connect, fault):
    down = cluster.primary(HASH_TAG)
    [heir] = cluster.replicas(down)
    living = next(server for server in cluster.primaries if server is not down)
    early, late = await tenant_at(living), await tenant_at(living)
    url = cluster.url.replace(f":{cluster.servers[0].port}", f":{living.port}")
    veteran = start_node(url, "--lease-seconds", 2)
    ada = await connect(veteran, early, "ada")

    getattr(down, fault)()
    newcomer = start_node(url, "--lease-seconds", 2)
    bob, late_ada = await connect(newcomer, early, "bob"), await connect(veteran, late, "ada")
    await early.publish("early", teams=["eng"])
    await late.publish("late", teams=["eng"])
    assert [await ada.data(early), await bob.data(early), await late_ada.data(late)] == [["early"], ["early"], ["late"]]
    assert await early.online("eng") == ["ada", "bob"]
    await late_ada.close()
    await settles_on(lambda: late.online("eng"), [])
    await connect(veteran, late, "bob")
    assert veteran.is_ready() and newcomer.is_ready()

    # What the veteran could not record at the time is recorded later, or its death would leave a ghost.
    await asyncio.to_thread(cluster.promote, heir)
    await eventually(lambda: any(heir.client.sismember(key, late.name) for key in heir.client.keys("leased-*")))
    veteran.kill()
    await settles_on(lambda: late.online("eng"), [])
    await settles_on(lambda: early.online("eng"), ["bob"])


async def test_a_dead_node_is_cleared_from_the_shards_that_are_up(cluster, tenant_at, start_node, connect):
    leases = cluster.primary(HASH_TAG)
    down = next(server for server in cluster.primaries if server is not leases)
    [heir] = cluster.replicas(down)
    reachable, unreachable = await tenant_at(leases), await tenant_at(down)
    node = start_node(cluster.url, "--lease-seconds", 1)
    for tenant in reachable, unreachable:
        await connect(node, tenant, "ada")
    await unreachable.revoke("nobody", ["eng"])  # which returns once the replica has all that came before
    down.kill()
    node.kill()
    await settles_on(lambda: reachable.online("eng"), [])
    async with Backend(cluster.url.replace(f":{cluster.servers[0].port}", f":{leases.port}"), timeout=0.5) as backend:
        with pytest.raises(Unavailable, match=f"Cannot reach Redis at 127.0.0.1:{down.port}"):
            await backend.tenant(unreachable.name).cursor()
    await asyncio.to_thread(cluster.promote, heir)
    await settles_on(lambda: unreachable.online("eng"), [])


async def test_a_slot_move_with_no_node_running_is_no_loss(cluster, tenant_at):
    acme = await tenant_at(cluster.primaries[0])
    for _ in cluster.primaries:
        await asyncio.to_thread(cluster.move_slot, acme.name)
        status = await acme.status()
        assert (status.stale, status.last_reset) == (False, None)
