"""Whatever happens, every live view of `client.open` ends equal to the database and the items."""

import asyncio
import random
from contextlib import suppress
from itertools import count

import msgspec
import pytest
from aiohttp import web

from gateway import Backend
from loadtest.harness.relay import Relay
from tests.support.rooms import running_app
from tests.support.waiting import settles_on

TEAMS = ["eng", "ops", "sales"]
CLIENTS = {
    "filtered": {"user": "ada", "subscribe": {}},
    "unfiltered": {"user": "ada"},
    "stream": {"user": "bob", "subscribe": {"teams": ["eng"]}, "transports": ["sse"]},
}
ROUNDS, STEPS = 4, 50


class Scene:
    """Each method that begins with `step` is one thing that can happen."""

    def __init__(self, app, rig, relay, chance):
        self.app, self.tenant, self.rig, self.relay, self.chance = app, app.tenant, rig, relay, chance
        self.numbers = count()
        self.rooms = {}
        self.access = {(user, team) for user in ("ada", "bob") for team in TEAMS}
        self.cursors = {}
        self.sent = 0
        self.consuming = asyncio.Event()
        self.is_calm = False
        self.loading = random.Random(chance.random())
        app.after_query = self.delay_or_fail

    async def delay_or_fail(self, _):
        await asyncio.sleep(0 if self.is_calm else self.loading.choice([0, 0, 0.03, 0.15]))
        if not self.is_calm and self.loading.random() < 0.2:
            raise web.HTTPBadGateway

    async def consume(self, consumer):
        async for event in consumer:
            await self.consuming.wait()
            self.cursors[event.user, event.message_id] = event.cursor
            self.app.store(event)
            await consumer.ack(event)

    def some_teams(self):
        return self.chance.sample(TEAMS, self.chance.choice([1, 1, 2, 3]))

    async def step_open(self):
        name = f"room{next(self.numbers)}"
        self.rooms[name] = self.chance.choice([*CLIENTS]), self.chance.choice(TEAMS)
        await self.app.open(name, *self.rooms[name])

    async def step_close(self):
        if self.rooms:
            del self.rooms[name := self.chance.choice([*self.rooms])]
            await self.app.call("close", name)

    async def step_share(self):
        client, filter = self.chance.choice(["filtered", "stream"]), {"teams": self.some_teams()}
        since = {"cursor": self.chance.choice(["nonsense", *self.cursors.values()])}
        undo = f"() => clients.{client}.unsubscribe({filter})"
        await self.app.evaluate(f"void clients.{client}.subscribe({filter | since}).then({undo}, () => {{}})")

    async def step_post(self):
        number = next(self.numbers)
        self.cursors[None, str(number)] = (await self.app.post(number, *self.some_teams())).cursor

    async def step_send(self):
        """Its id may be one that the backend has used, which is another message."""
        await self.app.call("clients.writer.send", "sent", {"teams": self.some_teams(), "id": self.sent})
        self.sent += 1

    async def step_retract(self):
        if rows := self.app.stored(self.chance.choice(TEAMS)):
            await self.app.delete(self.chance.choice(rows[-5:]))

    async def step_item(self):
        team, key, number = self.chance.choice(TEAMS), self.chance.choice("abc"), next(self.numbers)
        match self.chance.randrange(3):
            case 0:
                await self.tenant.set_item(team, key, number)
            case 1:
                await self.tenant.delete_item(team, key)
            case 2:
                async with self.tenant.stream_item(team, f"answer{number}") as answer:
                    for token in "née ", "🙂", str(number):
                        answer.append(token)
                        await asyncio.sleep(0.005)

    async def step_lag(self):
        self.consuming.clear() if self.consuming.is_set() else self.consuming.set()

    async def step_access(self):
        user, team = self.chance.choice(["ada", "bob"]), self.chance.choice(TEAMS)
        await self.tenant.remove(team, [user])
        self.access.discard((user, team))
        await self.step_post()
        if self.chance.random() < 0.7:
            await self.tenant.add(team, [user])
            self.access.add((user, team))

    async def step_cut(self):
        self.relay.refusing = self.chance.random() < 0.4
        self.relay.cut()

    async def step_heal(self):
        self.relay.heal()

    async def step_gap(self):
        if self.chance.random() < 0.5:
            self.rig.relay.cut()
        else:
            await self.tenant.set_retention(messages=1)
            await self.tenant.set_retention(messages=100_000)

    async def check(self):
        self.is_calm = True
        self.relay.heal()
        self.consuming.set()
        await settles_on(self.differences, {})
        self.is_calm = False

    async def differences(self):
        if sum(row["from"] is not None for row in self.app.rows) < self.sent:
            return "The database lags."
        found = {}
        for name, view in (await self.app.evaluate("views")).items():
            client, team = self.rooms[name]
            keys = [(message.get("from"), message["id"]) for message in view["messages"]]
            live = [
                self.cursors[key]
                for key, message in zip(keys, view["messages"], strict=True)
                if "stored" not in message
            ]
            rows = [(row["from"], row["id"]) for row in self.app.stored(team)]
            expected = "forbidden", [], [], []
            if (CLIENTS[client]["user"], team) in self.access:
                loaded = keys[: len(keys) - len(live)]
                rest = sorted(set(rows).difference(loaded), key=self.cursors.get)
                expected = "live", [key for key in rows if key in loaded] + rest, await self.items(team), sorted(live)
            if (shown := (view["status"], keys, view["items"], live)) != expected:
                found[name, client, team] = shown, expected
        return found

    async def items(self, team):
        return msgspec.to_builtins(await self.tenant.items(team))


@pytest.mark.parametrize("seed", range(2))
async def test_every_view_ends_equal_to_the_database_and_the_items(rig, firm, node_project, seed):
    for team in TEAMS:
        await firm.add(team, ["ada", "bob", "dee"], write=True)
    await firm.leave("developers", ["ada", "bob"])
    chance = random.Random(seed)
    with Relay(rig.node.port) as relay:
        async with (
            running_app(firm, node_project) as app,
            Backend(rig.redis.url) as backend,
            backend.events("store", kinds=["send"], tenants=[firm.name]) as consumer,
        ):
            scene = Scene(app, rig, relay, chance)
            consuming = asyncio.create_task(scene.consume(consumer))
            await app.connect("writer", rig.other_node.port, "dee")
            for name, options in CLIENTS.items():
                await app.connect(name, relay.port, **options)
            weights = {"open": 3, "post": 4, "send": 4, "retract": 2, "item": 2, "heal": 2, "gap": 0.5}
            steps = {name: weights.get(name[5:], 1) for name in dir(scene) if name.startswith("step_")}
            try:
                for _ in range(ROUNDS):
                    for step in chance.choices([*steps], [*steps.values()], k=STEPS):
                        await getattr(scene, step)()
                        await asyncio.sleep(chance.choice([0, 0, 0.02]))
                    await scene.check()
            finally:
                consuming.cancel()
                with suppress(asyncio.CancelledError):
                    await consuming
            assert scene.rooms and app.deleted
