"""The `large` command."""

from collections import defaultdict
from collections.abc import Awaitable, Sequence
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import TypeVar
from uuid import UUID

import uvloop
from cyclopts.types import PositiveInt

from gateway import Access, Backend, CsvFiles
from gateway.sdk.tenant import Tenant
from loadtest.harness.local_redis import RedisServer
from loadtest.measuring.costs import costs, percentiles, watched_redis
from loadtest.measuring.machine import SetupError
from loadtest.measuring.tables import Row, print_table, write_json
from loadtest.options import OUT

T = TypeVar("T")

COMPANY = "company"
TEAMS_TIMED = 300
CROWDED_TEAM_GROUPS = 200  # too many to build the team anew, so that a revoke goes through the company user by user


def large(*, users: PositiveInt = 2_000_000, teams: PositiveInt = 20_000, seed: int = 1, out: Path = OUT) -> None:
    """Measures a tenant of millions: its memory, the time of common calls, and Redis's longest commands.

    Parameters
    ----------
    users
        With UUID ids, all in one company-wide group.
    teams
        Each is granted to a group of its own, of 20 to 40 users.
    seed
        Seeds the ids and the groups.
    out
        The directory for large.json.
    """
    if users < 100:
        raise SetupError("--users must be at least 100.")
    access = _generate(users, teams, Random(seed))
    with TemporaryDirectory() as folder, watched_redis() as redis:
        files = CsvFiles(f"{folder}/members.csv", f"{folder}/grants.csv")
        files.write(access)
        tables = uvloop.run(_measure(redis, access, files))
    for title, rows in tables.items():
        print_table(title.capitalize(), rows)
    write_json(out / "large.json", options={"users": users, "teams": teams, "seed": seed}, **tables)


def _generate(users: int, teams: int, random: Random) -> Access:
    ids = [str(UUID(int=random.getrandbits(128), version=4)) for _ in range(users)]
    access = Access({COMPANY: set(ids)}, {COMPANY: {COMPANY: False}})
    for number in range(teams):
        access.members[f"group-{number}"] = set(random.sample(ids, random.randint(20, 40)))
        access.grants[f"group-{number}"] = {f"team-{number}": True}
    return access


async def _measure(redis: RedisServer, access: Access, files: CsvFiles) -> dict[str, list[Row]]:
    groups = [group for group in access.members if group != COMPANY]
    teams = [team for group in groups for team in access.grants[group]]
    everyone, steps = access.members[COMPANY], list[Row]()
    async with Backend(redis.url) as backend:
        tenant = backend.tenant("large")

        async def expect(team: str, readers: int) -> None:
            if (found := len((await tenant.recipients(teams=[team])).offline)) != readers:
                raise SetupError(f"{team} has {found} readers instead of {readers}.")

        with costs(redis, "import", steps):
            await tenant.import_access(files)
        memory = _memory(redis, tenant, teams)
        calls = await _calls(tenant, access, groups[:TEAMS_TIMED])

        for team, others in ("ordinary", groups[:1]), ("crowded", groups[:CROWDED_TEAM_GROUPS]):
            await tenant.apply({"op": "grant", "group": group, "teams": [team]} for group in others)
            with costs(redis, f"grant the company a team of {len(others)} other groups", steps):
                await tenant.grant(COMPANY, [team])
            await expect(team, len(everyone))
            with costs(redis, "revoke it", steps):
                await tenant.revoke(COMPANY, [team])
            await expect(team, len(set[str]().union(*(access.members[group] for group in others))))
            await tenant.apply({"op": "revoke", "group": group, "teams": [team]} for group in others)

        admins = [*everyone][:40]
        await tenant.join("admins", admins[:20])
        with costs(redis, "set_teams of a group to every team", steps):
            await tenant.set_teams("admins", teams)
        with costs(redis, "20 users join that group, and leave it", steps):
            await tenant.join("admins", admins[20:])
            await tenant.leave("admins", admins[20:])
        await tenant.leave(COMPANY, [*everyone][::20])
        with costs(redis, "sync that drops that group, and adds 5% of the users", steps):
            await tenant.sync(files)
        with costs(redis, "unchanged sync", steps):
            differences = (await tenant.sync(files)).differences
        with costs(redis, "verify", steps):
            drift = await tenant.verify()
        if differences or drift:
            raise SetupError(f"After a sync, {differences} differences remain, and this drift: {drift[:5]}")
        with costs(redis, "erase a user", steps):
            await tenant.erase_user(admins[0])
        with costs(redis, "erase the tenant", steps):
            await tenant.erase()
        if (left := redis.client.keys(f"*{{{tenant.name}}}*")) != [f"revoked:{{{tenant.name}}}".encode()]:
            raise SetupError(f"Erasing left {len(left)} keys, such as {left[:3]}.")
    return {"memory": memory, "calls": calls, "operations": steps}


def _memory(redis: RedisServer, tenant: Tenant, teams: Sequence[str]) -> list[Row]:
    info = redis.client.info("memory")
    pipeline = redis.client.pipeline(transaction=False)
    for team in [*teams, COMPANY]:
        pipeline.memory_usage(f"teams:{{{tenant.name}}}:{team}", samples=0)
    sizes = {
        "all of Redis, used_memory": info["used_memory"],
        "all of Redis, resident": info["used_memory_rss"],
        "the teams' keys, MEMORY USAGE": sum(pipeline.execute()),
    }
    return [{"what": what, "MB": size / 1e6} for what, size in sizes.items()]


async def _calls(tenant: Tenant, access: Access, groups: list[str]) -> list[Row]:
    times = defaultdict[str, list[float]](list)

    async def timed(name: str, call: Awaitable[T]) -> T:
        start = perf_counter()
        result = await call
        times[name].append(perf_counter() - start)
        return result

    for group in groups:
        members, user = access.members[group], min(access.members[group])
        await timed("leave", tenant.leave(group, [user]))
        await timed("join", tenant.join(group, [user]))
        found = await timed("recipients of a team", tenant.recipients(teams=[*access.grants[group]]))
        if set(found.offline) != members:
            raise SetupError(f"The team of {group} has the wrong recipients.")
    return [{"call": name, **percentiles(seconds)} for name, seconds in times.items()]
