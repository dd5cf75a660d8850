"""The README and the page of concepts, as a new user meets them."""

import re
import runpy

from playwright.async_api import expect

from gateway.redis.embedded import free_port
from loadtest.harness.gateway_process import ROOT
from tests.manual.test_examples import shell_options
from tests.manual.test_how_tos import is_listening
from tests.support.browser import browser_page
from tests.support.manual import blocks, write_examples
from tests.support.programs import running
from tests.support.waiting import eventually, require_program

README = "../README.md"


async def test_the_readmes_app_shows_what_is_sent_and_published(own_redis, tmp_path):
    require_program("openssl")
    socket_port, app_port = free_port(), free_port()
    write_examples(README, tmp_path, {"redis://localhost:6379": own_redis.url, "8000": socket_port, "8080": app_port})
    _, start, publish = [block.text for block in blocks(README) if block.language == "sh"]
    options = {
        **shell_options(tmp_path, own_redis),
        "GATEWAY_BIND": f"127.0.0.1:{socket_port}",
        "GATEWAY_API_BIND": f"127.0.0.1:{free_port()}",
    }
    async with running("bash", "-c", start + "wait", **options), browser_page() as page:
        await eventually(lambda: is_listening(socket_port) and is_listening(app_port))
        await page.goto(f"http://127.0.0.1:{app_port}")
        await expect(page.locator("pre")).to_have_text("live")
        await page.get_by_role("button").click()
        await expect(page.locator("pre")).to_have_text("live ada: Hello")
        async with running("bash", "-ec", publish, **options) as publisher:
            assert await publisher.end() == (0, "")
        await expect(page.locator("pre")).to_have_text("live ada: Hello backend: The build passed")


def test_the_readmes_promises_are_word_for_word_those_of_the_guarantees():
    def promises(file, heading):
        section = (ROOT / file).read_text().partition(f"## {heading}\n\n")[2].partition("\n## ")[0]
        items = re.findall(r"^- \*\*(.+?)\*\* (.+(?:\n  .+)*)", section, re.M)
        return {name: " ".join(text.split()) for name, text in items}

    claimed, promised = promises("README.md", "What it promises"), promises("docs/guarantees.md", "The promises")
    assert claimed and claimed.items() <= promised.items()


def test_the_model_of_an_app_gives_the_access_that_its_comments_say(own_redis, tmp_path):
    write_examples("concepts.md", tmp_path, {"redis://localhost": own_redis.url})
    acme = runpy.run_path(tmp_path / "model.py")["acme"]
    users = {name: acme.user(name) for name in ("ada", "bob", "cy", "guest")}
    assert {name: {team: team in user.writable for team in user.teams} for name, user in users.items()} == {
        "ada": {"chat:general": True, "chat:planning": True, "dm:ada:bob": True, "doc:7": True},
        "bob": {"chat:general": True, "dm:ada:bob": True},
        "cy": {"chat:general": True, "doc:7": False},
        "guest": {"chat:general": False},
    }
