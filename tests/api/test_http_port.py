"""What holds for every call on the API's port."""

import asyncio
import json
import re
import signal
import subprocess
from contextlib import closing
from typing import NamedTuple
from urllib.parse import urlsplit

import httpx
import pytest
from openapi_spec_validator import validate
from prometheus_client.parser import text_string_to_metric_families

from gateway import Backend, Unavailable
from gateway.redis.embedded import free_port
from gateway.store.store import TenantScope
from loadtest.harness.gateway_process import API_KEY, ROOT, run_gateway
from tests.support.waiting import PATIENCE, eventually, require_program


@pytest.mark.parametrize("path", ["/healthz", "/readyz", "/metrics"])
async def test_health_and_metrics_need_no_key(node, path):
    async with node.api(key=None) as anonymous:
        assert (await anonymous.head(path)).status_code == 200
        assert (await anonymous.get(path)).status_code == 200


async def test_trusting_all_is_not_taken_for_trusting_one(api):
    refusal = await api.post("/v1/trust?tenant=acme")
    assert refusal.status_code == 400 and "no parameter 'tenant'" in refusal.json()["message"]


@pytest.mark.parametrize(
    ("path", "name", "body"),
    [
        ("acl", "dry_run", {"changes": [{"op": "join", "group": "staff", "users": ["ada"]}]}),
        ("activity", "day", {"users": ["ada"]}),
        ("recipients", "exclude", {"all": True}),
        *(("messages", name, {"all": True, "data": 1}) for name in ("tenant", "exclude", "durable", "team", "user")),
    ],
)
async def test_a_post_does_not_ignore_what_was_put_in_its_query(api, acme, path, name, body):
    before = await acme.status()
    refusal = await api.post(f"/v1/tenants/{acme.name}/{path}?{name}=1", json=body)
    assert refusal.status_code == 400 and f"no parameter '{name}'" in refusal.json()["message"]
    assert await acme.status() == before


@pytest.mark.parametrize("header", ["", "Bearer", f"Bearer {API_KEY}x", f"Bearer {API_KEY[:-1]}", f"Basic {API_KEY}"])
async def test_a_wrong_key_is_refused(api, acme, header):
    answer = await api.post(f"/v1/tenants/{acme.name}/trust", headers={"Authorization": header})
    assert (answer.status_code, answer.json()["code"]) == (401, "unauthorized")


async def calls_of(api):
    paths = (await api.get("/openapi.json")).json()["paths"]
    return [(method.upper(), path) for path in paths for method in paths[path] if path.startswith("/v1/")]


async def test_every_call_needs_the_key(api, node):
    async with node.api(key=None) as anonymous:
        for method, path in await calls_of(api):
            assert (await anonymous.request(method, re.sub("[{}]", "", path))).status_code == 401


async def test_without_a_key_set_only_health_and_metrics_answer(shared_redis, start_node):
    node = start_node(shared_redis.url, env={"GATEWAY_API_KEY": ""})
    async with node.api(key=None) as api:
        for path in "/healthz", "/readyz", "/metrics":
            assert (await api.get(path)).status_code == 200
        for path in "/", "/openapi.json", "/v1/tenants":
            answer = await api.get(path, headers={"Authorization": "Bearer"})
            assert answer.status_code == 401 and "GATEWAY_API_KEY" in answer.json()["message"]


@pytest.mark.parametrize(
    ("method", "path", "status", "code"),
    [
        ("GET", "/v1/nothing", 404, "not_found"),
        ("GET", "/v1/tenants/acme/messages", 405, "method_not_allowed"),
        ("DELETE", "/v1/tenants/acme/", 404, "not_found"),
        ("DELETE", "/v1/tenants/acme/users/", 404, "not_found"),
    ],
)
async def test_an_unknown_call_gets_the_same_error_shape(api, method, path, status, code):
    answer = await api.request(method, path)
    assert (answer.status_code, answer.json()["code"], [*answer.json()]) == (status, code, ["code", "message"])


@pytest.mark.parametrize(
    "start",
    [b"Content-Length: 2001\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\n" + 3 * (b"3e8\r\n%1000d\r\n" % 0)],
    ids=["declared", "chunked"],
)
async def test_a_body_past_the_limit_is_refused_before_its_end(shared_redis, start_node, acme, start):
    node, path = start_node(shared_redis.url, "--max-request-bytes", 2000), f"/v1/tenants/{acme.name}/messages"
    reader, writer = await open_api(node)
    writer.write(f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {API_KEY}\r\n".encode() + start)
    async with asyncio.timeout(PATIENCE):
        head, _, body = (await reader.readuntil(b"}")).partition(b"\r\n\r\n")
    writer.close()
    assert head.startswith(b"HTTP/1.1 413") and json.loads(body)["code"] == "too_large"
    assert "max_request_bytes" in json.loads(body)["message"]
    async with node.api() as api:
        assert (await api.post(path, content='{"all": true, "data": 1}'.ljust(2000))).status_code == 200


async def open_api(node):
    return await asyncio.open_connection("127.0.0.1", urlsplit(node.api_url).port)


@pytest.mark.parametrize(
    "start",
    [
        f"GET /healthz HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {API_KEY}" + "x" * 40_000,
        "GET /" + "x" * 40_000,
        "GET /healthz HTTP/1.1\r\nHost: x\r\n" + "A: b\r\n" * 100,
    ],
    ids=["header", "path", "headers"],
)
async def test_an_endless_head_is_refused_before_its_end_and_not_logged(node, start):
    reader, writer = await open_api(node)
    writer.write(start.encode())
    with closing(writer):
        async with asyncio.timeout(PATIENCE):
            assert b" 400 " in await reader.readline()
    assert API_KEY not in node.log and "Traceback" not in node.log


@pytest.mark.parametrize(
    "options",
    [["--http2"], ["--http2", "-H", "Transfer-Encoding: chunked"], ["--http1.0"], ["-H", "Expect: 100-continue"]],
    ids=" ".join,
)
def test_a_post_works_however_the_client_frames_it(node, acme, options):
    url = f"{node.api_url}/v1/tenants/{acme.name}/messages"
    command = [require_program("curl"), "-sS", "--noproxy", "*", "--expect100-timeout", "100", *options]
    command += ["-H", f"Authorization: Bearer {API_KEY}", "-d", '{"all": true, "id": 1, "data": 1}', url, url]
    answers = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE).stdout
    assert re.findall(r'"duplicate":(\w+)', answers) == ["false", "true"]


async def test_the_previous_key_is_accepted_too(shared_redis, start_node):
    old = "the key of last month"
    node = start_node(shared_redis.url, env={"GATEWAY_API_KEY_PREVIOUS": old})
    for key, status in (API_KEY, 200), (old, 200), (old[:-1], 401):
        async with node.api(key) as api:
            assert (await api.get("/v1/tenants/acme/status")).status_code == status


async def test_an_outage_is_a_503_and_logs_no_secret(own_redis, start_node):
    node = start_node(own_redis.url, "--redis-timeout", 0.5, "--log-level", "debug")
    async with node.api() as api:
        own_redis.kill()
        answer = await api.post("/v1/tenants/acme/messages?x=private", json={"all": True, "data": "private"})
        assert (answer.status_code, answer.json()["code"]) == (503, "unavailable")
        assert [(await api.get(path)).status_code for path in ("/healthz", "/readyz")] == [200, 503]
        own_redis.start()
        assert (await api.get("/v1/tenants/acme/cursor")).status_code == 200
    assert API_KEY not in node.log and "private" not in node.log


async def test_a_stale_tenant_refuses_a_whole_batch_until_trusted(own_redis, start_node, connect):
    node, batch = start_node(own_redis.url), [{"all": True, "data": 1}] * 600 + [{"teams": ["eng"], "data": 2}]
    async with Backend(own_redis.url) as backend, node.api() as api:
        acme = backend.tenant("acme")
        await acme.join("g", ["ada"])
        await acme.grant("g", ["eng"])
        ada = await connect(node, acme, "ada")
        own_redis.snapshot()
        await acme.leave("g", ["ada"])
        await ada.until("access")
        own_redis.restart()
        await ada.until("gap")
        answer = await api.post("/v1/tenants/acme/messages", json=batch)
        assert (answer.status_code, answer.json()["code"], (await acme.status()).published) == (409, "stale", 0)
        assert (await api.post("/v1/tenants/acme/trust")).json() == {"was_stale": True}
        assert (await api.post("/v1/tenants/acme/messages", json=batch)).status_code == 200


@pytest.mark.parametrize("interface", ["http", "command line"])
async def test_stale_tenants_are_listed_and_trusted_all_at_once(own_redis, start_node, interface):
    def acl(*arguments):
        return run_gateway("acl", *arguments, "--redis", own_redis.url).stdout.splitlines()

    async with Backend(own_redis.url) as backend:
        for name in "abc":
            await backend.tenant(name).join("g", ["ada"])
        for name in "ac":
            own_redis.client.hset(f"tenant:{{{name}}}", "stale", 1)
        if interface == "http":
            async with start_node(own_redis.url).api() as api:
                assert (await api.get("/v1/tenants?limit=2")).json() == {
                    "tenants": [*"ab"],
                    "next": "b",
                    "stale": ["a"],
                }
                assert (await api.get("/v1/tenants?stale=true")).json()["tenants"] == [*"ac"]
                assert (await api.post("/v1/trust")).json() == {"reopened": [*"ac"]}
        else:
            assert (acl("trust"), acl("stale"), acl("trust", "--all")) == ([], [*"ac"], [*"ac"])
        assert await backend.stale_tenants() == []


async def test_a_batch_cut_short_by_staleness_is_not_reported_as_unchanged(own_redis):
    class TurningStale(NamedTuple):
        scope: TenantScope

        def __getattr__(self, name):
            return getattr(self.scope, name)

        async def run(self, *arguments):
            reply = await self.scope.run(*arguments)
            own_redis.client.hset("tenant:{acme}", "stale", 1)
            return reply

    async with Backend(own_redis.url) as backend:
        acme = backend.tenant("acme")
        acme.scope = TurningStale(acme.scope)
        with pytest.raises(Unavailable, match="Only the first 500 messages"):
            await acme.publish_many([{"teams": ["eng"], "data": 1}] * 600)


@pytest.mark.parametrize("keeps_prefix", [True, False])
async def test_every_call_works_behind_nginx_under_a_prefix(
    shared_redis, start_node, api, acme, tmp_path, keeps_prefix
):
    node, port = start_node(shared_redis.url, "--api-root-path", "/gateway"), free_port()
    location = re.search(r"```nginx\n(.*?)```", (ROOT / "docs/http.md").read_text(), re.DOTALL)[1]
    location = location.replace("http://127.0.0.1:8001", node.api_url + ("" if keeps_prefix else "/"))
    folders = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid pid; events {{}} "
        f"http {{ access_log off; {folders} server {{ listen 127.0.0.1:{port}; {location} }} }}"
    )
    nginx = subprocess.Popen([require_program("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"])
    try:
        await eventually((tmp_path / "pid").exists)
        base = f"http://127.0.0.1:{port}/gateway"
        async with httpx.AsyncClient(
            base_url=base, headers={"Authorization": f"Bearer {API_KEY}"}, trust_env=False
        ) as proxied:
            assert [(await proxied.get(path)).status_code for path in ("/healthz", "/metrics")] == [200, 200]
            bare = await proxied.get(base, follow_redirects=True)
            assert (bare.status_code, bare.url) == (200, f"{base}/")
            assert (await proxied.get(f"{node.api_url}/gateway")).headers["Location"] == "/gateway/"
            for method, template in await calls_of(proxied):
                path = re.sub("{.*?}", f"{acme.name}%2F1" if keeps_prefix else acme.name, template)
                assert (await proxied.request(method, path)).status_code in (200, 400), path
    finally:
        nginx.terminate()
        nginx.wait()


async def test_metrics_count_deliveries_and_name_nobody(api, node, acme, connect):
    async def scrape():
        text = (await api.get("/metrics")).text
        assert acme.name not in text
        return {sample.name: sample.value for each in text_string_to_metric_families(text) for sample in each.samples}

    ada, before = await connect(node, acme, "ada"), await scrape()
    await acme.publish(1, all=True)
    await ada.frames(acme)
    assert (await scrape())["gateway_deliveries_total"] - before["gateway_deliveries_total"] == 2


async def test_the_manual_lists_every_call_and_metric(api):
    manual = "".join(page.read_text("utf-8") for page in (ROOT / "docs").rglob("*.md"))
    for method, path in await calls_of(api):
        assert f"`{method} {path.removeprefix('/v1/tenants/{tenant}') or path}`" in manual
    for family in text_string_to_metric_families((await api.get("/metrics")).text):
        if family.name.startswith("gateway_"):
            assert f"`{family.name.removesuffix('_created')}" in manual


async def test_the_openapi_document_is_valid(api):
    validate((await api.get("/openapi.json")).json())


async def test_an_idle_connection_does_not_delay_the_end(shared_redis, start_node):
    node = start_node(shared_redis.url)
    async with node.api() as api:
        await api.get("/healthz")
        node.process.send_signal(signal.SIGINT)
        assert node.process.wait(PATIENCE) == 0


async def test_a_tenants_stalled_uploads_hold_up_only_its_own(api, node, acme):
    head = f"POST /v1/tenants/{acme.name}/messages HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {API_KEY}\r\n"
    links = [await open_api(node) for _ in range(40)]
    for _, writer in links:
        writer.write(f"{head}Expect: 100-continue\r\nContent-Length: 1000000\r\n\r\n".encode())
    invitations = [asyncio.create_task(reader.readuntil(b"100 Continue")) for reader, _ in links]
    await eventually(lambda: sum(each.done() for each in invitations) >= 8)
    for tenant, size in (f"{acme.name}-quiet", 500_000), (acme.name, 1):
        assert (await api.post(f"/v1/tenants/{tenant}/messages", json={"all": True, "data": "x" * size})).is_success
    assert sum(each.done() for each in invitations) == 8
    for next_invited in asyncio.as_completed(invitations, timeout=PATIENCE):
        await next_invited
        for invitation, (_, writer) in zip(invitations, links, strict=True):
            if invitation.done():
                writer.close()
