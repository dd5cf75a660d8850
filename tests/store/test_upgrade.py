"""Upgrading from the releases with stored formats 1 and 2, whose code comes out of the repository's history."""

import json
import signal
import sys
import time

import msgspec
import pytest

from gateway import Backend
from gateway.protocol.stats import TeamFigures
from tests.loadtest.commands import linux_only, measure
from tests.support.events import drain, receive, summary
from tests.support.keys import keys_with
from tests.support.old_versions import COMMITS, OldVersion
from tests.support.peer import make_token
from tests.support.rig import messages, story
from tests.support.waiting import eventually, settles_on

only_format_1 = pytest.mark.parametrize("old", [1], indirect=True)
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
quiet.publish("live", all=True, id="second", durable=False)

backend.tenant("gone").join("staff", ["ada"])
backend.tenant("gone").erase()
"""


@pytest.fixture(scope="module", params=COMMITS)
def old(request, tmp_path_factory):
    return OldVersion(request.param, tmp_path_factory.mktemp("old"))


async def test_an_old_dump_opens_whole(old, own_redis, start_node, connect, dial):
    issued, filled = int(time.time()), old.run(own_redis, FILL)
    assert filled.returncode == 0, filled.stderr
    too_early, caught_up, quiet_start = filled.stdout.split()
    assert own_redis.client.hget("tenant:{acme}", "format") == b"%d" % old.format
    if old.format == 1:  # since format 2, a snapshot that no node vouches for makes its tenants stale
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
        assert [message.id for message in (await quiet.log("eng")).messages] == ["first"]
        traced = await quiet.trace("ada", id="first")
        assert (traced.outcome, traced.online) == ("entitled", None)

        await acme.publish("after", teams=["eng"])
        assert await story(await connect(node, acme, "ada", caught_up), acme) == [0, 1, 2, "after"]
        replayed = ["gap expired"] if old.format == 1 else ["before the last change", 0, 1, 2, "after"]
        assert await story(await connect(node, acme, "ada", too_early), acme) == replayed
        assert (await quiet.publish("live", all=True, id="second", durable=False)).duplicate
        assert (await acme.stats()).busiest_teams == [TeamFigures("eng", 5, 0)]
        await acme.set_retention(messages=2)
        assert own_redis.client.xlen("log:{acme}") == 2
        assert await story(await connect(node, quiet, "ada", quiet_start), quiet) == ["logged"]

    await eventually(lambda: not own_redis.client.keys("revoked:*:*"))
    assert [own_redis.client.ttl(key) for key in own_redis.client.keys("revoked:*")] == [-1, -1]
    for tenant, user, code in ("acme", "eve", 4401), ("gone", "ada", 4403):
        peer = await dial(node)
        await peer.send(op="auth", token=make_token(tenant, user, iat=issued))
        assert await peer.close_code() == code


async def test_an_export_can_be_the_first_use_of_an_old_format(old, own_redis):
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
        assert own_redis.client.hget("tenant:{acme}", "format") == b"%d" % old.format

        new_node = start_node(own_redis.url)
        await eventually(lambda: "stored in format 3" in old_node.log)
        refused = old.run(own_redis, 'acme.join("developers", ["bob"])')
        assert f"knows only format {old.format}. Upgrade bitmap-gateway." in refused.stderr

        await acme.publish("meanwhile", teams=["eng"])
        old_node.process.send_signal(signal.SIGINT)
        assert await ada.close_code() == 1012
        await settles_on(lambda: acme.online("eng"), [])
        assert await messages(await connect(new_node, acme, "ada", ada.cursor), acme) == ["meanwhile"]
        assert await acme.verify() == []


async def test_old_events_are_read_whole_and_get_the_new_bounds(old, own_redis, start_node, connect):
    assert old.run(own_redis, FILL + "acme.set_event_retention(count=20)").returncode == 0
    old_node = start_node(own_redis.url, command=old.command)
    async with Backend(own_redis.url) as backend:
        ada = await connect(old_node, acme := backend.tenant("acme"), "ada")

        async def send(data, durable):
            await ada.send(op="send", teams=["eng"], data=data, durable=durable)
            await ada.until("ok")

        await send("line", True)
        await send("live", False)
        # Format 2 drops these from among the sends, which is no loss to a consumer of sends.
        flood = f"for n in range({10 if old.format == 1 else 30}): acme.publish(n, users=['x'], notify_offline=True)"
        assert old.run(own_redis, flood).returncode == 0
        ada = await connect(start_node(own_redis.url), acme, "ada")
        await send("new", True)
        async with backend.events("archive", kinds=["send"], tenants=["acme"]) as consumer:
            assert summary(await receive(consumer, 3)) == ["line", "live", "new"]
        for number in range(20):
            await send(number, False)
        async with backend.events("late", kinds=["send"], tenants=["acme"]) as consumer:
            kept = [event.data for event in await receive(consumer, 23) if event.kind == "send"]
            live = ["live"] if old.format == 1 else []  # a live-only send of format 1 counts as durable
            assert kept == ["line", *live, "new", *range(20)]


async def test_old_messages_and_events_can_be_withdrawn(old, own_redis, start_node, connect):
    missed = 'acme.publish("secret 1", users=["away"], id="m", notify_offline=True)'
    filled = old.run(own_redis, FILL + missed)
    old_node = start_node(own_redis.url, command=old.command)
    async with Backend(own_redis.url) as backend:
        ada = await connect(old_node, acme := backend.tenant("acme"), "ada")
        for id, durable in (2, True), (3, False), (4, True):
            await ada.send(op="send", teams=["eng"], data=f"secret {id}", id=id, durable=durable)
            await ada.until("ok")
        node = start_node(own_redis.url)
        await acme.join("developers", ["ada"])
        for id, sender in ("m", None), (2, "ada"), (3, "ada"):
            assert await acme.retract(id, sender, announce=False)
        assert [keys_with(own_redis.client, "acme", f"secret {id}") for id in (1, 2, 3)] == [set()] * 3
        resumed = await connect(node, acme, "ada", filled.stdout.split()[1])
        assert await story(resumed, acme) == [0, 1, 2, "secret 4"]
        await acme.erase_user("ada")
        assert keys_with(own_redis.client, "acme", "secret") == set()


@only_format_1
async def test_a_job_of_format_1_is_finished(old, own_redis, start_node):
    assert old.run(own_redis, FILL).returncode == 0
    client = own_redis.client
    bodies = [[json.dumps({"users": ["ada", "bob"], "notify_offline": True, "data": n}), ""] for n in range(2)]
    client.hset("missed-jobs:{acme}:1-1", mapping={"messages": msgspec.msgpack.encode(bodies), "progress": "1\n"})
    client.setbit("missed-jobs:{acme}:1-1:online", int(client.hget("users:{acme}", "ada").split()[0]), 1)
    client.zadd("missed-jobs:{acme}", {"1-1": 1})
    start_node(own_redis.url)
    async with Backend(own_redis.url) as backend, backend.events("workers", tenants=["acme"]) as consumer:
        assert [(page.users, page.data) for page in await receive(consumer)] == [(["bob"], 1)]
        assert await drain(consumer, backend.tenant("acme")) == []
    assert client.keys("missed-jobs:*") == []


@linux_only
@only_format_1
def test_the_load_test_still_measures_it(old, tmp_path):
    (old.folder / ".venv").symlink_to(sys.prefix)
    options = ["tiny", "--rounds", 1, "--seconds", 0.1]
    _, measured, _ = measure("cost", "--against", old.folder, *options, out=tmp_path)["rows"]
    assert measured["node µs"] > 0
