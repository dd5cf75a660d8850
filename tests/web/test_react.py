"""The how-to for React, bundled with the packed client: rendered on the server, and then run in a real browser."""

import shutil
import subprocess

from playwright.async_api import expect

from tests.support.browser import browser_page
from tests.support.manual import write_examples
from tests.support.peer import make_token

APP = """
import { StrictMode } from "react";
import { hydrateRoot } from "react-dom/client";
import { renderToString } from "react-dom/server.browser";
import { Chat } from "./Chat.jsx";

const app = (user, teams) => <StrictMode><Chat user={user} teams={teams} /></StrictMode>;
if (globalThis.document) {
  const root = hydrateRoot(document.body, app("ada", ["eng", "eng"]));
  window.show = (user, teams) => root.render(app(user, teams));
} else {
  console.log(renderToString(app("ada", ["eng", "eng"])));
  process.exit();
}
"""


async def test_components_share_a_client_in_strict_mode(node_project, node, acme, tmp_path):
    shutil.copy(node_project / "package.json", tmp_path)
    (tmp_path / "node_modules").symlink_to(node_project / "node_modules")
    write_examples("how-to/react.md", tmp_path, {"/sockets/ws": "/ws"})
    (tmp_path / "app.jsx").write_text(APP)
    bundle = ["node_modules/.bin/esbuild", "app.jsx", "--bundle", "--jsx=automatic", "--outfile=app.js"]
    subprocess.run(bundle, cwd=tmp_path, check=True)
    html = subprocess.check_output(["node", "app.js"], cwd=tmp_path, text=True).strip()
    assert html.count("<output>loading</output>") == 2
    await acme.join("developers", ["ada"])
    await acme.set_teams("developers", ["eng", "news"], write=["eng"])
    cursor, user, sockets, loads = await acme.cursor(), "ada", [], []
    await acme.publish_many({"teams": [team], "data": {"text": f"Replayed {team}"}} for team in ("eng", "news"))

    async def history(route):
        loads.append(team := route.request.url.rpartition("/")[2])
        await route.fulfill(json={"messages": [{"id": 1, "data": {"text": f"Stored {team}"}}], "cursor": cursor})

    async with browser_page() as page:
        page.on("websocket", lambda socket: sockets.append(socket))
        await page.route("**/token", lambda route: route.fulfill(body=make_token(acme.name, user)))
        await page.route("**/history/*", history)
        await page.goto(f"http://127.0.0.1:{node.port}/healthz")
        await page.evaluate("(html) => (document.body.innerHTML = html)", html)
        await page.add_script_tag(path=tmp_path / "app.js")
        lines, field = page.get_by_role("listitem"), page.get_by_label("Message").first
        await expect(lines).to_have_text(["Stored eng", "Replayed eng"] * 2)
        await page.evaluate("() => show('ada', ['eng', 'news'])")
        await field.fill("Hello")
        await field.press("Enter")
        await expect(lines).to_have_text(["Stored eng", "Replayed eng", "Hello", "Stored news", "Replayed news"])
        await expect(page.get_by_label("Message").last).to_be_disabled()
        await acme.grant("developers", ["eng"])
        await expect(field).to_be_disabled()
        assert len(sockets) == 1 and loads == ["eng", "eng", "news"]

        await page.evaluate("() => show('ada', ['eng', '', 'é'.repeat(200)])")
        await expect(page.get_by_role("status")).to_have_text(["live", "failed", "failed"])

        user = "bob"
        await page.evaluate("() => show('bob', ['eng'])")
        await expect(page.get_by_role("status")).to_have_text("forbidden")
        await expect(lines).to_have_count(0)
        assert sockets[0].is_closed()
