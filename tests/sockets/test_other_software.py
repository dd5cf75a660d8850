"""Stock SSE libraries, each used as its own README shows, and a rolling update behind the how-to's nginx."""

import asyncio
import json
import sys
from contextlib import AsyncExitStack

import pytest

from gateway.redis.embedded import free_port
from tests.manual.test_how_tos import configure_nginx, is_listening
from tests.support.peer import make_token, open_stream
from tests.support.programs import running
from tests.support.waiting import eventually, require_program

PYTHON = """
import json, os
url, headers = os.environ["URL"], {"Authorization": "Bearer " + os.environ["TOKEN"]}
def show(data): print(json.dumps(json.loads(data)), flush=True)
"""
NODE = """
const url = process.env.URL, headers = { Authorization: `Bearer ${process.env.TOKEN}` };
const show = (data) => console.log(JSON.stringify(JSON.parse(data)));
"""
PYTHON_READERS = [
    """
import httpx
from httpx_sse import connect_sse
with httpx.Client(timeout=60) as client, connect_sse(client, "GET", url, headers=headers) as source:
    for event in source.iter_sse():
        show(event.data)
""",
    """
import requests, sseclient
with requests.get(url, headers=headers | {"Accept": "text/event-stream"}, stream=True) as response:
    for event in sseclient.SSEClient(response).events():
        show(event.data)
""",
    """
import requests
for line in requests.get(url, headers=headers, stream=True).iter_lines(decode_unicode=True, delimiter="\\n"):
    if line.startswith("data:"):
        show(line[5:])
""",
]
NODE_READERS = [
    """
const { EventSource } = require("eventsource");
const source = new EventSource(url, {
  fetch: (input, init) => fetch(input, { ...init, headers: { ...init.headers, ...headers } }),
});
source.onmessage = (event) => show(event.data);
source.onerror = () => source.close();
""",
    """
Object.assign(globalThis, { window: globalThis, document: new EventTarget() }); // it is written for browsers
const { fetchEventSource, EventStreamContentType } = require("@microsoft/fetch-event-source");
fetchEventSource(url, {
  headers,
  async onopen(response) {
    if (!response.ok || response.headers.get("content-type") !== EventStreamContentType) throw new Error("Refused");
  },
  onmessage: (event) => show(event.data),
  onerror(error) { throw error; },
});
""",
]


async def test_stock_libraries_get_every_frame_at_once(shared_redis, acme, start_node, node_project):
    node, token = start_node(shared_redis.url, "--heartbeat", 1), make_token(acme.name, "ada")
    variables = {"URL": f"http://127.0.0.1:{node.port}/sse", "TOKEN": token, "no_proxy": "127.0.0.1"}
    commands = [[sys.executable, "-c", PYTHON + reader] for reader in PYTHON_READERS]
    commands += [[require_program("node"), "--input-type=commonjs", "-e", NODE + reader] for reader in NODE_READERS]
    async with AsyncExitStack() as stack:
        readers = [await stack.enter_async_context(running(*each, cwd=node_project, **variables)) for each in commands]
        for reader in readers:
            assert (await reader.frame())["op"] == "welcome"
        later = await open_stream(node, token)
        stack.callback(later.abort)
        await later.socket.reader.readuntil(b"\n:\n")  # by now the others have had a heartbeat too
        for data in "short", "é\u2028\x85😀\n\ndata: x", "long" * 10_000:
            await acme.publish(data, all=True, durable=False)
            assert [(await reader.frame())["data"] for reader in readers] == [data] * len(readers)
        await acme.disconnect("ada")
        for reader in readers:
            assert (await reader.frame())["code"] == 4403
            assert await reader.end() == (0, "")


CROWD = """
import { createInterface } from "node:readline";
import { Client } from "bitmap-gateway";
import WebSocket from "ws";

const tabs = JSON.parse(process.env.TOKENS).map((token, number) => {
  const client = new Client(process.env.URL, { token, WebSocket, transports: [number % 2 ? "sse" : "websocket"] });
  const tab = { open: false, received: 0, troubles: [], away: [] };
  let left;
  client.on("message", ({ data }) => data === tab.received++ || tab.troubles.push(`${data} out of turn`));
  client.on("gap", ({ reason }) => tab.troubles.push(reason));
  client.on("state", ({ state, error }) => {
    tab.open = state === "open";
    if (error && !error.message.includes("1012")) tab.troubles.push(error.message);
    if (tab.open && left) tab.away.push((Date.now() - left) / 1000);
    left = tab.open ? undefined : (left ?? (error && Date.now()));
  });
  return tab;
});
for await (const question of createInterface({ input: process.stdin })) {
  const count = Number(question);
  while (!tabs.every((tab) => tab.open && tab.received >= count)) await new Promise((go) => setTimeout(go, 50));
  console.log(JSON.stringify(tabs));
}
"""


@pytest.mark.slow
async def test_two_nodes_are_replaced_in_turn_behind_nginx(
    shared_redis, acme, node, start_node, connect, node_project, tmp_path
):
    users = [f"u{number}" for number in range(200)]
    await acme.join("staff", [*users, "watcher"])
    await acme.grant("staff", ["eng"])
    options = shared_redis.url, "--drain-delay", 0.1, "--drain-spread", 1.5
    nodes, port, published = [start_node(*options) for _ in range(2)], free_port(), []

    async def keep_publishing():
        while not done.is_set():
            await acme.publish(len(published), teams=["eng"])
            published.append(len(published))
            await asyncio.sleep(0.1)

    variables = {
        "URL": f"wss://127.0.0.1:{port}/sockets/ws",
        "TOKENS": json.dumps([make_token(acme.name, user) for user in users]),
        "NODE_EXTRA_CA_CERTS": str(tmp_path / "fullchain.pem"),
    }
    async with running(*configure_nginx(tmp_path, port, nodes)):
        await eventually(lambda: is_listening(port))
        async with running("node", "--input-type=module", "-e", CROWD, cwd=node_project, **variables) as crowd:
            await crowd.ask(0)
            watcher = await connect(node, acme, "watcher")
            assert len((await watcher.request(op="watch", team="eng"))["online"]) == 201
            done = asyncio.Event()
            publishing = asyncio.create_task(keep_publishing())
            for old in nodes:
                old.process.terminate()
                assert await asyncio.to_thread(old.process.wait) == 0
                await asyncio.to_thread(start_node, *options, port=old.port)
            done.set()
            await publishing
            tabs = await crowd.ask(len(published))
            assert [frame for frame in await watcher.frames(acme) if frame["op"] == "presence"] == []
    for tab in tabs:
        # With no troubles each first attempt got in, so a tab was away only for its own random delay.
        assert (tab["received"], tab["troubles"]) == (len(published), [])
        assert tab["away"] and max(tab["away"]) < 5
