"""Loading, comparing and changing the access of a large tenant."""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from random import Random
from statistics import median
from subprocess import run
from threading import Event
from time import perf_counter
from uuid import UUID

import uvloop

from gateway import Access, Backend, CsvFiles
from loadtest.generator.bench import Bench
from loadtest.generator.stage import Stage, staged
from loadtest.generator.workloads import WORKLOADS
from loadtest.measuring.machine import require
from loadtest.measuring.tables import Row, Table, percentiles

COMPANY = "company"
CROWDED_TEAM_GROUPS = 200  # too many to build the team anew, so that a revoke goes through the company user by user


def access(share: float) -> Iterator[Table]:
    """Times the `acl` commands on the standard tenant, and then delivery while each is repeated."""
    with staged(WORKLOADS["standard"].at(share)) as stage:
        [tenant], rows, fresh = stage.model.tenants, list[Row](), map("fresh{}".format, count())

        def write(mark: str) -> list[str]:
            """Writes the tenant's access with `mark` before every id. Returns the options that name the files."""
            members = {mark + group: {mark + user for user in users} for group, users in tenant.members.items()}
            teams = tenant.teams_by_group()
            grants = {mark + group: {mark + team: False for team in teams[group]} for group in teams}
            files = _write(stage, mark, Access(members, grants))
            return ["--members", str(files.members), "--grants", str(files.grants)]

        def acl(*arguments: str) -> None:
            command = [sys.executable, "-m", "gateway", "acl", *arguments, "--redis", stage.redis.url]
            done = run(["taskset", "-c", stage.cores.both, *command], capture_output=True, text=True)
            require(not done.returncode, f"acl {arguments[0]} failed: {done.stdout}{done.stderr}")

        def double_and_undo() -> None:
            acl("import", tenant.name, *newcomers)
            acl("sync", tenant.name, *files)

        files, newcomers = write(""), write("new-")
        operations: dict[str, Callable[[], None]] = {
            "import of another tenant": lambda: acl("import", next(fresh), *files),
            "unchanged sync": lambda: acl("sync", tenant.name, *files),
            "verify": lambda: acl("verify", tenant.name),
        }
        for name, operation in (*operations.items(), ("export", lambda: acl("export", tenant.name, *files))):
            with stage.timed(name, rows):
                operation()
        yield "commands", rows
        yield "single changes", uvloop.run(_single_changes(stage, tenant.name, [*tenant.members]))
        bench = stage.bench(stage.node())
        beside = {"nothing": None, **operations, "import that doubles the tenant, sync that undoes it": double_and_undo}
        yield "delivery", [{"beside": name, **_deliver_beside(bench, beside[name], 15 * share)} for name in beside]


def large(share: float) -> Iterator[Table]:
    """2,000,000 users with UUID ids, all in one group, and 20,000 teams with a group of 20 to 40 each."""
    random, rows = Random(1), list[Row]()
    users = [str(UUID(int=random.getrandbits(128), version=4)) for _ in range(max(100, round(2_000_000 * share)))]
    groups, teams = ([f"{kind}-{n}" for n in range(max(1, round(20_000 * share)))] for kind in ("group", "team"))
    members = {group: set(random.sample(users, random.randint(20, 40))) for group in groups}
    grants = {group: {team: True} for group, team in zip(groups, teams, strict=True)}
    with staged() as stage:
        stage.use_both_cores()
        files = _write(stage, "", Access({COMPANY: set(users), **members}, {COMPANY: {COMPANY: False}, **grants}))
        tenant, redis = stage.backend.tenant("large"), stage.redis.client

        def expect(team: str, readers: set[str]) -> None:
            require(set(tenant.recipients(teams=[team]).offline) == readers, f"{team} has the wrong readers.")

        with stage.timed("import", rows):
            tenant.import_access(files)
        info, of_teams = redis.info("memory"), sum(redis.memory_usage(f"teams:{{large}}:{t}", 0) for t in teams)
        sizes = {"used": info["used_memory"], "resident": info["used_memory_rss"], "small teams' keys": of_teams}
        yield "MB of Redis", [{name: size / 1e6 for name, size in sizes.items()}]
        yield "single changes", uvloop.run(_single_changes(stage, tenant.name, groups))
        expect(teams[0], members[groups[0]])

        for team, others in ("ordinary", groups[:1]), ("crowded", groups[:CROWDED_TEAM_GROUPS]):
            tenant.apply({"op": "grant", "group": group, "teams": [team]} for group in others)
            with stage.timed(f"grant the company a team of {len(others)} other groups", rows):
                tenant.grant(COMPANY, [team])
            expect(team, set(users))
            with stage.timed("revoke it", rows):
                tenant.revoke(COMPANY, [team])
            expect(team, {user for group in others for user in members[group]})
            tenant.apply({"op": "revoke", "group": group, "teams": [team]} for group in others)

        tenant.join("admins", users[:20])
        with stage.timed("set_teams of a group to every team", rows):
            tenant.set_teams("admins", teams)
        with stage.timed("20 users join that group, and leave it", rows):
            tenant.join("admins", users[20:40])
            tenant.leave("admins", users[20:40])
        tenant.leave(COMPANY, users[::20])
        with stage.timed("sync that drops that group, and adds 5% of the users", rows):
            tenant.sync(files)
        with stage.timed("unchanged sync", rows):
            require(not tenant.sync(files).differences, "Differences remain after a sync.")
        with stage.timed("verify", rows):
            require(not tenant.verify(), "Drift remains after a sync.")
        with stage.timed("erase a user", rows):
            tenant.erase_user(users[0])
        with stage.timed("erase the tenant", rows):
            tenant.erase()
        left = set(redis.keys("*{large}*")) - {b"revoked:{large}"}
        require(not left, f"Erasing left {len(left)} keys, such as {[*left][:3]}.")
        yield "operations", rows


def _write(stage: Stage, mark: str, access: Access) -> CsvFiles:
    files = CsvFiles(stage.redis.folder / f"{mark}members.csv", stage.redis.folder / f"{mark}grants.csv")
    files.write(access)
    return files


async def _single_changes(stage: Stage, name: str, groups: list[str]) -> list[Row]:
    times: dict[str, list[float]] = {"join": [], "leave": []}
    async with Backend(stage.redis.url) as backend:
        tenant = backend.tenant(name)
        for group in groups[:1000]:
            for change in tenant.join, tenant.leave:
                started = perf_counter()
                await change(group, ["visitor"])
                times[change.__name__].append(perf_counter() - started)
    return [{"operation": name, **percentiles(taken)} for name, taken in times.items()]


def _deliver_beside(bench: Bench, operation: Callable[[], None] | None, seconds: float) -> Row:
    over, times = Event(), list[float]()

    def repeat() -> None:
        while operation and not (times and over.is_set()):
            started = perf_counter()
            operation()
            times.append(perf_counter() - started)

    with ThreadPoolExecutor(1) as thread:
        repeating = thread.submit(repeat)
        try:
            step = bench.step(100, seconds)
        finally:
            over.set()
    repeating.result()
    step.faults.require_none()
    return {"s per run": median(times) if times else None, "p50 ms": step.p50_ms, "p99 ms": step.p99_ms}
