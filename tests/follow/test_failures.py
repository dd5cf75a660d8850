"""Bad rows, failed queries, and a Redis that loses what it had."""

import asyncio

import psycopg
import pytest

from gateway import Backend
from loadtest.harness.gateway_process import run_gateway
from loadtest.harness.relay import Relay
from tests.follow.application import QUERIES, leave
from tests.support.manual import blocks
from tests.support.rig import messages
from tests.support.waiting import eventually, settles_on


async def test_a_bad_message_is_set_aside_and_a_failed_removal_holds_its_tenant(app, acme, follow, node, connect):
    app.seed()
    app.insert("members", ("cy", "developers"))
    (other := app.of(f"{acme.name}-other")).seed()
    follower = follow("--max-teams", 1, "--sync-seconds", 0.2)  # a lower limit than the setup's
    await app.followed()
    ada, bob = await connect(node, acme, "ada"), await connect(node, acme, "bob")
    cy = await connect(node, acme, "cy")

    app.publish("bad", teams=["eng", "ops"])
    app.publish("good")
    assert (await ada.receive())["data"] == (await bob.receive())["data"] == "good"
    assert ["names 2 teams" in cause for cause in app.causes()] == [True]
    app.run("DELETE FROM gateway.set_aside")

    app.delete("members", "user_id = 'bob'")
    app.insert("members", ("bob", "a\tb"))
    app.refresh(user_id="bob")
    app.publish("after the refresh")
    await eventually(lambda: follower.metric("set_aside_rows") == follower.metric("held_tenants") == 1)
    await other.followed()
    assert "control character" in app.causes()[0] and follower.metric("lag_seconds") > 0
    assert "('bob', 'a\\tb')" in app.causes()[0]
    app.delete("members", "user_id = 'cy'")
    app.refresh(user_id="cy")
    assert (await cy.until("access"))["revoked"] == ["eng"]  # another's bad row does not keep her in
    assert await ada.data(acme) == []
    app.delete("members", "user_id = 'bob'")
    assert (await ada.receive())["data"] == "after the refresh" and await bob.data(acme) == []

    app.insert("members", ("cy", "developers"))
    app.refresh(user_id="cy")
    await cy.until("access")
    app.run("SELECT gateway.enqueue(%s, 'of a later version', '')", app.tenant)
    app.publish("after the unknown row")
    await eventually(app.causes)
    app.insert("members", ("bob", "developers"))
    app.refresh(user_id="bob")
    app.delete("members", "user_id = 'cy'")  # as when a guest expires
    assert (await cy.until("access"))["revoked"] == ["eng"]
    assert not (await acme.explain("bob", "eng")).read  # only removals pass the row
    assert await ada.data(acme) == []
    app.run("DELETE FROM gateway.set_aside")
    assert (await ada.receive())["data"] == "after the unknown row"
    await eventually(lambda: not any(map(follower.metric, ["set_aside_rows", "held_tenants", "lag_seconds"])))
    assert await bob.data(acme) == [] and (await acme.explain("bob", "eng")).read


async def test_row_security_fails_a_query_instead_of_emptying_the_tenant(app, acme, follow):
    app.seed()
    follow()
    await app.followed()
    app.run("ALTER TABLE members ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    app.refresh()
    assert "row-level security" in (await eventually(app.causes))[0]
    assert (await acme.explain("ada", "eng")).read


async def test_it_heals_what_redis_loses_before_the_next_message(app, follow, own_redis, start_node, connect):
    app.seed()
    (erased := app.of("erased")).seed()
    node, follower = start_node(own_redis.url), follow(redis=own_redis.url)
    async with Backend(own_redis.url) as backend:
        acme = backend.tenant(app.tenant)

        async def readers():
            return (await acme.export()).members.get("developers") if not (await acme.status()).stale else None

        await settles_on(readers, {"ada", "bob"})
        await erased.followed()
        ada, bob = await connect(node, acme, "ada"), await connect(node, acme, "bob")
        for table in "members", "grants":
            erased.delete(table)
        own_redis.client.flushall()
        await settles_on(readers, {"ada", "bob"})
        await eventually(lambda: app.run("TABLE gateway.tenants") == [(app.tenant,)])
        assert await backend.tenants() == [app.tenant]

        own_redis.snapshot()
        app.delete("members", "user_id = 'bob'")
        app.apply(leave("developers", "bob"))
        await app.drained()
        own_redis.restart()
        await settles_on(readers, {"ada"})

        app.run("ALTER TABLE grants RENAME TO away")
        own_redis.client.flushall()
        app.publish("waits for the load")
        await eventually(lambda: follower.metric("alarms") == follower.metric("held_tenants") == 1)
        await messages(ada, acme)
        app.run("ALTER TABLE away RENAME TO grants")
        await app.drained()
        assert await messages(ada, acme) == ["waits for the load"]
        assert await messages(bob, acme) == []


async def test_it_looks_at_few_idle_tenants_and_still_notices_a_flush(app, follow, own_redis):
    app.run("INSERT INTO direct SELECT 't' || n, 'eng', 'ada', true FROM generate_series(1, 100) n")
    follower, client = follow(redis=own_redis.url), own_redis.client

    async def is_quiet():
        client.config_resetstat()
        await asyncio.sleep(2.1)
        return 0 < client.info("commandstats").get("cmdstat_evalsha", {"calls": 0})["calls"] < 100

    await eventually(lambda: follower.metric("syncs_total") == 100)
    await eventually(is_quiet)
    client.flushall()
    await eventually(lambda: len(client.keys("teams:*:eng")) == 100)


async def test_a_full_redis_holds_messages_but_takes_removals(app, follow, own_redis):
    app.seed()
    follow("--redis-timeout", 1, redis=own_redis.url)
    await app.followed()
    own_redis.client.config_set("maxmemory", 1)
    app.publish("waits")
    app.delete("members", "user_id = 'bob'")
    app.refresh(user_id="bob")
    async with Backend(own_redis.url) as backend:
        acme = backend.tenant(app.tenant)

        async def bob_reads():
            return (await acme.explain("bob", "eng")).read

        await settles_on(bob_reads, False)
        assert app.waiting() == 2
        own_redis.client.config_set("maxmemory", 0)
        await app.drained()
        assert (await acme.status()).published == 1


async def test_a_leader_that_is_cut_off_from_redis_gives_way(app, follow, own_redis):
    with Relay(own_redis.port) as relay:
        cut_off = follow("--redis-timeout", 0.5, "--leader-seconds", 1000, redis=relay.url)
        await app.followed()
        follow(redis=own_redis.url)
        relay.refusing = True
        relay.cut()
        await app.followed()
        await eventually(lambda: cut_off.status("/readyz") == 503)
        assert cut_off.status("/healthz") == 200


def test_it_refuses_to_start_with_what_could_never_work(postgres, app, shared_redis):
    for options, cause in [
        (["--database", postgres.url], "Run the SQL that `gateway follow --setup` prints"),
        (["--database", app.url, "--members", "TABLE members"], "Give both"),
        (["--database", app.url, *QUERIES[:3], "SELECT group_id, team_id FROM grants"], "expected tenant,group,team"),
    ]:
        result = run_gateway("follow", "--redis", shared_redis.url, *options)
        assert result.returncode == 1 and cause in result.stderr and "Traceback" not in result.stderr


async def test_roles_need_only_the_documented_rights(postgres, app, acme, follow):
    owner = app.connection.info.user
    writer, reader = f"{owner}_app", f"{owner}_follower"
    with psycopg.connect(postgres.url) as admin:
        admin.execute(f"CREATE ROLE {writer} LOGIN; CREATE ROLE {reader} LOGIN")
    app.seed()
    with psycopg.connect(app.url, user=writer, autocommit=True) as connection:
        call = "SELECT gateway.refresh(%s, user_id => 'ada')", [app.tenant]
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            connection.execute(*call)
        [grants] = [block for block in blocks("follow.md", {"my_app": writer, "my_follower": reader}) if block.title]
        app.run(f"{grants.text} GRANT SELECT ON members, grants, direct TO {reader}")
        connection.execute(*call)
    follow(database=app.url.replace(owner, reader, 1))
    await app.drained()
    assert (await acme.explain("ada", "eng")).read
