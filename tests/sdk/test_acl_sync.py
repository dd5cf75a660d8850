"""Import, export and sync."""

import ast
import asyncio
import os
import pty
import random
import re
import subprocess
import textwrap

import pytest

from gateway import Access, Backend, BadRequest, Conflict, CsvFiles, Rows, Stale, TooManyRemovals
from loadtest.harness.gateway_process import COMMAND, ROOT, environment, run_gateway
from tests.support.access_model import AccessModel, assert_matches, interrupt, names
from tests.support.waiting import PATIENCE, eventually

COMPANY = Access({"developers": {"ada", "bob"}}, {"developers": {"eng": True}})


class Meanwhile:
    """A source that has taken its snapshot, and is slow enough for something else to happen."""

    def __init__(self, access, action):
        self._access, self._action, self._loop = access, action, asyncio.get_running_loop()

    def read(self):
        asyncio.run_coroutine_threadsafe(self._action(), self._loop).result(PATIENCE)
        return self._access


def random_access(rng):
    users, teams = names("u", rng.choice([10, 900])), names("t", 8)
    members = {group: set(rng.sample(users, rng.randint(1, len(users)))) for group in rng.sample(names("g", 6), 4)}
    grants = {
        group: {team: rng.random() < 0.5 for team in rng.sample(teams, rng.randint(1, 4))}
        for group in rng.sample(names("g", 6), 4)
    }
    return Access(members, grants)


def model_of(access):
    model = AccessModel()
    model.members.update({group: set(users) for group, users in access.members.items()})
    model.grants.update({group: dict(teams) for group, teams in access.grants.items()})
    return model


def pairs(access):
    return {(user, team) for team, users in model_of(access).readers().items() for user in users}


@pytest.mark.parametrize("seed", range(3))
async def test_a_sync_reaches_the_source_and_opens_nothing_else_on_the_way(acme, stored, seed):
    rng, before = random.Random(seed), Access()
    for _ in range(4):
        wanted, reported = random_access(rng), []
        allowed = pairs(before) | pairs(wanted)

        def check(done, total, allowed=allowed, reported=reported):
            reported.append((done, total))
            assert {(user, team) for team, users in stored.sets("teams").items() for user in users} <= allowed

        planned = await acme.sync(wanted, dry_run=True, allow_removals=True)
        assert await acme.export() == before
        assert await acme.sync(wanted, progress=check, allow_removals=True) == planned
        assert reported[-1] == (planned.differences, planned.differences)
        await assert_matches(acme, stored, model_of(wanted))
        assert (await acme.sync(wanted)).differences == 0
        before = wanted
    assert (await acme.status()).last_sync and stored.keys("sync") == []


@pytest.mark.parametrize("seed", range(8))
async def test_a_sync_undoes_no_change_that_was_made_after_it_began(acme, stored, seed):
    rng = random.Random(seed)
    await acme.import_access(random_access(rng))
    wanted = random_access(rng)
    expected, changes = model_of(wanted), []
    for op in rng.choices(["join", "leave", "grant", "revoke", "set_groups", "set_teams"], k=14):
        group, some = rng.choice(names("g", 6)), lambda prefix: rng.sample(names(prefix, 6), 2)
        if op == "set_groups":
            changes.append({"op": op, "user": some("u")[0], "groups": some("g")})
        else:
            changes.append(
                {"op": op, "group": group} | ({"users": some("u")} if op in "join leave" else {"teams": some("t")})
            )
        expected.apply(changes[-1])
    report = await acme.sync(Meanwhile(wanted, lambda: acme.apply(changes)), allow_removals=True)
    await assert_matches(acme, stored, expected)
    assert 0 < report.overtaken < report.differences


async def test_a_leave_between_two_slices_of_a_sync_holds(acme):
    wanted, applying = Access({"a": set(names("u", 9000)), "b": {"ada", "bob"}}, {"b": {"eng": False}}), asyncio.Event()
    sync = asyncio.create_task(acme.sync(wanted, progress=lambda *_: applying.set()))
    await applying.wait()
    await acme.leave("b", ["ada"])
    assert (await sync).overtaken == 1
    assert (await acme.recipients(teams=["eng"])).offline == ["bob"]


@pytest.mark.parametrize("known", [True, False])
async def test_a_user_who_is_erased_during_a_sync_stays_erased(acme, known):
    if known:
        await acme.import_access(COMPANY)
    await acme.sync(Meanwhile(COMPANY, lambda: acme.erase_user("ada")))
    assert (await acme.export()).members == {"developers": {"bob"}}


def data_of(stored):
    """Every key but the expiring memory of a caller's last call, which giving up a sync writes to."""
    calls = {key for key in stored.keys("last-call") if stored.client.ttl(key) > 0}
    return {key: value for key, value in stored.dump().items() if key not in calls}


async def test_a_tenant_that_is_erased_during_a_sync_stays_erased(acme, stored):
    await acme.import_access(COMPANY)
    with pytest.raises(Conflict):
        await acme.sync(Meanwhile(COMPANY, acme.erase))
    assert [*data_of(stored)] == stored.keys("revoked")


async def test_the_later_of_two_syncs_wins(acme):
    newer = Access({"developers": {"bob"}}, COMPANY.grants)
    with pytest.raises(Conflict, match="Another sync took over"):
        await acme.sync(Meanwhile(COMPANY, lambda: acme.sync(newer)))
    assert await acme.export() == newer


async def test_a_dry_run_disturbs_no_sync(acme):
    await acme.sync(Meanwhile(COMPANY, lambda: acme.sync(Access(), dry_run=True)))
    assert await acme.export() == COMPANY


async def test_a_sync_finishes_a_leave_that_was_cut_short(acme, stored):
    wanted = Access({"admins": {"ada"}}, {"admins": dict.fromkeys(names("t", 600), False)})
    await acme.import_access(wanted)
    await acme.join("admins", names("u", 20))
    assert await interrupt(acme, {"op": "leave", "group": "admins", "users": names("u", 20)})
    assert "u0" in stored.sets("teams")["t99"]
    assert (await acme.sync(wanted)).differences == 0
    await assert_matches(acme, stored, model_of(wanted))


@pytest.mark.parametrize("existing", [COMPANY, Access()])
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (Rows([("cy", "g"), (None, "g")]), "members, row 2: A user id must be text"),
        (Rows([("cy", "g")], [("g", "t"), ("g", "u", 2)]), "grants, row 2: Write must be"),
        (Rows(["ab"]), "members, row 1: Expected a user and a group"),
        (Rows([7]), "members, row 1"),
        ("members.csv", "Expected CsvFiles, PostgresQueries or Rows"),
    ],
)
async def test_a_bad_row_changes_nothing(acme, stored, existing, source, cause):
    await acme.import_access(existing)
    before = data_of(stored)
    for operation in acme.import_access, acme.sync:
        with pytest.raises(BadRequest, match=cause):
            await operation(source)
    assert data_of(stored) == before


@pytest.mark.parametrize("source", [Access(), Access(COMPANY.members), Access(grants=COMPANY.grants)])
async def test_a_sync_empties_a_tenant_only_if_told_to(acme, source):
    await acme.import_access(COMPANY)
    with pytest.raises(BadRequest, match=r"would remove all \d.*--allow-empty"):
        await acme.sync(source)
    assert await acme.export() == COMPANY
    await acme.sync(source, allow_empty=True)
    assert await acme.export() == source


@pytest.mark.parametrize(("had", "kept", "refused"), [(100, 50, False), (100, 49, True), (21, 1, False), (22, 1, True)])
@pytest.mark.parametrize("kind", ["membership", "grant"])
async def test_a_source_that_was_cut_short_is_refused(acme, kind, had, kept, refused):
    def source(count):
        return Rows(**{"members" if kind == "membership" else "grants": [(number, "x") for number in range(count)]})

    await acme.import_access(source(had))
    assert bool((await acme.sync(source(kept), dry_run=True)).refusal) == refused
    if refused:
        with pytest.raises(TooManyRemovals, match=f"remove {had - kept} of {had} {kind}s.*--allow-removals"):
            await acme.sync(source(kept), allow_empty=True)
        assert await acme.export() == source(had).read()
    await acme.sync(source(kept), allow_removals=refused)
    assert await acme.export() == source(kept).read()


async def test_a_source_that_lost_its_write_column_is_refused(acme):
    teams = names("t", 21)
    await acme.grant("g", teams, write=True)
    with pytest.raises(TooManyRemovals, match=r"remove write from all 21 grants.*--allow-removals"):
        await acme.sync(Rows(grants=[("g", team) for team in teams]))
    assert (await acme.sync(Rows(grants=[("g", team, team == "t0") for team in teams]))).changed.grant_count == 20


async def test_numbers_are_their_text(acme):
    await acme.import_access(Rows([("42", "7")], [("7", "1", "true")]))
    assert (await acme.sync(Rows([(42, 7)], [(7, 1, True)]))).differences == 0
    assert (await acme.sync(Access({7: {42}}, {7: {1: True}}))).differences == 0


async def test_a_sync_cures_a_stale_tenant(own_redis, start_node, connect):
    async with Backend(own_redis.url) as backend:
        acme, node = backend.tenant("acme"), start_node(own_redis.url)
        await acme.import_access(COMPANY)
        ada = await connect(node, acme, "ada")
        own_redis.snapshot()
        await acme.leave("developers", ["ada"])
        await ada.until("access")
        own_redis.restart()

        async def is_stale():
            return (await acme.status()).stale

        await eventually(is_stale)
        truth = Access({"developers": {"bob"}}, COMPANY.grants)
        await acme.sync(truth, dry_run=True)
        with pytest.raises(Stale):
            await acme.publish("withheld", teams=["eng"])
        assert (await acme.sync(truth)).was_stale
        assert (await ada.until("gap"))["reason"] == "reset"
        peers = [await connect(node, acme, user) for user in ("ada", "bob")]
        await acme.publish("after", teams=["eng"])
        assert [await peer.data(acme) for peer in peers] == [[], ["after"]]


async def test_a_sync_whose_own_removals_are_rolled_back_fails(own_redis):
    async with Backend(own_redis.url) as backend:
        acme = backend.tenant("acme")
        await acme.import_access(Access({"g": set(names("u", 2000))}))
        steps = iter([own_redis.snapshot, own_redis.restart])
        with pytest.raises(Conflict, match="Redis lost writes"):
            await acme.sync(Access({"g": {"u0"}}), allow_removals=True, progress=lambda *_: next(steps, lambda: None)())
        assert (await acme.status()).last_sync is None


@pytest.fixture
def files(tmp_path):
    (tmp_path / "members.csv").write_text("user,group\n007,developers\n=1+1,developers\n")
    (tmp_path / "grants.csv").write_text("group,team,write\ndevelopers,eng,yes\n")
    return "--members", tmp_path / "members.csv", "--grants", tmp_path / "grants.csv"


@pytest.mark.slow
async def test_the_commands(shared_redis, acme, files):
    def acl(command, *options):
        result = run_gateway("acl", command, acme.name, *options, "--redis", shared_redis.url)
        return result.returncode, (result.stdout + result.stderr).splitlines()

    assert acl("import", *files) == (0, ["Imported 2 memberships and 1 grant."])
    await acme.set_groups("007", ["spies"])
    await acme.grant("developers", ["eng"])
    assert acl("sync", *files, "--dry-run")[1] == [
        "Would remove 1 membership.",
        "  - user 007 in group spies",
        "Would add 1 membership.",
        "  + user 007 in group developers",
        "Would change 1 grant.",
        "  ~ group developers writes to team eng",
    ]
    assert acl("sync", *files) == (0, ["Removed 1 membership.", "Added 1 membership.", "Changed 1 grant."])
    assert acl("export", *files) == (0, ["Exported 2 memberships and 1 grant."])
    assert files[1].read_text() == "user,group\n007,developers\n'=1+1,developers\n"
    assert files[3].read_text() == "group,team,write\ndevelopers,eng,true\n"
    assert acl("sync", *files) == (0, ["The tenant matches the source."])
    assert acl("export", "--grants", "/dev/stdout")[1][:2] == ["group,team,write", "developers,eng,true"]
    assert "needs both --members and --grants" in acl("sync", *files[:2])[1][0]
    files[3].write_text("group,team\ndevelopers,\n")
    assert acl("sync", *files) == (1, [f"Error: {files[3]}, line 2: The team is missing."])


@pytest.mark.slow
def test_a_terminal_shows_a_progress_bar(shared_redis, acme, files):
    screen, terminal = pty.openpty()
    command = [*COMMAND, "acl", "sync", acme.name, *files, "--redis", shared_redis.url]
    with subprocess.Popen(command, cwd=ROOT, env=environment(TERM="xterm"), stderr=terminal):
        os.close(terminal)
        shown = b""
        while b"100%" not in shown:
            shown += os.read(screen, 65536)
    os.close(screen)
    assert b"Applying" in shown


async def test_the_examples_in_the_manual(shared_redis, acme, tmp_path, monkeypatch):
    def blocks(language):
        text = "".join((ROOT / "docs" / page).read_text("utf-8") for page in ("access.md", "sync.md"))
        return re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)

    monkeypatch.chdir(tmp_path)
    first, second = blocks("python")
    program = first.replace("redis://localhost", shared_redis.url).replace('"acme"', repr(acme.name))
    await eval(
        compile(program + textwrap.indent(second, "    "), "access.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), {}
    )
    assert (await acme.explain(42, "eng")).write
    for name, content in zip(("members.csv", "grants.csv"), blocks("csv"), strict=True):
        (tmp_path / name).write_text(content)
    await acme.sync(CsvFiles("members.csv", "grants.csv"))
    assert (await acme.explain(42, "dm:ada:42")).direct
    assert (await acme.recipients(teams=["eng"])).offline == ["007"]


@pytest.mark.slow
async def test_direct_members_on_the_command_line(shared_redis, acme, files, tmp_path):
    def gateway(*arguments):
        result = run_gateway(*arguments, "--redis", shared_redis.url)
        assert result.returncode == 0, result.stderr
        return (result.stdout + result.stderr).splitlines()

    direct = tmp_path / "direct.csv"
    direct.write_text("Wer;Raum\nada;dm\ncy;dm\n")
    await acme.import_access(CsvFiles(files[1], files[3]))
    gateway("acl", "add", acme.name, "dm", "ada", "bob", "eve", "--write")
    gateway("acl", "remove", acme.name, "dm", "eve")
    assert gateway("acl", "sync", acme.name, *files) == ["The tenant matches the source."]
    assert (await acme.export()).direct == {"dm": {"ada": True, "bob": True}}
    assert gateway("acl", "sync", acme.name, *files, "--direct", direct, "--direct-columns", "user=Wer,team=Raum") == [
        "Removed 1 direct member.",
        "Added 1 direct member.",
        "Changed 1 direct member.",
    ]
    gateway("acl", "export", acme.name, "--direct", direct)
    assert direct.read_text() == "team,user,write\ndm,ada,false\ndm,cy,false\n"


async def test_a_sync_of_direct_members_undoes_no_later_removal_and_is_guarded(acme):
    wanted = Access(direct={"dm": {"ada": True, "bob": False}})
    assert (await acme.sync(Meanwhile(wanted, lambda: acme.remove("dm", ["ada"])))).overtaken == 1
    with pytest.raises(TooManyRemovals, match="all 1 direct members"):
        await acme.sync(Rows(direct=[]))
    assert await acme.export() == Access(direct={"dm": {"bob": False}})


async def test_with_direct_members_only_a_sync_that_has_them_ends_staleness(own_redis):
    async with Backend(own_redis.url) as backend:
        acme = backend.tenant("acme")
        await acme.import_access(COMPANY)
        await acme.add("dm", ["ada", "bob"])
        own_redis.client.hset("tenant:{acme}", "stale", 1)
        assert not (await acme.sync(COMPANY)).was_stale and (await acme.status()).stale
        assert (await acme.sync(Access(COMPANY.members, COMPANY.grants, {"dm": {"ada": False}}))).was_stale
        assert (await acme.recipients(teams=["dm"])).offline == ["ada"]
