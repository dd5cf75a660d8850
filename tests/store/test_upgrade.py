"""Upgrading from the last version with stored format 1, whose code comes out of the repository's history."""

import io
import os
import signal
import subprocess
import sys
import tarfile
import time

import pytest

from gateway import Backend
from loadtest.harness.gateway_process import ROOT
from tests.loadtest.commands import linux_only, measure
from tests.support.peer import make_token
from tests.support.rig import messages, story
from tests.support.waiting import eventually, require_program, settles_on

FORMAT_1_COMMIT = "7d1efc7"
FILL = """
acme.join("developers", ["ada", "bob", "eve"])
acme.grant("developers", ["eng"], write=True)
acme.set_groups("cy", ["admins"], version=7)
acme.set_teams("admins", ["ops"])
acme.set_flag("beta", ["ada"])
print(acme.cursor())
acme.publish("before the last change", teams=["eng"])
acme.leave("developers", ["bob"])
acme.disconnect("eve")
print(acme.cursor())
time.sleep(0.002)
for number in range(3):
    acme.publish(number, teams=["eng"])

quiet = backend.tenant("quiet")
quiet.join("staff", ["ada"])
quiet.grant("staff", ["eng"])
print(quiet.cursor())
time.sleep(0.002)  # so that the log is plainly newer than the change
quiet.publish("logged", teams=["eng"], id="first")

backend.tenant("gone").join("staff", ["ada"])
backend.tenant("gone").erase()
"""


class OldVersion:
    def __init__(self, folder):
        self.folder = folder
        self._path = f"import sys, time; sys.path.insert(0, {str(folder)!r})\n"
        self.command = [sys.executable, "-c", self._path + "from gateway.cli import main; main()"]

    def run(self, redis, code):
        """Runs lines that use its SDK's `backend` and `acme`."""
        start = (
            f"from gateway import SyncBackend\nbackend = SyncBackend({redis.url!r})\nacme = backend.tenant('acme')\n"
        )
        return subprocess.run([sys.executable, "-c", self._path + start + code], capture_output=True, text=True)


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    command = [require_program("git"), "archive", FORMAT_1_COMMIT, "gateway"]
    if (archive := subprocess.run(command, cwd=ROOT, capture_output=True)).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this clone lacks the commit {FORMAT_1_COMMIT}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder := tmp_path_factory.mktemp("old"), filter="data")
    return OldVersion(folder)


async def test_a_dump_of_format_1_opens_whole(old, own_redis, start_node, connect, dial):
    issued, filled = int(time.time()), old.run(own_redis, FILL)
    assert filled.returncode == 0, filled.stderr
    too_early, caught_up, quiet_start = filled.stdout.split()
    assert own_redis.client.hget("tenant:{acme}", "format") == b"1"
    own_redis.shut_down()
    own_redis.start()

    node = start_node(own_redis.url)
    async with Backend(own_redis.url) as backend:
        acme, quiet = backend.tenant("acme"), backend.tenant("quiet")
        assert await backend.tenants() == ["acme", "quiet"]
        assert await acme.verify() == await quiet.verify() == []
        assert sorted((await acme.recipients(teams=["eng", "ops"])).offline) == ["ada", "cy", "eve"]
        assert (await acme.recipients(teams=["eng"], only=["flag:beta"])).offline == ["ada"]
        await acme.set_groups("cy", [], version=6)
        assert (await connect(node, acme, "cy")).welcome["teams"] == ["ops"]
        assert (await quiet.publish("logged", teams=["eng"], id="first")).duplicate

        await acme.publish("after", teams=["eng"])
        assert await story(await connect(node, acme, "ada", caught_up), acme) == [0, 1, 2, "after"]
        assert await story(await connect(node, acme, "ada", too_early), acme) == ["gap expired"]
        assert await story(await connect(node, quiet, "ada", quiet_start), quiet) == ["logged"]

    await eventually(lambda: not own_redis.client.keys("revoked:*:*"))
    assert [own_redis.client.ttl(key) for key in own_redis.client.keys("revoked:*")] == [-1, -1]
    for tenant, user, code in ("acme", "eve", 4401), ("gone", "ada", 4403):
        peer = await dial(node)
        await peer.send(op="auth", token=make_token(tenant, user, iat=issued))
        assert await peer.close_code() == code


async def test_an_export_can_be_the_first_use_of_format_1(old, own_redis):
    assert old.run(own_redis, FILL).returncode == 0
    async with Backend(own_redis.url) as backend:
        assert (await backend.tenant("quiet").export()).members == {"staff": {"ada"}}


async def test_old_programs_stop_once_a_new_node_has_started(old, own_redis, start_node, connect):
    """The order of the changelog: new nodes, then the old ones stopped, then the backends."""
    assert old.run(own_redis, FILL).returncode == 0
    old_node = start_node(own_redis.url, command=old.command)
    async with Backend(own_redis.url) as backend:
        acme = backend.tenant("acme")
        ada = await connect(old_node, acme, "ada")
        assert own_redis.client.hget("tenant:{acme}", "format") == b"1"

        new_node = start_node(own_redis.url)
        await eventually(lambda: "stored in format 3" in old_node.log)
        refused = old.run(own_redis, 'acme.join("developers", ["bob"])')
        assert "knows only format 1. Upgrade bitmap-gateway." in refused.stderr

        await acme.publish("meanwhile", teams=["eng"])
        old_node.process.send_signal(signal.SIGINT)
        assert await ada.close_code() == 1012
        await settles_on(lambda: acme.online("eng"), [])
        assert await messages(await connect(new_node, acme, "ada", ada.cursor), acme) == ["meanwhile"]
        assert await acme.verify() == []


@linux_only
def test_the_load_test_still_measures_it(old, tmp_path):
    (old.folder / ".venv").symlink_to(sys.prefix)
    options = ["tiny", "--rounds", 1, "--seconds", 0.1]
    _, measured, _ = measure("cost", "--against", old.folder, *options, out=tmp_path)["rows"]
    assert measured["node µs"] > 0
