"""What observers get, and until when."""

import asyncio
import json

import pytest
from msgspec import msgpack

from gateway import Client, Forbidden, Raw, Stale
from loadtest.chaos.items import stored_items
from tests.support.items import Observer
from tests.support.peer import make_token, open_stream, post
from tests.support.rig import fill, until_heard
from tests.support.waiting import eventually


@pytest.fixture
async def acme(acme):
    return await fill(acme)


def changes(*listed, team="eng"):
    return {"op": "items", "team": team, "changes": [*listed]}


@pytest.mark.parametrize("transport", ["websocket", "sse"])
async def test_the_list_then_changes_among_the_messages_until_access_ends(node, other_node, acme, connect, transport):
    await acme.set_item("eng", "early", Raw('{"n":\n1e400}'), author="bob")
    await acme.set_item("eng", "early", Raw('{"n":\n1}'), author="bob")
    if transport == "sse":
        ada = await open_stream(node, make_token(acme.name, "ada"), post_to=other_node)
        ada.welcome = await ada.receive()
    else:
        ada = await connect(node, acme, "ada")
    assert (await ada.request(op="observe", ref=1, team="ops"))["code"] == "forbidden"
    listed = await ada.request(op="observe", ref=2, team="eng")
    assert listed == {"op": "ok", "ref": 2, "items": [{"key": "early", "data": {"n": 1}}]}
    cursor = await acme.cursor()
    await acme.change_items("eng", [{"op": "append", "key": 7, "offset": 0, "text": "hé\0", "author": "bob"}])
    assert await acme.cursor() == cursor
    await acme.publish("between", teams=["eng"], durable=False)
    await acme.set_item("ops", "other", 1)
    await acme.delete_item("eng", "early")
    await acme.leave("developers", ["ada"])
    await acme.set_item("eng", "secret", 1)
    await acme.join("developers", ["ada"])
    await acme.set_item("eng", "unobserved", 1)
    assert (await ada.frames(acme))[:-1] == [
        changes({"op": "append", "key": "7", "offset": 0, "text": "hé\0"}),
        {"op": "message", "team": "eng", "data": "between"},
        changes({"op": "delete", "key": "early"}),
        {"op": "access", "granted": [], "revoked": ["eng"]},
    ]
    assert len((await ada.request(op="observe", team="eng"))["items"]) == 3
    assert await ada.request(op="unobserve", ref=3, team="eng") == {"op": "ok", "ref": 3}
    await acme.delete_item("eng", "secret")
    assert await ada.frames(acme) == []


async def test_a_socket_that_does_not_hear_the_team_observes_it_and_learns_of_its_loss(node, acme, dial):
    ada = await dial(node)
    ada.welcome = await ada.request(op="auth", token=make_token(acme.name, "ada"), subscribe={})
    await Observer(ada, "eng").start()
    await acme.set_item("eng", "k", 1)
    await acme.revoke("developers", ["eng"])
    assert await ada.frames(acme) == [
        changes({"op": "set", "key": "k", "data": 1}),
        {"op": "access", "granted": [], "revoked": ["eng"]},
    ]


async def test_only_a_writer_cancels_and_the_producer_stops(node, acme, connect):
    await acme.add("eng", ["cy"])
    cy = await Observer(await connect(node, acme, "cy"), "eng").start()
    async with acme.stream_item("eng", "answer") as answer:
        answer.append("So far")
        await cy.until(lambda items: items.get("answer", {}).get("text"))
        assert (await cy.peer.request(op="cancel", team="eng", key="answer"))["code"] == "forbidden"
        for key in "answer", "answer", "missing":
            assert (await post(node, make_token(acme.name, "ada"), op="cancel", team="eng", key=key))[0] == 200
        while not answer.cancelled:
            answer.append(", and more")
            await asyncio.sleep(0.005)
    assert answer.text == "So far"
    expected = {"answer": {"key": "answer", "data": None, "text": "So far", "status": "cancelled"}}
    assert await cy.now(acme) == await stored_items(acme, "eng") == expected


async def test_whoever_comes_in_mid_answer_ends_with_exactly_the_text(node, other_node, acme, connect):
    peers = [await connect(each, acme, "ada") for each in (node, other_node) for _ in range(3)]
    text, is_over = "", False

    async def write():
        nonlocal text
        while not is_over:
            change = {"op": "append", "key": "k", "offset": len(text.encode()), "text": f"{len(text)}€ "}
            await acme.change_items("eng", [change])
            text += change["text"]

    writing = asyncio.create_task(write())
    for _ in range(10):  # each round begins with no list on either node
        for peer in peers:
            await peer.send(op="unobserve", team="eng")
        observers = await asyncio.gather(*(Observer(peer, "eng").start() for peer in peers))
        seen = len(text)
        for observer in observers:
            items = await observer.until(lambda items, seen=seen: len(items.get("k", {}).get("text", "")) > seen)
            assert text.startswith(items["k"]["text"][: len(text)])
    is_over = True
    await writing
    assert {(await observer.now(acme))["k"]["text"] for observer in observers} == {text}


async def test_an_expiry_reaches_observers_though_nobody_writes(node, acme, connect):
    await acme.set_item("eng", "stays", 1)
    ada = await Observer(await connect(node, acme, "ada"), "eng").start()
    await acme.set_item("eng", "goes", 1, seconds=0.05)
    assert await ada.peer.receive() == changes({"op": "set", "key": "goes", "data": 1})
    assert await ada.peer.receive() == changes({"op": "delete", "key": "goes"})


async def test_a_socket_observes_few_teams_and_large_lists_seldom(node, acme, connect):
    await acme.grant("developers", range(101))
    ada = await connect(node, acme, "ada")
    answers = [await ada.request(op="observe", team=team) for team in range(101)]
    assert [answer["op"] for answer in answers] == ["ok"] * 100 + ["error"]
    await acme.set_item(0, "large", "x" * 1_000_000)
    bob = await connect(node, acme, "bob")
    for _ in range(100):
        if (answer := await bob.request(op="observe", team=0))["op"] == "error":
            break
    assert answer["code"] == "rate_limited"


async def test_after_a_broken_link_comes_the_whole_list_but_not_for_a_removed_user(rig, firm, connect):
    await firm.set_item("eng", "old", 1)
    ada, bob = [await Observer(await connect(rig.node, firm, user), "eng").start() for user in ("ada", "bob")]
    await rig.cut_off()
    await firm.leave("developers", ["bob"])
    await firm.change_items("eng", [{"op": "delete", "key": "old"}, {"op": "set", "key": "new", "data": 2}])
    await rig.repair()
    assert await ada.peer.until("items") == {"op": "items", "team": "eng", "items": [{"key": "new", "data": 2}]}
    await firm.set_item("eng", "newer", 3)
    assert await ada.peer.until("items") == changes({"op": "set", "key": "newer", "data": 3})
    assert await bob.now(firm) == {"old": {"key": "old", "data": 1}}


async def test_a_revoke_that_is_told_after_a_broken_link_ends_observing_though_access_returns(rig, firm, connect):
    await firm.set_item("eng", "k", 1)
    bob = await Observer(await connect(rig.node, firm, "bob"), "eng").start()
    await rig.cut_off()
    await firm.leave("developers", ["bob"])
    rig.relay.heal()
    rig.relay.delay = 0.05  # so that the join comes before the node can ask what bob may still observe
    assert (await bob.peer.until("access"))["revoked"] == ["eng"]
    await firm.join("developers", ["bob"])
    await rig.repair()
    await bob.peer.until("access")
    await firm.set_item("eng", "k", 2)
    for _ in range(2):
        await bob.peer.send(op="observe", team="ops")
        while (frame := await bob.peer.receive())["op"] != "error":
            assert frame["op"] != "items"


async def test_a_stale_tenant_closes_its_items_and_a_reset_drops_them(rig, firm, connect):
    await firm.set_item("eng", "k", 1)
    ada = await Observer(await connect(rig.node, firm, "ada"), "eng").start()
    rig.redis.snapshot()
    await firm.leave("developers", ["bob"])
    await until_heard(firm)
    rig.redis.kill()
    rig.redis.start()
    await ada.peer.until("gap")
    for call in firm.items("eng"), firm.set_item("eng", "k", 2):
        with pytest.raises(Stale):
            await call
    bob = await connect(rig.node, firm, "bob")
    assert (await bob.request(op="observe", team="eng"))["code"] == "unavailable"
    await firm.trust()
    await ada.until(lambda items: not items)
    assert not rig.redis.client.keys(f"item*{{{firm.name}}}")


async def test_the_python_client_keeps_the_items_through_a_lost_socket(node, acme):
    await acme.set_item("eng", "job", 1)
    async with Client(node.url, make_token(acme.name, "ada"), min_delay=0) as client:
        with pytest.raises(Forbidden):
            await client.observe("ops")
        assert await client.observe("eng") == [{"key": "job", "data": 1}]
        async with acme.stream_item("eng", "answer") as answer:
            answer.append("one ")
            await eventually(lambda: client.items("eng")[0].get("text"))
            client._connection.socket.transport.abort()
            answer.append("two")
            await acme.delete_item("eng", "job")
            await eventually(lambda: [item.get("text") for item in client.items("eng")] == ["one two"])
            await client.cancel("eng", "answer")
        await eventually(lambda: client.items("eng")[0]["status"] == "cancelled")
        assert answer.cancelled
        await acme.leave("developers", ["ada"])
        await eventually(lambda: not client.items("eng"))


async def test_changes_from_a_deposed_primary_are_ignored(node, acme, stored, connect):
    """A Cluster passes on the events of a call that was stuck in such a server, and has been retried elsewhere."""
    ada = await connect(node, acme, "ada")
    await acme.change_items("eng", [append := {"op": "append", "key": "answer", "offset": 0, "text": "once"}])
    listed = await ada.request(op="observe", ref=1, team="eng")
    await ada.request(op="enter", ref=2, team="eng")
    epoch, server = (field.decode() for field in stored.client.hmget(stored.key("tenant"), "epoch", "server"))

    def emit(kind, source, *fields):
        stored.client.execute_command("SPUBLISH", stored.key("private"), msgpack.encode([kind, epoch, source, *fields]))

    emit("items", "deposed", False, [["eng", json.dumps([append])]])
    emit("items-dropped", "deposed")
    emit("here", "deposed", [["eng", "bob\nt", '{"user":"bob","tab":"t","state":null}']])
    assert await ada.frames(acme) == []
    assert await ada.request(op="observe", ref=1, team="eng") == listed
    emit("items-dropped", server)
    assert await ada.frames(acme) == [changes({"op": "delete", "key": "answer"})]
