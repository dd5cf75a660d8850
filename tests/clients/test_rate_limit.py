"""Sends that meet the rate limit, in both clients."""

import asyncio
import json

import pytest

from gateway import RateLimited, Unavailable
from loadtest.harness.gateway_process import Gateway
from loadtest.harness.relay import Relay
from tests.clients.conftest import on_every_transport
from tests.support.peer import make_token
from tests.support.programs import running


@pytest.fixture(scope="module")
def short_window(shared_redis):
    with Gateway(shared_redis.url, "--max-sends", 10, "--rate-window", 0.1) as node:
        yield node


@pytest.fixture(scope="module")
def long_window(shared_redis):
    with Gateway(shared_redis.url, "--max-sends", 1, "--max-live-sends", 1, "--rate-window", 600) as node:
        yield node


@on_every_transport
async def test_sends_wait_out_the_limit_and_none_overtakes_another(start, relay, short_window, node, acme, connect):
    relay.target_port = short_window.port
    ada, bob = await start(), await connect(node, acme, "bob")
    sends = [asyncio.create_task(ada.send(number, teams=["eng"], durable=number % 7 > 0)) for number in range(50)]
    for send in sends[11::12]:  # the next is the first that the limit may refuse
        await send
        relay.cut()
    await asyncio.gather(*sends)
    assert await bob.data(acme) == [*range(50)]


@on_every_transport
async def test_a_limit_that_outlasts_the_timeout_is_named_and_not_hammered(
    start, relay, long_window, node, acme, connect
):
    relay.target_port = long_window.port
    ada, bob = await start(), await connect(node, acme, "bob")
    await ada.send("durable", teams=["eng"])
    await ada.send("live", teams=["eng"], durable=False)
    with pytest.raises(RateLimited):
        await ada.send("live again", teams=["eng"], durable=False)

    hasty = await start(timeout=1.5)
    before = sum(connection.requests.passed for connection in relay.connections)
    sends = [hasty.send("x" * 20_000, teams=["eng"]) for _ in range(5)]
    for error in await asyncio.gather(*sends, return_exceptions=True):
        assert isinstance(error, RateLimited) and 500 < error.retry_after < 600 and error.id
    assert sum(connection.requests.passed for connection in relay.connections) - before < 40_000
    assert await bob.data(acme) == ["durable", "live"]


async def test_a_send_whose_answer_was_lost_is_not_called_refused(start, relay, long_window, node, acme, connect):
    relay.target_port = long_window.port
    ada, bob = await start(), await connect(node, acme, "bob")
    relay.connections[0].replies.stall()
    sending = asyncio.create_task(ada.send("published", teams=["eng"], durable=False))
    assert (await bob.receive())["data"] == "published"
    relay.cut()
    with pytest.raises(Unavailable, match="limit"):
        await sending


EDITORS = """
    import { Client } from "bitmap-gateway";
    import WebSocket from "ws";
    import * as Y from "yjs";

    const [url, tokens] = JSON.parse(process.argv[1]);
    const editors = await Promise.all(["websocket", "sse"].map(async (transport, place) => {
      const client = new Client(url, { token: tokens[place], transports: [transport], WebSocket, minDelay: 20 });
      const [doc, sends] = [new Y.Doc(), []];
      doc.on("update", (update, origin) => {
        if (origin !== client) sends.push(client.send(Buffer.from(update).toString("base64"), { teams: ["eng"] }));
      });
      const done = new Promise((resolve) => {
        let finished = 0;
        client.on("user_message", ({ data }) => {
          if (data !== "done") Y.applyUpdate(doc, Buffer.from(data, "base64"), client);
          else if (++finished === 2) resolve();
        });
      });
      await client.ready();
      return { client, text: doc.getText(), sends, done };
    }));
    for (let key = 0; key < 150; key++) {
      editors.forEach(({ text }, place) => text.insert((key * 7) % (text.length + 1), "ab"[place]));
      await new Promise((resolve) => setTimeout(resolve, 2));
    }
    for (const key of [30, 60, 90]) await editors[0].sends[key].then(() => console.log("cut"));
    for (const { client, sends } of editors) sends.push(client.send("done", { teams: ["eng"] }));
    await Promise.all(editors.flatMap(({ sends, done }) => [...sends, done]));
    console.log(JSON.stringify(editors.map(({ text }) => text.toString())));
    for (const { client } of editors) client.close();
"""


async def test_two_yjs_documents_converge_through_the_limit_and_cut_links(node_project, short_window, acme):
    await acme.join("developers", ["ada", "bob"])
    await acme.grant("developers", ["eng"], write=True)
    with Relay(short_window.port) as relay:
        given = [f"ws://127.0.0.1:{relay.port}/ws", [make_token(acme.name, user) for user in ("ada", "bob")]]
        command = "node", "--input-type=module", "-e", EDITORS, json.dumps(given)
        async with running(*command, cwd=node_project) as editors:
            while (line := await editors.line()) == "cut":
                relay.cut()
    one, other = json.loads(line)
    assert one == other and sorted(one) == ["a"] * 150 + ["b"] * 150
