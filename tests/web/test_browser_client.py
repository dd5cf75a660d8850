"""The JavaScript client in a real browser."""

import json

from loadtest.harness.relay import Relay
from tests.support.browser import firefox_tab, plain_tab
from tests.support.peer import make_token
from tests.support.waiting import settles_on


async def test_a_browser_misses_nothing_when_its_gateway_is_killed_and_restarted(page, shared_redis, acme, start_node):
    await acme.join("developers", ["ada"])
    await acme.grant("developers", ["eng"], write=True)
    first = start_node(shared_redis.url)
    await page.goto(f"http://localhost:{first.port}/healthz")
    await page.evaluate(
        """async ([url, token]) => {
            const { Client } = await import(url.replace("ws:", "http:").replace("/ws", "/client.js"));
            window.client = new Client(url, { token, maxDelay: 200, timeout: 60_000 });
            window.seen = [];
            for (const kind of ["message", "user_message", "gap"]) client.on(kind, (frame) => seen.push(frame.data));
            await client.send("before", { teams: ["eng"] });
        }""",
        [first.url, make_token(acme.name, "ada")],
    )
    first.kill()
    await page.evaluate("() => { client.send('typed meanwhile', { teams: ['eng'] }); }")
    await acme.publish_many({"teams": ["eng"], "data": number} for number in range(20))
    start_node(shared_redis.url, port=first.port)
    await page.wait_for_function("() => seen.includes('typed meanwhile')")
    assert await page.evaluate("() => seen") == ["before", *range(20), "typed meanwhile"]


async def test_browsers_that_are_dropped_together_come_back_spread_out(page, node):
    await page.goto(f"http://127.0.0.1:{node.port}/healthz")
    delays = await page.evaluate(
        """async () => {
            const { Client } = await import("/client.js");
            const [delays, options] = [[], { token: "t", transports: ["websocket"] }];
            const setTimer = setTimeout;
            window.setTimeout = (work, delay) => (delays.push(delay), setTimer(() => {}));
            const fail = (client) => new Promise((resolve) => client.on("state", resolve));
            await Promise.all(Array.from({ length: 40 }, () => fail(new Client("/nowhere", options))));
            await new Promise((resolve) => setTimer(resolve));
            return delays;
        }"""
    )
    assert len(set(delays)) == 40 and 0 <= min(delays) < 400 and 600 < max(delays) <= 1000


ENTER = """async ([token, transport]) => {
    const { Client } = await import("/client.js");
    window.client = new Client("/ws", { token, tab: location.search, transports: [transport], minDelay: 30_000 });
    window.seen = [];
    client.on("message", ({ data }) => seen.push(data));
    await client.enter("eng");
}"""


async def test_a_page_that_is_put_away_or_frozen_lets_go_and_resumes(node, acme, tmp_path):
    await acme.join("developers", ["ada"])
    await acme.grant("developers", ["eng"])
    address = f"http://127.0.0.1:{node.port}/healthz"

    async def tabs():
        return [entry.tab for entry in await acme.here("eng")]

    async def misses(data):
        await settles_on(tabs, [])
        await settles_on(lambda: acme.online("eng"), [])
        await acme.publish(data, teams=["eng"])

    async with plain_tab(tmp_path) as devtools:

        async def value(expression):
            answer = await devtools("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
            return answer.get("result", {}).get("value")

        async def visit(url):
            await devtools("Page.navigate", url=url)
            await settles_on(lambda: value("document.readyState === 'complete' && location.href"), url)

        for transport in "websocket", "sse":
            for number in range(7):  # one more than a browser's connections to a host
                await visit(f"{address}?{number}")
                await value(f"({ENTER})({json.dumps([make_token(acme.name, 'ada'), transport])})")
                await settles_on(tabs, [f"?{number}"])
            await visit(address)
            await misses("while put away")
            await value("history.back()")
            await settles_on(tabs, ["?6"])
            await settles_on(lambda: value("seen"), ["while put away"])

            await devtools("Page.setWebLifecycleState", state="frozen")
            await misses("while frozen")
            await devtools("Page.setWebLifecycleState", state="active")
            await settles_on(tabs, ["?6"])
            await settles_on(lambda: value("seen"), ["while put away", "while frozen"])


OPEN = """async (url, token, transport) => {
    const { Client } = await import("/client.js");
    window.client = new Client(url, { token, transports: [transport], minDelay: 20, maxDelay: 50 });
    window.room = client.open("eng", { load: () => ({ messages: [{ id: 1, data: "stored" }] }) });
}"""
SHOWN = "[room.view.status, ...room.view.messages.map(({ data }) => data), ...room.view.items.map(({ text }) => text)]"


async def test_the_main_path_in_firefox(node, acme, tmp_path):
    await acme.add("eng", ["ada"], write=True)
    with Relay(node.port) as relay:
        # Firefox shows JSON in a viewer, whose policy forbids scripts.
        async with firefox_tab(tmp_path, f"http://localhost:{node.port}/client.js") as evaluate:

            async def shows(*expected):
                await settles_on(lambda: evaluate(SHOWN), [*expected])

            for transport in "websocket", "sse":
                arguments = f"ws://127.0.0.1:{relay.port}/ws", make_token(acme.name, "ada"), transport
                await evaluate(f"({OPEN})(...{json.dumps(arguments)})")
                await shows("live", "stored")
                sent = await evaluate("client.send('sent', { teams: ['eng'] })")
                async with acme.stream_item("eng", "answer") as answer:
                    answer.append("Née ")
                    await shows("live", "stored", "sent", "Née ")
                    relay.refusing = True
                    relay.cut()
                    await shows("offline", "stored", "sent", "Née ")
                    answer.append("🙂")
                    await acme.retract(sent, sender="ada")
                    await acme.publish("replayed", teams=["eng"])
                    relay.heal()
                    await shows("live", "stored", "replayed", "Née 🙂")
                    await evaluate("client.cancel('eng', 'answer')")
                    await settles_on(lambda: evaluate("room.view.items[0].status"), "cancelled")
                await acme.delete_item("eng", "answer")
                await evaluate("client.close()")
                await settles_on(lambda: acme.online("eng"), [])
