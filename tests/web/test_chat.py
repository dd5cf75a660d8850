"""The demo's chat page, in a real browser."""

import httpx
import pytest
from playwright.async_api import expect

from gateway import Backend
from loadtest.harness.gateway_process import run_gateway
from tests.support.browser import MARKUP, hung, overflows_a_phone, press_tab_until
from tests.support.chat import Window


@pytest.fixture
async def windows(demo, page):
    await page.goto(demo.link("Chat"))
    windows = [Window(page, user) for user in ("ada", "ben", "cy")]
    for window in windows:
        await expect(window.present).to_have_text(["ada", "ben", "cy"])
    return windows


async def test_users_chat_and_markup_stays_text(demo, page, windows):
    ada, ben, cy = windows
    await ada.open("eng")
    await ada.field.fill("Hel")
    await expect(ben.root).to_contain_text("ada is typing in #eng")
    await ada.say("eng", MARKUP)
    await ben.sees(MARKUP)
    demo.paste("PUBLISH")
    await ben.sees("Hello from Redis")
    await ben.say("general", "Lunch?")
    await cy.sees("Lunch?")
    assert await cy.texts() == ["Welcome! All staff can read this team.", "A new trial has started.", "Lunch?"]
    await expect(page.locator("main :is(img, b)")).to_have_count(0)
    assert not await overflows_a_phone(page)
    with pytest.raises(Exception, match="TrustedHTML"):
        await page.evaluate("() => { document.body.innerHTML = '<b>'; }")


async def test_delivery_follows_the_switches(demo, page, windows):
    ada, ben, cy = windows
    await ben.group("developers").uncheck()
    await ben.sees("Lost access to #eng")
    await page.get_by_label("sellers in eng").select_option("read")
    await cy.sees("Gained access to #eng")
    await ada.say("eng", "After the change")
    await cy.sees("After the change")
    await cy.open("eng")
    await expect(cy.obstacle).to_have_text("You can read but not write #eng.")

    await cy.online.uncheck()
    await expect(ada.present).to_have_text(["ada"])
    async with page.expect_response("**/flags/muted-general"):
        await ben.mute.check()
    await page.get_by_role("button", name="Publish").dblclick()
    await ada.sees("The release is out.")
    await cy.online.check()
    await cy.sees("The release is out.")
    await ada.say("general", "The end")
    await ben.sees("The end")
    assert await ben.texts() == ["Welcome! All staff can read this team.", "The nightly build passed.", "The end"]

    await expect(ada.line("The release is out.")).to_have_count(1)

    # Another tab, and a change from the command line, show without a reload.
    other = await page.context.new_page()
    await other.goto(page.url)
    await expect(Window(other, "ben").mute).to_be_checked()
    await Window(other, "ben").mute.uncheck()
    await other.get_by_label("sellers in eng").select_option("write")
    run_gateway("acl", "leave", "acme", "managers", "ada", "--redis", demo.redis)
    await expect(ben.mute).not_to_be_checked()
    await expect(page.get_by_label("sellers in eng")).to_have_value("write")
    await expect(cy.obstacle).to_be_empty()
    async with Backend(demo.redis) as backend:
        await backend.tenant("acme").disconnect("cy")
    for tab in page, other:
        await expect(Window(tab, "ada").group("managers")).not_to_be_checked()
        await Window(tab, "cy").sees("Disconnected by the backend")


async def test_direct_messages_pointers_approval_and_transports(demo, page, windows):
    ada, ben, cy = windows
    await expect(page.locator(".state")).to_have_text(["online by WebSocket"] * 2 + ["online by SSE"])
    await cy.timeline.hover()
    await expect(ada.root.locator(".pointers span")).to_have_text(["cy"])
    await ben.open("eng")
    await expect(ada.root.locator(".pointers span")).to_have_count(0)
    await expect(ada.root.locator(".presence .here")).to_have_text(["ada", "cy"])

    await press_tab_until(page, ada.root.get_by_label("Message cy directly"))
    await page.keyboard.press("Enter")
    await cy.sees("Gained access to @ada")
    await expect(ada.obstacle).to_be_empty()
    for text in "   ", "Oh darn", "See https://example.test":
        await page.keyboard.type(text)
        await page.keyboard.press("Enter")
    await expect(ada.line("example.test")).to_contain_text("The backend allows no links.")
    await cy.say("@ada", "Hello")
    await ada.sees("Hello")
    assert (await ada.texts())[-2:] == ["See https://example.test", "Hello"]  # a failed message hides no newer one
    await ada.line("example.test").get_by_role("button", name="Discard").click()
    assert (await ada.texts())[3:] == (await cy.texts())[2:] == ["Oh ****", "Hello"]
    await cy.say("general", "The end")
    await ben.sees("The end")
    assert (await ben.texts())[2:] == ["The end"]

    async with Backend(demo.redis) as backend:
        for team in "dm:ben:ben", "dm:ada:cy":  # neither is between ben and another user
            await backend.tenant("acme").add(team, ["ben"])
            await ben.sees(f"Gained access to #{team}")


async def test_a_draft_the_focus_and_a_readers_place_stay_where_they_are(demo, page, windows):
    ada, _, cy = windows
    async with Backend(demo.redis) as backend:
        acme = backend.tenant("acme")
        await ada.open("leads")
        await ada.field.fill("Salaries")
        await acme.leave("managers", ["ada"])
        await expect(ada.obstacle).to_have_text("You have no access to #leads.")
        await expect(ada.field).to_be_focused()
        await page.keyboard.press("Enter")
        await ada.open("general")
        await expect(ada.field).to_be_empty()
        await acme.join("managers", ["ada"])
        await ada.open("leads")
        await expect(ada.field).to_have_value("Salaries")

        await acme.publish_many({"teams": ["general"], "data": {"text": f"Line {number}"}} for number in range(30))
        await expect(cy.line("Line 29")).to_be_in_viewport()
        await cy.timeline.press("Home")
        await expect(cy.line("Welcome!")).to_be_in_viewport(ratio=1)
        await acme.set_retention(messages=1)
        await acme.publish({"text": "After the trim"}, teams=["general"])
        await cy.sees("After the trim")
        await expect(cy.line("Welcome!")).to_be_in_viewport()

    shown = await cy.texts()
    await page.reload()
    await expect(cy.present).to_have_text(["ada", "ben", "cy"])
    assert await cy.texts() == shown and "Salaries" not in shown
    await expect(ada.field).to_have_value("Salaries")


async def test_messages_and_changes_during_an_outage_are_neither_lost_nor_repeated(demo, page):
    await page.clock.install()
    await page.route("**/v1/demo", lambda route: route.abort())
    await page.goto(demo.link("Chat"))
    await expect(page.locator("#backend")).to_contain_text("The server does not answer.")
    await page.unroute("**/v1/demo")
    ada, ben = Window(page, "ada"), Window(page, "ben")
    await ada.say("general", "Before")

    await page.route("**/acl", lambda route: route.abort())
    await ben.group("managers").click()
    await expect(page.get_by_role("alert")).to_contain_text("The change was not saved.")
    await expect(ben.group("managers")).not_to_be_checked()

    texts = ["First", "Second", "Third"]
    with hung(demo.process):
        for text in texts:
            await ada.type_and_send(text)
        await expect(ada.timeline.locator(".pending p")).to_have_text(texts)
        await page.clock.fast_forward(31_000)
        await expect(ada.timeline.locator(".failed p")).to_have_text(texts)
        await expect(page.locator("#backend")).to_contain_text("The last answer is")
        for text in texts:  # the first is on its way already
            await ada.line(text).get_by_role("button", name="Retry").click()
    await ada.say("general", "After")
    await ben.sees("After")
    assert (await ada.texts())[-5:] == (await ben.texts())[-5:] == ["Before", *texts, "After"]

    [redis] = demo.children
    with hung(redis):
        await ada.type_and_send("Redis hangs")
        await page.clock.run_for(5000)
        await expect(page.locator("#backend")).to_contain_text("The last answer is")
        await expect(ada.line("Redis hangs")).to_contain_text("· pending")
    await ada.say("general", "Redis is back")
    await ben.sees("Redis is back")
    assert (await ben.texts())[-3:] == ["After", "Redis hangs", "Redis is back"]

    redis.kill()
    await ada.type_and_send("Redis is gone")
    await page.clock.fast_forward(31_000)
    await expect(ada.line("Redis is gone")).to_contain_text("· failed")
    demo.process.terminate()
    await expect(page.locator(".state")).to_have_text(["connecting…"] * 3)
    await expect(ada.present).to_have_count(0)


async def test_another_site_cannot_use_the_demo(demo, page, node):
    chat = demo.link("Chat")
    await page.goto(f"http://localhost:{node.port}/healthz")
    attempt = """(url) => Promise.all([{}, {headers: {"X-Demo": "1"}}].map(
        (options) => fetch(url, {method: "POST", ...options}).then(() => "read", () => "blocked")))"""
    assert await page.evaluate(attempt, f"{chat}v1/demo/tokens/ada") == ["blocked", "blocked"]
    async with httpx.AsyncClient(base_url=chat, trust_env=False) as http:
        for path in "/v1/demo/tokens/ada", "/v1/tenants/acme/acl":
            assert (await http.post(path, content='{"changes":[]}')).status_code == 403
        assert (await http.post("/%761/demo/tokens/ada")).status_code == 404
        assert (await http.get("/v1/demo", headers={"X-Demo": "1", "Host": "rebound.test"})).status_code == 400
        assert (await http.post("/approve", content='{"data":1}')).status_code == 401
        assert (await http.get("/v1/demo", headers={"X-Demo": "1"})).status_code == 200
