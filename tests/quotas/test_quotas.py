"""Quotas of messages and of sockets, on every way in."""

import asyncio
import time

import pytest
from websockets import ConnectionClosed

from gateway import BadRequest, Client, RateLimited
from loadtest.harness.gateway_process import run_gateway
from tests.support.peer import make_token, open_stream, post
from tests.support.waiting import eventually

SLOW = 0.01
"""A quota that allows one message, and the next in 100 s."""


async def spend(tenant):
    await tenant.set_quota(messages_per_second=SLOW)
    return await tenant.publish("first", teams=["eng"], id="first")


async def test_a_spent_quota_refuses_every_way_in_and_says_how_long_to_wait(
    acme, backend, node, other_node, api, connect
):
    await acme.add("eng", ["ada"], write=True)
    ada = await connect(other_node, acme, "ada")
    await spend(acme)
    assert (await ada.receive())["data"] == "first"

    for attempt in (
        acme.publish(1, teams=["eng"]),
        acme.publish(1, all=True, durable=False),
        acme.publish_many([{"teams": ["eng"], "data": 1}] * 2),
        acme.set_item("eng", "job", 1),
    ):
        with pytest.raises(RateLimited, match=r"quota is 0\.01 messages a second") as refusal:
            await attempt
        assert 50 < refusal.value.retry_after <= 100
    sent = await ada.request(op="send", ref=1, teams=["eng"], data=1)
    assert (sent["code"], 50 < sent["retry_after"] <= 100) == ("rate_limited", True)
    message = {"teams": ["eng"], "data": 1}
    for path, body in (
        ("messages", message),
        ("messages", [message] * 2),
        ("teams/eng/items", {"changes": [{"op": "set", "key": "job", "data": 1}]}),
    ):
        answer = await api.post(f"/v1/tenants/{acme.name}/{path}", json=body)
        assert (answer.status_code, answer.json()["code"]) == (429, "rate_limited")
        assert 50 < answer.json()["retry_after"] <= int(answer.headers["Retry-After"]) <= 100
    assert (await post(node, make_token(acme.name, "ada"), op="send", **message))[0] == 429
    await backend.tenant(f"{acme.name}-neighbour").publish(1, all=True)

    await acme.set_quota(messages_per_second=SLOW)  # the same again gives no new allowance
    with pytest.raises(RateLimited):
        await acme.publish(1, all=True)
    await acme.set_quota()
    assert (await ada.data(acme), await acme.items("eng")) == ([], [])


async def test_duplicates_appends_and_withdrawals_are_free(acme):
    first = await spend(acme)
    again = {"teams": ["eng"], "data": 1, "id": "first"}
    assert await acme.publish(1, teams=["eng"], id="first") == (first.cursor, True)
    assert await acme.publish_many([again, again]) == [(first.cursor, True)] * 2
    async with acme.stream_item("eng", "answer") as answer:
        answer.append("free")
    assert [item.text for item in await acme.items("eng")] == ["free"]
    await acme.delete_item("eng", "answer")
    with pytest.raises(RateLimited):
        await acme.publish_many([again, {**again, "id": "new"}])
    assert await acme.retract("first")

    await acme.set_quota()
    assert not (await acme.publish(1, teams=["eng"], id="new")).duplicate


async def test_a_batch_is_taken_whole_and_leaves_a_debt(acme):
    await acme.set_quota(messages_per_second=2)
    batch = [{"all": True, "data": number, "durable": number % 700 > 0} for number in range(1200)]
    assert len(await acme.publish_many(batch)) == 1200
    with pytest.raises(RateLimited) as refusal:
        await acme.publish(1, all=True)
    assert 550 < refusal.value.retry_after <= 600


async def test_messages_that_share_a_call_get_a_seconds_worth_and_no_more(acme):
    await acme.set_quota(messages_per_second=20)
    began = time.monotonic()
    attempts = [acme.publish(number, all=True) for number in range(150)]
    attempts += [acme.set_item("eng", number, 0) for number in range(150)]
    results = await asyncio.gather(*attempts, return_exceptions=True)
    taken = sum(not isinstance(result, RateLimited) for result in results)
    assert 20 <= taken <= 20 + 20 * (time.monotonic() - began + 0.001)
    assert (await acme.status()).published + len(await acme.items("eng")) == taken


async def test_a_client_waits_its_turn_and_is_not_charged_for_refusals(acme, shared_redis, start_node, connect):
    node = start_node(shared_redis.url, "--max-sends", 12, "--rate-window", 600)
    await acme.add("eng", ["ada", "bob"], write=True)
    await acme.set_quota(messages_per_second=8)
    bob = await connect(node, acme, "bob")
    async with Client(node.url, make_token(acme.name, "ada")) as ada:
        await asyncio.gather(*(ada.send(number, teams=["eng"]) for number in range(12)))
    assert [(await bob.receive())["data"] for _ in range(12)] == [*range(12)]


async def try_socket(dial, node, tenant, user):
    """The socket, or None if the quota refuses it."""
    peer = await dial(node)
    await peer.send(op="auth", token=make_token(tenant.name, user))
    try:
        await peer.receive()
    except ConnectionClosed:
        assert (peer.socket.close_code, "quota" in peer.socket.close_reason) == (4429, True)
        return None
    return peer


async def test_sockets_are_counted_exactly_over_all_nodes(acme, node, other_node, dial):
    await acme.set_quota(sockets=5)
    tried = await asyncio.gather(*(try_socket(dial, [node, other_node][n % 2], acme, "ada") for n in range(12)))
    peers = [*filter(None, tried)]
    assert len(peers) == 5
    stream = await open_stream(node, make_token(acme.name, "bob"))
    assert await stream.close_code() == 4429
    stream.abort()
    assert (await acme.status()).users == 1

    await peers.pop().close()  # its user stays online
    await eventually(lambda: try_socket(dial, node, acme, "bob"))
    assert not await try_socket(dial, other_node, acme, "cy")

    await acme.set_quota(sockets=6)
    assert await try_socket(dial, other_node, acme, "cy")
    await acme.set_quota(sockets=1)
    assert not await try_socket(dial, node, acme, "dee")
    assert [(await peer.request(op="ping"))["op"] for peer in peers] == ["pong"] * 4


async def test_sockets_keep_their_places_through_a_broken_link(rig, firm, connect, dial):
    peers = [await connect(node, firm, "ada") for node in (rig.node, rig.other_node) * 2]
    await firm.set_quota(sockets=3)
    rig.redis.client.execute_command("CLIENT", "KILL", "TYPE", "pubsub")
    for peer in peers:
        await peer.until("gap")
        assert await peer.data(firm) == []
    assert not await try_socket(dial, rig.node, firm, "bob")
    await firm.set_quota(sockets=5)
    await eventually(lambda: try_socket(dial, rig.node, firm, "bob"))
    assert max(day.peak_sockets for day in (await firm.usage(2)).days) == 5


async def test_the_quota_is_set_and_shown_by_every_interface(acme, api, shared_redis):
    async def quota():
        status = (await api.get(f"/v1/tenants/{acme.name}/status")).json()
        return status["quota_sockets"], status["quota_messages_per_second"]

    assert await quota() == (None, None)
    assert (await api.put(f"/v1/tenants/{acme.name}/quota", json={"sockets": 7, "messages_per_second": 2.5})).is_success
    assert await quota() == (7, 2.5)
    run_gateway("set-quota", acme.name, "--sockets", "1000000000", "--redis", shared_redis.url).check_returncode()
    assert await quota() == (10**9, None)
    for bad in 0, -1, True, "5", float("nan"), 10**10:
        for name in "sockets", "messages_per_second":
            with pytest.raises(BadRequest, match=name):
                await acme.set_quota(**{"sockets": 1, name: bad})
    assert (await api.put(f"/v1/tenants/{acme.name}/quota", json={"socket": 1})).status_code == 400
    assert await quota() == (10**9, None)
