"""Following a Sentinel failover, and waiting for replicas."""

import asyncio

import pytest

from gateway import Backend, Stale, Unavailable
from loadtest.harness.local_redis import SentinelSet, Single
from loadtest.harness.relay import Relay
from tests.support.rig import fill, messages, until_gap, until_heard
from tests.support.topologies import restricted, traffic
from tests.support.waiting import eventually, settles_on


@pytest.fixture
def sentinels():
    with restricted("sentinel", sentinel_password="another p@ssword") as deployment:
        yield deployment


@pytest.fixture
async def acme(sentinels):
    async with Backend(sentinels.url) as backend:
        acme = backend.tenant("acme")
        await acme.join("developers", ["ada", "bob"])
        await acme.grant("developers", ["eng"])
        sentinels.await_replication()
        yield acme


@pytest.mark.parametrize("fault", ["killed", "frozen", "cut off"])
async def test_node_and_sdk_follow_a_failover(sentinels, acme, start_node, connect, fault):
    node = start_node(sentinels.url)
    old, new = sentinels.servers
    async with traffic(acme, await connect(node, acme, "ada")) as flows:
        {"killed": old.kill, "frozen": old.freeze, "cut off": lambda: sentinels.cut_off(old)}[fault]()
        await asyncio.to_thread(sentinels.promote, new)
        await eventually(lambda: new.call("PUBSUB", "SHARDNUMSUB", "messages:{acme}")[1] == 1)
        await flows()
    await settles_on(lambda: acme.online("eng"), ["ada"])
    assert node.is_ready()
    if fault == "cut off":
        assert old.is_primary
        assert not [client for client in old.client.client_list() if client["user"] == "gateway"]


async def test_a_call_that_waits_on_a_frozen_primary_moves_to_the_new_one(sentinels):
    old, new = sentinels.servers
    async with Backend(sentinels.url, timeout=3600) as backend:
        await backend.tenant("acme").cursor()
        old.freeze()
        joining = asyncio.create_task(backend.tenant("acme").join("developers", ["ada"]))
        await asyncio.to_thread(sentinels.promote, new)
        await eventually(joining.done)
        await joining
    assert new.client.hexists("users:{acme}", "ada")


async def test_a_lost_tail_is_not_reported_as_complete(sentinels, acme, start_node, connect):
    node = start_node(sentinels.url)
    old, new = sentinels.servers
    ada = await connect(node, acme, "ada")
    await acme.revoke("nobody", ["eng"])  # which returns once the replica has all that came before
    sentinels.cut_off(old)
    await acme.publish_many([{"teams": ["eng"], "data": number} for number in range(10)])
    assert await ada.data(acme) == [*range(10)]
    await ada.close()
    old.kill()
    await asyncio.to_thread(sentinels.promote, new)
    await acme.publish_many([{"teams": ["eng"], "data": number} for number in range(10, 30)])
    back = await connect(node, acme, "ada", ada.cursor)
    assert (await back.receive())["reason"] == "reset"


async def test_an_acknowledged_removal_survives_the_primary(sentinels, acme, start_node, connect):
    node = start_node(sentinels.url)
    old, new = sentinels.servers
    ada, bob = await connect(node, acme, "ada"), await connect(node, acme, "bob")
    await acme.leave("developers", ["bob"])
    old.kill()
    await asyncio.to_thread(sentinels.promote, new)
    await acme.publish("secret", teams=["eng"])
    assert (await ada.until("message"))["data"] == "secret"
    assert await bob.data(acme) == []


async def test_a_removal_that_only_a_cut_off_primary_had_closes_the_teams(sentinels, acme, start_node, connect):
    old, new = sentinels.servers
    bob = await connect(start_node(sentinels.url), acme, "bob")
    await acme.revoke("nobody", ["eng"])  # which returns once the replica has all that came before
    sentinels.cut_off(old)
    await acme.leave("developers", ["bob"])
    assert (await bob.receive())["revoked"] == ["eng"]

    old.client.config_set("min-replicas-to-write", 1)
    async with Backend(sentinels.url, timeout=0.2) as backend:
        with pytest.raises(Unavailable):
            await backend.tenant("acme").leave("developers", ["ada"])
    await asyncio.to_thread(sentinels.promote, new)
    assert (await bob.until("gap"))["reason"] == "reset"
    new.call("SPUBLISH", "messages:{acme}", '{"teams":["eng"],"data":"secret"}')
    with pytest.raises(Stale):
        await acme.publish("secret", teams=["eng"])
    assert await bob.data(acme) == []


async def test_work_goes_on_while_no_sentinel_answers(sentinels, acme, start_node, connect):
    node = start_node(sentinels.url, "--redis-timeout", 2)
    ada = await connect(node, acme, "ada")
    async with traffic(acme, ada):
        for sentinel in sentinels.sentinels:
            sentinel.freeze()
        await eventually(lambda: "a failover would be missed" in node.log)
    assert node.is_ready()
    assert not ada.was_reset


async def test_removals_wait_for_a_connected_replica():
    with Single(replicas=1) as deployment:
        primary, replica = deployment.servers
        async with Backend(primary.url, timeout=3) as careful, Backend(primary.url, wait_for_replicas=False) as hasty:
            acme = careful.tenant("acme")
            await acme.join("developers", range(50))
            await acme.grant("developers", ["eng"], write=True)
            replica.freeze()
            removals = [acme.leave("developers", [user]) for user in range(50)]
            removals += [acme.grant("developers", ["eng"]), acme.revoke("admins", ["eng"]), acme.disconnect("ada")]
            for outcome in await asyncio.gather(*removals, return_exceptions=True):
                assert isinstance(outcome, Unavailable)
                assert "0 of 1 replicas" in str(outcome) and "outcome is unknown" in str(outcome)
            assert primary.client.info("commandstats")["cmdstat_wait"]["calls"] < 10

            await acme.join("developers", ["ada"])
            await hasty.tenant("acme").leave("developers", ["ada"])
            replica.revive()
            deployment.await_replication()
            await acme.leave("developers", [0])
            replica.kill()
            await eventually(lambda: not primary.client.info("replication")["connected_slaves"])
            await acme.leave("developers", [1])


async def test_a_replica_is_not_taken_for_a_primary(start_node):
    with Single(replicas=1) as deployment:
        replica = deployment.servers[1]
        node = start_node(replica.url, ready=False)
        await eventually(lambda: "is a replica" in node.log)
        assert not node.is_ready()
        async with Backend(replica.url, timeout=0.5) as backend:
            with pytest.raises(Unavailable):
                await backend.tenant("acme").join("developers", ["ada"])
        deployment.promote(replica)
        await eventually(node.is_ready)


async def test_a_cursor_from_the_new_primary_gets_a_reset_on_a_node_that_has_not_moved_yet(start_node, connect):
    with Single(replicas=1) as deployment, Relay(deployment.servers[0].port) as relay:
        old, new = deployment.servers
        lagging = start_node(relay.url)
        async with Backend(old.url) as backend:
            await backend.tenant("acme").publish("before", all=True)
            await backend.tenant("acme").revoke("nobody", ["eng"])  # which returns once the replica has it all
        deployment.promote(new)
        async with Backend(new.url) as backend:
            acme = backend.tenant("acme")
            ada = await connect(lagging, acme, "ada", (await acme.publish("after", all=True)).cursor)
            assert (await ada.receive())["reason"] == "reset"
            relay.target_port = new.port
            relay.cut()
            await until_gap(ada, "reset")
            await acme.publish("moved", all=True)
            assert await messages(ada, acme) == ["moved"]


async def test_a_primary_that_restarts_during_its_own_failover_undoes_no_removal(start_node):
    with SentinelSet("--appendonly", "yes", "--appendfsync", "always", replicas=1) as sentinels:
        old, new = sentinels.servers
        start_node(sentinels.url)
        async with Backend(sentinels.url) as backend:
            changed, untouched = await fill(backend.tenant("changed")), await fill(backend.tenant("untouched"))
            await until_heard(changed)
            new.call("CONFIG", "SET", "masterauth", "wrong")  # so it does not follow the restarted primary
            old.restart()
            await changed.leave("developers", ["ada"])
            old.kill()
            await asyncio.to_thread(sentinels.promote, new)
            assert [(await tenant.status()).stale for tenant in (changed, untouched)] == [True, False]


async def test_with_no_node_running_a_removal_needs_the_replica_that_could_take_over(sentinels, acme):
    old, new = sentinels.servers
    sentinels.cut_off(old)
    with pytest.raises(Unavailable, match="No node is running and no replica is connected"):
        await acme.leave("developers", ["bob"])
    old.kill()
    await asyncio.to_thread(sentinels.promote, new)
    await acme.publish("the replica had confirmed all that returned", teams=["eng"])
