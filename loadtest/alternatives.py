"""Other ways to answer "which online users may read this team?", for the routing comparison."""

import os
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from shutil import chown
from tempfile import TemporaryDirectory
from typing import Any

import psycopg
from bitarray import bitarray
from redis import Redis

from loadtest.machine import program
from loadtest.model import Tenant

# For each of a batch of teams, its online readers.
Route = Callable[[Sequence[str]], Awaitable[Sequence[Any]]]

SCHEMA = """
create unlogged table members (grp int, usr int);
create unlogged table grants (team text, grp int);
create unlogged table online (usr int);
"""
INDEXES = """
alter table members add primary key (grp, usr);
alter table grants add primary key (team, grp);
alter table online add primary key (usr);
create index on members (usr, grp);
"""
JOIN = """
select team, array_agg(distinct usr)
from grants join members using (grp) join online using (usr)
where team = any(%s) group by team
"""
GETBIT_LOOP = """
local found = {}
for index = 0, ARGV[1] - 1 do
  if redis.call('GETBIT', KEYS[1], index) == 1 and redis.call('GETBIT', KEYS[2], index) == 1 then
    found[#found + 1] = index
  end
end
return found
"""


def number(name: str) -> int:
    """The alternatives get integer ids, which suit them best."""
    return int(name[1:])


@contextmanager
def private_postgres() -> Iterator[str]:
    newest = max(Path("/usr/lib/postgresql").glob("*/bin"), default="")  # where Debian keeps it
    pg_ctl = program("pg_ctl", "Install PostgreSQL, or leave `sql` out of --methods.", newest)
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    with TemporaryDirectory() as home:
        if user:
            chown(home, user)

        def control(*arguments: str) -> None:
            subprocess.run(
                [pg_ctl, "-D", "data", *arguments], check=True, cwd=home, user=user, stdout=subprocess.DEVNULL
            )

        control("initdb", "-o", "--username=loadtest --auth=trust --no-sync --no-locale --encoding=UTF8")
        settings = "-c shared_buffers=1GB -c maintenance_work_mem=512MB -c random_page_cost=1.1 -c jit=off -c fsync=off"
        control("start", "-o", f"-k {home} -c listen_addresses= -c max_parallel_workers=0 {settings}")
        try:
            yield f"host={home} user=loadtest dbname=postgres"
        finally:
            control("stop", "--mode=immediate")


@asynccontextmanager
async def sql_join(tenant: Tenant, teams: Sequence[str], redis_url: str) -> AsyncIterator[Route]:
    tables = {
        "members": (f"{group[1:]}\t{user[1:]}\n" for group, users in tenant.members.items() for user in users),
        "grants": (f"{team}\t{group[1:]}\n" for team, groups in tenant.grants.items() for group in groups),
        "online": (f"{user[1:]}\n" for user in tenant.online),
    }
    with private_postgres() as address, psycopg.connect(address, autocommit=True) as database:
        database.execute(SCHEMA)
        for table, rows in tables.items():
            with database.cursor().copy(f"copy {table} from stdin") as copy:
                copy.write("".join(rows))
        database.execute(INDEXES)
        database.execute("vacuum analyze")

        async def route(batch: Sequence[str]) -> list[list[int]]:
            found: dict[str, list[int]] = dict(
                database.execute(JOIN, [list(batch)], prepare=True, binary=True).fetchall()
            )
            return [found.get(team, []) for team in batch]

        yield route


@asynccontextmanager
async def redis_sets(tenant: Tenant, teams: Sequence[str], redis_url: str) -> AsyncIterator[Route]:
    with Redis.from_url(redis_url) as redis:
        for name, users in _populations(tenant, teams):
            redis.sadd(f"set:{name}", *map(number, users))

        async def route(batch: Sequence[str]) -> list[Any]:
            pipeline = redis.pipeline(transaction=False)
            for team in batch:
                pipeline.sinter([f"set:{team}", "set:online"])
            return list(pipeline.execute())

        yield route


@asynccontextmanager
async def getbit_loop(tenant: Tenant, teams: Sequence[str], redis_url: str) -> AsyncIterator[Route]:
    size = len(tenant.online) + len(tenant.offline)
    with Redis.from_url(redis_url, socket_timeout=None) as redis:
        for name, users in _populations(tenant, teams):
            bits = bitarray(size, endian="big")
            bits[list(map(number, users))] = 1
            redis.set(f"bits:{name}", bits.tobytes())
        script = redis.register_script(GETBIT_LOOP)

        async def route(batch: Sequence[str]) -> list[Any]:
            return [script([f"bits:{team}", "bits:online"], [size]) for team in batch]

        yield route


def _populations(tenant: Tenant, teams: Sequence[str]) -> Iterator[tuple[str, set[str]]]:
    yield "online", set(tenant.online)
    for team in teams:
        yield team, tenant.readers(team)
