"""A Redis that is full, or that evicts keys."""

import uuid

import pytest

from gateway import Unavailable
from tests.support.rig import messages, story, until_gap
from tests.support.waiting import eventually, settles_on

MIB = 1024 * 1024


def leave_room(rig, size):
    rig.redis.client.config_set("maxmemory", rig.redis.client.info("memory")["used_memory"] + size)


def fill(rig):
    rig.redis.client.config_set("maxmemory", 1)


async def test_a_full_redis_takes_removals_and_connects_but_no_new_access(rig, firm, connect):
    ada, cy = await connect(rig.node, firm, "ada"), await connect(rig.node, firm, "cy")
    fill(rig)
    for refused in firm.join("developers", ["dee"]), firm.publish("durable", teams=["eng"]):
        with pytest.raises(Unavailable, match="maxmemory"):
            await refused
    await firm.leave("developers", ["ada"])
    await firm.revoke("admins", ["ops"])
    bob, dee = await connect(rig.other_node, firm, "bob"), await connect(rig.other_node, firm, "dee")
    await firm.disconnect("dee")
    assert await dee.close_code() == 4403
    rig.publish_raw(firm, "raw", teams=["eng", "ops"])
    assert (await bob.until("message"))["data"] == "raw"
    assert await firm.online("eng") == ["bob"]
    await eventually(lambda: "Redis is full" in rig.node.log)
    await rig.repair()
    assert await messages(ada, firm) == await messages(cy, firm) == []


async def test_a_full_redis_takes_away_write_access(rig, firm, connect):
    ada = await connect(rig.node, firm, "ada")
    fill(rig)
    await firm.grant("developers", ["eng"], write=False)
    await firm.set_teams("admins", [])
    with pytest.raises(Unavailable, match="maxmemory"):
        await firm.grant("developers", ["eng"], write=True)
    await firm.set_groups("bob", [])
    await rig.repair()
    await ada.send(op="send", teams=["eng"], data=1)
    assert (await ada.until("error"))["code"] == "forbidden"
    assert (await firm.recipients(teams=["eng", "ops"])).offline == []


async def test_the_log_gives_way_before_redis_is_full(rig, firm, connect):
    start = await firm.cursor()
    leave_room(rig, 8 * MIB)
    refusals = rig.redis.client.info("errorstats").get("errorstat_OOM")
    for _ in range(300):
        recent = await firm.cursor()
        await firm.publish("x" * 60_000, teams=["ops"])
    await firm.join("developers", range(1000))
    assert rig.redis.client.info("errorstats").get("errorstat_OOM") == refusals
    assert await until_gap(await connect(rig.node, firm, "cy", start), "expired") == []
    assert len(await messages(await connect(rig.node, firm, "cy", recent), firm)) == 1


async def test_an_idle_log_gives_way_to_access_data(rig, firm, connect):
    start = await firm.cursor()
    await firm.publish_many([{"teams": ["ops"], "data": "x" * 60_000}] * 100)
    leave_room(rig, -MIB)
    await firm.join("developers", ["dee"])
    assert await until_gap(await connect(rig.node, firm, "cy", start), "expired") == []
    assert (await connect(rig.node, firm, "dee")).welcome["teams"] == ["eng"]


async def test_refused_writes_do_not_each_scan_a_full_redis(rig, firm):
    def scans():
        return rig.redis.client.info("commandstats").get("cmdstat_scan", {}).get("calls", 0)

    rig.redis.client.flushall()
    fill(rig)
    before = scans()
    for _ in range(100):
        with pytest.raises(Unavailable):
            await firm.publish("refused", teams=["eng"])
    assert 0 < scans() - before < 50


async def test_an_evicting_redis_is_named_and_leads_to_no_wrong_recipient(rig, firm, connect):
    ada, cy = await connect(rig.node, firm, "ada"), await connect(rig.node, firm, "cy")
    client = rig.redis.client
    client.config_set("maxmemory-policy", "allkeys-random")
    leave_room(rig, MIB)
    record = f"tenant:{{{firm.name}}}"
    epoch = client.hget(record, "epoch")
    while client.hget(record, "epoch") == epoch:
        client.set(f"cached:{uuid.uuid4()}", bytes(20_000))
        rig.publish_raw(firm, "eng", teams=["eng"])
        rig.publish_raw(firm, "ops", teams=["ops"])
    await eventually(lambda: "Set maxmemory-policy to noeviction" in rig.node.log)
    await rig.repair()
    for peer, team in (ada, "eng"), (cy, "ops"):
        assert {*await until_gap(peer, "reset"), *await messages(peer, firm)} <= {team}
    client.flushall()


KEYS = """tenant users groups grants user-ids:0 members:developers teams:eng changes attachments attachment-users
    online-users log"""


@pytest.mark.parametrize("key", KEYS.split())
@pytest.mark.parametrize("removal", ["leave", "revoke"])
async def test_no_single_vanished_key_undoes_a_removal(rig, firm, connect, key, removal):
    # With so many groups, a revoke goes through the group's members instead of building the team anew.
    await firm.apply({"op": "grant", "group": f"g{number}", "teams": ["eng"]} for number in range(120))
    ada, cy = await connect(rig.node, firm, "ada"), await connect(rig.node, firm, "cy")
    await firm.publish("before", teams=["eng"])
    await ada.until("message")
    kind, _, name = key.partition(":")
    assert rig.redis.client.delete(*rig.redis.client.keys(f"{kind}:{{{firm.name}}}*{name}"))

    await (firm.leave("developers", ["ada"]) if removal == "leave" else firm.revoke("developers", ["eng"]))
    await firm.join("newcomers", ["dee", "eve", "fay"])
    await firm.grant("newcomers", ["eng"])
    for _ in range(2):  # the second time after whatever the node does about it
        rig.publish_raw(firm, "secret", teams=["eng"])
        assert await messages(ada, firm) == await messages(cy, firm) == []
    assert not {"ada", "cy"} & {user for users in await firm.recipients(teams=["eng"]) for user in users}


async def test_a_tenant_that_lost_a_key_leaves_no_bitmaps_of_old_attachments(rig, firm, connect):
    ada = await connect(rig.node, firm, "ada")
    rig.redis.client.delete(f"users:{{{firm.name}}}")
    await until_gap(ada, "reset")
    await story(ada, firm)
    await ada.close()

    async def bitmaps():
        return rig.redis.client.keys(f"attachment-users:{{{firm.name}}}*")

    await settles_on(bitmaps, [])
