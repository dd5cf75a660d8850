"""Secrets from variables and files, and their rotation."""

import signal

import pytest

from loadtest.harness.gateway_process import API_KEY, SECRET
from tests.support.peer import make_token, post
from tests.support.waiting import eventually

NEW_SECRET, NEW_KEY = "a newer secret, which is long enough too", "a newer key, long enough too"


async def accepts(node, secret, key):
    """Whether it takes a token that is signed with the secret, and whether it takes the API key."""
    status, _ = await post(node, make_token("acme", "ada", secret), op="ping")
    async with node.api(key) as api:
        return status != 401, (await api.get("/v1/tenants/acme/cursor")).status_code != 401


@pytest.mark.parametrize("workers", [1, 2])
async def test_a_rotation_drops_no_user(shared_redis, acme, start_node, connect, tmp_path, workers):
    names = "JWT_SECRET", "JWT_SECRET_PREVIOUS", "API_KEY", "API_KEY_PREVIOUS"

    def write(*values):
        for name, value in zip(names, values, strict=True):
            (tmp_path / name).write_text(f"{value}\n")

    async def reload(*values, logged="Reloaded the secrets"):
        write(*values)
        before = node.log.count(logged)
        node.process.send_signal(signal.SIGHUP)
        await eventually(lambda: node.log.count(logged) == before + workers)

    write(SECRET, "", API_KEY, "")
    variables = {f"GATEWAY_{name}_FILE": str(tmp_path / name) for name in names}
    node = start_node(shared_redis.url, "--workers", workers, env=variables)
    ada = await connect(node, acme, "ada")
    assert await accepts(node, NEW_SECRET, NEW_KEY) == (False, False)

    await reload(NEW_SECRET, SECRET, NEW_KEY, API_KEY)
    assert await accepts(node, SECRET, API_KEY) == await accepts(node, NEW_SECRET, NEW_KEY) == (True, True)
    assert node.log.count("changed='GATEWAY_JWT_SECRET GATEWAY_JWT_SECRET_PREVIOUS GATEWAY_API_KEY GATEWAY_") == workers
    await reload(NEW_SECRET, SECRET, NEW_KEY, API_KEY, logged="No secret has changed")
    for unfit in ("short", "", NEW_KEY, API_KEY), (NEW_SECRET, SECRET, "", ""), (NEW_SECRET, "", "short", ""):
        await reload(*unfit, logged="could not be reloaded")
        assert await accepts(node, SECRET, API_KEY) == (True, True)

    await reload(NEW_SECRET, "", NEW_KEY, "")
    assert await accepts(node, SECRET, API_KEY) == (False, False)
    assert (await ada.request(op="auth", token=make_token(acme.name, "ada", NEW_SECRET)))["op"] == "ok"
    assert not any(secret in node.log for secret in (SECRET, NEW_SECRET, API_KEY, NEW_KEY))


async def test_a_variable_loses_its_newline_and_one_tenant_needs_no_claim(shared_redis, acme, start_node, dial):
    variables = {"GATEWAY_JWT_SECRET": f"{SECRET}\n", "GATEWAY_API_KEY": f" {API_KEY}\r\n"}
    node = start_node(shared_redis.url, "--jwt-tenant", acme.name, env=variables)
    assert await accepts(node, SECRET, API_KEY) == (True, True)
    for claim in ..., "another":
        assert (await (await dial(node)).log_in(make_token(claim, "ada"))).welcome["tenant"] == acme.name
