"""Runs the demo in Chromium and saves pictures of its pages.

Usage, after `scripts/setup dev`: .venv/bin/python scripts/screenshots.py FOLDER
docs/images holds chat.png and console.png from it.
"""

import asyncio
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from playwright.async_api import expect

from gateway import Backend, Client
from loadtest.harness.gateway_process import Gateway
from tests.support.browser import browser_page
from tests.support.chat import Window
from tests.support.demo import Demo
from tests.support.peer import make_token


async def save(page, folder, name):
    for suffix, width, scheme in ("", 1280, "light"), ("-narrow", 380, "light"), ("-dark", 1000, "dark"):
        await page.set_viewport_size({"width": width, "height": 900})
        await page.emulate_media(color_scheme=scheme)
        await page.screenshot(path=Path(folder, f"{name}{suffix}.png"), full_page=True)


async def main(folder):
    async with Demo() as demo, browser_page(viewport={"width": 1280, "height": 900}) as chat, browser_page() as console:
        await console.goto(demo.link("Console"))
        await chat.goto(demo.link("Chat"))
        ada, ben, cy = (Window(chat, user) for user in ("ada", "ben", "cy"))
        await cy.say("general", "Lunch at noon?")
        await ben.say("general", "Count me in.")
        await ben.say("eng", "The fix is ready for review.")
        await ben.group("developers").uncheck()
        await ben.open("general")
        await ada.say("eng", "Thanks, merging it now.")
        await ben.type_and_send("The menu: https://example.com")
        await expect(ben.timeline).to_contain_text("no links")
        await cy.root.get_by_label("Message ben directly").click()
        await cy.say("@ben", "Can you join the call at two?")
        await cy.open("general")
        await ada.root.get_by_role("button", name="Ask").click()
        await expect(ada.timeline).to_contain_text("word by word.")
        await ben.field.fill("Where")
        await cy.timeline.hover(position={"x": 290, "y": 60})
        await expect(ben.root.locator(".pointers")).to_have_text("cy")
        await expect(cy.root).to_contain_text("ben is typing")
        await save(chat, folder, "chat")
        async with chat.expect_popup() as opened:
            await chat.get_by_role("link", name="Public page").click()
        public = await opened.value
        await expect(public.get_by_role("status")).to_have_text("live")
        await save(public, folder, "public")

        await console.get_by_role("button", name="generated-history").click()
        await expect(console.locator("#busiest")).to_contain_text("support")
        await console.get_by_label("Find a user").fill("generated-421")
        await console.locator("#user-list").get_by_role("button", name="generated-421", exact=True).click()
        await console.locator("#team-rows").get_by_role("button", name="support").click()
        await console.get_by_label("Only to the chosen team").check()
        await console.get_by_role("row").filter(has_text="team support").first.get_by_role("button").click()
        # The demo gives out tokens only for acme, so this user's tab is on a second node.
        with Gateway(demo.redis) as node:
            token = make_token("generated-history", "generated-421")
            async with Backend(demo.redis) as backend, Client(node.url, token, tab="laptop"):
                for count in range(60):
                    await backend.tenant("acme").publish_many([{"teams": ["general"], "data": count}] * (1 + count % 7))
                    await asyncio.sleep(0.5)
                await save(console, folder, "console")


asyncio.run(main(*sys.argv[1:]))
