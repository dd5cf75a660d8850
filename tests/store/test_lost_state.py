"""A Redis that has lost all or some of what it acknowledged."""

import pytest

from gateway import Stale
from gateway.protocol.errors import Misconfigured
from loadtest.harness.gateway_process import run_gateway
from tests.support.peer import make_token
from tests.support.rig import messages, story, until_gap, until_heard, until_witnesses
from tests.support.waiting import eventually, settles_on


async def is_stale(tenant):
    return (await tenant.status()).stale


@pytest.fixture(params=["flush", "restart"])
def wipe(request, rig):
    return rig.redis.client.flushall if request.param == "flush" else rig.redis.restart


async def test_after_a_total_loss_nobody_inherits_an_index(rig, firm, connect, wipe):
    ada, cy = await connect(rig.node, firm, "ada"), await connect(rig.other_node, firm, "cy")
    await firm.publish("before", teams=["eng", "ops"])
    for peer in ada, cy:
        await peer.until("message")
    wipe()
    await firm.join("board", ["eve", "cy", "fay"])  # on the indexes that ada, bob and cy had
    await firm.grant("board", ["eng"])
    rig.publish_raw(firm, "for the board", teams=["eng"])
    assert await until_gap(ada, "reset") == []
    await until_gap(cy, "reset")
    await story(cy, firm)
    await firm.publish("after", teams=["eng"])
    assert (await messages(ada, firm), await messages(cy, firm)) == ([], ["after"])
    assert not await is_stale(firm)


async def test_a_total_loss_is_noticed_without_any_traffic_and_presence_heals(rig, firm, connect, wipe):
    peers = [await connect(rig.node, firm, "ada"), await connect(rig.other_node, firm, "cy")]
    wipe()
    for peer in peers:
        await until_gap(peer, "reset")
    await firm.join("all", ["bob", "ada", "cy"])
    await firm.grant("all", ["eng"])

    async def online():
        return sorted(await firm.online("eng"))

    await settles_on(online, ["ada", "cy"])


async def test_a_cursor_from_before_a_total_loss_gets_a_reset_and_then_new_messages(rig, firm, connect, wipe):
    for number in range(5):
        cursor = (await firm.publish(number, users=["ada"])).cursor
    wipe()
    await firm.publish("unseen", users=["ada"])
    ada = await connect(rig.node, firm, "ada", cursor)
    assert await until_gap(ada, "reset") == []
    await firm.publish("new", users=["ada"])
    assert await messages(ada, firm) == ["new"]


async def test_a_restart_that_loses_nothing_costs_only_a_link_gap(rig, firm, connect):
    ada = await connect(rig.node, firm, "ada")
    await firm.leave("developers", ["bob"])
    away = await firm.cursor()
    await firm.publish("kept", teams=["eng"])
    await ada.until("message")
    rig.redis.shut_down()
    rig.redis.start()
    await ada.until("gap")
    assert set(await story(ada, firm)) <= {"gap link"}
    assert await messages(await connect(rig.node, firm, "ada", away), firm) == ["kept"]
    assert (await firm.status()).last_reset is None


@pytest.mark.parametrize("since", [0, 2, 3, 5])
async def test_a_cursor_from_a_lost_history_is_refused_however_far_the_new_one_has_come(rig, firm, connect, since):
    rig.redis.snapshot()
    for number in range(3):
        cursor = (await firm.publish(number, teams=["eng"])).cursor
    rig.redis.restart()
    for number in range(since):
        await firm.publish(f"other {number}", teams=["eng"])
    assert await until_gap(await connect(rig.node, firm, "ada", cursor), "reset") == []


@pytest.mark.parametrize("witnessed", [True, False])
@pytest.mark.parametrize("since", [0, 2])
async def test_a_client_that_was_away_for_a_lost_tail_is_told(rig, firm, connect, witnessed, since):
    bob = await connect(rig.node, firm, "bob") if witnessed else None
    cursors = [await firm.cursor(), (await firm.publish("kept", teams=["eng"])).cursor]
    rig.redis.snapshot()
    await firm.publish("lost", teams=["eng"])
    if bob:
        assert await messages(bob, firm) == ["kept", "lost"]
    await until_heard(firm)
    rig.redis.restart()
    if bob:
        await until_gap(bob, "reset")
    for number in range(since):
        await firm.publish(number, teams=["eng"])
    for cursor in cursors:
        ada = await connect(rig.other_node, firm, "ada", cursor)
        assert await until_gap(ada, "reset") == []
    assert [message.data for message in (await firm.log()).messages] == [*range(since)][::-1]
    assert (await firm.trace("ada", cursor=cursors[1])).outcome == "not_found"

    await firm.publish("next", teams=["eng"])
    assert await messages(await connect(rig.node, firm, "ada", ada.cursor), firm) == ["next"]


async def test_a_cursor_taken_after_a_restart_is_good(rig, firm, connect):
    rig.redis.snapshot()
    rig.redis.restart()
    cursor = await firm.cursor()
    await firm.publish("since", teams=["eng"])
    assert await messages(await connect(rig.node, firm, "ada", cursor), firm) == ["since"]


async def test_a_restored_snapshot_gives_no_socket_the_index_of_another_user(rig, firm, connect):
    rig.redis.snapshot()
    await firm.join("guests", ["dee"])
    dee = await connect(rig.node, firm, "dee")
    await rig.cut_off()
    await until_witnesses(rig.redis, 1)
    rig.redis.restart()
    await firm.join("developers", ["eve"])  # on dee's index
    await firm.publish("missed", teams=["eng"])
    rig.relay.heal()
    assert await until_gap(dee, "reset") == []
    await firm.publish("live", teams=["eng"])
    assert await messages(dee, firm) == []
    assert await firm.online("eng") == []


async def test_a_restored_snapshot_brings_back_no_ghosts(rig, firm, start_node, connect):
    gone = start_node(rig.redis.url, "--lease-seconds", 1)
    await connect(gone, firm, "ada")
    bob = await connect(rig.node, firm, "bob")
    rig.redis.snapshot()
    gone.kill()
    await bob.close()
    await settles_on(lambda: firm.online("eng"), [])
    await until_witnesses(rig.redis, 2)
    rig.redis.restart()
    await settles_on(lambda: firm.online("eng"), [])


async def test_a_stale_tenant_is_closed_on_every_node_until_it_is_trusted(rig, firm, connect):
    cy = await connect(rig.node, firm, "cy")
    before = await firm.cursor()
    rig.redis.snapshot()
    await firm.leave("developers", ["ada"])
    rig.redis.restart()
    await until_gap(cy, "reset")

    ada = await connect(rig.other_node, firm, "ada", before)  # a node that saw nothing
    assert ada.welcome["teams"] == []
    with pytest.raises(Stale, match="gateway acl trust"):
        await firm.publish("refused", teams=["eng"])
    await ada.send(op="send", teams=["eng"], data="refused")
    assert (await ada.until("error"))["code"] == "unavailable"
    rig.publish_raw(firm, "withheld", teams=["eng", "ops"])
    await firm.publish("direct", users=["ada", "cy"])
    assert await messages(ada, firm) == await messages(cy, firm) == ["direct"]
    assert "Tenant is stale" in rig.other_node.log

    await firm.leave("developers", ["ada"])
    assert "flow again" in run_gateway("acl", "trust", firm.name, "--redis", rig.redis.url).stdout
    for peer in ada, cy:
        await until_gap(peer, "reset")
    await firm.publish("open", teams=["eng", "ops"])
    assert (await messages(ada, firm), await messages(cy, firm)) == ([], ["open"])

    await rig.cut_off()
    rig.relay.heal()
    await story(cy, firm)
    assert not await is_stale(firm)


async def test_a_lost_grant_is_a_reset_but_not_stale(rig, firm, connect):
    cy = await connect(rig.node, firm, "cy")
    rig.redis.snapshot()
    await firm.grant("admins", ["eng"])
    await cy.until("access")
    rig.redis.restart()
    assert (await cy.until("access"))["revoked"] == ["eng"]
    await until_gap(cy, "reset")
    assert not await is_stale(firm)


@pytest.mark.parametrize("removed_since", [[], ["bob"]])
async def test_a_rollback_that_breaks_no_link_is_noticed(rig, firm, connect, removed_since):
    ada = await connect(rig.node, firm, "ada")
    rig.redis.snapshot()
    await firm.leave("developers", ["ada"])
    await ada.until("access")
    rig.redis.client.execute_command("DEBUG", "RELOAD", "NOSAVE")
    await firm.leave("developers", removed_since)
    assert await until_gap(ada, "reset") == []
    assert await is_stale(firm)


async def test_an_unknown_format_is_refused_and_left_alone(rig, firm, connect, dial):
    client, record = rig.redis.client, f"tenant:{{{firm.name}}}"
    client.hset(record, "format", "99")
    before = client.hgetall(record)
    with pytest.raises(Misconfigured, match="format 99"):
        await firm.join("developers", ["dee"])
    peer = await dial(rig.node)
    await peer.send(op="auth", token=make_token(firm.name, "ada"))
    await eventually(lambda: "stored in format 99" in rig.node.log)
    assert client.hgetall(record) == before
    client.hset(record, "format", "3")
    assert (await peer.receive())["teams"] == ["eng"]
