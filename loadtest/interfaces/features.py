"""Each feature through each interface that has it. The clock stops when the effect has reached its receiver."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, closing
from functools import partial
from subprocess import PIPE
from typing import Any

import orjson
from aiohttp import web

from gateway import SyncBackend
from loadtest.generator import wire
from loadtest.generator.connections import Filter
from loadtest.generator.crowd import Crowd
from loadtest.generator.hooks import posting_events, serve_hook
from loadtest.generator.model import Client
from loadtest.generator.servers import UnthrottledGateway
from loadtest.harness.gateway_process import COMMAND
from loadtest.harness.postgres_server import PostgresServer
from loadtest.interfaces import backends, tabs
from loadtest.interfaces.backends import Calls
from loadtest.interfaces.scene import DATA, Case, Scene
from loadtest.interfaces.tabs import TAB, TABS, Login

Action = Callable[[], Awaitable[object]]

_MOST_SUBSCRIBED = 1000
_MOST_HERE = 500
_ENTER_INTERVAL = 0.06
"""The Python client enters a team at most 20 times a second."""
_USERS_PER_ITEM = 100
"""In the tenant that follows PostgreSQL."""


def in_turn(*actions: Action) -> Action:
    async def run() -> None:
        for action in actions:
            await action()

    return run


async def features(scene: Scene) -> AsyncIterator[Case]:
    async with AsyncExitStack() as stack:
        postgres = stack.enter_context(PostgresServer())
        blocking = stack.enter_context(SyncBackend(scene.redis.url))
        ways = {
            "sdk": backends.sdk(scene),
            "sync": backends.blocking(scene, blocking),
            "http": backends.http(scene),
            "cli": backends.commands(scene),
            "sql": backends.sql(scene, await stack.enter_async_context(backends.followed(scene, postgres))),
        }
        for cases in (
            _backend_calls(scene, ways),
            _here(scene, ways),
            _subscriptions(scene),
            _sends(scene),
            _events(scene, blocking),
            _following(scene, postgres),
        ):
            async for case in cases:
                yield case


async def _backend_calls(scene: Scene, ways: dict[str, Calls]) -> AsyncIterator[Case]:
    size = len(scene.users)
    guests = ["probe", *(f"guest{number}" for number in range(1, size))]
    away = [f"away{number}" for number in range(size)]
    async with (
        tabs.socket(Login(scene.server.port, scene.token("probe"))) as probe,
        scene.backend.events("features", kinds=["missed"], tenants=[scene.tenant.name]) as consumer,
    ):

        async def hear_of_missed() -> None:
            named = 0
            while named < size:
                await consumer.ack(event := await anext(consumer))
                named += len(event.users) if event.kind == "missed" and event.data == "features" else 0

        def change(calls: Calls, op: str) -> Action:
            return in_turn(partial(calls.change, op, "shared", guests), partial(probe.expect, "access"))

        add, remove = change(ways["sdk"], "add"), change(ways["sdk"], "remove")
        for way, calls in ways.items():
            await add()
            yield Case("add direct members", change(calls, "add"), remove, size, way)
            await remove()
            yield Case("remove direct members", change(calls, "remove"), add, size, way)
            to_tab = partial(calls.publish, {"teams": [scene.team], "tab": TAB, "data": DATA})
            yield Case(
                "message to one tab of a team", in_turn(to_tab, partial(probe.expect, "message")), None, size, way
            )
            notify = partial(calls.publish, {"users": away, "notify_offline": True, "data": "features"})
            yield Case("message, until its missed event", in_turn(notify, hear_of_missed), None, size, way)


async def _here(scene: Scene, ways: dict[str, Calls]) -> AsyncIterator[Case]:
    users = scene.users[::2][: _MOST_HERE - 1]
    size = len(users)
    await scene.tenant.add("room", ["probe", *users])
    enter = wire.text_frame(orjson.dumps({"op": "enter", "ref": 1, "team": "room", "state": 1, "list": False}))
    logins = (scene.server.handshake(Client(scene.tenant.name, user, [])) for user in users)
    with closing(Crowd(scene.server.port, [])) as crowd:
        crowd.connect([*login, (enter, b'"ok"')] for login in logins)
        crowd.pump_for(0.3)
        for way, calls in ways.items():
            if calls.here:
                yield Case("list who is here", partial(calls.here, "room"), None, size, way)
        for way, open_tab in TABS.items():
            async with open_tab(Login(scene.server.port, scene.token("probe"))) as tab:
                arrive = partial(tab.call, "enter", team="room", state={"line": 1})
                await arrive()
                leave = in_turn(partial(tab.call, "exit", team="room"), partial(asyncio.sleep, _ENTER_INTERVAL))
                yield Case("enter", arrive, leave, size, way)
    await scene.tenant.remove("room", ["probe", *users])


async def _subscriptions(scene: Scene) -> AsyncIterator[Case]:
    """The user can read ten times the teams that they subscribe to."""
    size, tenant = min(len(scene.users), _MOST_SUBSCRIBED), scene.tenant
    readable = [f"doc:{number}" for number in range(10 * size)]
    await tenant.apply({"op": "add", "team": team, "users": ["reader"]} for team in readable)
    teams, cursors = readable[:size], list[str]()
    login = Login(scene.server.port, scene.token("reader"), Filter(frozenset(teams)))

    async def write_backlog() -> None:
        cursors[:] = [await tenant.cursor()]
        await tenant.publish_many([{"teams": [team], "data": DATA} for team in teams])

    async def connect(way: str) -> None:
        async with TABS[way](login):
            pass

    async def resume(way: str) -> None:
        async with TABS[way](login._replace(cursor=cursors[0])) as tab:
            await tab.expect("message", size)

    async def listen() -> None:
        options = [f"--token={login.token}", f"--cursor={cursors[0]}", *(f"--team={team}" for team in teams)]
        process = await asyncio.create_subprocess_exec(*COMMAND, "listen", scene.socket_url, *options, stdout=PIPE)
        try:
            assert process.stdout
            for _ in range(size):
                await process.stdout.readuntil(b'"op":"message"')
        finally:
            process.kill()
            await process.wait()

    async def catch_up(tab: tabs.Tab) -> None:
        await tab.call("subscribe", teams=teams, cursor=cursors[0])
        await tab.expect("message", size)

    for way, open_tab in TABS.items():
        yield Case("connect with subscriptions", partial(connect, way), None, size, way)
        yield Case("resume, a message in each", partial(resume, way), write_backlog, size, way)
        async with open_tab(login._replace(filter=Filter())) as tab:
            subscribe, unsubscribe = (partial(tab.call, op, teams=teams) for op in ("subscribe", "unsubscribe"))
            await subscribe()
            yield Case("subscribe", subscribe, unsubscribe, size, way)
            yield Case("subscribe, catching up", partial(catch_up, tab), in_turn(unsubscribe, write_backlog), size, way)
    yield Case("resume, a message in each", listen, write_backlog, size, "cli")


async def _sends(scene: Scene) -> AsyncIterator[Case]:
    """The large ones travel compressed, except in an event stream."""
    size = min(len(scene.users), 1000)
    large = " ".join(f"line {number * 7919 % 10_007} of a shared document, edited" for number in range(size))
    async with serve_hook(lambda _: web.json_response({})) as hook:
        approving = UnthrottledGateway(scene.server.model, scene.redis.url, hook.url)
        approving.secret = scene.server.secret
        with approving.running(scene.core) as node:
            for name, server, data, items in (
                ("send", scene.server, DATA, 1),
                ("send, approved", approving, DATA, 1),
                ("send, 40 bytes an item", scene.server, large, size),
                ("send, 40 bytes an item, approved", approving, large, size),
            ):
                for way, open_tab in TABS.items():
                    async with open_tab(Login(server.port, scene.token("probe"))) as tab:
                        send = partial(tab.call, "send", data=data, teams=["probed"])
                        run = in_turn(send, partial(tab.expect, "user_message"))
                        yield Case(name, run, None, items, way, node if server is approving else None)


async def _events(scene: Scene, blocking: SyncBackend) -> AsyncIterator[Case]:
    """The clock includes the writing, because `gateway webhooks` does not wait to be asked."""
    size, posted = len(scene.users), asyncio.Queue[object]()

    def write_for(way: str) -> Action:
        messages = [{"users": ["away"], "notify_offline": True, "data": DATA}] * size
        return partial(scene.backend.tenant(f"heard by {way}").publish_many, messages)

    async def consume() -> None:
        await consumer.ack(*[await anext(consumer) for _ in range(size)])

    async def consume_blocking() -> None:
        blocking_consumer.ack(*[next(blocking_consumer) for _ in range(size)])

    def receive(batch: dict[str, Any]) -> web.Response:
        for event in batch["events"]:
            posted.put_nowait(event)
        return web.Response()

    async def await_posts() -> None:
        for _ in range(size):
            await posted.get()

    name = "write and receive events"
    async with scene.backend.events("features", tenants=["heard by sdk"]) as consumer:
        yield Case(name, in_turn(write_for("sdk"), consume), None, size, "sdk")
    with blocking.events("features", tenants=["heard by sync"]) as blocking_consumer:
        yield Case(name, in_turn(write_for("sync"), consume_blocking), None, size, "sync")
    async with serve_hook(receive) as hook:
        with posting_events(scene.redis.url, hook, scene.core, "--tenants", "heard by webhooks") as process:
            await (run := in_turn(write_for("webhooks"), await_posts))()
            yield Case(name, run, None, size, "webhooks", process)


async def _following(scene: Scene, postgres: PostgresServer) -> AsyncIterator[Case]:
    """A refresh finds the tenant as it should be. The message behind it shows when it is done."""
    size = len(scene.users)
    users = _USERS_PER_ITEM * size
    schema = f"""
        CREATE TABLE members AS SELECT 'followed' AS tenant, u, u % {_USERS_PER_ITEM} AS g
            FROM generate_series(1, {users}) u;
        CREATE TABLE grants AS SELECT DISTINCT tenant, g, g AS t FROM members;
        CREATE INDEX ON members (tenant, u); CREATE INDEX ON members (tenant, g); ANALYZE;
    """
    queries = "--members", "TABLE members", "--grants", "TABLE grants", "--sync-seconds", "100000"
    publish = f"""SELECT gateway.publish('followed', '{{"users":[1],"data":"{DATA}"}}')"""
    async with (
        backends.followed(scene, postgres, schema, *queries) as database,
        tabs.socket(Login(scene.server.port, scene.token("1", "followed"))) as tab,
    ):

        def commit(statements: str, messages: int = 1) -> Action:
            return in_turn(partial(database.execute, statements), partial(tab.expect, "message", messages))

        await commit(publish)()
        batch = commit(f"{publish} FROM generate_series(1, {size})", size)
        yield Case("messages in one transaction", batch, None, size, "sql")
        for part, argument, items in (
            ("user", ", user_id => '1'", 1),
            ("group", ", group_id => '1'", size),
            ("team", ", team_id => '1'", 1),
            ("tenant", "", users),
        ):
            refresh = commit(f"SELECT gateway.refresh('followed'{argument}); {publish}")
            yield Case(f"refresh a {part}", refresh, None, items, "sql")
