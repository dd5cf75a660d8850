"""The browsers on PATH: Chromium, mostly driven by Playwright, and Firefox."""

import asyncio
import json
import signal
from contextlib import asynccontextmanager, contextmanager

from playwright.async_api import async_playwright, expect
from websockets.asyncio.client import connect

from tests.support.programs import running
from tests.support.waiting import PATIENCE, require_program

MARKUP = '<img src=x onerror="document.title=1"><b>/&amp;?#'

expect.set_options(timeout=PATIENCE * 1000)


@asynccontextmanager
async def browser_page(*flags, **options):
    """Leaving it fails the test if a script has thrown, or if the page has broken its own security policy."""
    program, faults = require_program("chromium"), []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=["--no-proxy-server", *flags])
        context = await browser.new_context(**options)
        context.set_default_timeout(PATIENCE * 1000)
        context.on("weberror", lambda fault: faults.append(fault.error))
        context.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        try:
            yield await context.new_page()
        finally:
            await browser.close()
    assert not faults


@asynccontextmanager
async def plain_tab(profile):
    """A function that calls a tab's DevTools. Playwright turns off the back/forward cache, and lets no page freeze."""
    flags = "--headless", "--no-sandbox", "--no-proxy-server", "--disable-background-networking"
    command = require_program("chromium"), *flags, "--remote-debugging-port=0", f"--user-data-dir={profile}"
    async with running("sh", "-c", 'exec "$@" 2>&1', "sh", *command) as chromium:
        while not (line := await chromium.line()).startswith("DevTools listening on "):
            pass
        async with connect(line.split()[-1], proxy=None) as socket:
            session = {}

            async def call(method, **parameters):
                await socket.send(json.dumps({"id": 1, "method": method, "params": parameters, **session}))
                while "id" not in (answer := json.loads(await socket.recv())):
                    pass
                return answer.get("result", answer)

            target = await call("Target.createTarget", url="about:blank")
            session |= await call("Target.attachToTarget", **target, flatten=True)
            yield call


@asynccontextmanager
async def firefox_tab(profile, url):
    """A function that evaluates JavaScript at `url`, over WebDriver BiDi. Playwright drives only its own Firefox."""
    command = require_program("firefox-esr"), "--headless", "--remote-debugging-port=0", "--profile", profile
    async with running("sh", "-c", 'exec "$@" 2>&1', "sh", *command, HOME=str(profile)) as firefox:
        while not (line := await firefox.line()).startswith("WebDriver BiDi listening on "):
            pass
        async with connect(f"{line.split()[-1]}/session", proxy=None) as socket:

            async def call(method, **parameters):
                await socket.send(json.dumps({"id": 1, "method": method, "params": parameters}))
                async with asyncio.timeout(2 * PATIENCE):
                    answer = json.loads(await socket.recv())
                assert answer["type"] == "success" and "exceptionDetails" not in answer["result"], answer
                return answer["result"]

            async def evaluate(expression):
                as_json = f"(async () => JSON.stringify((await ({expression})) ?? null))()"
                answer = await call("script.evaluate", expression=as_json, target=tab, awaitPromise=True)
                return json.loads(answer["result"]["value"])

            await call("session.new", capabilities={})
            tab = {"context": (await call("browsingContext.create", type="tab"))["context"]}
            await call("browsingContext.navigate", **tab, url=url, wait="complete")
            yield evaluate


async def overflows_a_phone(page):
    await page.set_viewport_size({"width": 360, "height": 700})
    return await page.evaluate("() => document.documentElement.scrollWidth > innerWidth")


async def press_tab_until(page, locator):
    """Reaches a control by the keyboard alone."""
    for _ in range(300):
        if await locator.evaluate("(control) => control === document.activeElement"):
            return
        await page.keyboard.press("Tab")
    raise AssertionError(f"The Tab key does not reach {locator}.")


@contextmanager
def hung(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)
