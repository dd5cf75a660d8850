"""The how-tos that use the follower, and the compose file's command, run as they are written."""

import os
import shlex
import sys
from pathlib import Path

import psycopg
import pytest
import yaml

from gateway import Backend
from gateway.follow.setup import setup_sql
from gateway.protocol.limits import Limits
from loadtest.harness.follower_process import FollowerProcess
from loadtest.harness.gateway_process import ROOT, run_gateway
from loadtest.harness.postgres_server import PG_CTL
from tests.support.manual import blocks, write_examples
from tests.support.programs import running
from tests.support.waiting import eventually

DJANGO_PROJECT = """
import django, json, os, psycopg, sys
from django.conf import settings

apps = [f"django.contrib.{name}" for name in ("auth", "contenttypes", "sessions")]
engine, database = "django.db.backends.postgresql", psycopg.conninfo.conninfo_to_dict(os.environ["GATEWAY_DATABASE"])
settings.configure(
    SECRET_KEY="test", ROOT_URLCONF="urls", ALLOWED_HOSTS=["testserver"], INSTALLED_APPS=[*apps, "chat"],
    DATABASES={"default": {"ENGINE": engine, "NAME": database.pop("dbname"), "OPTIONS": database}},
    MIDDLEWARE=[f"{apps[2]}.middleware.SessionMiddleware", f"{apps[0]}.middleware.AuthenticationMiddleware"],
)
django.setup()
from django.contrib.auth.models import Group, User
from django.core.management import call_command
from django.db import transaction
from django.test import Client
from urls import publish

call_command("migrate", verbosity=0)
ada, eng, web = User.objects.create(username="ada"), Group.objects.create(name="eng"), Client()
for line in sys.stdin:
    print(json.dumps(eval(line), default=str), flush=True)
"""


@pytest.fixture
async def acme(own_redis):
    """The examples name their tenant, so each gets a Redis of its own."""
    async with Backend(own_redis.url) as backend:
        yield backend.tenant("acme")


def command_of(page):
    [script] = [block.text for block in blocks(page) if block.language == "sh"]
    return script.replace("\\\n", "").splitlines()


async def test_plain_sql_and_node(postgres, tmp_path, own_redis, acme, start_node, connect, node_project):
    write_examples("how-to/postgres.md", tmp_path)
    write_examples("how-to/node.md", node_project)
    *setup, follow = command_of("how-to/postgres.md")
    url, node = postgres.create_database(), start_node(own_redis.url)
    path = os.pathsep.join([str(Path(sys.executable).parent), str(Path(PG_CTL).parent), os.environ["PATH"]])
    async with running("sh", "-ec", "\n".join(setup), cwd=tmp_path, GATEWAY_DATABASE=url, PATH=path) as shell:
        assert await shell.end() == (0, "")
    compose = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())
    command = compose["services"]["follower"]["command"]
    assert command == shlex.split(follow)[1:]

    with (
        FollowerProcess(url, own_redis.url, *command[1:], "--sync-seconds", 0.2),
        psycopg.connect(url, autocommit=True) as database,
    ):
        stays, banned, guest = [await connect(node, acme, user) for user in ("42", "43", "7")]
        database.execute((tmp_path / "greet.sql").read_text())
        for user in stays, banned:
            assert (await user.receive())["granted"] == ["eng"]
            assert (await user.until("message"))["data"] == "Welcome"
        database.execute((tmp_path / "ban.sql").read_text())
        assert (await stays.until("message"))["data"] == "We are alone"
        assert await banned.data(acme) == []

        async with running("node", "commit.js", cwd=node_project, DATABASE_URL=url) as program:
            assert await program.end() == (0, "")
        assert (await guest.until("message"))["data"] == "Welcome, 7"
        database.execute("UPDATE memberships SET expires = now() + '0.3 s' WHERE user_id = 7")
        assert (await guest.receive())["revoked"] == ["eng"]


def test_a_role_with_no_right_to_the_outbox_fires_the_trigger(postgres, tmp_path):
    write_examples("how-to/postgres.md", tmp_path)
    with psycopg.connect(url := postgres.create_database(), autocommit=True) as owner:
        with psycopg.connect(postgres.url) as admin:
            admin.execute(f"CREATE ROLE {(role := f'{owner.info.user}_visitor')} LOGIN")
        owner.execute(setup_sql(Limits()) + (tmp_path / "schema.sql").read_text() + f"GRANT INSERT ON bans TO {role}")
        with psycopg.connect(url, user=role, autocommit=True) as visitor:
            visitor.execute("INSERT INTO bans VALUES ('acme', 43)")
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                visitor.execute("""SELECT gateway.publish('globex', '{"all":true,"data":1}')""")
        assert owner.execute("SELECT tenant, body FROM gateway.outbox").fetchall() == [("acme", '{"users": ["43"]}')]


async def test_django(postgres, tmp_path, own_redis, acme, start_node, dial):
    write_examples("how-to/django.md", tmp_path)
    (migrations := tmp_path / "chat/migrations").mkdir(parents=True)
    (migrations / "__init__.py").touch()
    (migrations / "gateway.sql").write_text(run_gateway("follow", "--setup").stdout)
    (tmp_path / "0001_gateway.py").rename(migrations / "0001_gateway.py")
    url, node, [follow] = postgres.create_database(), start_node(own_redis.url), command_of("how-to/django.md")
    variables = {"PYTHONPATH": str(ROOT), "GATEWAY_DATABASE": url}
    async with running(sys.executable, "-c", DJANGO_PROJECT, cwd=tmp_path, **variables) as django:
        assert await django.ask('web.get("/token").status_code') == 401
        with FollowerProcess(url, own_redis.url, *shlex.split(follow)[2:]) as follower:
            await django.ask("web.force_login(ada)")
            ada = await (await dial(node)).log_in(await django.ask('web.get("/token").json()["token"]'))
            announce = 'web.post("/teams/eng/announce", {"text": "Hello"}).status_code'
            assert await django.ask(announce) == 403
            await eventually(lambda: follower.metric("syncs_total"))

            undone = "ada.groups.add(eng), publish('never', all=True), transaction.set_rollback(True)"
            await django.ask(f"transaction.atomic(lambda: ({undone}))()")
            for join, leave in [
                ("ada.groups.add(eng)", "eng.user_set.clear()"),
                ("eng.user_set.add(ada)", "User.objects.update(is_active=False)"),
                ("User.objects.update(is_active=True), web.force_login(ada)", "Group.objects.update(name='ops')"),
                ("eng.save()", "ada.delete()"),
            ]:
                await django.ask(join)
                while "eng" not in (await ada.receive())["granted"]:
                    pass
                assert await django.ask(announce) == 200
                assert (await ada.until("message"))["data"] == {"text": "Hello"}
                await django.ask(leave)
                assert (await ada.receive())["revoked"] == ["eng"]
