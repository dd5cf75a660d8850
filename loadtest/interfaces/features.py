"""Each feature through each interface that has it. The clock stops when the effect has reached its receiver.

To add a feature, write a function under `@feature`. It yields a `Call` for what a backend does, and for what a
client does a `Case` for each of `TABS`.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from functools import partial
from itertools import product
from subprocess import PIPE
from typing import Any

from aiohttp import web

from loadtest.generator import wire
from loadtest.generator.connections import Filter
from loadtest.generator.hooks import posting_events, serve_hook
from loadtest.generator.model import Client
from loadtest.generator.servers import UnthrottledGateway
from loadtest.harness.gateway_process import COMMAND
from loadtest.interfaces import tabs
from loadtest.interfaces.scene import DATA, Action, Call, Case, Scene, in_turn
from loadtest.interfaces.tabs import TAB, TABS

Cases = AsyncIterator[Call | Case]
FEATURES: dict[str, Callable[[Scene], Cases]] = {}

_MOST_SUBSCRIBED = 1000
_MOST_HERE = _MOST_ITEMS = 500
_ENTER_INTERVAL = 0.06
"""The Python client enters a team at most 20 times a second."""
_USERS_PER_ITEM = 100
"""In the tenant that follows PostgreSQL."""


def feature(cases: Callable[[Scene], Cases]) -> Callable[[Scene], Cases]:
    return FEATURES.setdefault(cases.__name__, cases)


def publishing(name: str, message: dict[str, Any], options: list[str], until: Action, items: int) -> Call:
    """`options` are the command line's words for the message's fields."""
    message = message | {"data": DATA}
    ways = ("POST /messages", message), ("publish", [f'"{DATA}"', *options]), ("publish", message)
    return Call(name, lambda tenant: tenant.publish(**message), *ways, until=until, items=items)


@feature
async def members(scene: Scene) -> Cases:
    guests = ["probe", *(f"guest{number}" for number in range(1, len(scene.users)))]

    def call(op: str, opposite: str) -> Call:
        changes = [{"op": op, "team": "shared", "users": guests}]
        return Call(
            f"{op} direct members",
            lambda tenant: getattr(tenant, op)("shared", guests),
            http=("POST /acl", {"changes": changes}),
            cli=(f"acl {op}", ["shared", *guests]),
            sql=("apply", changes),
            until=told,
            prepare=in_turn(partial(getattr(scene.tenant, opposite), "shared", guests), told),
            items=len(guests),
        )

    await scene.tenant.add("shared", guests)
    async with tabs.socket(scene.login()) as probe:
        told = partial(probe.expect, "access")
        yield (adding := call("add", "remove"))
        await in_turn(adding.prepare)()
        yield call("remove", "add")


@feature
async def targeting(scene: Scene) -> Cases:
    async with tabs.socket(scene.login()) as probe:
        message, options = {"teams": [scene.team], "tab": TAB}, ["--team", scene.team, "--tab", TAB]
        yield publishing("message to one tab", message, options, partial(probe.expect, "message"), len(scene.users))


@feature
async def missed(scene: Scene) -> Cases:
    async def hear_of_all() -> None:
        named = 0
        while named < len(away):
            await consumer.ack(event := await anext(consumer))
            named += len(event.users) if event.kind == "missed" and event.users[0] in away else 0

    away = [f"away{number}" for number in range(len(scene.users))]
    message, options = {"users": away, "notify_offline": True}, ["--notify-offline", *map("--user={}".format, away)]
    async with scene.backend.events("features", kinds=["missed"], tenants=[scene.tenant.name]) as consumer:
        yield publishing("message, until its missed event", message, options, hear_of_all, len(away))


@feature
async def retraction(scene: Scene) -> Cases:
    """Of an id that the log lacks, since each run must be the same call. The part `withdrawal` times real ones."""
    async with tabs.socket(scene.login()) as probe:
        yield Call(
            "retract, until its frame",
            lambda tenant: tenant.retract("old", teams=["probed"]),
            http=("POST /retract", {"id": "old", "teams": ["probed"]}),
            cli=("retract", ["old", "--team", "probed"]),
            sql=("retract", ("old", None, True, "{probed}")),
            until=partial(probe.expect, "retracted"),
        )


@feature
async def here(scene: Scene) -> Cases:
    users = scene.users[::2][: _MOST_HERE - 1]
    size = len(users)
    await scene.tenant.add("room", ["probe", *users])
    enter = wire.request(op="enter", ref=1, team="room", state=1, list=False), b'"ok"'
    crowd = scene.stage.crowd(scene.node)
    crowd.connect([*scene.node.handshake(Client(scene.tenant.name, user)), enter] for user in users)
    crowd.pump_for(0.3)
    listing = ("GET /teams/room/here", None), ("here", ["room"])
    yield Call("list who is here", lambda tenant: tenant.here("room"), *listing, items=size)
    for way, open_tab in TABS.items():
        async with open_tab(scene.login()) as tab:
            arrive = partial(tab.call, "enter", team="room", state={"line": 1})
            await arrive()
            leave = in_turn(partial(tab.call, "exit", team="room"), partial(asyncio.sleep, _ENTER_INTERVAL))
            yield Case("enter", arrive, leave, size, way)
    crowd.close()
    await scene.tenant.remove("room", ["probe", *users])


@feature
async def items(scene: Scene) -> Cases:
    statuses = [{"op": "set", "key": user, "data": DATA} for user in scene.users[:_MOST_ITEMS]]
    await scene.tenant.change_items("probed", statuses)
    async with tabs.socket(scene.login()) as probe:
        await probe.call("observe", team="probed")
        yield Call(
            "set an item",
            lambda tenant: tenant.set_item("probed", "job", DATA),
            http=("POST /teams/probed/items", {"changes": [{"op": "set", "key": "job", "data": DATA}]}),
            cli=("item set", ["probed", "job", f'"{DATA}"']),
            sql=("set_item", ("probed", "job", f'"{DATA}"')),
            until=partial(probe.expect, "items"),
        )
    for way, open_tab in TABS.items():
        async with open_tab(scene.login()) as tab:
            observe, unobserve = (partial(tab.call, op, team="probed") for op in ("observe", "unobserve"))
            yield Case("observe", observe, unobserve, len(statuses), way)


@feature
async def subscriptions(scene: Scene) -> Cases:
    """The user can read ten times the teams that they subscribe to."""
    size, tenant = min(len(scene.users), _MOST_SUBSCRIBED), scene.tenant
    readable = [f"doc:{number}" for number in range(10 * size)]
    await tenant.apply({"op": "add", "team": team, "users": ["reader"]} for team in readable)
    teams, cursors = readable[:size], list[str]()
    login = scene.login("reader", Filter(frozenset(teams)))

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


@feature
async def sends(scene: Scene) -> Cases:
    """The large ones travel compressed, except in an event stream."""
    size = min(len(scene.users), 1000)
    large = " ".join(f"line {number * 7919 % 10_007} of a shared document, edited" for number in range(size))
    async with serve_hook(lambda _: web.json_response({})) as hook:
        approving = scene.stage.node("--approve-url", hook.url, kind=UnthrottledGateway)
        for name, data, items in ("send", DATA, 1), ("send, 40 bytes an item", large, size):
            for (suffix, node), way in product((("", scene.node), (", approved", approving)), TABS):
                async with TABS[way](scene.login()._replace(port=node.port)) as tab:
                    send = partial(tab.call, "send", data=data, teams=["probed"])
                    run = in_turn(send, partial(tab.expect, "user_message"))
                    yield Case(name + suffix, run, None, items, way, node.process)
        approving.process.terminate()


@feature
async def events(scene: Scene) -> Cases:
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
    with scene.stage.backend.events("features", tenants=["heard by sync"]) as blocking_consumer:
        yield Case(name, in_turn(write_for("sync"), consume_blocking), None, size, "sync")
    async with serve_hook(receive) as hook:
        with posting_events(
            scene.stage.redis.url, hook, scene.stage.cores.server, "--tenants", "heard by webhooks"
        ) as process:
            await (run := in_turn(write_for("webhooks"), await_posts))()
            yield Case(name, run, None, size, "webhooks", process)


@feature
async def following(scene: Scene) -> Cases:
    """Each refresh finds nothing to change. A message in the same transaction shows when it is done."""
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
        scene.followed(schema, *queries) as database,
        tabs.socket(scene.login("1", tenant="followed")) as tab,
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
