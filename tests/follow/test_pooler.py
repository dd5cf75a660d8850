"""Behind a pooler in transaction mode, which keeps no session and brings no NOTIFY."""

import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest

from gateway.redis.embedded import free_port
from loadtest.harness.postgres_server import USER
from tests.support.waiting import eventually, require_program


@pytest.fixture
async def pooled(postgres, app):
    port, owner = free_port(), app.connection.info.user
    url = f"postgresql://{owner}@127.0.0.1:{port}/{owner}"

    def answers():
        with suppress(psycopg.OperationalError), psycopg.connect(url):
            return True

    with tempfile.NamedTemporaryFile("w") as config:
        Path(config.name).chmod(0o644)
        Path(config.name).write_text(
            f"[databases]\n{owner} = host=127.0.0.1 port={postgres.port} user={owner}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )
        with subprocess.Popen([require_program("pgbouncer"), "--quiet", config.name], user=USER) as pooler:
            try:
                await eventually(answers)
                yield url
            finally:
                pooler.kill()


async def test_it_follows_through_pgbouncer(app, acme, pooled, follow, node, connect):
    app.seed()
    follower = follow(database=pooled)
    await app.followed()
    ada, bob = await connect(node, acme, "ada"), await connect(node, acme, "bob")
    app.delete("members", "user_id = 'bob'")
    for number in range(7):  # more often than it takes psycopg to prepare a statement
        app.refresh(user_id="bob")
        app.publish(number)
        assert (await ada.receive())["data"] == number
    assert await bob.data(acme) == []
    assert "error" not in follower.log
