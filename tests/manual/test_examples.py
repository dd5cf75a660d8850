"""The short examples of the reference pages, run as they are written."""

import ast
import json
import os
import subprocess
import sys

import psycopg

from gateway import Backend
from loadtest.harness.gateway_process import API_KEY, ROOT
from loadtest.harness.local_redis import RedisServer
from loadtest.harness.local_redis.server import Tls
from tests.support.manual import blocks
from tests.support.peer import make_token
from tests.support.postgres_server import PostgresServer
from tests.support.programs import running
from tests.support.waiting import require_program


def shell_options(folder, redis):
    """For `running` a shell in which the manual's commands are this checkout's, and use this Redis."""
    commands = {
        "python": sys.executable,
        "gateway": f"{sys.executable} -m gateway",
        "redis-cli": f"{require_program('redis-cli')} -u {redis.url}",
    }
    for name, command in commands.items():
        (folder / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / name).chmod(0o755)
    return {
        "cwd": folder,
        "PATH": f"{folder}:{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
        "GATEWAY_REDIS": redis.url,
    }


async def run_shell(script, **options):
    async with running("bash", "-ec", script, **options) as shell:
        output = await shell.process.stdout.read()
        status, errors = await shell.end()
    assert status == 0, errors
    return output.decode()


async def test_segments_and_activity(own_redis, tmp_path):
    async with Backend(own_redis.url) as backend:
        acme = backend.tenant("acme")
        await acme.add("eng", ["ada", "bob"])
        for language, _, text in blocks("segments.md"):
            if language == "python":
                await eval(compile(text, "segments.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), {"acme": acme})
            else:
                output = await run_shell(text, **shell_options(tmp_path, own_redis))
        assert (await acme.recipients(all=True, only=["flag:beta"], unless=["flag:muted-eng"])).offline == ["bob"]
        assert await acme.buckets("homepage", ["tester"]) == {"tester": "b"}

    report = json.loads(output)
    assert report["actives"][-1]["weekly"] == 2
    documented = (ROOT / "docs/segments.md").read_text()
    for field in report.keys() - {"team"}:
        assert f"| `{field}` | {', '.join(f'`{name}`' for name in report[field][-1])} |" in documented


async def test_publishing_from_the_command_line_and_with_curl(own_redis, start_node, tmp_path):
    require_program("curl")
    node = start_node(own_redis.url)
    pages = [*blocks("cli.md"), *blocks("http.md", {"http://127.0.0.1:8001": node.api_url})]
    script = "".join(block.text for block in pages if block.language == "sh")
    output = await run_shell(script, **shell_options(tmp_path, own_redis), GATEWAY_API_KEY=API_KEY, no_proxy="*")
    receipts = [json.loads(line) for line in output.splitlines()]
    assert [bool(receipt["cursor"]) for receipt in receipts] == [True, False, True]
    [answer] = [json.loads(block.text) for block in pages if block.language == "json"]
    assert receipts[-1] | {"cursor": answer["cursor"]} == answer
    assert len(receipts[-1]["cursor"]) == len(answer["cursor"])


async def test_tracing_a_message_to_a_mistyped_team(own_redis, tmp_path):
    async with Backend(own_redis.url) as backend:
        await backend.tenant("acme").add("eng", ["ada"])
    commands, answer = blocks("tracing.md")
    output = await run_shell(commands.text, **shell_options(tmp_path, own_redis))
    _, logged, traced = map(json.loads, output.splitlines())
    assert (logged["teams"], logged["data"], traced) == (["egn"], "Build passed", json.loads(answer.text))


async def test_import_export_and_sync_from_the_command_line(own_redis, tmp_path):
    examples = blocks("sync.md")
    files = [block.text for block in examples if block.language == "csv"]
    for name, text in zip(["members.csv", "grants.csv"], files, strict=True):
        (tmp_path / name).write_text(text)
    script = next(block.text for block in examples if block.language == "sh")
    await run_shell(script, **shell_options(tmp_path, own_redis))
    async with Backend(own_redis.url) as backend:
        assert (await backend.tenant("acme").explain("007", "eng")).write


async def test_a_sync_from_postgresql_and_the_transcripts_of_explain_and_verify(own_redis, tmp_path):
    options = shell_options(tmp_path, own_redis)
    with PostgresServer() as server, psycopg.connect(server.url, autocommit=True) as database:
        database.execute(
            """CREATE TABLE memberships (tenant, user_id, group_id) AS VALUES
                ('acme', 'ada', 'developers'), ('acme', 'cy', 'leads'), ('acme', 'bob', 'sales'), ('b', 'bob', 'leads');
            CREATE TABLE grants (tenant, group_id, team_id, can_write) AS VALUES
                ('acme', 'developers', 'eng', true), ('acme', 'leads', 'eng', false)"""
        )
        examples = blocks("sync.md", {"postgresql://reader:PASSWORD@localhost/app": server.url})
        await run_shell([block.text for block in examples if block.language == "sh"][1], **options)
    explain, verify = [
        block.text.removeprefix("$ ").split("\n", 1)
        for block in blocks("access.md") + examples
        if block.language == "console"
    ]
    assert await run_shell(explain[0], **options) == explain[1]
    own_redis.client.delete("teams:{acme}:eng")
    assert await run_shell(f"{verify[0]} || echo $?", **options) == f"{verify[1]}3\n"


async def test_the_frames_of_the_protocol(acme, node, dial):
    message, auth, welcome = [json.loads(block.text) for block in blocks("protocol.md", {"acme": acme.name})]
    await acme.add("doc:7", [42])
    cursor = await acme.cursor()
    await acme.publish_many([message])
    peer = await dial(node)
    peer.welcome = await peer.request(**auth | {"token": make_token(acme.name, "42"), "cursor": cursor})
    assert peer.welcome == welcome | {"cursor": cursor}
    assert await peer.data(acme) == [message["data"]]


async def test_the_url_with_certificates(tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=redis"]
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([require_program("openssl"), *request, *files], check=True, capture_output=True)
    with RedisServer(tls=Tls(certificate, certificate, key)) as redis:
        places = {"/etc/ca.pem": certificate, "/etc/client.pem": certificate, "/etc/client.key": key}
        examples = blocks("redis-topologies.md", {"redis.example.com": f"127.0.0.1:{redis.port}", **places})
        [url] = [block.text.strip() for block in examples if block.text.startswith("rediss:")]
        async with Backend(url) as backend:
            assert (await backend.tenant("acme").publish(1, all=True)).cursor


async def test_installing_the_javascript_client(tmp_path):
    require_program("npm")
    [script] = [block.text for block in blocks("clients.md", {"path/to/clone": ROOT}) if block.language == "sh"]
    (tmp_path / "package.json").write_text("{}")
    use = """node --input-type=module -e 'import { Client } from "bitmap-gateway"; console.log(Client.name)'"""
    assert (await run_shell(script + use, cwd=tmp_path, npm_config_offline="true")).endswith("\nClient\n")
