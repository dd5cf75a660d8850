"""The Chromium on PATH, driven by Playwright."""

from contextlib import asynccontextmanager

from playwright.async_api import async_playwright, expect

from tests.support.waiting import PATIENCE, require_program

expect.set_options(timeout=PATIENCE * 1000)


@asynccontextmanager
async def browser_page(*flags, **options):
    """Leaving it fails the test if a script has thrown, or if the page has broken its own security policy."""
    program, faults = require_program("chromium"), []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=["--no-proxy-server", *flags])
        page = await browser.new_page(**options)
        page.set_default_timeout(PATIENCE * 1000)
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        try:
            yield page
        finally:
            await browser.close()
    assert not faults
