"""The demo's chat page, in a real browser."""

import asyncio
from itertools import count

import httpx
import pytest
from playwright.async_api import expect

from gateway import Backend
from gateway.cli.demo.answers import TEXT
from loadtest.harness.gateway_process import run_gateway
from tests.support.browser import MARKUP, hung, overflows_a_phone, press_tab_until
from tests.support.chat import Window
from tests.support.waiting import eventually, settles_on

WELCOME, NIGHTLY = "Welcome! All staff can read this team.", "The nightly build passed."
SMALL_TARGETS = """() => [...document.querySelectorAll("button, label, select, a")]
    .filter((target) => target.checkVisibility() && target.getBoundingClientRect().height < 32)
    .map((target) => target.textContent)"""


@pytest.fixture
async def windows(demo, page):
    await page.goto(demo.link("Chat"))
    windows = [Window(page, user) for user in ("ada", "ben", "cy")]
    for window in windows:
        await expect(window.present).to_have_text(["ada", "ben", "cy"])
        await window.shows(WELCOME)
    return windows


async def test_the_first_screen_chatting_and_deleting(demo, page, windows):
    ada, ben, cy = windows
    await expect(page.locator(".state")).to_have_text(["online by WebSocket"] * 2 + ["online by SSE"])
    teams = ["#general#eng#sales#leads", "#general#eng", "#general#sales"]
    await expect(page.get_by_role("radiogroup")).to_have_text(teams)
    await expect(page.locator(".hints, #backend, #problem")).to_have_text([""] * 5)
    await expect(page.locator(".unread")).to_have_count(0)

    await ada.field.fill("Hel")
    await expect(ben.root).to_contain_text("ada is typing…")
    await ada.say("eng", MARKUP)
    demo.paste("PUBLISH")
    await expect(page.locator(".unread")).to_have_text(["#eng"])
    await ben.say("eng", "awww. so cute")
    await ben.shows(NIGHTLY, MARKUP, "Hello from Redis", "awww. so cute")
    await expect(page.locator("main :is(img, b)")).to_have_count(0)
    await ben.press("Delete", "so cute")
    await ada.shows(NIGHTLY, MARKUP, "Hello from Redis")
    await page.reload()
    await ben.shows(NIGHTLY, MARKUP)
    await cy.shows(WELCOME)

    async with Backend(demo.redis) as backend:
        await backend.tenant("acme").publish({"text": "Two\nlines"}, teams=["general"])
        await backend.tenant("acme").publish({"text": "For all"}, all=True)
    await expect(cy.note).to_have_text("From the backend: For all")
    assert await cy.line("Two").locator("p").inner_text() == "Two\nlines"
    assert not await overflows_a_phone(page)
    assert await page.evaluate(SMALL_TARGETS) == []
    with pytest.raises(Exception, match="TrustedHTML"):
        await page.evaluate("() => { document.body.innerHTML = '<b>'; }")


async def test_a_reload_in_mid_answer_and_a_late_joiner_end_with_exactly_the_text(demo, page, windows):
    ada, ben, cy = windows

    async def texts():
        return await page.locator("li[aria-busy] p").all_text_contents()

    await ada.open("eng")
    await ben.open("eng")
    await ada.root.get_by_role("button", name="Ask").click()
    await ben.line("canned text, not a model").get_by_role("button", name="Cancel").dispatch_event("click")
    await expect(ada.line("canned text, not a model")).to_contain_text("cancelled")
    async with Backend(demo.redis) as backend:  # the item goes once the answer is stored
        await settles_on(lambda: backend.tenant("acme").items("eng"), [])
    cancelled = await ada.line("canned text, not a model").locator("p").text_content()
    assert TEXT.startswith(cancelled) and cancelled != TEXT

    # The backend's answer would not wait for a slow browser, so this one goes at the test's pace.
    words = (f"{number} 🙂 " for number in count())
    async with Backend(demo.redis) as backend, backend.tenant("acme").stream_item("eng", "paced") as answer:

        async def write_during(work):
            working = asyncio.ensure_future(work)
            while not working.done():
                answer.append(next(words))
                await asyncio.wait([working], timeout=0.02)
            await working

        await write_during(expect(page.locator("li[aria-busy]")).to_have_count(2))
        await write_during(page.reload())
        await write_during(cy.group("developers").check())
        await write_during(cy.open("eng"))
        await write_during(expect(page.locator("li[aria-busy]")).to_have_count(3))
        await settles_on(texts, [answer.text] * 3)
    for window in windows:
        await window.shows(NIGHTLY, cancelled, answer.text)


async def test_delivery_follows_the_switches(demo, page, windows):
    ada, ben, cy = windows
    await ben.open("eng")
    await ben.group("developers").uncheck()
    await expect(ben.obstacle).to_have_text("You have no access to #eng.")
    await page.get_by_label("sellers in eng").select_option("read")
    await expect(cy.note).to_have_text("Gained access to #eng.")
    await ada.say("eng", "After the change")
    await cy.open("eng")
    await cy.shows(NIGHTLY, "After the change")
    await expect(cy.obstacle).to_have_text("You can read but not write #eng.")
    await ben.shows()

    for window in windows:
        await window.open("general")
    await cy.online.uncheck()
    await expect(ada.present).to_have_text(["ada", "ben"])
    await cy.group("sellers").uncheck()
    async with page.expect_response("**/flags/muted-general"):
        await ben.mute.check()
    await ben.online.uncheck()
    await page.get_by_role("button", name="Publish").dblclick()
    await ada.sees("The release is out.")
    async with Backend(demo.redis) as backend:
        await backend.tenant("acme").publish({"text": "Only in the log"}, teams=["general"])
    await cy.type_and_send("Written offline")
    await cy.online.check()
    await cy.sees("Only in the log")
    await ada.sees("Written offline")
    await expect(cy.note).to_have_text("Lost access to #eng. Lost access to #sales.")
    await ada.say("general", "The end")
    for window in ada, cy:
        await window.shows(WELCOME, "The release is out.", "Only in the log", "Written offline", "The end")

    # Both a replay and another tab's history judge Mute as it was then.
    async with page.expect_response("**/flags/muted-general"):
        await ben.mute.uncheck()
    await ben.online.check()
    await ben.shows(WELCOME, "Only in the log", "Written offline", "The end")
    other = await page.context.new_page()
    await other.goto(page.url)
    await expect(other.locator(".state")).to_have_text(["online by WebSocket"] * 2 + ["online by SSE"])
    await Window(other, "ben").mute.check()
    run_gateway("acl", "leave", "acme", "managers", "ada", "--redis", demo.redis)
    await expect(ben.mute).to_be_checked()
    async with Backend(demo.redis) as backend:
        await backend.tenant("acme").disconnect("cy")
    for tab in page, other:
        await expect(Window(tab, "ben").lines.last).to_have_text("The end")
        await expect(Window(tab, "ben").line("The release is out.")).to_have_count(0)
        await expect(Window(tab, "ada").group("managers")).not_to_be_checked()
        await expect(Window(tab, "cy").obstacle).to_have_text("Disconnected by the backend.")

    async with other.expect_popup() as opened:
        await other.get_by_role("link", name="Public page").click()
    public = await opened.value
    await expect(public.get_by_role("status")).to_have_text("live")
    await expect(public.get_by_role("main")).to_have_text("backendAll systems are working.")
    await other.locator("#announce").get_by_label("Team").select_option("public page")
    await other.get_by_role("button", name="Publish").click()
    await expect(public.locator("li p")).to_have_text(["All systems are working.", "The release is out."])
    assert not await overflows_a_phone(public)


async def test_direct_messages_pointers_and_approval(demo, page, windows):
    ada, ben, cy = windows
    board = await cy.timeline.bounding_box()
    await cy.timeline.hover(position={"x": board["width"] - 6, "y": board["height"] - 6})
    await expect(ada.root.locator(".pointers span")).to_have_text(["cy"])
    await expect(ada.root.locator(".pointers span")).to_be_in_viewport(ratio=1)
    await ben.open("eng")
    await expect(ada.root.locator(".pointers span")).to_have_count(0)
    await expect(ada.root.locator(".presence .here")).to_have_text(["ada", "cy"])

    await press_tab_until(page, ada.root.get_by_label("Message cy directly"))
    await page.keyboard.press("Enter")
    await expect(cy.note).to_have_text("Gained access to @ada.")
    await expect(ada.timeline).to_have_attribute("data-status", "live")
    for text in "   ", "Oh darn", "See https://example.test":
        await page.keyboard.type(text)
        await page.keyboard.press("Enter")
    await expect(ada.line("example.test")).to_contain_text("The backend allows no links.")
    await ada.press("Edit", "example.test")
    await expect(ada.field).to_have_value("See https://example.test")
    await ada.type_and_send("x" * 2001)
    await expect(ada.obstacle).to_have_text("The message is too long: shorten it to 2000 characters, from 2001.")
    await cy.say("@ada", "Hello")
    for window in ada, cy:
        await window.shows("Oh ****", "Hello")

    async with Backend(demo.redis) as backend:
        for team in "dm:ben:ben", "dm:ada:cy":  # neither is between ben and another user
            await backend.tenant("acme").add(team, ["ben"])
            await expect(ben.note).to_have_text(f"Gained access to #{team}.")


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
        await acme.publish_many([{"teams": ["eng"], "data": "large " * 10_000}] * 50)
        await acme.publish({"text": "While reading"}, teams=["general"])
        await cy.sees("While reading")
        await expect(cy.line("Welcome!")).to_be_in_viewport()

    await page.reload()
    await expect(ada.field).to_have_value("Salaries")


async def test_messages_and_changes_during_an_outage_are_neither_lost_nor_repeated(demo, page):
    await page.clock.install()
    held = []
    await page.route("**/v1/demo", lambda route: held.append(route))
    await page.goto(demo.link("Chat"))
    await expect(page.get_by_role("main")).to_have_text("Loading…", use_inner_text=True)
    await page.route("**/v1/demo", lambda route: route.abort())
    await eventually(lambda: held)
    await held[0].abort()
    await expect(page.locator("#backend")).to_contain_text("The server does not answer.")
    await page.unroute("**/v1/demo")
    ada, ben = Window(page, "ada"), Window(page, "ben")
    await ada.say("general", "Before")

    await page.route("**/acl", lambda route: route.abort())
    await ben.group("managers").click()
    await expect(page.get_by_role("alert")).to_contain_text("The change was not confirmed, and may still take effect.")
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
            await ada.press("Retry", text)
    await ada.say("general", "After")
    for window in ada, ben:
        await window.shows(WELCOME, "Before", *texts, "After")

    [redis] = demo.children
    with hung(redis):
        await ada.type_and_send("Redis hangs")
        await page.clock.run_for(5000)
        await expect(page.locator("#backend")).to_contain_text("The last answer is")
        await expect(ada.line("Redis hangs")).to_contain_text("sending…")
    await ada.say("general", "Redis is back")
    await ben.shows(WELCOME, "Before", *texts, "After", "Redis hangs", "Redis is back")

    redis.kill()
    await ada.type_and_send("Redis is gone")
    await page.clock.fast_forward(31_000)
    await expect(ada.line("Redis is gone")).to_contain_text("The gateway did not confirm it.")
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
