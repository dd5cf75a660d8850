"""The Java client of the how-to for server-sent events, under its example program."""

import json
import subprocess
import time
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from gateway.store.events import missed
from loadtest.harness.gateway_process import ROOT
from loadtest.harness.relay import Relay
from tests.support.manual import write_examples
from tests.support.peer import make_token
from tests.support.programs import running
from tests.support.waiting import eventually, require_program

JARS = [Path(f"/usr/share/java/{name}.jar") for name in ("okhttp", "okio", "json-android")]
QUICK_START = "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"


@pytest.fixture
async def phone(acme, node, tmp_path):
    """Has the `tokens` that the backend hands out first, a `network` that leads to `node`, and `start`."""
    java, javac = require_program("java"), require_program("javac")
    if not all(jar.exists() for jar in JARS):
        require_program("libokhttp-java and libandroid-json-org-java")
    await acme.join("writers", ["ada", "bob"])
    await acme.grant("writers", ["eng"], write=True)

    class Phone:
        def __init__(self):
            self.tokens = iter(())

        async def give_token(self, _):
            token = next(self.tokens, make_token(acme.name, "ada"))
            return web.Response(status=token) if isinstance(token, int) else web.Response(text=token)

        @asynccontextmanager
        async def start(self):
            async with running(java, *QUICK_START, "-cp", libraries, "Chat", cwd=tmp_path) as self.program:
                yield

        async def until(self, start):
            while not (line := await self.program.line()).startswith(start):
                assert not line.startswith(("Ended", "Not sent")), line
            return line

        async def frame(self):
            return json.loads(await self.until("{"))

        def type(self, *lines):
            self.program.process.stdin.write("".join(f"{line}\n" for line in lines).encode())

    phone, libraries = Phone(), ":".join(map(str, [*JARS, "."]))
    with Relay(node.port) as phone.network:
        async with RawTestServer(phone.give_token) as backend:
            write_examples("how-to/sse.md", tmp_path, {":8000": f":{phone.network.port}", ":5000": f":{backend.port}"})
            options = [*(f"-J{option}" for option in QUICK_START), "--release", "8", "-cp", libraries, "-d", "."]
            sources = "Chat.java", ROOT / "docs/how-to/GatewayClient.java"
            subprocess.run([javac, *options, *sources], cwd=tmp_path, check=True)
            yield phone


async def test_the_java_client_renews_confirms_sends_and_acts_on_each_close_code(
    phone, acme, node, shared_redis, start_node, connect, monkeypatch
):
    limits = ["--max-sends", 3, "--rate-window", 0.2, "--max-sockets-per-user", 1]
    strict = start_node(shared_redis.url, *limits, "--max-unsent-bytes", 100_000, "--close-timeout", 60)
    bob, other_device = await connect(node, acme, "bob"), await connect(strict, acme, "ada")
    phone.network.target_port = strict.port
    phone.tokens = iter(["no token"])
    async with phone.start():
        await phone.until("Offline: 4401")
        await phone.until("Offline: 4429")
        await other_device.close()
        assert (await phone.frame())["op"] == "welcome"

        monkeypatch.setattr(missed, "CONFIRM_SECONDS", 3600)
        await acme.publish("confirm this", users=["ada"], notify_offline=True)
        assert (await phone.frame())["data"] == "confirm this"
        await eventually(lambda: not shared_redis.client.keys(f"missed-*{acme.name}*"))

        # Its listener blocks while nobody reads the program's output.
        # One message at a time, because a node that fell behind would replay them at the reader's pace.
        published, numbers = [], []

        async def is_closed_after_another():
            for _ in range(10):
                published.append(len(published))
                await acme.publish([published[-1], "x" * 50_000], users=["ada"])
            return strict.metric('gateway_closes_total{code="4408"}')

        await eventually(is_closed_after_another)
        while len(numbers) < len(published):
            numbers += (await phone.frame()).get("data", [])[:1]
        assert numbers == published

        lines = [f"line {number}" for number in range(12)]
        phone.type(*lines)
        heard = [(await bob.receive())["data"]["text"] for _ in range(4)]
        phone.network.cut()
        heard += [(await bob.receive())["data"]["text"] for _ in range(8)]
        assert heard == lines and await bob.data(acme) == []
        while (await phone.frame()).get("data") != {"text": lines[-1]}:
            pass

        phone.network.target_port = node.port
        strict.process.terminate()
        await phone.until("Offline: 1012")
        assert (await phone.frame())["op"] == "welcome"
        await acme.grant("writers", ["eng"])
        phone.type("refused")
        assert "may not write" in await phone.until("Not sent")

        await acme.disconnect("ada")
        await phone.until("Ended: 4403")
        phone.program.process.stdin.close()
        assert (await phone.program.end())[0] == 0

    def tokens():
        # Within the leeway of 10 s, so that the stream would end 6 s from now. The first renewal fails.
        yield make_token(acme.name, "bob", iat=time.time() - 5, exp=time.time() - 4)
        expired_at = time.time() + 6
        yield 503
        while time.time() < expired_at:
            yield make_token(acme.name, "bob", iat=time.time(), exp=time.time() + 1)
        yield make_token(acme.name, "ada")

    phone.tokens = tokens()
    async with phone.start():
        assert (await phone.frame())["op"] == "welcome"
        assert "Ended: The new token is for another user" in await phone.program.line()
