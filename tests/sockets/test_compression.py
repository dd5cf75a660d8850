"""permessage-deflate, in both directions."""

import json
import random

import psutil
import pytest
from websockets.extensions.permessage_deflate import ClientPerMessageDeflateFactory

from tests.support.peer import make_token

ROWS = [{"id": number, "title": f"Order {number}", "state": "shipped", "é": number % 7} for number in range(150)]


@pytest.fixture(autouse=True)
async def team(acme):
    await acme.join("writers", ["ada", "bob"])
    await acme.grant("writers", ["eng"], write=True)
    await acme.join("others", ["cy"])
    await acme.grant("others", ["ops"])


@pytest.fixture
def connect_counting(acme, dial):
    """Offers compression, and counts the bytes that arrive in the peer's `received`."""

    async def connect_counting(node, user, cursor=None, **offer):
        peer = await dial(node, extensions=[ClientPerMessageDeflateFactory(**offer)])
        peer.received, receive = 0, peer.socket.protocol.receive_data

        def count(data):
            peer.received += len(data)
            receive(data)

        peer.socket.protocol.receive_data = count
        return await peer.log_in(make_token(acme.name, user), cursor)

    return connect_counting


async def test_every_encoding_gets_the_same_frames_live_and_replayed(acme, node, connect, connect_counting, stream):
    compressing = [await connect_counting(node, user) for user in ("ada", "cy")]
    small_window = await connect_counting(node, "bob", server_max_window_bits=9)
    others = [small_window, await connect(node, acme, "bob"), await stream(node, acme, "bob")]
    sent = [ROWS, "short", ROWS[::-1], random.Random(1).randbytes(600).hex(), ROWS * 30]
    for data in sent:
        await acme.publish(data, teams=["eng", "ops"])
    compressing.append(await connect_counting(node, "ada", small_window.welcome["cursor"]))
    for peer in *compressing, *others:
        assert await peer.data(acme) == sent
    assert all(peer.received < small_window.received / 3 for peer in compressing)


async def test_equal_messages_to_overlapping_teams_reach_each_encoding_once(
    acme, node, connect, connect_counting, stream
):
    pick, teams, peers = random.Random(1), ["a", "b", "c"], []
    for heard in ["a", "b", "c", "ab", "ac", "bc", "abc"]:
        await acme.join(heard, [heard])
        await acme.grant(heard, [*heard])
        opening = connect(node, acme, heard), connect_counting(node, heard), stream(node, acme, heard)
        peers += [(heard, await peer) for peer in opening]
    sent = [pick.choices([*teams, "unheard-of"], k=pick.randint(1, 4)) for _ in range(300)]
    # With no id and no cursor, a socket's frames for one team are all equal.
    await acme.publish_many({"teams": named, "data": ROWS[:30], "durable": False} for named in sent)
    for heard, peer in peers:
        firsts = [next((team for team in named if team in heard), None) for named in sent]
        assert [frame["team"] for frame in await peer.frames(acme)] == [*filter(None, firsts)]


@pytest.mark.parametrize(
    ("agent", "compresses"),
    [
        ("Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7) AppleWebKit/605.1.15 Version/15.3 Safari/605.1.15", False),
        ("Mozilla/5.0 (iPhone; CPU iPhone OS 15_0_2 like Mac OS X) AppleWebKit/605.1.15 CriOS/94.0.4606.76", False),
        ("Mozilla/5.0 (iPad; CPU OS 15_1 like Mac OS X) AppleWebKit/605.1.15 Mobile/15E148", False),
        ("Mozilla/5.0 (iPhone; CPU iPhone OS 15_4 like Mac OS X) AppleWebKit/605.1.15 Version/15.4 Safari/604.1", True),
        ("Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_3) AppleWebKit/537.36 Chrome/120.0.0.0 Safari/537.36", True),
    ],
    ids=["Safari 15.3", "Chrome on iOS 15.0", "web view on iOS 15.1", "Safari 15.4", "Chrome"],
)
async def test_a_safari_that_keeps_its_context_gets_no_compression(node, dial, agent, compresses):
    peer = await dial(node, compression="deflate", user_agent_header=agent)
    assert bool(peer.socket.protocol.extensions) == compresses


async def test_it_can_be_turned_off(shared_redis, start_node, connect_counting):
    ada = await connect_counting(start_node(shared_redis.url, "--no-compression"), "ada")
    assert ada.socket.protocol.extensions == []


async def test_a_clients_frames_are_inflated_up_to_the_limit(acme, node, connect, connect_counting):
    ada, bob = await connect_counting(node, "ada"), await connect(node, acme, "bob")
    text = json.dumps({"op": "send", "teams": ["eng"], "data": ROWS})
    await ada.socket.send(text)
    await ada.socket.send([text[:100], text[100:]])
    assert [(await bob.receive())["data"] for _ in range(2)] == [ROWS] * 2

    process = psutil.Process(node.process.pid)
    before = process.memory_info().rss
    await ada.socket.send(" " * 60_000_000)
    assert await ada.close_code() == 1009
    assert process.memory_info().rss - before < 30_000_000
    fragmenting = await connect_counting(node, "ada")
    await fragmenting.socket.send([" " * 40_000] * 2)
    assert await fragmenting.close_code() == 1009


async def test_a_burst_larger_than_the_queue_is_answered_in_order(node, connect_counting):
    ada = await connect_counting(node, "ada")
    for ref in range(200):
        await ada.socket.send(json.dumps({"op": "typing", "team": "none", "ref": ref}) + " " * 60_000)
    assert [(await ada.receive())["ref"] for _ in range(200)] == [*range(200)]
