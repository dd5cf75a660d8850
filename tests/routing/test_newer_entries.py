"""Messages as a newer version might have stored them."""

import msgspec
import pytest

from gateway.protocol.cursors import Cursor


@pytest.fixture
def log_entry(acme, stored):
    """Logs and publishes one message as the script would, but with any body, and perhaps in another shape."""

    async def log_entry(body, reshape=lambda event: event):
        epoch, seq, tag = Cursor.parse(await acme.cursor())
        event = msgspec.msgpack.encode(reshape(["logged", epoch, seq + 1, tag, tag, False, "", [body]]))
        seconds, _ = stored.client.execute_command("TIME")
        stored.client.xadd(stored.key("log"), {"newer": "field", "event": event}, id=f"{seq + 1}-{seconds}000")
        head = stored.client.hget(stored.key("tenant"), "head")  # it begins with the seq, which is one byte here
        stored.client.hset(stored.key("tenant"), "head", msgspec.msgpack.encode(seq + 1) + head[1:])
        stored.client.execute_command("SPUBLISH", stored.key("private"), event)

    return log_entry


async def story(peer, tenant):
    return [frame.get("data", frame.get("reason")) for frame in await peer.frames(tenant)]


async def test_unknown_fields_are_passed_over_and_an_unreadable_message_is_a_gap(acme, node, connect, log_entry):
    await acme.apply([{"op": "add", "team": "eng", "users": ["ada"]}, {"op": "add", "team": "ops", "users": ["cy"]}])
    cursor = await acme.cursor()
    live = [await connect(node, acme, user) for user in ("ada", "cy")]
    await log_entry('{"teams":["eng","ops"],"priority":1,"data":"lenient"}', lambda event: [*event, "more"])
    await log_entry('{"teams":["eng"],"only":["mood:happy"],"data":"unreadable"}')
    await acme.publish("next", all=True)
    for ada, cy in live, [await connect(node, acme, user, cursor) for user in ("ada", "cy")]:
        assert await story(ada, acme) == ["lenient", "expired", "next"]
        assert await story(cy, acme) == ["lenient", "next"]


async def test_an_unreadable_entry_is_a_gap_and_closes_no_socket(acme, node, connect, log_entry):
    cursor = await acme.cursor()
    await acme.publish("before", all=True)
    await log_entry("", lambda event: ["compressed", *event[1:]])
    other = await connect(node, acme, "cy")
    assert await story(await connect(node, acme, "ada", cursor), acme) == ["before", "expired"]
    await acme.publish("next", all=True)
    assert await story(other, acme) == ["next"]
