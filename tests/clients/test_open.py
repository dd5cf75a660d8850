"""`client.open` in the JavaScript client."""

import asyncio

import pytest
from aiohttp import web
from redis import Redis

from gateway import Backend
from tests.support.rooms import running_app
from tests.support.waiting import eventually, settles_on

on_both_transports = pytest.mark.parametrize("transports", [["websocket"], ["sse"]], ids=["websocket", "sse"])


@pytest.fixture
def transports():
    return ["websocket"]


@pytest.fixture
async def app(acme, node_project, node, relay, transports):
    """Ada is connected through the relay, with a filter, and bob directly, without. Both write to eng and ops."""
    await acme.join("developers", ["ada", "bob"])
    await acme.grant("developers", ["eng", "ops"], write=True)
    async with running_app(acme, node_project) as app:
        await app.connect("ada", relay.port, subscribe={}, transports=transports)
        await app.connect("bob", node.port)
        yield app


def hold_loads(app):
    """Returns an event that lets the loads be answered."""
    release = asyncio.Event()
    app.after_query = lambda _: release.wait()
    return release


@on_both_transports
async def test_a_sidebar_that_has_subscribed_first_costs_a_room_no_message(app, acme):
    await app.call("clients.ada.subscribe", {"prefixes": ["e", "o"]})
    for number in range(30):
        await app.post(number, "eng")
    release = hold_loads(app)
    await app.open("room", "ada", "eng")
    await eventually(lambda: app.loads)
    for number in range(30, 35):
        await app.post(number, "ops", "eng")
    await app.delete(app.rows[0])
    await app.shows("room", status="loading", messages=[])
    release.set()
    await app.shows("room", status="live", messages=[*range(1, 35)], writable=True)
    await app.evaluate("close('room')")
    assert await app.evaluate("[...clients.ada.teams]") == ["eng", "ops"]


async def test_a_room_that_opens_while_the_consumer_is_down_has_what_the_database_lacks(app, acme, backend):
    await app.call("clients.bob.send", "stored", {"teams": ["eng"]})
    async with backend.events("store", kinds=["send"], tenants=[acme.name]) as consumer:
        await app.call("clients.bob.send", "lent", {"teams": ["eng"]})
        app.store(event := await anext(consumer))
        await consumer.ack(event)
        app.store(await anext(consumer))
    await app.call("clients.bob.send", "waiting", {"teams": ["ops", "eng"]})
    for client in "ada", "bob":
        await app.open(client, client, "eng")
        await app.shows(client, status="live", messages=["stored", "lent", "waiting"])


async def test_streamed_answers_lose_no_token_and_push_no_message_out_of_the_log(app, acme, relay):
    await acme.set_retention(messages=10)
    await app.call("clients.bob.send", "the one message", {"teams": ["eng"]})
    tokens = [f"wörd {number} 🙂 " for number in range(20)]
    for answer in range(51):
        async with acme.stream_item("eng", f"answer-{answer:02}") as item:
            for token in tokens:
                item.append(token)
    async with acme.stream_item("eng", "last") as item:
        for number, token in enumerate(tokens):
            item.append(token)
            await app.open(f"reloaded{number}", "ada", "eng")
            await app.shows(f"reloaded{number}", status="live")
            if number == 10:
                relay.cut()
    keys = [f"answer-{answer:02}" for answer in range(51)] + ["last"]
    items = [{"key": key, "data": None, "text": "".join(tokens), "status": "done"} for key in keys]
    for number in range(len(tokens)):
        await app.shows(f"reloaded{number}", status="live", messages=["the one message"], items=items)


@on_both_transports
async def test_its_status_follows_the_link_the_load_and_access(app, acme, relay):
    async def fail(_):
        raise web.HTTPInternalServerError

    app.after_query = fail
    await app.post("first", "eng")
    await app.open("room", "ada", "eng")
    await eventually(lambda: app.loads > 2)
    await app.shows("room", status="failed")
    assert "JSON" in await app.evaluate("views.room.error")
    app.after_query = asyncio.sleep
    await app.shows("room", status="live", messages=["first"], error=None)

    loads, relay.refusing = app.loads, True
    relay.cut()
    await app.shows("room", status="offline", messages=["first"])
    await app.post("replayed", "eng")
    relay.heal()
    await app.shows("room", status="live", messages=["first", "replayed"])
    assert app.loads == loads

    # Access goes and returns unseen, so only the database has the message from in between.
    relay.refusing = True
    relay.cut()
    await app.shows("room", status="offline")
    await acme.leave("developers", ["ada"])
    await app.post("unseen", "eng")
    await acme.join("developers", ["ada"])
    relay.heal()
    await app.shows("room", status="live", messages=["first", "replayed", "unseen"])

    await acme.set_item("eng", "build", 1)
    await acme.leave("developers", ["ada"])
    await app.shows("room", status="forbidden", messages=[], items=[], writable=False)
    await acme.add("eng", ["ada"])
    everything = {"messages": ["first", "replayed", "unseen"], "items": [{"key": "build", "data": 1}]}
    await app.shows("room", status="live", writable=False, **everything)
    await acme.disconnect("ada")
    await app.shows("room", status="forbidden", messages=[], items=[])


@on_both_transports
async def test_a_suspended_client_is_offline_and_loses_nothing(app, acme):
    await app.open("room", "ada", "eng")
    await app.shows("room", status="live")
    await app.call("clients.ada.suspend")
    await settles_on(lambda: acme.online("eng"), ["bob"])
    await acme.publish("only in the log", teams=["eng"])
    await app.evaluate("void clients.ada.send('held', { teams: ['eng'] })")
    await app.shows("room", status="offline", messages=[])
    await app.evaluate("clients.ada.resume(), clients.ada.suspend(), clients.ada.resume()")
    await app.shows("room", status="live", messages=["only in the log", "held"])


async def test_a_gap_on_a_link_that_stays_open_loads_again(rig, firm, node_project):
    await firm.set_retention(messages=1)
    async with running_app(firm, node_project) as app:
        await app.connect("ada", rig.node.port)
        await app.open("room", "ada", "eng")
        await app.shows("room", status="live")
        rig.relay.refusing = True
        rig.relay.cut()
        for number in range(3):
            await app.post(number, "eng")
        rig.relay.heal()
        await app.shows("room", status="live", messages=[0, 1, 2])
        assert app.loads > 1


async def test_a_load_whose_cursor_has_expired_fails_until_it_has_a_newer_one(app, acme, backend):
    await app.call("clients.bob.send", "never stored", {"teams": ["eng"]})
    await acme.set_retention(messages=1)
    await app.post("stored", "eng")
    await app.open("room", "ada", "eng")
    await app.shows("room", status="failed", messages=["stored"])
    assert "needs a newer one" in await app.evaluate("views.room.error")
    async with backend.events("store", kinds=["send"], tenants=[acme.name]) as consumer:
        await consumer.ack(await anext(consumer))
    await app.shows("room", status="live", messages=["stored"])


async def test_typing_and_who_is_here_are_shared_with_the_clients_own_calls(app, acme):
    async def entered():
        return {entry.user: entry.state for entry in await acme.here("eng")}

    await app.call("clients.ada.enter", "eng", {"line": 1})
    await app.call("clients.ada.observe", "eng")
    for name, client in ("one", "ada"), ("two", "ada"), ("bobs", "bob"):
        await app.open(name, client, "eng", here=True)
        await app.shows(name, status="live")
    await eventually(lambda: app.evaluate("views.one.here.length === 2"))
    assert await entered() == {"ada": {"line": 1}, "bob": None}
    await app.call("clients.bob.typing", "eng")
    await app.shows("two", typing=["bob"])
    await app.call("clients.bob.send", "said", {"teams": ["eng"]})
    await app.shows("two", messages=["said"])
    assert await app.evaluate("views.two.typing") == []

    await app.evaluate(
        "close('one'), clients.ada.unobserve('eng'), clients.ada.unobserve('eng'), clients.ada.exit('eng')"
    )
    assert await entered() == {"ada": None, "bob": None}
    async with acme.stream_item("eng", "answer") as answer:
        answer.append("So")
        await app.shows("two", items=[{"key": "answer", "data": None, "text": "So", "status": "open"}])
        await app.call("clients.ada.cancel", "eng", "answer")
        await app.shows("two", items=[{"key": "answer", "data": None, "text": "So", "status": "cancelled"}])
    await app.evaluate("close('two')")
    await eventually(lambda: app.evaluate("views.bobs.here.length === 1 && clients.ada.teams.size === 0"))


async def test_a_view_is_bounded_and_immutable_and_keeps_the_parts_that_have_not_changed(app, acme):
    for number in range(5):
        await app.post(number, "eng")
    await app.open("room", "ada", "eng", limit=3)
    await app.shows("room", status="live", messages=[2, 3, 4])
    await app.evaluate("void (globalThis.before = views.room)")
    await acme.publish_many([{"teams": ["eng"], "data": "no id", "durable": False}] * 2)
    await app.shows("room", messages=[4, "no id", "no id"])
    facts = """[
        before.messages.length === 3, before.messages[2] === views.room.messages[0], before.items === views.room.items,
        [before, before.messages, before.messages[0]].every(Object.isFrozen), rooms.room.view === views.room,
    ]"""
    assert await app.evaluate(facts) == [True] * 5


@on_both_transports
async def test_a_visitor_sees_a_public_team_and_no_other(app, acme, node, relay, transports):
    await app.connect("visitor", relay.port, tenant=acme.name, transports=transports)
    await app.post("earlier", "public:status")
    await acme.set_item("public:status", "api", "up")
    await app.open("status", "visitor", "public:status", here=True)
    await app.open("eng", "visitor", "eng")
    await app.shows("status", status="live", messages=["earlier"], writable=False)
    await app.post("later", "eng", "public:status")
    await app.shows("status", messages=["earlier", "later"], items=[{"key": "api", "data": "up"}])
    await app.shows("eng", status="forbidden", messages=[])
    calls = "send(1, { teams: [team] })", "watch(team)", "enter(team)", "cancel(team, 'api')"
    for call in calls:
        assert (
            await app.evaluate(f"team = 'public:status', clients.visitor.{call}.catch(({{ code }}) => code)")
            == "forbidden"
        )
    relay.cut()
    await app.delete(app.rows[0])
    await app.shows("status", status="live", messages=["later"])

    await app.connect("lost", node.port, tenant="no such tenant", transports=transports)
    await app.open("nothing", "lost", "public:status")
    await app.shows("nothing", status="forbidden")


async def test_a_visitor_waits_for_a_tenant_that_redis_has_lost(own_redis, start_node, node_project):
    node = start_node(own_redis.url, "--public-prefix", "public:")
    async with Backend(own_redis.url) as backend, running_app(backend.tenant("acme"), node_project) as app:
        await app.tenant.add("eng", ["ada"])
        await app.connect("visitor", node.port, tenant="acme")
        await app.open("status", "visitor", "public:status")
        await app.shows("status", status="live")
        await app.evaluate("causes = [], void clients.visitor.on('state', ({ error }) => causes.push(String(error)))")
        with Redis.from_url(own_redis.url) as redis:
            redis.flushall()
        await eventually(lambda: app.evaluate("causes.some((cause) => cause.includes('4401'))"))
        await app.tenant.add("eng", ["ada"])
        await app.post("back", "public:status")
        await app.shows("status", status="live", messages=["back"])


async def test_in_a_public_team_a_user_is_listed_while_they_may_write(app, acme):
    for client in "ada", "bob":
        await app.open(client, client, "public:status", here=True)
        await app.shows(client, status="live", writable=False, here=[])
    await acme.add("public:status", ["ada"], write=True)
    await eventually(lambda: app.evaluate("views.ada.here.length === 1"))
    await acme.remove("public:status", ["ada"])
    await app.post("for all", "public:status")
    for client in "ada", "bob":
        await app.shows(client, status="live", messages=["for all"], writable=False, here=[])
