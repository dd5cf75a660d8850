"""A throwaway PostgreSQL that can be crashed and started again."""

import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Self

import psycopg

from gateway.redis.embedded import free_port

# Debian keeps the server's programs off the PATH.
PG_CTL = str(max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default="pg_ctl"))
USER = "nobody" if os.geteuid() == 0 else None
"""Whom to run it as, since it refuses root."""


class PostgresServer:
    """`url` is a superuser's. Without `fsync` it still loses nothing in a crash of its own, only in the machine's."""

    def __init__(self, *, fsync: bool = False) -> None:
        self._folder = tempfile.TemporaryDirectory()
        if USER:
            shutil.chown(self._folder.name, USER)
        self.port = free_port()
        self.url = f"postgresql://app@127.0.0.1:{self.port}/postgres"
        self._options = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync={fsync}"
        self._numbers = itertools.count(1)
        self._is_running = False
        self._control("init", "-o", "--username app --auth trust --no-sync --encoding UTF8 --no-locale")
        self.start()

    def create_database(self) -> str:
        """Returns the URL of its owner, a role that has no other right, as on a managed service."""
        name = f"owner{next(self._numbers)}"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE ROLE {name} LOGIN")
            connection.execute(f"CREATE DATABASE {name} OWNER {name}")
        return f"postgresql://{name}@127.0.0.1:{self.port}/{name}"

    def start(self) -> None:
        self._control("start", "-l", "log", "-o", self._options)
        self._is_running = True

    def crash(self) -> None:
        self._is_running = False
        self._control("stop", "-m", "immediate")

    def _control(self, *arguments: str) -> None:
        subprocess.run([PG_CTL, "--silent", "-D", "data", *arguments], cwd=self._folder.name, user=USER, check=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_running:
            self.crash()
        self._folder.cleanup()
