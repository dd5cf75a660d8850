"""`gateway webhooks` against handlers that check each call with the reference library."""

import asyncio
import json
import random
import signal
import sys
import time
from contextlib import AsyncExitStack
from email.utils import formatdate

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from standardwebhooks import Webhook

from gateway import Backend, Raw, Unavailable
from gateway.protocol.backend_events import Sent
from gateway.redis.embedded import free_port
from gateway.sdk.events import Batches
from gateway.webhooks.bodies import encode_body
from gateway.webhooks.endpoint import Endpoint
from gateway.webhooks.sender import Webhooks
from loadtest.harness.gateway_process import COMMAND, run_gateway
from tests.support.events import notify
from tests.support.manual import blocks, write_examples
from tests.support.programs import running
from tests.support.waiting import eventually

SECRET = "whsec_" + "abcd" * 11


class Handler:
    """`answer` is given each verified batch, and returns a response or None for 200."""

    def __init__(self):
        self.secret, self.calls, self.taken, self.answer = SECRET, [], [], None

    async def __call__(self, request):
        batch = Webhook(self.secret).verify(body := await request.read(), dict(request.headers))
        self.calls.append((request.path, request.headers["webhook-id"], body))
        if self.answer and (response := await self.answer(batch)) is not None:
            return response
        self.taken += batch["events"]
        return web.Response()

    def data(self, tenant):
        return [event["data"] for event in self.taken if event["tenant"] == tenant.name]


def signed_endpoint(url, **options):
    endpoint = Endpoint(url, **options)
    endpoint.use_secrets({"GATEWAY_WEBHOOK_SECRET": SECRET})
    return endpoint


@pytest.fixture
async def handler():
    async with RawTestServer(handler := Handler()) as server:
        handler.url = str(server.make_url("/events"))
        yield handler


@pytest.fixture
async def post_events(backend, handler):
    """Runs the command's work in this process, which starts much sooner."""

    async def start(*tenants, timeout=30):
        endpoint = await stack.enter_async_context(signed_endpoint(handler.url, timeout=timeout))
        batches = Batches(backend.store, "webhooks", None, [tenant.name for tenant in tenants], 60)
        task = asyncio.create_task(Webhooks(batches, endpoint, 4).run())
        stack.push_async_callback(lambda: task)
        await stack.enter_async_context(batches)
        return endpoint

    async with AsyncExitStack() as stack:
        yield start


async def test_the_manuals_handler_gets_a_push(shared_redis, acme, tmp_path):
    replacements = {"5000": free_port()}
    write_examples("events.md", tmp_path, replacements)
    [export, command] = next(b.text for b in blocks("events.md", replacements) if b.language == "sh").splitlines()
    command = f"{command} --tenants {acme.name} --redis '{shared_redis.url}'".replace("gateway", " ".join(COMMAND), 1)
    await acme.publish({"text": "hi"}, users=["ada"], notify_offline=True)
    async with running("sh", "-c", f"{export}\n{sys.executable} -u {tmp_path}/handler.py &\n{command}") as programs:
        assert await programs.line() == f"push to {acme.name} ['ada'] {{'text': 'hi'}}"


async def test_every_kind_has_its_fields(handler, post_events, acme, node, connect):
    await acme.join("g", ["ada"])
    await acme.grant("g", ["eng"], write=True)
    await acme.set_event_retention(count=1)
    await notify(acme, "dropped", "kept")
    ada = await connect(node, acme, "ada")
    await ada.socket.send('{"op":"send","teams":["eng"],"id":"m","data":{"n": 1.10}}')
    cursor = (await ada.until("user_message"))["cursor"]
    await post_events(acme)
    await eventually(lambda: len(handler.taken) == 4)
    assert all(event.pop("time") == int(event.pop("id").split("-")[0]) / 1000 for event in handler.taken)
    assert {event.pop("tenant") for event in handler.taken} == {acme.name}
    assert handler.taken[1].pop("cursor") < cursor
    assert handler.taken == [
        {"kind": "trimmed", "count": 1},
        {"kind": "missed", "users": ["away"], "message_id": None, "data": "kept"},
        {"kind": "online", "users": ["ada"]},
        {"kind": "send", "user": "ada", "teams": ["eng"], "message_id": "m", "cursor": cursor, "data": {"n": 1.1}},
    ]
    assert b'"data":{"n": 1.10}' in handler.calls[0][2]


async def test_a_refused_batch_is_repeated_unchanged_and_holds_up_only_its_tenant(handler, post_events, backend, acme):
    other, refusals = backend.tenant(f"{acme.name}-other"), [web.Response(status=307, headers={"location": "/else"})]

    async def answer(batch):
        if batch["tenant"] == acme.name and not handler.data(other):
            return refusals.pop() if refusals else web.Response(status=500)
        return None

    handler.answer = answer
    await notify(acme, 0, 1)
    await post_events(acme, other)
    await eventually(lambda: handler.calls)
    await notify(acme, 2)
    await eventually(lambda: len(handler.calls) >= 2)
    await notify(other, "through")
    await eventually(lambda: len(handler.data(acme)) == 3)
    assert handler.data(acme) == [0, 1, 2]
    [first, *repeats, _] = [call for call in handler.calls if b"through" not in call[2]]
    assert set(repeats) == {first}


async def test_a_batch_is_repeated_without_what_was_withdrawn_meanwhile(handler, post_events, acme):
    async def refuse_once(_):
        handler.answer = None
        await acme.retract("retracted")
        await acme.erase_user("ada")
        return web.Response(status=500)

    handler.answer = refuse_once
    messages = [{"id": "retracted"}, {"id": "kept"}, {"id": "erased", "author": "ada"}]
    await acme.publish_many({"users": ["away"], "notify_offline": True, "data": m["id"], **m} for m in messages)
    await post_events(acme)
    await eventually(lambda: handler.taken)
    [(_, first_id, refused), (_, second_id, _)] = handler.calls
    assert b"retracted" in refused and b"erased" in refused and first_id != second_id
    assert [(event["kind"], event["data"]) for event in handler.taken] == [("missed", "kept")]


async def test_two_workers_keep_the_order_in_batches_that_frameworks_accept(handler, post_events, acme):
    handler.answer = lambda _: asyncio.sleep(0.01 * (len(handler.calls) % 2))
    values = [f"{number:0{5000 if number % 7 == 0 and number < 400 else 1}}" for number in range(700)]
    for _ in range(2):
        await post_events(acme)
    await notify(acme, *values)
    await eventually(lambda: len(handler.taken) >= 700)
    assert handler.data(acme) == values
    assert max(len(body) for *_, body in handler.calls) < 100_000


async def test_data_that_a_parser_may_refuse_comes_as_text(handler, post_events, acme):
    odd = ["1e999", "9" * 5000, "[" * 100 + "]" * 100, "0." + "1" * 1000, '{"\\u0000":1}']
    odd += ['[{"\\u005f_proto__":1}]', '{"constructor":{"prototype":1}}']
    await notify(acme, *(Raw(text.encode()) for text in odd))
    await post_events(acme)
    await eventually(lambda: len(handler.taken) == len(odd))
    assert [(event["data"], event["raw"]) for event in handler.taken] == [(None, text) for text in odd]


async def test_no_client_makes_a_body_that_is_too_large(handler, post_events, acme, node, connect):
    await acme.add("eng", ["ada"], write=True)
    ada = await connect(node, acme, "ada")
    grows = ['[1e999,"%s"]' % ('\\"' * count) for count in (7500, 7501, 7502, 7503, 31_000)]
    for data in *grows, '"last"':
        await ada.socket.send(f'{{"op":"send","teams":["eng"],"data":{data}}}')
        await ada.until("user_message")
    await post_events(acme)
    await eventually(lambda: handler.taken and handler.taken[-1].get("data") == "last")
    sends = [(event["data"], event.get("raw"), event.get("truncated")) for event in handler.taken[1:]]
    assert sends == [*((None, raw, None) for raw in grows[:4]), (None, None, True), ("last", None, None)]
    assert max(len(body) for *_, body in handler.calls) <= 96 * 1024


async def test_events_that_name_many_long_ids_fit_a_body(handler, post_events, acme):
    users = sorted(f"{number}".ljust(256, '"') for number in range(1100))
    await acme.add("eng", users)
    await acme.publish(Raw(b'[1e999,"%b"]' % (b"\\\\" * 8000)), teams=["eng"], notify_offline=True)
    await post_events(acme)
    await eventually(lambda: sorted(user for event in handler.taken for user in event["users"]) == users)
    assert all(event["raw"] for event in handler.taken)
    assert max(len(body) for *_, body in handler.calls) <= 96 * 1024


def test_a_body_holds_all_that_fits_and_only_what_cannot_fit_is_truncated():
    chance = random.Random(1)

    def sent(raw):
        return Sent("ada", ["eng"], tenant="acme", id="1-1", message_id=None, cursor=None, raw=raw)

    overhead = len(encode_body("acme", [sent(b'""')])[0])
    for _ in range(100):
        sizes = [chance.choice([0, 500, 30_000, 96 * 1024 - overhead + chance.randint(-1, 1)]) for _ in range(9)]
        events = [sent(b'"%b"' % (b"x" * size)) for size in sizes]
        body, count = encode_body("acme", events)
        kept = [event.get("truncated") or len(event["data"]) for event in json.loads(body)["events"]]
        assert len(body) <= 96 * 1024 and kept == [size + overhead > 96 * 1024 or size for size in sizes[:count]]
        if count < len(events):
            following = len(encode_body("acme", [events[count]])[0]) - len(encode_body("acme", [])[0])
            assert len(body) + 1 + following > 96 * 1024


async def test_a_quiet_tenant_is_served_while_hundreds_hang(handler, own_redis):
    released = asyncio.Event()

    async def answer(batch):
        if batch["tenant"] != "quiet":
            await released.wait()

    handler.answer = answer
    command = [*COMMAND, "webhooks", "--url", handler.url, "--redis", own_redis.url, "--timeout", "3600"]
    async with Backend(own_redis.url) as backend, running(*command, GATEWAY_WEBHOOK_SECRET=SECRET):
        try:
            for number in range(480):
                await notify(backend.tenant(number), "hangs")
            await eventually(lambda: len(handler.calls) == 480)
            await notify(backend.tenant("quiet"), "through")
            await eventually(lambda: handler.taken)
            assert [event["data"] for event in handler.taken] == ["through"]
        finally:
            released.set()


async def test_tenants_that_have_hung_share_a_quarter_of_the_calls(handler, post_events, backend, acme):
    handler.answer = lambda _: asyncio.sleep(0.5)
    tenants = [backend.tenant(f"{acme.name}-{number}") for number in range(8)]
    endpoint, posted, repeats, peaks = await post_events(*tenants, timeout=0.1), set(), set(), []

    async def post(body, id, post=endpoint.post):
        if id in posted:
            repeats.add(id)
            peaks.append(len(repeats))
        posted.add(id)
        try:
            return await post(body, id)
        finally:
            repeats.discard(id)

    endpoint.post = post
    for tenant in tenants:
        await notify(tenant, "hangs")
    await eventually(lambda: len(peaks) >= 4)
    assert max(peaks) == 1


async def test_retry_after_is_seconds_or_a_date(handler):
    later = time.time() + 1000
    dates = formatdate(later, usegmt=True), time.asctime(time.gmtime(later))
    cases = {"7": 7, "soon": 0, "-1": 0, formatdate(0, usegmt=True): 0} | dict.fromkeys(
        dates, pytest.approx(950, abs=50)
    )
    async with signed_endpoint(handler.url, timeout=30) as endpoint:
        for header, seconds in cases.items():
            handler.answer = lambda _, text=header: asyncio.sleep(0, web.Response(headers={"Retry-After": text}))
            assert (await endpoint.post(b'{"events":[]}')).retry_after == seconds


async def test_signals_renew_the_secret_and_let_a_call_end(handler, shared_redis, backend, acme, tmp_path):
    (file := tmp_path / "secret").write_text(SECRET + "\n")
    (previous := tmp_path / "previous").touch()
    command = [*COMMAND, "webhooks", "--url", handler.url, "--redis", shared_redis.url, "--tenants", acme.name]
    files = {"GATEWAY_WEBHOOK_SECRET_FILE": str(file), "GATEWAY_WEBHOOK_SECRET_PREVIOUS_FILE": str(previous)}
    async with running(*command, **files) as worker:
        await notify(acme, "first")
        await eventually(lambda: handler.taken)
        previous.write_text(SECRET)
        file.write_text("whsec_" + "wxyz" * 11)
        worker.process.send_signal(signal.SIGHUP)
        while b"Reloaded the secrets" not in await worker.process.stderr.readline():
            assert worker.process.returncode is None
        await notify(acme, "to the old secret")
        await eventually(lambda: len(handler.taken) == 2)
        handler.secret = file.read_text()

        async def stop_it(_):
            worker.process.send_signal(signal.SIGTERM)
            await asyncio.sleep(0.1)

        handler.answer = stop_it
        await notify(acme, "second")
        assert await worker.end() == (0, "")
    await notify(acme, "third")
    async with Batches(backend.store, "webhooks", None, [acme.name], 60) as heir:
        assert [event.data for event in (await heir.next_batch()).events] == ["third"]
    assert handler.data(acme) == ["first", "to the old secret", "second"]


@pytest.mark.parametrize(
    ("url", "secret", "cause"),
    [("localhost:5000", SECRET, "http://"), ("http://localhost", "not base64, though it is long enough", "openssl")],
)
def test_a_bad_setting_stops_the_start(url, secret, cause):
    ended = run_gateway("webhooks", "--url", url, GATEWAY_WEBHOOK_SECRET=secret)
    assert ended.returncode == 1 and cause in ended.stderr and secret not in ended.stderr


@pytest.mark.parametrize("fault", ["silence", "flood"])
async def test_an_answer_is_bounded_in_time_and_size(handler, fault):
    handler.answer = lambda _: (
        asyncio.sleep(1) if fault == "silence" else asyncio.sleep(0, web.Response(text="x" * 101))
    )
    async with signed_endpoint(handler.url, timeout=0.1 if fault == "silence" else 30, max_answer_bytes=100) as backend:
        with pytest.raises(Unavailable, match=r"0\.1 s" if fault == "silence" else "100 bytes"):
            await backend.post(json.dumps({"events": []}).encode())
