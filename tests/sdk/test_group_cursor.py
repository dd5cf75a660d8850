"""`cursor(group=…)`: where a database that is filled from `send` events may begin to lack messages."""

import random

from loadtest.harness.gateway_process import run_gateway


async def test_it_is_just_before_the_oldest_send_that_is_not_acknowledged(
    acme, backend, node, connect, api, shared_redis
):
    await acme.add("eng", ["ada"], write=True)
    ada, chance, before = await connect(node, acme, "ada"), random.Random(1), {}
    assert await acme.cursor(group="store") == await acme.cursor()
    for number in range(12):
        await acme.publish_many([{"teams": ["ops"], "data": "from the backend"}] * chance.randint(0, 2))
        durable, cursor = number % 3 > 0, await acme.cursor()
        await ada.send(op="send", ref=1, teams=["eng"], id=number, data={"cursor": "0f"}, durable=durable)
        await ada.until("ok")
        before |= {str(number): cursor} if durable else {}

    assert await acme.cursor(group="store") == before["1"]
    assert (await api.get(f"/v1/tenants/{acme.name}/cursor?group=store")).json() == {"cursor": before["1"]}
    assert run_gateway("cursor", acme.name, "--group", "store", "--redis", shared_redis.url).stdout.split() == [
        before["1"]
    ]
    async with backend.events("store", tenants=[acme.name]) as consumer:
        events = [await anext(consumer) for _ in range(13)]
        for event in chance.sample(events, len(events)):
            await consumer.ack(event)
            before.pop(getattr(event, "message_id", None), None)
            assert await acme.cursor(group="store") == next(iter(before.values()), await acme.cursor())
    assert await acme.cursor(group="another") < await acme.cursor(group="store")


async def test_it_looks_past_any_number_of_other_events_and_loans(acme, backend, start_node, shared_redis, connect):
    node = start_node(shared_redis.url, "--max-frames", 10_000, "--max-live-sends", 10_000)
    await acme.add("eng", ["ada"], write=True)
    ada = await connect(node, acme, "ada")
    for number in range(3000):
        await ada.send(op="send", teams=["eng"], data=number, durable=False)
    cursor = await acme.cursor()
    await ada.send(op="send", ref="last", teams=["eng"], data="durable")
    while (await ada.receive()).get("ref") != "last":
        pass
    assert await acme.cursor(group="store") == cursor
    async with backend.events("store", kinds=["send"], tenants=[acme.name]) as consumer:
        *_, last = [await anext(consumer) for _ in range(3001)]
        assert await acme.cursor(group="store") == cursor
        await consumer.ack(last)
        assert await acme.cursor(group="store") == last.cursor
