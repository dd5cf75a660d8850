"""Erasing a user or a tenant."""

import asyncio

from gateway import Backend, Rows
from gateway.protocol.cursors import Cursor
from gateway.store.access.sync import RunningSync
from tests.support.access_model import RawTenant, names
from tests.support.peer import make_token
from tests.support.waiting import eventually

ADA = "ada.lovelace@example.com"
READERS = {
    b"string": lambda client, key: client.get(key),
    b"hash": lambda client, key: client.hgetall(key),
    b"set": lambda client, key: client.smembers(key),
    b"zset": lambda client, key: client.zrange(key, 0, -1),
    b"list": lambda client, key: client.lrange(key, 0, -1),
    b"stream": lambda client, key: client.xrange(key),
    b"none": lambda client, key: None,
}


def keys_that_mention(client, keys, text):
    return [key for key in keys if text in f"{key} {READERS[client.type(key)](client, key)}"]


async def use_everything(tenant, peer):
    await tenant.sync(Rows([(user, "staff") for user in [ADA, "bob", *names("u", 600)]], [("staff", "eng", True)]))
    await tenant.set_groups(ADA, ["staff", "leads"], version=1)
    await tenant.set_teams("leads", ["hr"], version=1)
    await tenant.set_flag("beta", [ADA])
    await tenant.publish("hello", users=[ADA], id="first")
    await tenant.disconnect("u1")
    await peer.send(op="typing", team="eng")
    await peer.send(op="send", ref=1, teams=["eng"], id="mine", data="hi")
    await peer.until("ok")


async def test_an_erased_user_is_only_in_the_log_and_the_events(stored, acme, node, connect, dial):
    ada = await connect(node, acme, ADA)
    await use_everything(acme, ada)
    index = stored.index(ADA)
    async with RunningSync(acme.scope):
        await acme.leave("leads", [ADA])
        await acme.erase_user(ADA)
        assert await ada.close_code() == 4403
        returning = await dial(node)
        await returning.send(op="auth", token=make_token(acme.name, ADA))
        assert await returning.close_code() == 4403
        assert keys_that_mention(stored.client, stored.keys(), ADA) == [stored.key("events"), stored.key("log")]
    assert len(stored.sets("teams")["eng"]) == 601 and await acme.verify() == []
    await acme.join("staff", [ADA])
    assert stored.index(ADA) > index


async def test_an_erased_tenant_leaves_only_its_mark(own_redis, start_node, connect, dial):
    nodes, client = [start_node(own_redis.url) for _ in range(2)], own_redis.client
    async with Backend(own_redis.url) as backend:
        acme, neighbour = backend.tenant("ac*e"), backend.tenant("acme")
        await neighbour.join("staff", ["cy"])
        kept = RawTenant(client, neighbour).dump()
        peers = [await connect(nodes[0], acme, ADA), await connect(nodes[1], acme, "bob")]
        await use_everything(acme, peers[0])

        async def come_back(node):
            for _ in range(10):
                peer = await dial(node)
                await peer.send(op="auth", token=make_token(acme.name, "bob"))
                assert await peer.close_code() == 4403

        await asyncio.gather(acme.erase(), *map(come_back, nodes))
        assert [await peer.close_code() for peer in peers] == [4403, 4403]
        await come_back(nodes[0])
        assert (await acme.status()).users == 0 and await backend.tenants() == ["acme"]

        await eventually(lambda: len(keys_that_mention(client, client.keys(), acme.name)) == 1)
        [mark] = keys_that_mention(client, client.keys(), acme.name)
        assert mark.startswith(b"revoked:") and client.zcard(mark) == 1
        assert RawTenant(client, neighbour).dump() == kept


async def test_taking_a_cursor_does_not_bring_an_erased_tenant_back(acme, stored):
    await acme.join("staff", ["ada"])
    await acme.erase()
    assert Cursor.parse(await acme.cursor()) and Cursor.parse(await acme.cursor(group="store"))
    assert stored.keys() == [stored.key("revoked")]


async def test_an_erased_tenant_can_begin_again(acme, node, connect):
    await acme.join("staff", ["ada"])
    await acme.grant("staff", ["eng"])
    await connect(node, acme, "ada")
    await acme.erase()
    await acme.erase()
    await acme.join("guests", ["eve"])
    await acme.grant("staff", ["eng"])
    assert await acme.recipients(teams=["eng"]) == ([], [])
    assert (await acme.status()).users == 1 and await acme.verify() == []
