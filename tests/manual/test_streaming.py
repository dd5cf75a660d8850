"""The how-to on streaming a model's answer, in Chromium."""

import asyncio
import runpy
import sys
from types import SimpleNamespace

import pytest
from playwright.async_api import expect

from tests.support.browser import browser_page
from tests.support.manual import write_examples
from tests.support.peer import make_token


async def test_an_answer_survives_a_reload_and_can_be_stopped(node, acme, tmp_path, monkeypatch):
    history, written, ending = [], [], asyncio.Queue()

    async def generate(question):
        written.clear()
        while ending.empty():
            written.append(f"{question}{len(written)}😀<b>")
            yield written[-1]
            await asyncio.sleep(0.01)
        raise ending.get_nowait()

    async def save(team, id, data):
        history.append({"id": id, "data": data})

    async def visit(page):
        await page.route("**/chat", lambda route: route.fulfill(path=tmp_path / "chat.html"))
        await page.route("**/token", lambda route: route.fulfill(body=make_token(acme.name, "ada")))
        await page.route("**/history/eng", lambda route: route.fulfill(json={"messages": history}))
        await page.goto(f"http://127.0.0.1:{node.port}/chat")

    monkeypatch.setitem(sys.modules, "assistant", SimpleNamespace(generate=generate, save=save))
    write_examples("how-to/streaming.md", tmp_path, {"/sockets": ""})
    answer = runpy.run_path(tmp_path / "answers.py")["answer"]
    await acme.add("eng", ["ada"], write=True)
    async with browser_page() as page:
        await visit(page)
        failing = asyncio.create_task(answer(acme, "eng", "1", "a"))
        await expect(page.locator("li")).to_contain_text(["a9😀"])
        await page.reload()
        await visit(late := await page.context.new_page())
        for each in page, late:
            await expect(each.locator("li")).to_contain_text([f"a{len(written) + 5}😀"])
        ending.put_nowait(KeyError())  # so that what the pages show is the item's text, and not the message's
        with pytest.raises(KeyError):
            await failing
        draft = "".join(written) + " (abandoned)"
        for each in page, late:
            await expect(each.locator("li")).to_have_text([draft])

        stopped = asyncio.create_task(answer(acme, "eng", "2", "b"))
        await expect(late.locator("li").last).to_contain_text("b3😀")
        await late.get_by_role("button").click()
        await stopped
        text = history[0]["data"]["text"]
        assert "b3😀" in text and "".join(written).startswith(text)
        await late.reload()
        for each in page, late:
            await expect(each.locator("li")).to_have_text([text, draft])
            await expect(each.get_by_role("button")).to_be_hidden()
    assert [item.key for item in await acme.items("eng")] == ["1"]
