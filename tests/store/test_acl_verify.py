"""Finding and mending drift between the graph and what is derived from it."""

import asyncio
import random

import pytest

from gateway import Backend, Conflict
from loadtest.harness.gateway_process import run_gateway
from tests.support.access_model import AccessModel, RawTenant, assert_matches, interrupt, names, random_change


@pytest.fixture(params=["ordinary", "large"])
async def model(request, acme, stored):
    model = AccessModel()
    changes = [
        {"op": "join", "group": "developers", "users": ["ada", "bob"]},
        {"op": "join", "group": "staff", "users": ["ada", "cy", *names("u", 2100)]},
        {"op": "grant", "group": "developers", "teams": ["eng"]},
        {"op": "grant", "group": "staff", "teams": ["all"]},
    ]
    for change in changes:
        model.apply(change)
        await acme.apply([change])
        if request.param == "large" and change is changes[0]:
            stored.make_large()
    return model


def add(stored, kind, name, index):
    if stored.form(kind, name) == "set":
        stored.client.sadd(stored.key(kind, name), index)
    else:
        stored.client.setbit(stored.key(kind, name), index, 1)


def replace_with_list(stored):
    stored.client.delete(stored.key("teams", "eng"))
    stored.client.lpush(stored.key("teams", "eng"), "x")


DAMAGE = {
    "deleted team": (lambda stored: stored.client.delete(stored.key("teams", "eng")), ("team", "eng", 2, 0)),
    "deleted big team": (lambda stored: stored.client.delete(stored.key("teams", "all")), ("team", "all", 2102, 0)),
    "stray bit": (lambda stored: add(stored, "teams", "eng", stored.index("cy")), ("team", "eng", 0, 1)),
    "overwritten team": (lambda stored: stored.client.set(stored.key("teams", "eng"), b"\x80"), ("team", "eng", 1, 0)),
    "bit of nobody": (lambda stored: add(stored, "teams", "eng", 5_000_000), ("team", "eng", 0, 0)),
    "wrong type": (replace_with_list, ("team", "eng", 0, 0)),
    "ungranted team": (lambda stored: add(stored, "teams", "gone", 0), ("team", "gone", 0, 1)),
    "deleted group": (lambda stored: stored.client.delete(stored.key("members", "staff")), ("group", "staff", 2102, 0)),
    "stray member": (lambda stored: add(stored, "members", "staff", stored.index("bob")), ("group", "staff", 0, 1)),
    "junk member": (lambda stored: add(stored, "members", "developers", "x"), ("group", "developers", 0, 0)),
    "lost count": (lambda stored: stored.client.hdel(stored.key("groups"), "staff"), ("group", "staff", 0, 0)),
    "count of nothing": (lambda stored: stored.client.hset(stored.key("groups"), "gone", 3), ("group", "gone", 0, 0)),
    "count of teams": (lambda stored: stored.client.hset(stored.key("tenant"), "teams", 9), ("tenant", None, 0, 0)),
    "wrong id": (lambda stored: stored.client.hset(stored.key("user-ids", 0), 0, "cy"), ("tenant", None, 1, 0)),
    "stray id": (lambda stored: stored.client.hset(stored.key("user-ids", 99), 0, "cy"), ("tenant", None, 0, 1)),
}


@pytest.mark.parametrize("damage", DAMAGE)
async def test_damage_is_found_and_mended(acme, stored, model, damage):
    do_damage, (kind, name, missing, extra) = DAMAGE[damage]
    do_damage(stored)
    [drift] = await acme.verify()
    assert (drift.kind, drift.name, drift.missing, drift.extra) == (kind, name or acme.name, missing, extra)
    assert (await acme.verify(repair=True))[0] == drift
    assert await acme.verify() == []
    await assert_matches(acme, stored, model)


async def test_lost_id_tables_and_a_counter_that_fell_behind_are_mended(acme, stored, model):
    stored.client.delete(*stored.keys("user-ids"))
    stored.client.hset(stored.key("tenant"), "users", 1)
    assert [(drift.kind, drift.missing) for drift in await acme.verify(repair=True)] == [("tenant", 2103)]
    await acme.join("developers", ["new"])
    model.members["developers"].add("new")
    await assert_matches(acme, stored, model)


async def test_two_users_with_one_index_are_beyond_repair(acme, stored):
    await acme.join("developers", ["ada"])
    stored.client.hset(stored.key("users"), "eve", "0\n")
    with pytest.raises(Conflict, match="share an index"):
        await acme.verify(repair=True)


async def test_neither_a_damaged_team_nor_its_repair_misleads_open_sockets(acme, stored, node, connect):
    await acme.join("developers", ["ada"])
    await acme.join("sales", ["cy"])
    await acme.grant("developers", ["eng"])
    ada, cy = await connect(node, acme, "ada"), await connect(node, acme, "cy")
    stored.client.set(stored.key("teams", "eng"), b"\x40")
    await acme.grant("empty", ["eng"])
    await acme.publish("astray", teams=["eng"])
    assert [await ada.data(acme), await cy.data(acme)] == [["astray"], []]
    await acme.verify(repair=True)
    await acme.publish("mended", teams=["eng"])
    assert [await ada.data(acme), await cy.data(acme)] == [["mended"], []]


@pytest.mark.parametrize("seed", range(2))
async def test_concurrent_changes_raise_no_alarm_and_hide_no_damage(acme, stored, seed):
    rng, users, groups, teams = random.Random(seed), names("u", 700), names("g", 4), names("t", 150)
    await acme.join("quiet", ["ada"])
    await acme.grant("quiet", ["damaged"])
    stored.client.delete(stored.key("teams", "damaged"))

    async def churn():
        for turn in range(40):
            await acme.apply([random_change(rng, users, groups, teams)])
            if turn % 10 == 0:
                await acme.erase_user(rng.choice(users))

    writers = asyncio.gather(churn(), churn())
    while not writers.done():
        assert [drift.name for drift in await acme.verify()] == ["damaged"]
    await writers


async def test_half_done_changes_are_no_drift_in_their_teams_but_are_if_nobody_finishes_them(own_redis):
    async with Backend(own_redis.url, timeout=1) as backend:
        acme = backend.tenant("acme")
        await acme.join("crowd", names("c", 2500))
        await acme.apply({"op": "grant", "group": group, "teams": ["all"]} for group in ["crowd", *names("g", 100)])
        await acme.join("admins", names("u", 20))
        await acme.grant("admins", names("t", 600))
        assert await interrupt(acme, {"op": "revoke", "group": "crowd", "teams": ["all"]})
        assert await interrupt(acme, {"op": "leave", "group": "admins", "users": names("u", 20)})
        for repair in False, True:
            assert [drift.problem for drift in await acme.verify(repair=repair)] == [
                "2 of its changes stopped half-way"
            ]
        assert RawTenant(own_redis.client, acme).sets("teams") == {}


async def test_the_exit_status_says_whether_drift_was_found(shared_redis, acme, stored):
    def verify(*options):
        result = run_gateway("acl", "verify", acme.name, *options, "--redis", shared_redis.url)
        return result.returncode, (result.stdout + result.stderr).splitlines()

    assert verify() == (1, ["Error: The tenant does not exist, or Redis has lost it."])
    await acme.join("developers", ["ada"])
    await acme.grant("developers", ["eng"])
    stored.client.delete(stored.key("teams", "eng"))
    found = "Team eng: it lacks 1 and wrongly holds 0 users."
    assert verify() == (3, [found, "Run again with --repair to mend this."])
    assert verify("--repair") == (3, [found, "Repaired."])
    assert verify() == (0, ["No drift."])
