"""Sends that meet the rate limit, in both clients."""

import asyncio
import json

import pytest

from gateway import Forbidden, RateLimited, Unavailable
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
    assert sum(connection.requests.passed for connection in relay.connections) - before < 120_000  # each at most once
    assert await bob.data(acme) == ["durable", "live"]


async def test_sends_do_not_wait_for_answers_and_a_refused_one_fails_alone(start, relay, node, acme, connect):
    ada, bob = await start(), await connect(node, acme, "bob")
    relay.connections[0].replies.stall()
    teams = ["hr" if number % 10 == 3 else "eng" for number in range(40)]
    sends = asyncio.gather(*(ada.send(n, teams=[team]) for n, team in enumerate(teams)), return_exceptions=True)
    allowed = [number for number, team in enumerate(teams) if team == "eng"]
    assert [(await bob.receive())["data"] for _ in allowed] == allowed
    relay.connections[0].replies.resume()
    assert [type(result) for result in await sends] == [str if team == "eng" else Forbidden for team in teams]


async def test_a_send_is_refused_if_the_one_that_it_follows_must_be_repeated(long_window, acme, connect):
    await acme.add("eng", ["ada"], write=True)
    ada = await connect(long_window, acme, "ada")
    sends = [
        (1, None, True, "ok"),
        (2, 1, True, "rate_limited"),
        (3, 2, False, "conflict"),
        (4, 3, False, "conflict"),
        (5, 1, False, "conflict"),
        (6, None, False, "ok"),
        (7, "6", False, "rate_limited"),
        (8, 7, False, "rate_limited"),
    ]
    for id, after, durable, _ in sends:
        await ada.send(op="send", ref=id, id=id, after=after, teams=["eng"], durable=durable, data=id)
    frames = [await ada.receive() for _ in range(len(sends) + 2)]
    assert [frame.get("code", "ok") for frame in frames if "ref" in frame] == [answer for *_, answer in sends]
    assert [frame["data"] for frame in frames if "data" in frame] == [1, 6]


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
