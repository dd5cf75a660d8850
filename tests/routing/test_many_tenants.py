"""What tenants cost a node, counted in Redis's connections and commands."""

import asyncio

import pytest

from gateway import Backend
from tests.support.waiting import eventually

COUNT = 200


@pytest.fixture
async def tenants(own_redis):
    async with Backend(own_redis.url) as backend:
        tenants = [backend.tenant(f"tenant-{number}") for number in range(COUNT)]
        await asyncio.gather(*(tenant.join("staff", ["ada"]) for tenant in tenants))
        await asyncio.gather(*(tenant.grant("staff", ["eng"]) for tenant in tenants))
        yield tenants


def calls(server, command):
    return server.client.info("commandstats").get(f"cmdstat_{command}", {"calls": 0})["calls"]


async def scripts_per_check(server):
    """While the node is idle. Its checks of the link serve as the clock."""
    server.client.config_resetstat()
    await eventually(lambda: calls(server, "ping") >= 4)
    return calls(server, "evalsha") / calls(server, "ping")


async def test_tenants_cost_no_connection_and_no_idle_work(own_redis, tenants, start_node, connect):
    node = start_node(own_redis.url)
    first = await connect(node, tenants[0], "ada")
    connections = own_redis.client.info()["connected_clients"]
    others = await asyncio.gather(*(connect(node, tenant, "ada") for tenant in tenants[1:]))
    assert own_redis.client.info()["connected_clients"] == connections
    assert await scripts_per_check(own_redis) < 3

    for peer in first, *others:
        peer.abort()
    await eventually(lambda: not own_redis.client.keys("attachment*") and not own_redis.client.keys("leased-*"))
    redis = own_redis.client
    await eventually(lambda: not redis.pubsub_channels("*tenant-*") + redis.pubsub_shardchannels("*tenant-*"))
    async with node.api() as api:
        assert "\ngateway_tenants 0.0\n" in (await api.get("/metrics")).text
    assert await scripts_per_check(own_redis) < 1.5


@pytest.mark.parametrize(("keeps_data", "gap"), [(True, "link"), (False, "reset")])
async def test_every_tenant_attaches_once_after_a_restart(own_redis, tenants, start_node, connect, keeps_data, gap):
    node = start_node(own_redis.url)
    peers = await asyncio.gather(*(connect(node, tenant, "ada") for tenant in tenants))
    own_redis.shut_down() if keeps_data else own_redis.kill()
    await eventually(lambda: not node.is_ready())
    own_redis.start()
    for peer in peers:
        assert (await peer.until("gap"))["reason"] == gap
    for tenant, peer in zip(tenants, peers, strict=True):
        await tenant.publish(tenant.name, users=["ada"])
        assert await peer.data(tenant) == [tenant.name]
    assert calls(own_redis, "ssubscribe") < 1.5 * COUNT
    assert calls(own_redis, "sadd") < COUNT / 4  # the tenants are listed under the lease in batches
    assert [own_redis.client.scard(key) for key in own_redis.client.keys("leased-*")] == [COUNT]
