"""Changing items through each interface, within their bounds, and when Redis fails."""

import asyncio
import json

import pytest

from gateway import Backend, BadRequest, Conflict, Limits, SyncBackend, Unavailable
from gateway.protocol.limits import KIB, MIB
from loadtest.chaos.items import stored_items
from loadtest.harness.gateway_process import run_gateway
from tests.support.items import Observer
from tests.support.waiting import eventually, settles_on


def streamed(text, status, key="k", data=None):
    return {key: {"key": key, "data": data, "text": text, "status": status}}


async def test_quick_appends_of_many_streams_share_calls(own_redis):
    async def answer(key):
        async with acme.stream_item("eng", key) as stream:
            for number in range(50):
                stream.append(f"{number} ")
                await asyncio.sleep(0)

    async with Backend(own_redis.url) as backend:
        acme = backend.tenant("acme")
        await asyncio.gather(*map(answer, range(100)))
        text = "".join(f"{number} " for number in range(50))
        assert [(item.text, item.status) for item in await acme.items("eng")] == [(text, "done")] * 100
    assert own_redis.client.info("commandstats")["cmdstat_evalsha"]["calls"] < 100


async def test_a_blocking_stream_keeps_data_and_long_text_and_is_abandoned_by_an_exception(shared_redis, acme):
    def answer():
        with SyncBackend(shared_redis.url) as backend:
            tenant = backend.tenant(acme.name)
            tenant.set_item("eng", "k", {"model": "m"})
            with pytest.raises(KeyError), tenant.stream_item("eng", "k") as stream:
                stream.append("€" * 100_000)
                for bad in b"bytes", None, "\ud800", "x" * 2 * MIB:
                    with pytest.raises(BadRequest):
                        stream.append(bad)
                stream.append("!")
                raise KeyError
            with pytest.raises(BadRequest, match="not open"):
                stream.append("late")

    await asyncio.to_thread(answer)
    assert await stored_items(acme, "eng") == streamed("€" * 100_000 + "!", "abandoned", data={"model": "m"})


async def test_a_cancelled_task_abandons_its_item(acme):
    async def answer():
        async with acme.stream_item("eng", "k") as stream:
            stream.append("half")
            asyncio.current_task().cancel()
            await asyncio.Future()

    await asyncio.wait([task := asyncio.create_task(answer())])
    assert task.cancelled() and await stored_items(acme, "eng") == streamed("half", "abandoned")


async def test_a_silent_stream_keeps_asking_and_so_learns_of_a_cancel(acme):
    async with acme.stream_item("eng", "k") as stream:
        await asyncio.sleep(0)
        await acme.change_items("eng", [{"op": "finish", "key": "k", "status": "cancelled"}])
        await eventually(lambda: stream.cancelled)


@pytest.mark.parametrize("text", ["", "private"])
async def test_a_stream_whose_item_is_gone_raises_and_does_not_bring_it_back(acme, text):
    with pytest.raises(Conflict, match="deleted"):
        async with acme.stream_item("eng", "k", author="ada") as stream:
            stream.append(text)
            await settles_on(lambda: stored_items(acme, "eng"), streamed(text, "open"))
            await acme.erase_user("ada")
            await eventually(lambda: stream.append("more"))
    assert await acme.items("eng") == []


async def test_a_post_of_many_appends_takes_redis_little_memory(own_redis):
    text = "".join(f"{number:>10}" for number in range(100_000))
    changes = [{"op": "append", "key": "k", "offset": at, "text": text[at:][:3000]} for at in range(0, 10**6, 2000)]
    async with Backend(own_redis.url) as backend:
        await backend.tenant("acme").change_items("eng", changes)
        assert await stored_items(backend.tenant("acme"), "eng") == streamed(text, "open")
    assert own_redis.client.info("memory")["used_memory_lua"] < 30 * MIB


async def test_a_refused_post_leaves_no_text_to_those_in_its_call(acme):
    def append(offset, text):
        return {"op": "append", "key": "k", "offset": offset, "text": text}

    posts = (
        [append(0, "")],
        [append(0, "a" * 600)],
        [append(600, "x" * 2000), append(9999, "")],
        [append(600, "b" * 600)],
    )
    answers = await asyncio.gather(*(acme.change_items("eng", post) for post in posts), return_exceptions=True)
    assert [isinstance(answer, Conflict) for answer in answers] == [False, False, True, False]
    assert await stored_items(acme, "eng") == streamed("a" * 600 + "b" * 600, "open")


async def test_a_stream_without_room_raises_and_is_abandoned(shared_redis, acme):
    async with Backend(shared_redis.url, limits=Limits(max_tenant_item_bytes=KIB)) as backend:
        with pytest.raises(BadRequest, match="max_tenant_item_bytes"):
            async with backend.tenant(acme.name).stream_item("eng", "k") as stream:
                stream.append("x" * KIB)
    assert await stored_items(acme, "eng") == streamed("", "abandoned")


async def test_a_stream_repeats_nothing_after_a_lost_reply_and_mends_what_redis_lost(rig, firm):
    async with Backend(rig.relay.url) as backend, backend.tenant(firm.name).stream_item("eng", "k") as stream:
        stream.append("one ")
        await settles_on(lambda: stored_items(firm, "eng"), streamed("one ", "open"))
        names = [f"{kind}:{{{firm.name}}}" for kind in ("items", "tenant")]
        earlier = [rig.redis.client.dump(name) for name in names]
        for _ in range(20):
            stream.append("two ")
            await asyncio.sleep(0.005)
            rig.relay.cut()
        await settles_on(lambda: stored_items(firm, "eng"), streamed("one " + "two " * 20, "open"))
        with rig.redis.client.pipeline() as failover:
            for name, value in zip(names, earlier, strict=True):
                failover.restore(name, 0, value, replace=True)
            failover.execute()
        stream.append("three")
    assert await stored_items(firm, "eng") == streamed("one " + "two " * 20 + "three", "done")


async def test_an_outage_is_raised(rig, firm):
    async with Backend(rig.relay.url, timeout=0.2) as backend:
        with pytest.raises(Unavailable):
            async with backend.tenant(firm.name).stream_item("eng", "k") as stream:
                await rig.cut_off()
                stream.append("lost")


async def test_the_default_bounds_and_the_room_that_expired_items_leave(acme):
    await acme.change_items("many", [{"op": "set", "key": key, "data": 0} for key in range(1000)])
    await acme.set_item("many", 0, "replaced")
    with pytest.raises(BadRequest, match="max_team_items"):
        await acme.set_item("many", "one more", 0)
    await acme.change_items("many", [{"op": "set", "key": key, "data": 0, "seconds": 0.001} for key in range(1000)])
    await asyncio.sleep(0.01)
    await acme.change_items("many", [{"op": "set", "key": f"new {key}", "data": 0} for key in range(1000)])
    for key in "ab":
        await acme.set_item("large", key, "x" * 1_000_000)
    with pytest.raises(BadRequest, match="max_team_item_bytes"):
        await acme.set_item("large", "c", "x" * 100_000)
    with pytest.raises(BadRequest, match="max_team_item_bytes"):  # the frame that lists it would be so large
        await acme.change_items("escaped", [{"op": "append", "key": "k", "offset": 0, "text": "\0" * 400_000}])


async def test_erasing_takes_any_number_of_a_users_items_and_then_the_tenants(shared_redis, acme):
    await acme.change_items("eng", [{"op": "set", "key": key, "data": "hers", "author": "ada"} for key in range(450)])
    await acme.set_item("eng", 0, "his", author="adam")
    await acme.erase_user("ada")
    assert await stored_items(acme, "eng") == {"0": {"key": "0", "data": "his"}}
    assert "hers" not in str(shared_redis.client.hgetall(acme.scope.store.keys.of("items", acme.name)))
    await acme.erase()
    kinds = "items", "item-index", "item-due"
    assert not shared_redis.client.exists(*(acme.scope.store.keys.of(kind, acme.name) for kind in kinds))


@pytest.mark.parametrize("kind", ["items", "item-index", "item-due"])
async def test_a_key_that_redis_evicts_is_a_delete_of_every_item(shared_redis, node, acme, connect, kind):
    await acme.add("eng", ["ada"])
    await acme.set_item("eng", "old", 1)
    ada = await Observer(await connect(node, acme, "ada"), "eng").start()
    shared_redis.client.delete(acme.scope.store.keys.of(kind, acme.name))
    await acme.set_item("eng", "new", 2)
    assert await ada.now(acme) == await stored_items(acme, "eng") == {"new": {"key": "new", "data": 2}}


async def test_items_give_way_to_access_when_memory_is_short(rig, firm, connect):
    ada = await Observer(await connect(rig.other_node, firm, "ada"), "eng").start()
    for key in range(15):
        await firm.set_item("eng", key, "x" * 100 * KIB)
    await ada.now(firm)
    rig.redis.client.config_set("maxmemory", int(rig.redis.client.info("memory")["used_memory"] / 0.85))
    await firm.set_item("eng", "newest", 1, seconds=60)
    assert 1 < len(await ada.now(firm)) < 10 and ada.items == await stored_items(firm, "eng")

    rig.redis.client.config_set("maxmemory", 0)
    for team in range(10):
        await firm.set_item(team, "k", "x" * 1_000_000, seconds=60)
    rig.redis.client.config_set("maxmemory", rig.redis.client.info("memory")["used_memory"] - 5 * MIB)
    await firm.delete_item("eng", "newest")
    await firm.join("developers", ["new"])
    assert await ada.now(firm) == {} and (await firm.explain("new", "eng")).read


async def test_http(api, acme):
    path = f"/v1/tenants/{acme.name}/teams/r%26d/items"
    append = {"op": "append", "key": "k", "offset": 0, "text": "hé"}
    for changes in [append], [append], [append, append | {"offset": 3, "text": "llo"}]:
        assert (await api.post(path, json={"changes": changes})).json() == {"cancelled": []}
    valid = {"op": "set", "key": "unapplied", "data": 1}
    for status, change in [
        (409, append | {"offset": 7}),
        (409, append | {"text": "other"}),
        (409, {"op": "finish", "key": "missing"}),
        *((400, append | bad) for bad in ({"offset": -1}, {"key": ""}, {"text": 1}, {"author": "\n"}, {"op": "put"})),
        *((400, valid | bad) for bad in ({"seconds": 0}, {"seconds": 3e6}, {"second": 1}, {"data": "x" * MIB})),
        (400, valid | {"data": json.loads("[" * 129 + "]" * 129)}),
        (400, {"op": "finish", "key": "k", "status": "open"}),
    ]:
        assert (await api.post(path, json={"changes": [valid, change]})).status_code == status, str(change)[:100]
    assert (await api.post(path, json={"changes": [valid] * 1001})).status_code == 400
    cancel = {"op": "finish", "key": "k", "status": "cancelled"}
    assert (await api.post(path, json={"changes": [cancel, append]})).json() == {"cancelled": ["k"]}
    await api.post(path, content='{"changes":[{"op":"set","key":1,"data":1.10}]}')
    assert (await api.get(path)).text == (
        '{"items":[{"key":"1","data":1.10},{"key":"k","data":null,"text":"héllo","status":"cancelled"}]}'
    )


def test_the_command_line(shared_redis):
    def item(command, *arguments, stdin=None):
        done = run_gateway("item", command, "typed", "eng", *arguments, stdin=stdin, GATEWAY_REDIS=shared_redis.url)
        return done.stdout + done.stderr

    assert item("set", "job", "-1.10", "--seconds", 60) == item("delete", "answer") == ""
    assert item("stream", "answer", stdin="one\ntwo") == "done\n"
    assert (
        item("list") == '{"key":"answer","data":null,"text":"one\\ntwo","status":"done"}\n{"key":"job","data":-1.10}\n'
    )
