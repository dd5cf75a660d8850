"""What the setup and the follower do to the application's database."""

import json
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest

from gateway import Rows
from gateway.follow.setup import setup_sql
from gateway.protocol.limits import Limits
from gateway.store import claims
from loadtest.harness.gateway_process import run_gateway
from tests.follow.application import grant, join
from tests.support.waiting import eventually, settles_on

# Index entries and rows that were passed over, whether or not they were deleted, and pages that were touched.
WORK = """
SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes i WHERE i.relid = t.relid) AS rows,
    (SELECT heap_blks_hit + heap_blks_read FROM pg_statio_user_tables io WHERE io.relid = t.relid) AS pages
FROM pg_stat_user_tables t WHERE relname = 'outbox'
"""
PUBLISH = (
    """SELECT count(gateway.publish(%s, '{"users":["nobody"],"durable":false,"data":1}')) FROM generate_series(1, %s)"""
)


def test_the_setup_runs_again_beside_open_transactions_and_keeps_what_is_queued(app):
    app.publish(1)
    setup = run_gateway("follow", "--database", app.url, "--setup", "--max-teams", 1).stdout
    with app.transaction() as still_open, app.transaction() as migration:
        still_open.publish(2)
        still_open.causes()
        for connection in app, migration:
            connection.run("SET lock_timeout = '1ms'")
        migration.run(setup)
        app.publish(3)
    assert app.waiting() == 3
    with pytest.raises(psycopg.DataError, match="the limit is 1"):
        app.publish(1, teams=["eng", "ops"])


def test_the_setup_refuses_a_database_that_cannot_hold_every_id(postgres):
    with psycopg.connect(postgres.url, autocommit=True) as admin:
        admin.execute("CREATE DATABASE ascii ENCODING 'SQL_ASCII' TEMPLATE template0")
    with psycopg.connect(postgres.url, dbname="ascii") as connection, pytest.raises(psycopg.Error, match="need UTF8"):
        connection.execute(setup_sql(Limits()))


async def test_an_outbox_of_0_2_0_is_refused_until_it_is_upgraded_with_its_rows(
    app, acme, shared_redis, follow, route, node, connect
):
    app.run("DROP SCHEMA gateway CASCADE;" + Path(__file__).with_name("setup-0.2.0.sql").read_text())
    app.seed()
    await acme.sync(Rows([("ada", "developers"), ("bob", "developers")], [("developers", "eng", True)]))
    app.run("INSERT INTO gateway.tenants VALUES (%s)", app.tenant)
    ada, cy = await connect(node, acme, "ada"), await connect(node, acme, "cy")
    app.publish("handed over, but not deleted")
    app.publish("set aside", teams=["eng"], only=["no such segment"])
    app.publish("before cy joined")
    app.insert("members", ("cy", "developers"))
    app.refresh(user_id="cy")
    app.insert("grants", ("developers", "ops", False))
    app.apply(join("once", "ada"), grant("developers", "ops"))
    app.run("UPDATE gateway.outbox SET changes_done = '{0}' WHERE kind = 'apply'")
    app.publish("for both", teams=["ops"])
    [(queued_at,)] = app.run("SELECT date_part('epoch', queued_at) FROM gateway.outbox WHERE id = 1")
    scope, *_ = await claims.take(acme.scope)
    shared_redis.client.hset(f"claim:{{{scope.name}}}", "progress", json.dumps([queued_at, [1], None]))

    refused = run_gateway("follow", "--redis", shared_redis.url, "--database", route)
    assert refused.returncode == 1 and "older version. Run the SQL that `gateway follow --setup`" in refused.stderr
    with app.transaction() as still_open:
        still_open.publish("committed after the upgrade")
        app.run("SET lock_timeout = '1ms';" + setup_sql(Limits()))
    follow("--sync-seconds", 0.1, database=route)
    await eventually(lambda: app.waiting() == len(app.causes()) == 1)
    assert await ada.data(acme) == ["before cy joined", "for both", "committed after the upgrade"]
    assert await cy.data(acme) == ["for both", "committed after the upgrade"]
    assert (await acme.export()).members == {"developers": {"ada", "bob", "cy"}}

    async def members():
        return (await acme.export()).members

    async def has_source():
        return bool((await claims.read_state(acme.scope)).source)

    await settles_on(has_source, True)
    app.delete("members")
    await settles_on(members, {})


async def test_it_notifies_nobody_and_leaves_nothing_in_a_session(app, acme, follow, route, node, connect):
    app.run(f"ALTER ROLE {app.connection.info.user} SET default_transaction_isolation = serializable")
    app.run(f"ALTER ROLE {app.connection.info.user} SET extra_float_digits = -5")
    app.run(
        """CREATE FUNCTION check_isolation() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            ASSERT current_setting('transaction_isolation') = 'read committed'; RETURN NULL; END $$;
        CREATE TRIGGER isolation AFTER DELETE ON gateway.outbox EXECUTE FUNCTION check_isolation();
        CREATE TRIGGER isolation AFTER UPDATE ON gateway.leader EXECUTE FUNCTION check_isolation();
        SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = user AND pid <> pg_backend_pid();
        LISTEN gateway_outbox"""
    )
    app.seed()
    follower = follow(database=route)
    await app.followed()
    ada = await connect(node, acme, "ada")
    for number in range(7):  # more often than it takes psycopg to prepare a statement
        app.refresh(user_id="bob")
        app.publish(number)
        assert (await ada.receive())["data"] == number
    await app.drained()
    assert "error" not in follower.log
    assert [*app.connection.notifies(timeout=0)] == []

    follower.kill()
    state = """
        SELECT pg_listening_channels() UNION SELECT name FROM pg_prepared_statements
        UNION SELECT name FROM pg_settings WHERE source = 'session'
            AND name !~ 'application_name|client_encoding|^transaction_'
    """
    with ExitStack() as stack:  # an open transaction on each of the pooler's connections
        for _ in range(3):
            assert stack.enter_context(psycopg.connect(route)).execute(state).fetchall() == []


@pytest.mark.parametrize("table", ["analysed when empty", "bloated", "beside an old snapshot"])
async def test_the_work_for_a_row_does_not_depend_on_the_table(app, follow, table):
    """It counts what PostgreSQL reads, for one large transaction and then for single messages."""

    async def work_for(transactions, size):
        follower = follow("--poll-seconds", 1, queries=())
        for _ in range(transactions):
            app.run(PUBLISH, app.tenant, size)
            await eventually(is_settled)
        follower.process.terminate()
        sessions = "SELECT pid FROM pg_stat_activity WHERE usename = user AND application_name = 'gateway follow'"
        await eventually(lambda: follower.process.poll() is not None and not app.run(sessions))
        return app.run(WORK)[0]

    def is_settled():
        [(last,)] = app.run("SELECT last_value FROM gateway.outbox_id_seq")
        return not app.run("SELECT id FROM gateway.outbox WHERE tenant = %s AND id = %s", app.tenant, last)

    app.run("ALTER TABLE gateway.outbox SET (autovacuum_enabled = false); ANALYZE; SET enable_seqscan = off")
    with app.transaction() as old:
        if table == "beside an old snapshot":
            old.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        if table == "bloated":
            app.run(PUBLISH, app.tenant, 5000)
            app.run("ANALYZE; DELETE FROM gateway.outbox")
        rows, pages = await work_for(1, 5000)
        assert 5000 < rows < 10 * 5000
        more_rows, more_pages = await work_for(30, 1)
        assert more_rows - rows < 5 * 5000 and more_pages - pages < 5 * 5000  # a new leader reads the table once
