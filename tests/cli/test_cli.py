"""The commands, as a shell runs them."""

import json
import os
import socket
import subprocess

import jwt
import pytest

from gateway import Backend
from gateway.cli import app
from gateway.redis.embedded import free_port
from loadtest.harness.gateway_process import COMMAND, ROOT, SECRET, environment, run_gateway


async def test_access_token_and_publish(shared_redis, acme, node, dial):
    def gateway(*arguments, **options):
        result = run_gateway(*arguments, GATEWAY_REDIS=shared_redis.url, **options)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout.strip()

    gateway("acl", "join", acme.name, "developers", "007", "[1]", "a,b")
    gateway("acl", "grant", acme.name, "developers", "eng", "ops", "--write")
    gateway("acl", "revoke", acme.name, "developers", "ops")
    gateway("acl", "leave", acme.name, "developers", "a,b")
    assert (await acme.recipients(teams=["eng"])).offline == ["007", "[1]"]

    peer = await (await dial(node)).log_in(gateway("token", acme.name, "007"))
    assert (peer.welcome["user"], peer.welcome["teams"]) == ("007", ["eng"])
    receipt = json.loads(gateway("publish", acme.name, "--team", "ops", "--team", "eng", '{"n": 1.10}'))
    assert receipt == {"cursor": await acme.cursor(), "duplicate": False}
    assert (await peer.socket.recv()).endswith('"data":{"n": 1.10}}')
    gateway("publish", acme.name, "--user", "007", "--no-durable", "-", stdin='"piped"\n')
    gateway("publish", acme.name, "--team", "eng", "-1")
    crowd = [word for number in range(-5, 5000) for word in ("--user", number)]
    gateway("publish", acme.name, *crowd, "1", "--user=007", "--exclude", "7", "--id", "x")
    gateway("publish", acme.name, "--all", "--exclude=007", "--exclude", "7", "--", "2")
    assert await peer.data(acme) == ["piped", -1, 1]


def test_standard_input_is_read_up_to_the_deployments_limit(shared_redis, acme):
    command = "publish", acme.name, "--all", "-", "--redis", shared_redis.url
    large = "\ufeff" + json.dumps("x" * 2**20)  # as PowerShell pipes it
    assert "Standard input is longer than the limit" in run_gateway(*command, stdin=large).stderr
    assert json.loads(run_gateway(*command, stdin=large, GATEWAY_MAX_MESSAGE_BYTES="2000000").stdout)["cursor"]


@pytest.mark.parametrize("users", [1, 5000], ids=["buffered until the end", "past the buffer"])
async def test_a_reader_that_has_gone_is_no_error(shared_redis, acme, users):
    await acme.set_flag("beta", range(users))
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as output:
        command = [*COMMAND, "flag", "show", acme.name, "beta", "--redis", shared_redis.url]
        result = subprocess.run(command, cwd=ROOT, env=environment(), stdout=output, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (0, b"")


async def test_no_variable_alters_what_a_call_does(shared_redis, acme, node, connect):
    variables = {"ID": "gw-1", "USER": "eve", "ALL": "true", "DURABLE": "false", "WRITE": "true", "TENANT": "other"}
    # Kubernetes sets these for a Service that is named gateway-redis.
    variables |= {"REDIS": shared_redis.url, "REDIS_PORT": "tcp://127.0.0.1:1", "REDIS_SERVICE_HOST": "127.0.0.1"}
    variables = {f"GATEWAY_{name}": value for name, value in variables.items()}
    await acme.join("g", ["ada"])
    assert run_gateway("acl", "grant", acme.name, "g", "eng", **variables).returncode == 0
    assert not (await acme.explain("ada", "eng")).write
    ada, eve = [await connect(node, acme, user) for user in ("ada", "eve")]
    for number in 1, 2:
        assert json.loads(run_gateway("publish", acme.name, "--team", "eng", number, **variables).stdout)["cursor"]
    assert (await ada.data(acme), await eve.data(acme)) == ([1, 2], [])


def test_only_settings_of_the_deployment_are_variables():
    def variables(command):
        for name in command:
            if not name.startswith("-"):
                yield from variables(command[name])
        if command.default_command:
            for argument in command.assemble_argument_collection(default_parameter=app.default_parameter):
                if argument.show and not argument.children and argument.parameter.allow_config:
                    yield argument.name

    settings = {argument.name for argument in app["serve"].assemble_argument_collection()}
    others = {name for command in app if command.isalpha() and command != "serve" for name in variables(app[command])}
    assert {"--redis", "--database"} <= others <= settings | {"--database", "--health-bind", "--token"}


def test_a_token_has_the_required_claims():
    claims = jwt.decode(run_gateway("token", "acme", "42", "--lifetime", 60).stdout.strip(), SECRET, ["HS256"])
    assert claims == {"tenant": "acme", "sub": "42", "iat": claims["iat"], "exp": claims["iat"] + 60}


@pytest.mark.parametrize(
    ("arguments", "variables", "cause"),
    [
        (["serve"], {"GATEWAY_JWT_SECRET": None}, "Set GATEWAY_JWT_SECRET"),
        (["serve"], {"GATEWAY_JWT_SECRET": "hunter2"}, "at least 32 bytes"),
        (["serve"], {"GATEWAY_JWT_SECRET": None, "GATEWAY_JWT_SECRET_FILE": "missing"}, "GATEWAY_JWT_SECRET_FILE"),
        (["serve", "--redis", "redis://:hunter2@127.0.0.1:CLOSED"], {}, "needs a Redis"),
        (["serve", "--redis", "http://:hunter2@127.0.0.1"], {}, "URL is not valid"),
        (["serve", "--redis", "redis://:hunter2#x@127.0.0.1"], {}, "percent-encode"),
        (["serve", "--redis", "redis://127.0.0.1:CLOSED/one"], {}, "URL is not valid"),
        (["serve", "--redis", "127.0.0.1:CLOSED"], {}, "URL is not valid"),
        (["serve", "--bind", "127.0.0.1:TAKEN"], {}, "already in use"),
        (["serve"], {"GATEWAY_API_KEY": "hunter2"}, "GATEWAY_API_KEY must be at least 16 bytes"),
        (["serve", "--bind", "8000"], {}, "HOST:PORT"),
        (["serve", "--heartbeat", "0"], {}, "--heartbeat must be positive"),
        (["serve"], {"GATEWAY_CACHE_SIZE": "lots"}, "GATEWAY_CACHE_SIZE"),
        (["serve", "--prefix", "{a}"], {}, "brace"),
        (["serve", "--lease-seconds", "inf"], {}, "finite"),
        (["acl", "join", "acme", "group", "ada", "--prefix", "\udcff"], {}, "not printable"),
        (["acl", "join", "acme", "group", "ada", "--redis-timeout", "0"], {}, "timeout must be"),
        (["acl", "export", "mistyped", "--members", "/dev/stdout"], {}, "no file was written"),
        (["bucket", "assign", "acme", "homepage", "ada", "--weight", "5"], {}, "BUCKET=NUMBER"),
        (["bucket", "assign", "acme", "homepage", "ada", "--weight", "a=90,b=10"], {}, "BUCKET=NUMBER"),
        (["bucket", "assign", "acme", "homepage", "ada", "--weight", "a=1", "--weight", "a=9"], {}, "once"),
        (["acl", "import", "acme", "--members", "a.csv"], {"GATEWAY_DATABASE": "host=/missing"}, "unset GATEWAY_DATA"),
        (["follow", "--setup", "--max-message-bytes", "0"], {}, "--max-message-bytes must be positive"),
        (["token", "acme", "ada", "--jwt-tenant-claim", "/sub/id"], {}, "overlaps another claim"),
        (["token", "acme", "ada"], {"GATEWAY_JWT_SECRET": None}, "Set GATEWAY_JWT_SECRET"),
        (["token", "acme", "ada", "--lifetime", "9999999"], {}, "30 days"),
        (["publish", "acme", "--team", "eng", "hello"], {}, "double quotes"),
        (["publish", "acme", "--team", "eng", '1,"all":true'], {}, "trailing characters"),
        (["publish", "acme", "1"], {}, "no target"),
        (["acl", "join", "a{b", "group", "ada"], {}, "brace"),
        (["acl", "join", "acme", "group", "ada", "--redis", "redis://127.0.0.1:CLOSED"], {}, "Cannot reach Redis"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_gets_a_plain_error(shared_redis, arguments, variables, cause):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ports = {"CLOSED": free_port(), "TAKEN": taken.getsockname()[1]}
        for name, port in ports.items():
            arguments = [argument.replace(name, str(port)) for argument in arguments]
        binds = {"GATEWAY_BIND": "127.0.0.1:0", "GATEWAY_API_BIND": "127.0.0.1:0"}
        result = run_gateway(*arguments, GATEWAY_REDIS=shared_redis.url, **binds | variables)
    assert result.returncode != 0 and cause in result.stderr
    assert "Traceback" not in result.stderr and "hunter2" not in result.stderr


async def test_databases_and_prefixes_keep_deployments_apart(own_redis, start_node, connect):
    places = {"": own_redis.url, "db3:": f"{own_redis.url}/3", "app:": own_redis.url}
    peers = {}
    for prefix, url in places.items():
        node = start_node(url, env={"GATEWAY_PREFIX": "app:"} if prefix == "app:" else {})
        peers[prefix] = await connect(node, Backend(url).tenant("acme"), "ada")
    for prefix in places:
        own_redis.client.publish(f"{prefix}messages:{{acme}}", json.dumps({"all": True, "data": prefix}))
    for prefix, url in places.items():
        async with Backend(url, prefix=prefix) as backend:
            assert await peers[prefix].data(backend.tenant("acme")) == [prefix]
