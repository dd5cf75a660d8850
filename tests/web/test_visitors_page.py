"""The page of docs/visitors.md, in a real browser."""

from playwright.async_api import expect

from loadtest.harness.relay import Relay
from tests.support.manual import blocks


async def test_a_page_with_only_an_event_source_resumes(page, node, acme):
    await acme.add("eng", ["ada"])
    with Relay(node.port) as relay:
        [example] = blocks("visitors.md", {":8000/sse?tenant=acme": f":{relay.port}/sse?tenant={acme.name}"})
        await page.goto(f"http://localhost:{node.port}/healthz")  # another origin than the stream's
        await page.evaluate(
            """(html) => new Promise((welcomed) => {
                document.body.append(new Range().createContextualFragment(html));
                source.addEventListener("message", welcomed);
            })""",
            example.text,
        )
        await acme.publish("before", teams=["public:status"])
        await expect(page.locator("li")).to_have_text(["before"])

        relay.refusing = True
        relay.cut()
        await acme.publish("hidden", teams=["eng"], all=True)
        await acme.publish("meanwhile", teams=["public:status"])
        relay.heal()
        await expect(page.locator("li")).to_have_text(["before", "meanwhile"])
        await acme.publish("after", teams=["public:status"])
        await expect(page.locator("li")).to_have_text(["before", "meanwhile", "after"])
