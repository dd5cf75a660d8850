"""Access by query."""

import uuid

import psycopg

from gateway.follow.setup import setup_sql
from gateway.protocol.limits import Limits
from tests.follow.application import QUERIES, SCHEMA, Application, join, leave, revoke
from tests.support.waiting import eventually, settles_on


async def test_a_refresh_changes_its_part_and_nothing_else(app, acme, follow):
    many = {f"user{number}" for number in range(1100)}  # more than two pages
    app.run("INSERT INTO members SELECT %s, unnest(%s::text[]), 'staff'", app.tenant, [*many])
    app.run("INSERT INTO direct SELECT %s, 'news', unnest(%s::text[])", app.tenant, [*many])
    app.seed()
    app.insert("members", ("cy", "admins"))
    app.insert("grants", ("admins", "ops", False), ("admins", "eng", False))
    app.insert("direct", ("dm", "ada", True), ("dm", "bob", True))
    follow()
    await app.followed()
    expected = await acme.export()
    assert expected.row_count == 2208

    for table in "members", "grants", "direct":
        app.delete(table)
    app.insert("members", ("ada", "leads"), ("dee", "admins"))
    app.insert("grants", ("developers", "eng", False))

    async def check(**ids):
        app.refresh(**ids)
        await app.drained()
        assert await acme.export() == expected

    expected.members |= {"developers": {"bob"}, "leads": {"ada"}}
    del expected.direct["dm"]["ada"]
    await check(user_id="ada")
    expected.grants = {"developers": {"eng": False}, "admins": {"ops": False}}
    del expected.direct["news"]
    app.refresh(team_id="news")
    await check(team_id="eng", user_id=None)
    expected.members["admins"] = {"dee"}
    del expected.grants["admins"]
    await check(group_id="admins")
    del expected.members["staff"]
    await check(group_id="staff")
    del expected.members["developers"], expected.direct["dm"]
    await check()


async def test_rows_behind_a_refresh_neither_undo_it_nor_mix_with_it(app, acme, follow, node, connect):
    app.seed()
    app.insert("grants", ("leads", "secrets", False))
    follow()
    await app.followed()
    ada, cy = await connect(node, acme, "ada"), await connect(node, acme, "cy")

    app.run("ALTER TABLE members RENAME TO away")  # holds the tenant at its next refresh
    app.refresh(user_id="ada")
    await eventually(app.causes)
    app.apply(join("admins", "ada"))  # she was there once, but is no longer
    app.publish("from before cy was a lead", teams=["secrets"])
    app.delete("grants", "group_id = 'leads'")
    app.apply(revoke("leads", "secrets"))
    app.insert("away", ("cy", "leads"))
    app.refresh(user_id="cy")
    app.publish("bob's place in the order is kept")
    app.delete("away", "user_id = 'bob'")
    app.apply(leave("developers", "bob"))
    bob = await connect(node, acme, "bob")
    app.run("ALTER TABLE away RENAME TO members")

    await app.drained()
    assert (await acme.export()).members == {"developers": {"ada"}, "leads": {"cy"}}
    assert await cy.frames(acme) == []
    assert await bob.data(acme) == await ada.data(acme) == ["bob's place in the order is kept"]

    with app.transaction() as calls:  # within a transaction, the later call is the newer one
        calls.refresh(user_id="ada")
        calls.apply(leave("developers", "ada"))
        calls.publish("not for her")
    await app.drained()
    assert await ada.data(acme) == []


async def test_a_backlog_gives_no_access_early_after_a_change_of_leader(app, acme, follow, route, node, connect):
    app.seed()
    leader = follow("--leader-seconds", 0.2, database=route)
    await app.followed()
    ada, bob, cy, dee = [await connect(node, acme, user) for user in ("ada", "bob", "cy", "dee")]
    leader.kill()

    app.refresh(user_id="cy")
    app.refresh()
    app.publish("before cy joined")
    with app.transaction() as calls:
        calls.insert("members", ("cy", "developers"), ("cy", "launch"))
        calls.refresh(user_id="cy")
        calls.insert("grants", ("launch", "launch", True))
        calls.refresh(team_id="launch")
        calls.publish("greeting", teams=["launch"])
        calls.refresh(user_id="cy")
    app.refresh(user_id="ada")
    app.publish("for all three")
    app.delete("members", "user_id = 'bob'")
    app.apply(leave("developers", "bob"))
    app.publish("after bob left")
    follower = follow(database=route)
    await app.drained()
    assert await ada.data(acme) == ["before cy joined", "for all three", "after bob left"]
    assert await cy.data(acme) == ["greeting", "for all three", "after bob left"]
    assert "after bob left" not in await bob.data(acme)

    follower.process.terminate()
    follower.process.wait()
    app.run("SELECT gateway.publish(%s, json_build_object('teams', '{eng}'::text[], 'data', n)) "
            "FROM generate_series(1, 1500) n", app.tenant)  # fmt: skip
    app.insert("members", ("dee", "developers"))  # which no row reports
    follow(database=route)
    assert (await dee.receive())["granted"] == ["eng"]
    app.publish("after dee joined")
    await app.drained()
    assert await dee.data(acme) == ["after dee joined"]


async def test_ids_of_any_type_are_compared_exactly(app, backend, follow):
    tenant, team = uuid.uuid4(), 'it\'s 100% {é} \\\\ "x", --'
    app.run(
        f"""CREATE TYPE role AS ENUM ('admin'); CREATE TABLE people (org uuid, id integer, role role);
        CREATE TABLE rights (org uuid, role role, channel varchar(40));
        INSERT INTO people VALUES ('{tenant}', 7, 'admin')"""
    )
    app.run("INSERT INTO rights VALUES (%s, 'admin', %s)", tenant, team)
    members = "SELECT org, role AS group_id, id AS user_id FROM people WHERE role::text LIKE 'a%'; -- by name"
    follow(queries=("--members", members, "--grants", f"-- by position;\n{'-' * 100}\nSELECT * FROM rights -- all"))
    odd, target = app.of(str(tenant)), backend.tenant(tenant)
    await odd.followed()
    assert (await target.explain(7, team)).read

    app.run("DELETE FROM people; DELETE FROM rights")
    for user in "007", "ada", "9" * 30, "\u0667":
        odd.refresh(user_id=user, group_id="no such role")
    await odd.drained()
    assert (await target.explain(7, team)).read
    await (other := app.of(str(tenant).upper())).followed()
    odd.refresh(user_id="7", team_id=team)
    await odd.drained()
    assert not (await target.export()).row_count and not (await backend.tenant(other.tenant).export()).row_count

    app.run(f"ALTER TABLE people ALTER id TYPE text; INSERT INTO people VALUES ('{tenant}', 'ada', 'admin')")
    odd.refresh(user_id="ada")
    await odd.drained()
    assert (await target.export()).members == {"admin": {"ada"}}


async def test_the_database_that_loaded_a_tenant_may_remove_all_of_it(app, acme, backend, follow, route):
    app.seed()
    app.insert("direct", ("eng", "guest", False))
    app.insert("members", *((f"user{number}", "staff") for number in range(30)))
    by_hand = backend.tenant(f"{acme.name}-by-hand")
    await by_hand.join("developers", ["ada"])
    follower = follow("--sync-seconds", 0.1, database=route)
    await app.followed()
    await app.of(by_hand.name).followed()

    async def rows():
        return (await acme.export()).row_count

    for table, condition, left in ("direct", "true", 33), ("members", "group_id = 'staff'", 3), ("members", "true", 1):
        app.delete(table, condition)
        await settles_on(rows, left)
    assert follower.metric("alarms") == 0 and "error" not in follower.log
    assert (await by_hand.export()).members == {"developers": {"ada"}}


async def test_an_edited_query_or_another_database_wipes_no_tenant(postgres, app, acme, follow):
    async def members():
        return (await acme.export()).membership_count

    async def is_refused(follower):
        await eventually(lambda: follower.metric("alarms") == 1)
        assert await members() == 32 and "30 of 32 memberships" in follower.log
        assert "call gateway.refresh(tenant)" in follower.log and "--allow" not in follower.log

    app.seed()
    app.insert("members", *((f"user{number}", "staff") for number in range(30)))
    follower = follow("--leader-seconds", 0.2)
    await app.followed()
    follower.kill()

    with psycopg.connect(url := postgres.create_database(), autocommit=True) as connection:
        connection.execute(setup_sql(Limits()) + SCHEMA)
        Application(url, connection, app.tenant).seed()
    await is_refused(follower := follow(database=url))
    follower.kill()

    edited = "--members", "SELECT * FROM members WHERE group_id <> 'staff'", *QUERIES[2:]
    await is_refused(follower := follow("--sync-seconds", 0.1, queries=edited))
    await app.followed()  # messages still flow
    app.refresh()
    await settles_on(members, 2)
    await eventually(lambda: follower.metric("alarms") == 0)
    app.delete("members")  # the edited query is trusted now
    await settles_on(members, 0)
