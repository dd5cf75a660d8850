"""A throwaway PgBouncer in transaction mode."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

from gateway.redis.embedded import free_port
from loadtest.harness.gateway_process import PATIENCE
from loadtest.harness.postgres_server import USER


@contextmanager
def pgbouncer(url: str, *, pool_size: int = 3) -> Iterator[str]:
    """Gives the URL that reaches the same database through it. Each transaction gets the next of its connections."""
    server, port = psycopg.conninfo.conninfo_to_dict(url), free_port()
    pooled = f"postgresql://{server['user']}@127.0.0.1:{port}/{server['dbname']}"
    with tempfile.NamedTemporaryFile("w") as config:
        Path(config.name).chmod(0o644)
        Path(config.name).write_text(
            f"[databases]\n{server['dbname']} = host=127.0.0.1 port={server['port']} user={server['user']}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            f"pool_mode = transaction\ndefault_pool_size = {pool_size}\n"
            "server_round_robin = 1\nserver_login_retry = 0\n"
        )
        with subprocess.Popen(["pgbouncer", "--quiet", config.name], user=USER) as process:
            try:
                deadline = time.monotonic() + PATIENCE
                while not _answers(pooled):
                    assert process.poll() is None and time.monotonic() < deadline, "PgBouncer did not start."
                    time.sleep(0.01)
                yield pooled
            finally:
                process.kill()


def _answers(url: str) -> bool:
    with suppress(psycopg.OperationalError), psycopg.connect(url):
        return True
    return False
