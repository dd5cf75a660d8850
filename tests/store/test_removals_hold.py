"""A removal that has returned is never undone in silence, and nothing closes when nothing was lost."""

import asyncio
import shutil
import signal
import time
from contextlib import AsyncExitStack

import pytest

from gateway import Backend, Stale, Unavailable
from loadtest.harness.gateway_process import Gateway, run_gateway
from loadtest.harness.local_redis import RedisServer
from loadtest.harness.relay import Relay
from tests.support.clocked_redis import ClockedRedis
from tests.support.peer import make_token
from tests.support.rig import fill, messages, story, until_gap, until_heard, until_witnesses, witnesses
from tests.support.waiting import eventually

AOF = ("--appendonly", "yes")
REMOVALS = {
    "leave": lambda firm: firm.leave("developers", ["ada"]),
    "revoke": lambda firm: firm.revoke("developers", ["eng"]),
    "write": lambda firm: firm.grant("developers", ["eng"], write=False),
    "disconnect": lambda firm: firm.disconnect("bob"),
    "erase user": lambda firm: firm.erase_user("bob"),
    "erase": lambda firm: firm.erase(),
}


async def is_open(tenant):
    try:
        await tenant.publish("probe", teams=["eng"])
    except Stale:
        return False
    return True


async def refusal(dial, node, tenant, user, issued_at):
    peer = await dial(node)
    await peer.send(op="auth", token=make_token(tenant.name, user, iat=issued_at))
    return await peer.close_code()


@pytest.mark.parametrize("removal", REMOVALS)
async def test_the_first_call_after_a_lost_removal_finds_a_tenant_without_sockets_closed(rig, firm, removal):
    async with Backend(rig.redis.url) as backend:
        neighbour = await fill(backend.tenant(f"{firm.name}-neighbour"))
        rig.redis.snapshot()
        await REMOVALS[removal](firm)
        rig.redis.restart()
        assert (await is_open(firm), await is_open(neighbour)) == (False, True)


async def test_a_prompt_restart_that_loses_nothing_resets_no_tenant_without_sockets(rig, firm, connect):
    await firm.leave("developers", ["bob"])
    await firm.disconnect("cy")
    away = await firm.cursor()
    await firm.publish("kept", teams=["eng"])
    rig.redis.shut_down()
    rig.redis.start()
    assert await story(await connect(rig.node, firm, "ada", away), firm) == ["kept"]
    assert (await firm.status()).last_reset is None


async def test_staleness_outlasts_a_second_restart_from_the_same_snapshot(rig, firm):
    rig.redis.snapshot()
    await firm.leave("developers", ["ada"])
    for _ in range(2):
        rig.redis.restart()
        assert not await is_open(firm)
        await until_witnesses(rig.redis, 2)


async def test_a_removal_counts_though_a_server_that_had_lost_the_join_found_nothing_to_remove(rig, firm):
    before, with_dee = rig.redis.folder / "before", rig.redis.folder / "with dee"
    rig.redis.snapshot(before)
    await firm.join("developers", ["dee"])
    await until_heard(firm)
    rig.redis.snapshot(with_dee)
    rig.redis.restart(before)
    await firm.leave("developers", ["dee"])
    assert await is_open(firm)
    rig.redis.restart(with_dee)
    assert not await is_open(firm)


@pytest.mark.parametrize("detour", ["older", "empty"])
@pytest.mark.parametrize("then", ["nothing", "a removal meanwhile", "the replica is behind"])
async def test_a_primary_that_is_back_for_a_moment_with_less_data_is_not_held_against_its_successor(
    rig, firm, connect, detour, then
):
    older, replica = rig.redis.folder / "older", rig.redis.folder / "replica"
    cy = await connect(rig.node, firm, "cy")
    rig.redis.snapshot(older)
    await firm.leave("developers", ["ada"])
    rig.redis.snapshot(replica)
    if then == "the replica is behind":
        await firm.leave("developers", ["bob"])
    rig.redis.forget_snapshot()
    rig.redis.restart(older if detour == "older" else None)
    await until_gap(cy, "reset")
    if then == "a removal meanwhile":
        await firm.leave("developers", ["bob"])
    await until_witnesses(rig.redis, 2)
    rig.redis.restart(replica)
    assert await is_open(firm) == (then == "nothing")


@pytest.mark.parametrize("loss", ["rollback", "flush"])
async def test_tokens_from_before_a_lost_disconnect_must_be_renewed(rig, firm, connect, dial, loss):
    cy, issued = await connect(rig.node, firm, "cy"), int(time.time())
    rig.redis.snapshot()
    await firm.disconnect("bob")
    rig.redis.restart() if loss == "rollback" else rig.redis.client.flushall()
    assert await cy.close_code() == 4401
    assert await refusal(dial, rig.other_node, firm, "bob", issued) == 4401

    fresh = int(time.time()) + 12  # a revocation reaches this far ahead, for clocks that are fast
    await eventually(lambda: time.time() + 10 > fresh)
    await connect(rig.node, firm, "cy", iat=fresh)


async def test_stale_tenants_are_counted_listed_and_trusted_at_once(own_redis, start_node):
    node = start_node(own_redis.url)
    assert "Set `appendonly yes`, or add a replica" in node.log
    async with Backend(own_redis.url) as backend:
        tenants = [await fill(backend.tenant(name)) for name in ("a", "b", "c")]
        own_redis.snapshot()
        for tenant in tenants[:2]:
            await tenant.leave("developers", ["ada"])
        own_redis.restart()
        await eventually(lambda: node.metric("gateway_stale_tenants") == 2)
        assert node.log.count("Tenant is stale") == 2
        assert run_gateway("acl", "stale", "--redis", own_redis.url).stdout.split() == ["a", "b"]
        assert run_gateway("acl", "trust", "--all", "--redis", own_redis.url).returncode == 0
        await eventually(lambda: node.metric("gateway_stale_tenants") == 0)
        assert [await is_open(tenant) for tenant in tenants] == [True] * 3


class Scene(AsyncExitStack):
    """A Redis with the tenant `firm`, and the nodes that a scenario starts."""

    async def begin(self, *options):
        self.redis = self.enter_context(RedisServer(*options))
        backend = await self.enter_async_context(Backend(self.redis.url, timeout=15))
        self.firm = await fill(backend.tenant("firm"))

    async def start_node(self):
        """The node has the `relay` through which it reaches Redis."""
        relay = self.enter_context(Relay(self.redis.port))
        node = self.enter_context(await asyncio.to_thread(Gateway, relay.url))
        node.relay = relay
        return node


def cut_off(node):
    node.relay.refusing = True
    node.relay.cut()


async def no_node_and_no_file(scene):
    await scene.begin()
    scene.redis.shut_down()
    scene.redis.start()
    assert not await is_open(scene.firm)


async def a_node_that_started_after_the_crash(scene):
    await scene.begin()
    scene.redis.snapshot()
    await scene.firm.leave("developers", ["ada"])
    scene.redis.restart()
    node = await scene.start_node()
    await eventually(lambda: node.metric("gateway_stale_tenants"))
    assert not await is_open(scene.firm)


async def a_node_that_started_after_the_removal(scene):
    await scene.begin()
    scene.redis.snapshot()
    await scene.firm.erase()
    await scene.start_node()
    await until_witnesses(scene.redis, 1)
    scene.redis.restart()
    assert not await is_open(scene.firm)


async def a_removal_waits_out_the_lease_of_a_witness_who_then_cannot_vouch(scene):
    await scene.begin()
    node = await scene.start_node()
    scene.redis.snapshot()
    cut_off(node)
    [entry] = witnesses(scene.redis).values()
    await scene.firm.leave("developers", ["ada"])
    assert time.time() > entry["renewed"] / 1000 + 6
    scene.redis.restart()
    node.relay.heal()
    assert not await is_open(scene.firm)


async def the_only_node_that_heard_dies_with_redis(scene):
    await scene.begin()
    deaf, hearing = await asyncio.gather(scene.start_node(), scene.start_node())
    await until_witnesses(scene.redis, 2)
    scene.redis.snapshot()
    cut_off(deaf)
    await scene.firm.leave("developers", ["ada"])
    hearing.kill()
    scene.redis.restart()
    deaf.relay.heal()
    assert not await is_open(scene.firm)


async def everything_is_killed_but_the_file_is_whole(scene):
    await scene.begin(*AOF)
    node = await scene.start_node()
    assert "appendonly" not in node.log
    await scene.firm.leave("developers", ["ada"])
    node.kill()
    scene.redis.restart()
    assert await is_open(scene.firm)
    assert (await scene.firm.status()).last_reset is None


SCENARIOS = [
    no_node_and_no_file,
    a_node_that_started_after_the_crash,
    a_node_that_started_after_the_removal,
    a_removal_waits_out_the_lease_of_a_witness_who_then_cannot_vouch,
    the_only_node_that_heard_dies_with_redis,
    everything_is_killed_but_the_file_is_whole,
]


@pytest.mark.slow
async def test_only_evidence_opens_a_tenant():
    """Most of these wait out a witness's lease, so they run side by side."""

    async def play(scenario):
        async with Scene() as scene:
            await scenario(scene)

    async with asyncio.TaskGroup() as tasks:
        for scenario in SCENARIOS:
            tasks.create_task(play(scenario))


async def test_a_node_that_has_drained_is_not_waited_for(rig, firm, start_node, connect):
    leaving = start_node(rig.redis.url)
    await until_witnesses(rig.redis, 3)
    leaving.process.send_signal(signal.SIGINT)
    leaving.process.wait()
    await until_heard(firm)
    rig.redis.shut_down()
    rig.redis.start()
    assert await is_open(firm)


@pytest.mark.parametrize("removal_is_lost", [False, True])
async def test_a_node_that_leaves_during_a_restart_reports_first(removal_is_lost):
    async with Scene() as scene:
        await scene.begin()
        staying, leaving = await asyncio.gather(scene.start_node(), scene.start_node())
        await until_witnesses(scene.redis, 2)
        scene.redis.snapshot()
        cut_off(staying)
        await scene.firm.leave("developers", ["ada"])  # only the node that leaves hears of it
        scene.redis.kill() if removal_is_lost else scene.redis.shut_down()
        leaving.process.send_signal(signal.SIGINT)
        await eventually(lambda: "Draining" in leaving.log)
        await asyncio.to_thread(scene.redis.start)
        staying.relay.heal()
        assert await asyncio.to_thread(leaving.process.wait) == 0
        assert await is_open(scene.firm) != removal_is_lost


async def test_a_restart_costs_one_review_for_each_tenant_however_many_nodes_run(rig, firm):
    async with Backend(rig.redis.url) as backend:
        tenants = [backend.tenant(f"{firm.name}-{number}") for number in range(400)]
        await asyncio.gather(*(tenant.add("eng", ["ada"]) for tenant in tenants))
    await until_heard(firm)
    await until_renewed(rig.redis)
    rig.redis.shut_down()
    rig.redis.start()
    client, server = rig.redis.client, rig.redis.client.info()["run_id"].encode()
    keys = client.keys("tenant:*")
    await eventually(lambda: all(client.hget(key, "server") == server for key in keys))
    await until_renewed(rig.redis)
    reviewed = len(client.keys("revoked:*")) + len(keys)  # erased tenants too
    assert client.info("commandstats")["cmdstat_evalsha"]["calls"] < reviewed + len(tenants)


async def until_renewed(redis):
    moment = 1000 * time.time() + 100
    await eventually(lambda: sum(entry["renewed"] > moment for entry in witnesses(redis).values()) == 2)


async def test_witnesses_forget_an_erased_tenant_once_its_tokens_have_expired(start_node):
    with ClockedRedis("2030-01-01T12:00") as redis:
        start_node(redis.url)
        async with Backend(redis.url) as backend:
            await (await fill(backend.tenant("gone"))).erase()
        assert redis.client.exists("revoked:{gone}")
        redis.set_clock("2030-02-01T12:00")
        await eventually(lambda: not redis.client.keys("*{gone}*"))  # the witness has Redis drop what it forgets


async def test_a_node_gives_no_advice_beside_a_replica(own_redis, start_node):
    with RedisServer("--replicaof", "127.0.0.1", own_redis.port):
        await eventually(lambda: own_redis.client.info()["connected_slaves"])
        assert "append-only" not in start_node(own_redis.url).log


async def test_the_last_socket_leaves_during_an_outage_that_loses_a_message(rig, firm, connect):
    bob, away = await connect(rig.node, firm, "bob"), await firm.cursor()
    rig.redis.snapshot()
    await firm.publish("lost", teams=["eng"])
    assert await messages(bob, firm) == ["lost"]
    rig.redis.kill()
    await bob.close()
    rig.redis.start()
    assert await until_gap(await connect(rig.other_node, firm, "ada", away), "reset") == []


async def test_an_append_only_file_that_is_behind_is_not_believed_before_the_witness_has_spoken(start_node):
    with RedisServer(*AOF) as server:
        node, files, synced = start_node(server.url), server.folder / "appendonlydir", server.folder / "synced"
        async with Backend(server.url) as backend, Backend(server.url, timeout=0.2) as hasty:
            firm = await fill(backend.tenant("firm"))
            shutil.copytree(files, synced)
            await firm.leave("developers", ["ada"])
            node.process.send_signal(signal.SIGSTOP)
            server.kill()
            shutil.copytree(synced, files, dirs_exist_ok=True)
            server.start()
            with pytest.raises(Unavailable):
                await hasty.tenant("firm").publish("secret", teams=["eng"])
            node.process.send_signal(signal.SIGCONT)
            assert not await is_open(firm)
