"""The examples of the how-tos and of the clients' reference, run as they are written."""

import socket
import subprocess
import sys
from contextlib import suppress
from urllib.parse import quote

import httpx
import pytest
from playwright.async_api import expect

from gateway import Backend
from gateway.protocol.stats import TeamFigures
from gateway.redis.embedded import free_port
from loadtest.harness.gateway_process import API_KEY, ROOT
from tests.support.browser import browser_page
from tests.support.manual import blocks, write_examples
from tests.support.peer import make_token
from tests.support.programs import running
from tests.support.waiting import eventually, require_program, settles_on

ACCOUNTS = """
from types import SimpleNamespace as User
from fastapi import Header

def current_user(login: str = Header(), tenant: str = Header()):
    return User(id=login, tenant=tenant)

current_admin = current_user
"""


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


@pytest.fixture
async def company(own_redis):
    """The examples name their tenant, so each gets a Redis of its own."""
    async with Backend(own_redis.url) as backend:
        acme = backend.tenant("acme")
        await acme.grant("developers", ["eng"], write=True)
        yield acme


@pytest.fixture
def python(tmp_path, own_redis):
    return lambda *arguments: running(
        sys.executable, *arguments, cwd=tmp_path, PYTHONPATH=str(ROOT), GATEWAY_REDIS=own_redis.url
    )


async def test_fastapi(tmp_path, own_redis, company, python, start_node, dial):
    write_examples("how-to/fastapi.md", tmp_path)
    (tmp_path / "accounts.py").write_text(ACCOUNTS)
    node, port = start_node(own_redis.url), free_port()
    options = {"headers": {"login": "ada", "tenant": "acme"}, "trust_env": False, "timeout": 30}
    async with (
        python("-m", "uvicorn", "main:app", "--port", port),
        httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", **options) as http,
    ):
        await eventually(lambda: is_listening(port))
        ada = await (await dial(node)).log_in((await http.get("/token")).json()["token"])
        notice = {"id": "1", "text": "Hello"}
        assert (await http.post("/teams/eng/notices", json=notice)).status_code == 403
        assert (await http.put("/users/ada/groups", json=[""])).status_code == 400
        (await http.put("/users/ada/groups", json=["developers"])).raise_for_status()
        for _ in range(2):
            (await http.post("/teams/eng/notices", json=notice)).raise_for_status()
        assert await ada.data(company) == [{"text": "Hello"}]


async def test_the_python_bot(tmp_path, own_redis, company, python, start_node, connect):
    node = start_node(own_redis.url)
    write_examples("clients.md", tmp_path, {"8000": node.port})
    await company.join("developers", ["bot", "ada"])
    async with python("bot.py"):
        await settles_on(lambda: company.online("eng"), ["bot"])
        ada = await connect(node, company, "ada")
        await ada.send(op="send", teams=["eng"], data="ping")
        assert [(await ada.until("user_message"))["data"] for _ in range(2)] == ["ping", "pong, ada"]


def configure_nginx(folder, port, nodes, keeps_prefix=False):
    """The documented server, in a configuration that writes only to `folder`. Returns the command."""
    subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-keyout", "key.pem", "-out", "fullchain.pem"]
    command = [require_program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    slash = "" if keeps_prefix else "/"
    server = "server 127.0.0.1:8000 max_fails=0;"
    replacements = {
        "listen 443": f"listen 127.0.0.1:{port}",
        "/etc/ssl/chat": folder,
        "/var/www/chat": folder,
        server: "".join(server.replace("8000", str(node.port)) for node in nodes),
        "http://gateway_sockets/": f"http://gateway_sockets{slash}",
        "http://127.0.0.1:8001/": nodes[0].api_url + slash,
    }
    write_examples("how-to/nginx.md", folder, replacements)
    spools = "".join(f"{kind}_temp_path spool;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; error_log error.log info; events { worker_connections 1000; }"
        f"http {{ access_log access.log; {spools} include gateway.conf; }}"
    )
    return [require_program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "error.log"]


@pytest.mark.parametrize("keeps_prefix", [False, True], ids=["prefix stripped", "prefix kept"])
async def test_node_publishes_to_a_browser_through_nginx(keeps_prefix, tmp_path, own_redis, start_node, node_project):
    port = free_port()
    site = f"https://127.0.0.1:{port}"
    [serve] = [block for block in blocks("how-to/nginx.md") if block.language == "sh"]
    options = serve.text.replace("https://chat.example.com", site).split()[2:]
    node = start_node(own_redis.url, *options, "--log-level", "debug", *["--api-root-path", "/gateway"] * keeps_prefix)
    write_examples("clients.md", tmp_path)
    write_examples("how-to/node.md", node_project)
    variables = {
        "NODE_EXTRA_CA_CERTS": str(tmp_path / "fullchain.pem"),
        "GATEWAY_REDIS": own_redis.url,
        "GATEWAY_API_URL": f"{site}/gateway",
        "GATEWAY_URL": f"{site}/sockets/ws",
    }

    async def run_node(script):
        async with running("node", script, cwd=node_project, **variables) as program:
            assert await program.end() == (0, "")

    tokens = [make_token("acme", "ada", key="a wrong secret, which is long enough"), make_token("acme", "ada")]
    unused = iter(tokens)
    async with (
        running(*configure_nginx(tmp_path, port, [node], keeps_prefix)),
        browser_page("--ignore-certificate-errors") as page,
    ):
        await eventually(lambda: is_listening(port))
        await page.route("**/token", lambda route: route.fulfill(json={"token": next(unused)}))
        await page.goto(site)
        await expect(page.locator("body")).to_have_attribute("data-status", "forbidden")
        for script in "durable.js", "durable.js", "live.js", "bot.js":
            await run_node(script)
        await expect(page.locator("li")).to_have_text(["Deployed", "Build at 80%", "Hello from Node"])

        async with Backend(own_redis.url) as backend:  # the figures lag, and the console seldom reads them again

            async def busiest():
                return (await backend.tenant("acme").stats()).busiest_teams

            await settles_on(busiest, [TeamFigures("eng", 2, 1)])
        await page.goto(f"{site}/gateway/#key={API_KEY}")
        await expect(page.locator("#teams td").first).to_have_text("eng")
        await expect(page.locator("#busiest td")).to_have_text(["eng", "2", "1"])
        await eventually(lambda: (tmp_path / "access.log").read_text().count("/sockets/ws") == 3)

    logs = node.log + (tmp_path / "access.log").read_text() + (tmp_path / "error.log").read_text()
    for secret in *(token.rpartition(".")[2] for token in tokens), API_KEY, quote(API_KEY):
        assert secret not in logs
