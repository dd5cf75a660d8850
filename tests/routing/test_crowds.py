"""Many clients coming and going at once."""

import asyncio
import random

import psutil

from gateway import Backend
from tests.support.peer import Peer, make_token
from tests.support.rig import messages
from tests.support.waiting import eventually


async def test_a_burst_and_a_reconnect_storm_all_get_in_over_a_few_redis_links(own_redis, start_node, connect):
    node = start_node(own_redis.url, "--auth-timeout", 60)
    async with Backend(own_redis.url) as backend:
        tenants = [backend.tenant(f"tenant {number}") for number in range(20)]
        stayer = await connect(node, tenants[0], "stayer")
        users = [(tenant, user) for tenant in tenants for user in range(30)]
        crowd = await asyncio.gather(*(connect(node, tenant, user) for tenant, user in users))
        for peer in crowd:
            peer.abort()
        for tenant in tenants:
            await tenant.publish(tenant.name, all=True)
        resuming = [connect(node, *user, peer.cursor) for user, peer in zip(users, crowd, strict=True)]
        for (tenant, _), peer in zip(users, await asyncio.gather(*resuming), strict=True):
            assert (await peer.receive())["data"] == tenant.name
        assert await stayer.data(tenants[0]) == ["tenant 0"]
        assert own_redis.client.info("stats")["total_connections_received"] < 12


async def test_clients_cut_off_during_login_leave_nothing_to_others(rig, firm, dial, connect):
    chance = random.Random(1)
    async with Backend(rig.redis.url) as backend:
        other = backend.tenant(f"other-{firm.name}")
        for user in range(40):
            await other.join(user, [user])
            await other.grant(user, [f"team of {user}"])
        rig.relay.delay = 0.02

        async def give_up(tenant):
            peer = await dial(rig.node)
            await peer.send(op="auth", token=make_token(tenant.name, chance.choice(["ada", "bob", "cy", 0, 1])))
            await asyncio.sleep(chance.uniform(0, 0.3))
            peer.abort()

        async def stay(user):
            await asyncio.sleep(chance.uniform(0, 0.3))
            return await connect(rig.node, other, user)

        survivors, _ = await asyncio.gather(
            asyncio.gather(*map(stay, range(40))), asyncio.gather(*map(give_up, [firm, firm, other] * 40))
        )
        rig.relay.heal()
        await firm.publish("another tenant's", all=True)
        await other.publish_many({"teams": [f"team of {user}"], "data": user} for user in range(40))
        for user, peer in enumerate(survivors):
            welcome = peer.welcome
            assert (welcome["tenant"], welcome["user"], welcome["teams"]) == (
                other.name,
                str(user),
                [f"team of {user}"],
            )
            assert await messages(peer, other) == [user]


async def test_churn_leaves_no_memory_descriptors_or_links_behind(own_redis, start_node):
    node = start_node(own_redis.url)
    process = psutil.Process(node.process.pid)
    async with Backend(own_redis.url) as backend:
        acme = backend.tenant("acme")

        async def visit(user):
            peer = await (await Peer.open(node.url)).log_in(make_token("acme", user))
            await acme.publish("x" * 20_000, users=[user], durable=False)
            await peer.receive()
            await peer.send(op="ping", ref="x" * 20_000)
            peer.abort() if user % 2 else await peer.close()

        async def churn(rounds):
            for _ in range(rounds):
                await asyncio.gather(*map(visit, range(50)))
            await eventually(lambda: not own_redis.client.keys("attachment*"))

        await churn(6)
        memory, descriptors, links = process.memory_info().rss, process.num_fds(), len(own_redis.client.client_list())
        await churn(24)
        await eventually(lambda: process.num_fds() <= descriptors)
        assert len(own_redis.client.client_list()) <= links
        assert process.memory_info().rss - memory < 24 * 50 * 4096  # less than a socket takes, per socket
