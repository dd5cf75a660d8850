"""Several processes behind one pair of ports."""

import asyncio
import re
import signal

import psutil
import pytest

from gateway import Backend
from loadtest.harness.gateway_process import run_gateway
from tests.support.waiting import eventually, settles_on

WORKERS = 2
ANY_PORTS = ["--bind", "127.0.0.1:0", "--api-bind", "127.0.0.1:0"]


@pytest.fixture
async def acme(own_redis):
    async with Backend(own_redis.url) as backend:
        yield backend.tenant("acme")


@pytest.fixture
def start(own_redis, start_node, tmp_path):
    def start(*options):
        return start_node(own_redis.url, "--workers", WORKERS, *options, env={"TMPDIR": str(tmp_path)})

    return start


@pytest.fixture
def crowd(acme, connect):
    async def crowd(node, size=60):
        return await asyncio.gather(*(connect(node, acme, str(user)) for user in range(size)))

    return crowd


def workers_of(node):
    return psutil.Process(node.process.pid).children()


def held_by(worker, peers):
    ports = {connection.raddr.port for connection in worker.net_connections() if connection.raddr}
    return [peer for peer in peers if peer.socket.local_address[1] in ports]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def metric(node, name):
    async with node.api() as api:
        return float(re.search(rf"^gateway_{name} (.*)$", (await api.get("/metrics")).text, re.MULTILINE)[1])


async def test_workers_share_the_port_and_a_dead_one_is_replaced(start, crowd, acme):
    node = start("--lease-seconds", 3)
    peers = await crowd(node)
    victim, survivor = workers_of(node)
    lost, kept = held_by(victim, peers), held_by(survivor, peers)
    assert len(lost) + len(kept) == 60 and min(len(lost), len(kept)) >= 10
    await acme.publish("hello", all=True)
    for peer in peers:
        assert (await peer.receive())["data"] == "hello"
    await settles_on(lambda: metric(node, "deliveries_total"), 60)
    await settles_on(lambda: metric(node, "sockets"), 60)

    victim.kill()
    await eventually(lambda: is_gone(victim))

    async def online():
        return sorted((await acme.recipients(all=True)).online)

    await settles_on(online, sorted(peer.welcome["user"] for peer in kept))
    await settles_on(lambda: metric(node, "sockets"), len(kept))
    assert await metric(node, "deliveries_total") == 60
    again = await crowd(node)
    [successor] = set(workers_of(node)) - {survivor}
    assert held_by(successor, again)
    await acme.publish("again", all=True)
    for peer in [*kept, *again]:
        assert (await peer.receive())["data"] == "again"
    await eventually(node.is_ready)


async def test_a_hung_worker_fails_readiness_for_all_and_is_replaced(start):
    node = start("--lease-seconds", 1.5)
    hung, _ = workers_of(node)
    hung.suspend()

    async def complaint():
        async with node.api() as api:
            asked = [asyncio.create_task(api.get("/readyz")) for _ in range(12)]  # half fall to the hung one
            answer = await next(asyncio.as_completed(asked))
            for request in asked:
                request.cancel()
            return answer.status_code == 503 and answer.text

    assert re.fullmatch(r"worker \d is not ready\n", await eventually(complaint))
    await eventually(lambda: is_gone(hung))
    await eventually(node.is_ready)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
async def test_a_signal_drains_every_worker(start, crowd, acme, stop, own_redis, tmp_path):
    node = start("--drain-delay", 0.1, "--drain-spread", 0.1)
    peers, workers = await crowd(node, 30), workers_of(node)
    node.process.send_signal(stop)
    assert {await peer.close_code() for peer in peers} == {1012}
    assert await asyncio.to_thread(node.process.wait) == 0
    assert all(map(is_gone, workers))
    attachments = own_redis.client.hkeys("attachments:{acme}")
    assert attachments and all(name.endswith(b".away") for name in attachments)
    assert len((await acme.recipients(all=True)).online) == 30  # who have 10 s to come back
    assert "replaced" not in node.log and not [*tmp_path.iterdir()]


async def test_no_worker_outlives_a_killed_parent_nor_shares_its_port_before(start, own_redis, tmp_path):
    node = start()
    rival = run_gateway("serve", "--redis", own_redis.url, "--workers", 2, "--bind", f"127.0.0.1:{node.port}")
    assert rival.returncode == 1 and "Address already in use" in rival.stderr
    workers = workers_of(node)
    assert [*tmp_path.iterdir()]
    node.kill()
    await eventually(lambda: all(map(is_gone, workers)))
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    ("options", "variables", "complaint"),
    [
        (["--workers", 0], {}, "--workers must be positive"),
        (["--workers", 1000], {}, "the limit is 256"),
        (["--workers", 3], {"GATEWAY_JWT_SECRET": None}, "GATEWAY_JWT_SECRET"),
        (["--workers", 3], {"GATEWAY_REDIS_PASSWORD": "wrong"}, "refused the login"),
    ],
)
def test_a_bad_setting_fails_once(own_redis, options, variables, complaint):
    result = run_gateway("serve", "--redis", own_redis.url, *ANY_PORTS, *options, **variables)
    assert result.returncode == 1
    assert result.stderr.startswith("Error: ") and result.stderr.count("Error: ") == 1
    assert complaint in result.stderr and "Traceback" not in result.stderr
