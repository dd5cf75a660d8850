"""The browser client behind a proxy that lets no WebSocket through."""

import subprocess
from contextlib import contextmanager

import pytest

from gateway.redis.embedded import free_port
from loadtest.harness.relay import Relay
from tests.support.peer import make_token
from tests.support.waiting import eventually, require_program

OPEN_CLIENT = """async ([url, token, options]) => {
    const { Client } = await import("/client.js");
    window.client = new Client(url, { token, minDelay: 20, ...options });
    window.seen = [];
    for (const kind of ["message", "user_message", "gap"]) client.on(kind, (frame) => seen.push(frame.data));
    await client.ready();
    return client.transport;
}"""


@pytest.fixture(autouse=True)
async def members(acme):
    await acme.join("developers", ["ada", "bob"])
    await acme.grant("developers", ["eng"], write=True)


@contextmanager
def nginx(folder, *ports):
    """Takes the ports in turn, with nginx's defaults: they drop `Upgrade`, speak HTTP/1.0 and buffer answers."""
    port, servers = free_port(), "".join(f"server 127.0.0.1:{port} max_fails=0;" for port in ports)
    paths = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; {paths}"
        f"upstream nodes {{ {servers} }}"
        f"server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass http://nodes; }} }} }}"
    )
    process = subprocess.Popen([require_program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"])
    try:
        yield port
    finally:
        process.terminate()
        process.wait()


async def test_it_chats_and_resumes_over_two_nodes(page, node, other_node, acme, connect, tmp_path):
    bob = await connect(other_node, acme, "bob")
    with Relay(node.port) as first, Relay(other_node.port) as second, nginx(tmp_path, first.port, second.port) as port:
        await eventually((tmp_path / "nginx.pid").exists)
        await page.goto(f"http://127.0.0.1:{port}/healthz")
        assert await page.evaluate(OPEN_CLIENT, ["/ws", make_token(acme.name, "ada"), {}]) == "sse"
        assert sorted(await page.evaluate("() => client.watch('eng')")) == ["ada", "bob"]
        assert len(await page.evaluate("() => client.enter('eng', { line: 1 })")) == 1
        await page.evaluate(
            "() => Promise.all(['one', 'two\\n\\nlines'].map((t) => client.send(t, { teams: ['eng'] })))"
        )
        await page.wait_for_function("() => seen.length === 2")
        for failing, working in (first, second), (second, first):
            working.heal()
            failing.refusing = True
            failing.cut()
            await acme.publish("meanwhile", teams=["eng"])
            await page.evaluate("() => client.send('after', { teams: ['eng'] })")
        await page.wait_for_function("() => seen.length >= 6")
        expected = ["one", "two\n\nlines", *["meanwhile", "after"] * 2]
        assert await page.evaluate("() => seen") == await bob.data(acme) == expected
        assert await page.evaluate("() => client.transport") == "sse"


async def test_it_goes_back_to_a_websocket_once_one_gets_through(page, node, acme, tmp_path):
    with nginx(tmp_path, node.port) as port, Relay(port) as network:
        await eventually((tmp_path / "nginx.pid").exists)
        await page.goto(f"http://localhost:{node.port}/healthz")  # another origin than the gateway's
        arguments = [f"ws://127.0.0.1:{network.port}/ws", make_token(acme.name, "ada"), {"maxDelay": 20}]
        assert await page.evaluate(OPEN_CLIENT, arguments) == "sse"
        network.target_port = node.port  # for new connections only: the stream stays open
        for number in range(20):
            await acme.publish(number, teams=["eng"])
        await page.wait_for_function("() => client.transport === 'websocket' && seen.length >= 20")
        assert await page.evaluate("() => seen") == [*range(20)]


async def test_a_stream_that_would_take_the_browsers_last_connection_says_so(page, node, acme):
    await page.goto(f"http://127.0.0.1:{node.port}/healthz")
    arguments = ["/ws", make_token(acme.name, "ada"), {"transports": ["sse"], "minDelay": 30_000}]
    for _ in range(5):
        await page.evaluate(OPEN_CLIENT, arguments)
    sixth = """async ([url, token, options]) => {
        const sixth = new client.constructor(url, { token, ...options });
        const { state, error } = await new Promise((resolve) => sixth.on("state", resolve));
        await client.send("through", { teams: ["eng"] });
        return [state, error?.message];
    }"""
    state, cause = await page.evaluate(sixth, arguments)
    assert state == "connecting" and "six connections" in cause
