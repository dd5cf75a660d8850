"""One PostgreSQL for the session. Each test has a database of its own, whose owner is no superuser."""

from contextlib import ExitStack

import psycopg
import pytest

from gateway.follow.setup import setup_sql
from gateway.protocol.limits import Limits
from loadtest.harness.follower_process import FollowerProcess
from loadtest.harness.pgbouncer import pgbouncer
from tests.follow.application import QUERIES, SCHEMA, Application
from tests.support.postgres_server import PostgresServer
from tests.support.waiting import require_program


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def app(postgres, acme):
    with psycopg.connect(url := postgres.create_database(), autocommit=True) as connection:
        connection.execute(setup_sql(Limits()) + SCHEMA)
        yield Application(url, connection, acme.name)


@pytest.fixture
def follow(app, shared_redis):
    def follow(*options, queries=QUERIES, database=app.url, redis=shared_redis.url):
        return stack.enter_context(FollowerProcess(database, redis, *queries, *options))

    with ExitStack() as stack:
        yield follow


@pytest.fixture(params=["direct", "pgbouncer"])
def route(request, app):
    """The database's URL, and then that of a pooler in transaction mode before it."""
    if request.param == "direct":
        yield app.url
    else:
        require_program("pgbouncer")
        with pgbouncer(app.url) as url:
            yield url
