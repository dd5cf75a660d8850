"""Syncing from a real PostgreSQL."""

import asyncio
import sys

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from gateway import Access, BadRequest, GatewayError, PostgresQueries
from gateway.redis.embedded import free_port
from gateway.sdk.acl.postgres import connection_options
from loadtest.harness.gateway_process import run_gateway
from tests.support.postgres_server import PostgresServer
from tests.support.waiting import eventually

ADA = "5f0c1d0e-58a4-4f6a-9a0b-3c2d1e0f9a8b"
MEMBERS, GRANTS = "SELECT person, role FROM people", "SELECT role, channel, may_post FROM rights;"
EXPECTED = Access({"9223372036854775807": {ADA}}, {"9223372036854775807": {"007": True, "100% é": False}})


@pytest.fixture(scope="module")
def server():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def database(server):
    with psycopg.connect(server.url, autocommit=True) as connection:
        connection.execute(
            f"""DROP TABLE IF EXISTS people, rights;
            CREATE TABLE people (person uuid, role bigint);
            CREATE TABLE rights (role bigint, channel text, may_post boolean);
            INSERT INTO people VALUES ('{ADA}', 9223372036854775807);
            INSERT INTO rights VALUES (9223372036854775807, '007', true), (9223372036854775807, '100% é', NULL)"""
        )
        yield connection


async def test_the_command_syncs_from_two_queries(shared_redis, acme, server, database):
    await acme.join("gone", ["bob"])
    queries = (
        "--members",
        f"-- who is in which role\n{MEMBERS}",
        "--grants",
        "SELECT * FROM rights WHERE channel LIKE '%0%'",
    )
    result = run_gateway("acl", "sync", acme.name, *queries, "--redis", shared_redis.url, GATEWAY_DATABASE=server.url)
    assert result.stdout == "Removed 1 membership.\nAdded 1 membership and 2 grants.\n"
    assert await acme.export() == EXPECTED


def test_named_columns_may_come_in_any_order(server, database):
    assert (
        PostgresQueries(server.url, "SELECT role AS group_id, person AS user_id FROM people", GRANTS).read() == EXPECTED
    )


def test_many_rows_come_in_pages(server):
    access = PostgresQueries(server.url, "SELECT n, n % 7 FROM generate_series(1, 25000) AS n").read()
    assert access.membership_count == 25_000


async def test_both_queries_see_one_snapshot_and_a_later_leave_holds(acme, server, database):
    await acme.import_access(EXPECTED)
    database.execute("SELECT pg_advisory_lock(1)")
    held_up = MEMBERS + ", pg_advisory_xact_lock(1)"
    sync = asyncio.create_task(acme.sync(PostgresQueries(server.url, held_up, GRANTS)))
    await eventually(lambda: database.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone())
    database.execute("DELETE FROM people; INSERT INTO rights VALUES (9223372036854775807, 'secret', true)")
    await acme.leave(9223372036854775807, [ADA])
    database.execute("SELECT pg_advisory_unlock(1)")
    assert (await sync).overtaken == 1
    assert await acme.export() == Access({}, EXPECTED.grants)


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        (MEMBERS + " UNION ALL SELECT NULL, 1", "members query, row 2: A user id must be text or an integer, not None"),
        ("SELECT 1.5, 1", "row 1: A user id must be text or an integer"),
        ("SELECT * FROM persons", 'members query failed: relation "persons" does not exist'),
        ("SELECT person FROM people", "gives the columns person; expected user,group"),
        ("SELECT role AS group_id, person FROM people", "gives the columns group_id,person; expected user,group"),
        ("SELECT n, 1 / (20000 - n) FROM generate_series(1, 20000) AS n", "division by zero"),
        ("DELETE FROM people RETURNING *", "members query failed"),
        ("SELECT * FROM people FOR UPDATE", "read-only transaction"),
    ],
)
async def test_a_bad_query_changes_nothing(acme, server, database, members, cause):
    await acme.join("staying", ["bob"])
    with pytest.raises(BadRequest, match=cause):
        await acme.sync(PostgresQueries(server.url, members, GRANTS))
    assert await acme.export() == Access({"staying": {"bob"}})
    assert database.execute("SELECT count(*) FROM people").fetchone() == (1,)


async def test_row_security_fails_a_query_instead_of_hiding_rows(shared_redis, acme, server, database):
    await acme.import_access(EXPECTED)
    database.execute(
        """ALTER TABLE rights ENABLE ROW LEVEL SECURITY; CREATE POLICY some_rows ON rights USING (may_post);
        CREATE ROLE reader LOGIN; GRANT SELECT ON people, rights TO reader"""
    )
    url, queries = make_conninfo(server.url, user="reader"), ("--members", MEMBERS, "--grants", GRANTS)
    result = run_gateway("acl", "sync", acme.name, *queries, "--redis", shared_redis.url, GATEWAY_DATABASE=url)
    assert await acme.export() == EXPECTED
    assert result.returncode == 1 and "row-level security" in result.stderr and "BYPASSRLS" in result.stderr
    database.execute("ALTER ROLE reader BYPASSRLS")
    assert PostgresQueries(url, MEMBERS, GRANTS).read() == EXPECTED


@pytest.mark.parametrize("password", ["hunter2", "hunter2%"])
def test_no_error_shows_the_password(password):
    source = PostgresQueries(f"postgresql://app:{password}@127.0.0.1:{free_port()}/app", MEMBERS, GRANTS)
    with pytest.raises(GatewayError, match=r"Cannot use the database|URL is malformed") as refusal:
        source.read()
    assert "hunter2" not in f"{refusal.value} {source}"


@pytest.mark.parametrize("login", ["app:p@hunter2", "app:hunter2/x", "app:1/hunter2", "app:p@s/hunter2", "a@b:hunter2"])
def test_a_password_is_never_taken_for_a_host_or_port(login):
    with pytest.raises(BadRequest, match="percent-encode") as refusal:
        connection_options(f"postgresql://{login}@127.0.0.1/app")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "url", ["postgres://app:a%40b@127.0.0.1/app", "postgresql:///app?password=a@b", "password=a@b host=/run/a@b"]
)
def test_a_password_may_hold_an_at_sign(url):
    assert connection_options(url)["password"] == "a@b"


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(GatewayError, match=r"\[postgres\]"):
        PostgresQueries("postgresql://", MEMBERS, GRANTS).read()
