"""PostgreSQL for tests, which are skipped where it is not installed."""

from loadtest.harness import postgres_server
from tests.support.waiting import require_program


class PostgresServer(postgres_server.PostgresServer):
    def __init__(self):
        require_program(postgres_server.PG_CTL)
        super().__init__()
