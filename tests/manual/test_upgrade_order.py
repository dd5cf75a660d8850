"""The changelog's order for upgrading from 0.2.0, with that release's own programs, under traffic."""

import asyncio
import itertools
import json
import signal
import subprocess
import sys
from collections import defaultdict
from contextlib import AsyncExitStack

import psycopg
import pytest
from aiohttp.test_utils import RawTestServer

from gateway import Backend
from loadtest.harness.follower_process import FollowerProcess
from loadtest.harness.gateway_process import COMMAND, Gateway
from loadtest.harness.relay import Relay
from tests.follow.application import SCHEMA, Application
from tests.support.old_versions import OldVersion
from tests.support.peer import make_token, open_stream, post
from tests.support.postgres_server import PostgresServer
from tests.support.programs import running
from tests.support.waiting import eventually
from tests.webhooks.test_webhooks import SECRET, Handler

BACKEND = """
import json, sys
from gateway import GatewayError, SyncBackend

acme = SyncBackend(sys.argv[1]).tenant("acme")
for line in sys.stdin:
    method, argument = json.loads(line)
    try:
        getattr(acme, method)([argument])
        print("null", flush=True)
    except GatewayError as error:
        print(json.dumps(str(error)), flush=True)
"""
CLIENTS = """
import asyncio, json
from gateway import Client

async def report(client):
    async for frame in client:
        print(json.dumps([client.user, frame]), flush=True)

async def main():
    ada, bob = (Client(sys.argv[1], token, min_delay=0.1, max_delay=0.2) for token in sys.argv[2:])
    async with ada, bob, asyncio.TaskGroup() as tasks:
        tasks.create_task(report(ada)), tasks.create_task(report(bob))
        while line := await asyncio.to_thread(sys.stdin.readline):
            await ada.send(json.loads(line), teams=["chat"])

asyncio.run(main())
"""
TEAMS = "sql", "sdk", "chat"
"""Each is named for the way its messages take. Ada reads them all, and bob comes and goes in the first two."""


def is_for_bob(number):
    return number // 3 % 2 == 0


class Traffic:
    def __init__(self, app, backend, clients):
        self.app, self.backend, self.clients = app, backend, clients
        self.is_ending = False
        self.sent = dict.fromkeys(TEAMS, 0)
        self.got = defaultdict(list)
        self.gaps, self.refusals = set(), set()

    async def write(self, team):
        for number in itertools.count():
            change = {"op": "add" if is_for_bob(number) else "remove", "team": team, "users": ["bob"]}
            if team == "chat":
                self.clients.process.stdin.write(b"%d\n" % number)
            elif team == "sql":
                with self.app.connection.transaction():
                    self.app.apply(change)
                    self.app.publish(number, teams=[team])
            else:
                await self._call("apply", change)
                await self._call("publish_many", {"teams": [team], "data": number})
            self.sent[team] += 1
            if self.is_ending and is_for_bob(number):
                return
            await asyncio.sleep(0.05)

    async def _call(self, *call):
        while refusal := await self.backend.ask(json.dumps(call)):
            self.refusals.add(refusal)
            await asyncio.sleep(0.1)

    async def read(self):
        while True:
            user, frame = await self.clients.frame()
            if frame["op"] == "gap":
                self.gaps.add(frame["reason"])
            elif "data" in frame:
                self.got[user, frame["team"]].append(frame["data"])

    async def flows(self, *teams):
        """Waits until ada has messages that are sent from now on, among which bob has come and gone."""
        goals = {team: self.sent[team] + 6 for team in teams}
        await eventually(lambda: all(goal in self.got["ada", team] for team, goal in goals.items()))


@pytest.mark.slow
async def test_no_message_is_lost_repeated_or_leaked(own_redis, tmp_path):
    old, redis = OldVersion(2, tmp_path), own_redis.url
    async with AsyncExitStack() as stack:
        database = stack.enter_context(PostgresServer()).create_database()
        app = Application(database, stack.enter_context(psycopg.connect(database, autocommit=True)), "acme")
        hooks = await stack.enter_async_context(RawTestServer(handler := Handler()))

        def start(*command, **variables):
            return stack.enter_async_context(running(*command, **variables))

        async def set_up_sql(command):
            app.run(await asyncio.to_thread(subprocess.check_output, [*command, "follow", "--setup"], text=True))

        async def start_node(command):
            return stack.enter_context(await asyncio.to_thread(Gateway, redis, "--max-sends", 10**6, command=command))

        async def start_workers(command):
            queries = "--members", "TABLE members", "--grants", "TABLE grants"
            posting = "webhooks", "--redis", redis, "--url", hooks.make_url("/"), "--kinds", "send", "reset"
            follower = stack.enter_context(FollowerProcess(database, redis, *queries, command=command))
            return follower, await start(*command, *posting, GATEWAY_WEBHOOK_SECRET=SECRET)

        async def open_idle_stream(node):
            stream = await open_stream(node, tokens[0], "subscribe=true")
            stack.callback(stream.abort)
            await stream.until("welcome")
            return stream

        await set_up_sql(old.command)
        app.run(SCHEMA)
        app.insert("members", ("ada", "staff"), ("eve", "staff"))
        app.insert("grants", *(("staff", team, True) for team in TEAMS))
        (follower, webhooks), old_node = await start_workers(old.command), await start_node(old.command)
        await app.followed()
        balancer = stack.enter_context(Relay(old_node.port))
        tokens = make_token("acme", "ada"), make_token("acme", "bob")
        clients = await start(*old.python(CLIENTS), f"ws://127.0.0.1:{balancer.port}/ws", *tokens)
        traffic = Traffic(app, await start(*old.python(BACKEND), redis), clients)
        assert {(await clients.frame())[0] for _ in tokens} == {"ada", "bob"}
        old_stream = await open_idle_stream(old_node)

        async with asyncio.TaskGroup() as tasks:
            reading = tasks.create_task(traffic.read())
            writing = [tasks.create_task(traffic.write(team)) for team in TEAMS]
            await traffic.flows(*TEAMS)

            # 1. The SQL, under the old follower.
            await set_up_sql(COMMAND)
            await traffic.flows(*TEAMS)

            # 2. The old follower and webhook process stop. Their work waits.
            await eventually(lambda: handler.taken)
            for program in follower, webhooks:
                program.process.send_signal(signal.SIGTERM)
            assert await asyncio.to_thread(follower.process.wait) == (await webhooks.end())[0] == 0
            app.delete("members", "user_id = 'eve'")
            app.refresh(user_id="eve")
            await traffic.flows("sdk", "chat")
            assert own_redis.client.hget("tenant:{acme}", "format") == b"2"

            # 3. The new node starts, and the old one stops.
            new_node = await start_node(COMMAND)
            await eventually(lambda: traffic.refusals)
            new_stream = await open_idle_stream(new_node)
            for node, stream in (new_node, old_stream), (old_node, new_stream):
                assert (await post(node, tokens[0], op="ping", stream=stream.socket.stream))[0] == 404
            balancer.target_port = new_node.port
            old_node.process.send_signal(signal.SIGINT)
            assert await old_stream.close_code() == 1012
            await traffic.flows("chat")

            # 4. The new backend, follower and webhook process. The clients stay old.
            traffic.backend = await start(sys.executable, "-c", BACKEND, redis)
            await start_workers(COMMAND)
            await traffic.flows(*TEAMS)

            traffic.is_ending = True
            await asyncio.gather(*writing)
            sent = {team: [*range(count)] for team, count in traffic.sent.items()}
            ends = [("ada", team) for team in TEAMS] + [("bob", "sql"), ("bob", "sdk")]
            await eventually(lambda: all(sent[team][-1] in traffic.got[user, team] for user, team in ends))
            await eventually(lambda: len(handler.taken) >= len(sent["chat"]))
            reading.cancel()

        assert {team: traffic.got["ada", team] for team in TEAMS} == sent
        # A replay needs present access, so bob's share depends on when he resumed.
        for team in "sql", "sdk":
            assert traffic.got["bob", team] == sorted({*filter(is_for_bob, traffic.got["bob", team])})
        assert traffic.got["bob", "chat"] == [] and traffic.gaps <= {"link"}
        assert [event.get("data") for event in handler.taken] == sent["chat"]
        assert all("Upgrade bitmap-gateway" in refusal for refusal in traffic.refusals)
        assert app.causes() == []
        async with Backend(redis) as backend:
            acme = backend.tenant("acme")
            assert await acme.verify() == [] and not (await acme.explain("eve", "sql")).read
