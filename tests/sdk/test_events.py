"""Events for backends: what is written, and how consumers get it."""

import asyncio
import json
import math
import random
from collections import Counter
from contextlib import AsyncExitStack, suppress
from unittest.mock import AsyncMock, patch

import orjson
import pytest

from gateway import Backend, BadRequest, Misconfigured, Raw
from gateway.store.events import missed
from gateway.webhooks.bodies import encode_body
from tests.support.events import drain, notify, publish_and_die, receive, summary
from tests.support.topologies import restricted
from tests.support.waiting import eventually, settles_on


@pytest.fixture
async def consume(backend, acme):
    async with AsyncExitStack() as stack:
        yield lambda group="workers", **options: stack.enter_async_context(
            backend.events(group, tenants=[acme.name], **options)
        )


@pytest.fixture
async def own_backend(own_redis):
    async with Backend(own_redis.url) as backend:
        yield backend


async def test_a_user_with_many_sockets_comes_and_goes_once(consume, acme, node, other_node, connect):
    consumer = await consume()
    sockets = [await connect(where, acme, "ada") for where in (node, node, other_node)]
    for socket in sockets:
        await socket.close()
    await settles_on(lambda: acme.recipients(users=["ada"]), ([], ["ada"]))
    events = await drain(consumer, acme)
    assert [(event.tenant, event.kind, event.users) for event in events] == [
        (acme.name, "online", ["ada"]),
        (acme.name, "offline", ["ada"]),
    ]


async def test_the_users_of_a_killed_node_go_offline_once(own_redis, own_backend, start_node, connect):
    acme = own_backend.tenant("acme")
    doomed, *survivors = [start_node(own_redis.url, "--lease-seconds", seconds) for seconds in (3, 9, 9)]
    for node, user in zip([doomed, doomed, *survivors], ["ada", "bob", "bob", "eve"], strict=True):
        await connect(node, acme, user)
    doomed.kill()
    async with own_backend.events("workers", kinds=["offline", "missed"]) as consumer:
        assert [event.users for event in await receive(consumer)] == [["ada"]]
        assert await drain(consumer, acme) == []


async def test_any_number_in_the_data_can_be_read(consume, acme):
    await notify(acme, Raw(b"[12345678901234567890123, 1e999, %s]" % (b"9" * 5000)))
    assert summary(await receive(await consume())) == [[12345678901234567890123, math.inf, math.inf]]


def odd_json(chance, depth=0):
    """JSON text made of what parsers disagree on."""
    if depth == 0 and chance.random() < 0.1:
        return "[" * (nesting := chance.randint(40, 130)) + odd_json(chance, 9) + "]" * nesting
    if depth < 4 and chance.random() < 0.4:
        items = [odd_json(chance, depth + 1) for _ in range(chance.randint(0, 3))]
        if chance.random() < 0.5:
            return "[" + ",\r\n\t".join(items) + "]"
        keys = ["", "data", "users", "message", "__proto__", "\\u0000"]
        return "{" + ",".join(f'"{chance.choice(keys)}" : {item}' for item in items) + "}"
    pieces = [
        "\\ud83d",
        "\\ude00",
        "\\ud83d\\ude00",
        "\\u0000",
        "\\\\",
        '\\"',
        "}",
        "%s",
        "\u2028",
        "\U0010ffff",
        "\x7f",
    ]
    digits = "9" * chance.choice([1, 19, 20, 309, 4300, 4301, 9000])
    return chance.choice(
        [
            '"' + "".join(chance.choices(pieces, k=chance.randint(0, 3))) + '"',
            chance.choice(["", "-"]) + chance.choice([digits, f"0.{digits}", f"1e{digits}", f"1E-{digits}", "0"]),
            chance.choice(["null", "true", "false", "NaN", "1e999"]),
        ]
    )


@pytest.mark.parametrize("seed", range(3))
async def test_no_accepted_json_stops_a_consumer_or_a_webhook_handler(consume, acme, node, connect, seed):
    await acme.join("g", ["ada", "away"])
    await acme.grant("g", ["eng"], write=True)
    chance, ada, accepted = random.Random(seed), await connect(node, acme, "ada"), []
    for number in range(200):
        text = odd_json(chance)
        if number % 4 == 0 and len(text) < 60_000:
            await ada.socket.send(f'{{"op":"send","teams":["eng"],"data":{text}}}')
            while not (frame := await ada.socket.recv()).startswith(('{"op":"ok"', '{"op":"error"')):
                pass
            accepted += [text.encode()] * frame.startswith('{"op":"ok"')
        elif len(text) < 4000:
            with suppress(BadRequest):
                await notify(acme, Raw(text.encode()))
                accepted.append(text.encode())
    events = await drain(await consume(kinds=["send", "missed"]), acme)
    assert [event.raw for event in events] == accepted and len(accepted) > 100
    for parse in json.loads, orjson.loads:
        assert all(len(parse(encode_body(acme.name, [event])[0])["events"]) == 1 for event in events)


async def test_a_send_is_told_once_with_its_data_unchanged(consume, acme, node, connect):
    await acme.join("g", ["ada"])
    await acme.grant("g", [7], write=True)
    ada = await connect(node, acme, "ada")
    for _ in range(2):
        await ada.socket.send('{"op":"send","ref":1,"teams":[7],"id":"m","data":{"n": 1.10, "é":"/"}}')
        await ada.until("ok")
    await ada.frames(acme)
    [sent] = await drain(await consume(kinds=["send", "missed"]), acme)
    assert (sent.user, sent.teams, sent.message_id, sent.cursor) == ("ada", ["7"], "m", ada.cursor)
    assert (sent.raw, sent.data) == ('{"n": 1.10, "é":"/"}'.encode(), {"n": 1.1, "é": "/"})


async def test_the_entitled_who_were_offline_are_told_once_in_pages(consume, acme, node, connect):
    await acme.join("g", range(2500))
    await acme.join("others", ["outsider"])
    await acme.set_flag("muted", [3])
    await acme.grant("g", ["eng", "ops"])
    await connect(node, acme, "1")
    targets = {"teams": ["eng", "ops"], "users": [5, "stranger"], "exclude": [2], "unless": ["flag:muted"]}
    for _ in range(2):
        receipt = await acme.publish(Raw(b"1.10"), **targets, id="m", notify_offline=True)
    pages = await drain(await consume(kinds=["missed"]), acme)
    assert sorted(user for page in pages for user in page.users) == sorted(["0", *map(str, range(4, 2500)), "stranger"])
    assert [(page.message_id, page.cursor, page.raw) for page in pages] == 3 * [("m", receipt.cursor, b"1.10")]


async def test_a_large_audience_is_listed_once(consume, acme):
    users = [*map(str, random.Random(1).sample(range(45_000), 45_000))]
    await acme.join("g", users)
    await acme.publish(1, all=True, notify_offline=True)
    assert sorted(user for page in await drain(await consume(), acme) for user in page.users) == sorted(users)


async def test_large_data_is_left_out_of_pages(consume, acme):
    await acme.publish("x" * 20_000, users=["bob"], id="large", durable=False, notify_offline=True)
    [page] = await drain(await consume(), acme)
    assert (page.users, page.message_id, page.cursor, page.raw, page.data) == (["bob"], "large", None, None, None)


async def test_a_consumer_finishes_for_a_dead_publisher_by_access_as_it_was(consume, acme):
    await acme.join("g", ["ada", "bob"])
    await acme.grant("g", ["eng"])
    await publish_and_die(acme, teams=["eng"], data="hello")
    await acme.leave("g", ["ada"])
    await acme.join("g", ["eve"])
    [page] = await receive(await consume(kinds=["missed"]))
    assert (page.users, page.data) == (["ada", "bob"], "hello")


async def test_a_consumer_finishes_a_large_narrowed_job_of_a_dead_publisher(consume, acme):
    await acme.join("g", range(8000))
    await acme.set_flag("muted", range(1000))
    await publish_and_die(acme, all=True, unless=["flag:muted"], data=1)
    pages = await receive(await consume(kinds=["missed"]), 7)
    assert sorted(int(user) for page in pages for user in page.users) == [*range(1000, 8000)]


async def test_workers_that_share_a_job_list_each_user_once(consume, acme):
    await acme.join("g", range(12_000))
    await acme.set_flag("odd", range(1, 12_000, 2))
    with patch.object(missed, "report_offline", AsyncMock()) as report:
        await acme.publish(1, all=True, users=["stranger"], only=["flag:odd"], notify_offline=True)
    jobs = [*report.call_args.args[1]]
    await asyncio.gather(*(missed.report_offline(acme.scope, jobs) for _ in range(3)))
    listed = [int(user) for page in await drain(await consume(), acme) for user in page.users]
    assert sorted(listed) == [*range(1, 12_000, 2)]


async def test_more_targets_than_one_step_can_copy_are_all_counted(consume, acme):
    await acme.join("g", range(10_000))
    await acme.grant("g", range(1000))
    targets = {"teams": range(1000), "users": range(5000, 15_000), "exclude": range(100, 10_100)}
    await acme.publish(1, **targets, notify_offline=True)
    listed = [int(user) for page in await drain(await consume(), acme) for user in page.users]
    assert sorted(listed) == [*range(100), *range(10_100, 15_000)]


async def test_each_group_gets_everything_and_its_consumers_share(consume, acme):
    consumers = [await consume("push"), await consume("push"), await consume("mail")]
    seen = {"push": [], "mail": []}

    async def work(consumer, group):
        async for event in consumer:
            seen[group].append(event.data)
            await consumer.ack(event)

    async with asyncio.TaskGroup() as tasks:
        for consumer, group in zip(consumers, ["push", "push", "mail"], strict=True):
            tasks.create_task(work(consumer, group))
        await notify(acme, *range(300))
        await eventually(lambda: min(map(len, seen.values())) >= 300)
        for consumer in consumers:
            await consumer.close()
    assert sorted(seen["push"]) == sorted(seen["mail"]) == [*range(300)]


async def test_what_a_dead_consumer_held_is_taken_over(consume, acme):
    dying = await consume(takeover=0.3)
    await drain(dying, acme)
    await notify(acme, "begun", "fetched")
    [begun] = await receive(dying, ack=False)
    dying.abandon()
    heir = await consume()
    events = sorted(await receive(heir, 2), key=lambda event: event.data)
    assert (summary(events), events[0]) == (["begun", "fetched"], begun)
    assert await drain(heir, acme) == []


async def test_closing_gives_back_what_was_fetched_ahead(consume, acme):
    await notify(acme, *range(12))
    first = await consume(takeover=3600)
    await receive(first)
    await first.close()
    assert summary(await drain(await consume(), acme)) == [*range(1, 12)]


async def test_timeouts_around_the_wait_lose_nothing(consume, acme):
    await notify(acme, *range(250))
    consumer, seen = await consume(takeover=3600), []
    while len(seen) < 250:
        waiting = asyncio.ensure_future(anext(consumer))
        await asyncio.sleep(0)
        if not waiting.cancel():
            seen.append(waiting.result().data)
        await asyncio.wait([waiting])
    assert seen == [*range(250)]


@pytest.mark.parametrize("bound", [{"count": 3}, {"max_bytes": 3500}])
async def test_a_group_is_told_how_many_events_were_trimmed(consume, acme, bound):
    await acme.set_event_retention(**bound)
    values = [f"{number:01000}" for number in range(10)]
    await notify(acme, *values)
    assert summary(await receive(await consume(), 4)) == ["7 trimmed", *values[7:]]


async def test_trimming_an_unacknowledged_event_is_told_until_acknowledged(consume, acme):
    await notify(acme, "held")
    async with await consume(takeover=0.05) as dying:
        await receive(dying, ack=False)
    await acme.set_event_retention(count=1)
    await notify(acme, "kept")
    consumer, notices = await consume(kinds=["reset"], takeover=0.05), []
    for _ in range(2):
        notices += await receive(consumer, ack=False)
    assert summary(notices) == ["1 trimmed"] * 2 and notices[0].id == notices[1].id


async def test_a_quiet_tenants_events_and_jobs_expire_with_a_notice(own_redis, own_backend):
    acme = own_backend.tenant("acme")
    await notify(acme, 1, 2)
    await acme.set_event_retention(seconds=1)
    with patch.object(missed, "CONFIRM_SECONDS", 0):
        await publish_and_die(acme, users=["bob"], data=3)
    keys = own_redis.client.keys
    await eventually(lambda: keys("events:*") + keys("missed-*") == [b"missed-jobs:{acme}:due"])
    async with own_backend.events("workers") as consumer:
        assert summary(await receive(consumer, 2)) == ["2 trimmed", "1 trimmed"]


@pytest.mark.parametrize("seed", range(3))
async def test_every_event_is_either_given_in_order_or_counted_as_trimmed(consume, acme, seed):
    chance, written, kept, read = random.Random(seed), 0, [], 0
    consumer = await consume()
    for _ in range(25):
        bound, more = chance.randint(1, 40), chance.randint(1, 30)
        await acme.set_event_retention(count=bound)
        await notify(acme, *range(written, written + more))
        kept, written = [*kept, *range(written, written + more)][-bound:], written + more
        if chance.random() < 0.5:
            lost = [f"{kept[0] - read} trimmed"] if kept[0] > read else []
            expected = lost + [number for number in kept if number >= read]
            assert summary(await receive(consumer, len(expected))) == expected
            read = written


async def test_a_flood_of_one_kind_drops_no_other(consume, acme, node, connect, shared_redis):
    await acme.set_event_retention(count=50, max_bytes=20_000)
    await acme.join("g", ["ada"])
    await acme.grant("g", ["eng"], write=True)
    ada = await connect(node, acme, "ada")
    for number in range(3):
        await ada.send(op="send", teams=["eng"], data=number)
        await ada.until("ok")
        await notify(acme, *["x" * 1000] * 30, *range(100))
    assert summary(await receive(await consume("archive", kinds=["send"]), 3)) == [0, 1, 2]
    stream = shared_redis.client.xrange(f"events:{{{acme.name}}}")
    assert Counter(fields[b"kind"] for _, fields in stream) == {b"online": 1, b"send": 3, b"missed": 50}
    assert summary(await receive(await consume("push", kinds=["missed"]), 51)) == ["340 trimmed", *range(50, 100)]


async def test_a_stream_that_outlives_its_tenants_record_is_read_whole_and_goes_on(own_redis, own_backend):
    acme, client = own_backend.tenant("acme"), own_redis.client
    at = client.time()[0] * 1000
    with client.pipeline() as pipeline:
        for seq in range(11, 4001):
            kind = "online" if seq > 20 else "missed"
            pipeline.xadd("events:{acme}", {"kind": kind, "data": f'{{"users":["{seq}"]}}'}, f"{at}-{seq}")
        pipeline.hset("event-state:{acme}", "group\nold", f"{at}-15").execute()
    await acme.join("g", ["ada"])
    async with own_backend.events("old") as consumer:
        assert [int(event.users[0]) for event in await receive(consumer, 3985)] == [*range(16, 4001)]
    await acme.set_event_retention(count=10)
    async with own_backend.events("new") as consumer:
        notice, *events = await receive(consumer, 21)
        assert (notice.count, [int(each.users[0]) for each in events]) == (3980, [*range(11, 21), *range(3991, 4001)])
        await notify(acme, "next")
        assert (await receive(consumer))[0].id.endswith("-4001")


async def test_entries_that_cannot_be_read_stop_no_consumer(own_redis, own_backend):
    acme, client = own_backend.tenant("acme"), own_redis.client
    newer = '{"user":"ada","extra":1,"message":{"teams":[7],"data":"newer","priority":2}}'
    entries = [("send", newer), ("typed", "{}"), ("send", "{}"), ("online", "["), ("online", '{"users":1}')]
    at = client.time()[0] * 1000
    for seq, (kind, data) in enumerate(entries, 1):
        client.xadd("events:{acme}", {"kind": kind, "data": data, "later": "field"}, f"{at}-{seq}")
    await notify(acme, "last")
    async with own_backend.events("workers") as consumer:
        assert summary(await drain(consumer, acme)) == ["newer", *["1 trimmed"] * 3, "last"]


async def test_a_deleted_group_leaves_nothing_and_starts_anew(own_redis, own_backend):
    tenants = [own_backend.tenant(name) for name in ("acme", "globex")]
    for tenant in tenants:
        await notify(tenant, 1)
    for _ in range(2):
        async with own_backend.events("pod-1", takeover=3600) as consumer:
            assert summary(await receive(consumer, 2, ack=False)) == [1, 1]
        await own_backend.delete_event_group("pod-1")
        assert own_redis.client.keys("event-[gl]*") == []
        assert not [field for field in own_redis.client.hkeys("event-state:{acme}") if b"pod" in field]


async def test_a_group_expires_when_unused_but_not_while_its_consumer_waits(own_redis, own_backend):
    acme, client = own_backend.tenant("acme"), own_redis.client
    await acme.set_event_retention(seconds=1)
    await notify(acme, 1)
    client.hset("event-state:{acme}", "group\nfrom the first version", "1-1")
    async with own_backend.events("gone", takeover=3600) as consumer:
        await receive(consumer, ack=False)
    client.zadd("event-groups:{acme}", {"gone": 1, "from the first version": 1}, xx=True)
    async with own_backend.events("waiting") as consumer:
        await receive(consumer)
        waiting, used = asyncio.ensure_future(anext(consumer, None)), client.zscore("event-groups:{acme}", "waiting")
        await eventually(lambda: client.zscore("event-groups:{acme}", "waiting") > used + 3000)
    await waiting
    assert [field for field in client.hkeys("event-state:{acme}") if b"group" in field] == [b"group\nwaiting"]
    assert not client.exists("event-loans:{acme}:gone")


async def test_many_tenants_old_and_new_are_heard_and_cost_nothing_while_idle(own_redis, own_backend):
    def scripts_run():
        return own_redis.client.info("commandstats")["cmdstat_evalsha"]["calls"]

    def pings():
        return own_redis.client.info("commandstats")["cmdstat_ping"]["calls"]

    await asyncio.gather(*(notify(own_backend.tenant(f"old:{n}"), n) for n in range(500)))
    async with own_backend.events("workers", takeover=3600) as consumer:
        assert {event.tenant for event in await receive(consumer, 500)} == {f"old:{n}" for n in range(500)}
        await drain(consumer, own_backend.tenant("old:0"))
        waiting = asyncio.create_task(receive(consumer))
        before, beats = scripts_run(), pings()
        await eventually(lambda: pings() >= beats + 2)
        assert scripts_run() - before < 5
        await notify(own_backend.tenant("new"), "hello")
        assert [(event.tenant, event.data) for event in await waiting] == [("new", "hello")]


async def test_a_consumer_outlasts_a_restart_and_hears_of_the_reset(own_redis, own_backend, start_node, connect):
    acme = own_backend.tenant("acme")
    await connect(start_node(own_redis.url), acme, "ada")
    async with own_backend.events("workers", kinds=["reset", "missed"]) as consumer:
        await drain(consumer, acme)
        waiting = asyncio.create_task(receive(consumer))
        own_redis.restart()
        assert [(event.kind, event.stale) for event in await waiting] == [("reset", False)]


async def test_a_consumer_follows_a_slot_to_another_server():
    with restricted("cluster") as cluster:
        async with Backend(cluster.url) as backend, backend.events("workers", takeover=3600) as consumer:
            tenants = [backend.tenant(f"t{number}") for number in range(12)]
            assert len({cluster.primary(tenant.name).port for tenant in tenants}) == 3
            for tenant in tenants:
                await notify(tenant, tenant.name)
            assert sorted(summary(await receive(consumer, 12))) == sorted(tenant.name for tenant in tenants)
            await notify(tenants[0], "before")
            await asyncio.to_thread(cluster.move_slot, "t0")
            await notify(tenants[0], "after")
            assert summary(await drain(consumer, tenants[0])) == ["before", "after"]


async def test_a_consumer_follows_a_failover():
    with restricted("sentinel") as deployment:
        async with Backend(deployment.url) as backend, backend.events("workers", takeover=3600) as consumer:
            await notify(backend.tenant("old"), "before")
            await receive(consumer)
            [replica] = deployment.replicas(primary := deployment.primary())
            await asyncio.to_thread(deployment.promote, replica)
            primary.kill()
            assert await drain(consumer, backend.tenant("new")) == []


async def test_events_are_written_and_consumed_on_a_full_redis(own_redis, own_backend, start_node, connect):
    acme, node = own_backend.tenant("acme"), start_node(own_redis.url)
    own_redis.client.config_set("maxmemory", 1)
    await connect(node, acme, "ada")
    async with own_backend.events("workers") as consumer:
        assert [event.users for event in await receive(consumer)] == [["ada"]]


async def test_events_give_way_when_memory_is_short(own_redis, own_backend):
    own_redis.client.config_set("maxmemory", own_redis.client.info("memory")["used_memory"] + 3 * 2**20)
    acme = own_backend.tenant("acme")
    for _ in range(500):
        await acme.publish("x" * 15_000, users=["bob"], durable=False, notify_offline=True)
    await acme.join("g", ["ada"])
    assert 0 < own_redis.client.xlen("events:{acme}") < 200


async def test_erasing_a_tenant_leaves_nothing_of_its_events(own_redis, own_backend):
    acme = own_backend.tenant("acme")
    await notify(acme, 1, 2)
    async with own_backend.events("workers", kinds=["online", "missed"]) as consumer:
        await receive(consumer, ack=False)
        await publish_and_die(acme, users=["bob"], data=3)
        await acme.erase()
    assert [key.partition(b":")[0] for key in own_redis.client.keys("*{acme}*")] == [b"revoked"]


async def test_a_missing_channel_right_stops_consumers_and_not_writers(own_redis):
    own_redis.client.execute_command("ACL SETUSER limited on >secret ~* +@all &private:* &witness*")
    async with Backend(own_redis.url.replace("//", "//limited:secret@")) as backend:
        await notify(backend.tenant("acme"), 1)
        assert own_redis.client.xlen("events:{acme}") == 1
        with pytest.raises(Misconfigured, match="channel"):
            await receive(backend.events("workers"))


async def test_closing_the_backend_ends_its_consumers(own_redis):
    async with Backend(own_redis.url) as backend:
        waiting = asyncio.ensure_future(anext(backend.events("workers"), "ended"))
        await eventually(lambda: own_redis.client.pubsub_channels())
    assert await waiting == "ended"
    await eventually(lambda: len(own_redis.client.client_list()) == 1)


@pytest.mark.parametrize(
    "options",
    [{"kinds": ["sent"]}, {"kinds": "send"}, {"tenants": "acme"}, {"takeover": 0}, {"takeover": "3"}, {"kinds": []}],
)
async def test_bad_options_are_refused(backend, options):
    with pytest.raises(BadRequest):
        backend.events("workers", **options)


async def test_a_quiet_tenant_does_not_wait_for_each_busy_one(backend, acme):
    busy = [backend.tenant(f"{acme.name}-{number}") for number in range(6)]
    for tenant in busy:
        await notify(tenant, *range(5))
    async with backend.events("workers", tenants=[tenant.name for tenant in (acme, *busy)]) as consumer:

        async def handle_slowly():
            [event] = await receive(consumer)
            await asyncio.sleep(0.11)  # longer than a turn
            return event

        first = [await handle_slowly() for _ in busy]
        assert len({event.tenant for event in first}) == len(busy)
        await notify(acme, "quiet")
        following = [await handle_slowly() for _ in range(3)]
        assert "quiet" in summary(following)
        rest = await receive(consumer, 5 * len(busy) + 1 - len(first) - len(following))
    for tenant in busy:
        assert [event.data for event in first + following + rest if event.tenant == tenant.name] == [*range(5)]
