"""`gateway listen`."""

import signal

import pytest

from gateway import Raw
from gateway.redis.embedded import free_port
from loadtest.harness.gateway_process import COMMAND, run_gateway
from tests.support.peer import make_token
from tests.support.programs import running


def listen(node, tenant, *options):
    return running(*COMMAND, "listen", node.url, *options, GATEWAY_TOKEN=make_token(tenant.name, "ada"), LC_ALL="C")


async def test_each_frame_is_one_line_as_it_came(node, acme):
    async with listen(node, acme) as listener:
        assert (await listener.frame())["op"] == "welcome"
        await acme.publish(Raw('{"n": 1.10,\n "big":123456789012345678901, "t":"é\\n"}'), all=True, durable=False)
        assert await listener.line() == '{"op":"message","data":{"n": 1.10,  "big":123456789012345678901, "t":"é\\n"}}'
        listener.process.send_signal(signal.SIGINT)
        assert await listener.end() == (130, "")


async def test_it_resumes_from_a_cursor_watches_and_ends_when_kicked(node, acme, connect):
    await acme.join("developers", ["ada", "bob"])
    await acme.grant("developers", ["eng"])
    cursor = await acme.cursor()
    await acme.publish("missed", teams=["eng"])
    async with listen(node, acme, "--cursor", cursor, "--watch", "eng") as listener:
        await listener.frame()
        assert (await listener.frame())["data"] == "missed"
        await connect(node, acme, "bob")
        assert (await listener.frame())["online"] == ["bob"]
        await acme.disconnect("ada")
        status, errors = await listener.end()
        assert status == 1
        assert errors.splitlines()[-1].startswith("Error: The gateway closed the socket with 4403")


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("{url}", "4401: Bad token"),
        ("{url}/elsewhere", "HTTP 404"),
        ("ws://127.0.0.1:{closed}/ws", "Cannot connect to"),
        ("127.0.0.1:{closed}", "should look like ws://"),
        ("ws://127.0.0.1:port/ws", "Cannot connect to"),
    ],
)
def test_a_mistake_is_named(node, url, cause):
    result = run_gateway("listen", url.format(url=node.url, closed=free_port()), "--token", "not-a-token")
    assert result.returncode == 1
    assert result.stderr.startswith("Error: ") and cause in result.stderr
    assert "not-a-token" not in result.stderr


async def test_it_narrows_what_it_hears_and_enters_as_a_tab(node, acme):
    await acme.join("developers", ["ada", "bob"])
    await acme.grant("developers", ["eng", "ops", "doc:1"])
    async with listen(node, acme, "--team", "eng", "--prefix", "doc:", "--tab", "t1", "--enter", "eng") as listener:
        assert (await listener.frame())["teams"] == ["doc:1", "eng"]
        assert b"'tab': 't1'" in await listener.process.stderr.readline()
        await acme.publish("unheard", teams=["ops"])
        await acme.publish("for this tab", users=["ada"], tab="t1")
        while "data" not in (frame := await listener.frame()):
            pass
        assert frame["data"] == "for this tab"
