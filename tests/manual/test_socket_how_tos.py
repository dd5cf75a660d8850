"""The how-tos for server-sent events, identity providers and approval, run as they are written."""

import json
import shlex
import sys
import time

import jwt
import pytest

from gateway.redis.embedded import free_port
from loadtest.harness.relay import Relay
from tests.manual.test_examples import run_shell
from tests.support.key_server import NEW_KEY, KeyServer
from tests.support.manual import blocks, write_examples
from tests.support.peer import make_token, post
from tests.support.programs import running
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
async def team(acme):
    await acme.join("writers", ["ada", "bob", "cy"])
    await acme.grant("writers", ["eng"], write=True)


async def test_a_stock_client_listens_and_resumes(acme, node, node_project):
    async def next_frame(program):
        while (frame := await program.frame())["op"] in ("pong", "gap"):
            pass
        return frame

    with Relay(node.port) as proxy:
        write_examples("how-to/sse.md", node_project, {"127.0.0.1:8000": f"127.0.0.1:{proxy.port}"})
        variables = {"TOKEN": make_token(acme.name, "ada"), "no_proxy": "127.0.0.1"}
        async with running("node", "listen-sse.js", cwd=node_project, **variables) as program:
            assert (await next_frame(program))["op"] == "welcome"
            async with running("sh", "send.sh", cwd=node_project, **variables) as curl:
                assert (await curl.end())[0] == 0
            assert (await next_frame(program))["data"] == "hello"

            proxy.refusing = True
            proxy.cut()
            await acme.publish("meanwhile", teams=["eng"])
            proxy.heal()
            assert (await next_frame(program))["op"] == "welcome"
            assert (await next_frame(program))["data"] == "meanwhile"
            await acme.disconnect("ada")
            assert (await program.end())[0] == 0


def provider_claims(tenant):
    """What each provider's documentation shows, beside the times."""
    return {
        "auth0": {
            "iss": "https://example.auth0.com/",
            "aud": ["https://api.example.com", "https://example.auth0.com/userinfo"],
            "sub": "ada",
            "org_id": tenant,
        },
        "clerk": {"iss": "https://clerk.example.com", "sub": "ada", "v": 2, "o": {"id": tenant, "rol": "admin"}},
        "supabase": {
            "iss": "https://example.supabase.co/auth/v1",
            "aud": "authenticated",
            "sub": "ada",
            "app_metadata": {"tenant": tenant},
            "user_metadata": {"tenant": "edited"},
        },
        "keycloak": {
            "iss": "https://id.example.com/realms/main",
            "aud": ["gateway", "account"],
            "sub": "ada",
            "tenant": tenant,
        },
        "cognito": {
            "iss": "https://cognito-idp.eu-west-1.amazonaws.com/POOL_ID",
            "aud": "CLIENT_ID",
            "sub": "ada",
            "custom:tenant": tenant,
        },
        "entra": {
            "iss": "https://login.microsoftonline.com/DIRECTORY_ID/v2.0",
            "aud": "CLIENT_ID",
            "sub": "differs for each application",
            "oid": "ada",
            "tid": tenant,
            "iat": int(time.time()) - 300,
        },
    }


@pytest.mark.parametrize("provider", provider_claims(""))
async def test_a_providers_tokens_get_in(shared_redis, acme, start_node, dial, provider):
    [command] = [block.text for block in blocks("how-to/identity-providers.md") if block.title == provider]
    options, key = shlex.split(command.replace("\\\n", ""))[2:], NEW_KEY["RS256"]()
    public = jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key(), as_dict=True)

    def token(**changes):
        claims = {"tenant": ...} | provider_claims(acme.name)[provider] | changes
        return make_token(claims.pop("tenant"), ..., key, "RS256", {"kid": "signing"}, **claims)

    with KeyServer() as keys:
        # Entra names no algorithm, and Keycloak lists a key for encryption too.
        encrypting = public | {"kid": "other", "use": "enc", "alg": "RSA-OAEP"}
        keys.junk = json.dumps({"keys": [encrypting, public | {"kid": "signing", "use": "sig"}]}).encode()
        options[options.index("--jwks-url") + 1] = keys.url
        node = start_node(shared_redis.url, *options, env={"GATEWAY_JWT_SECRET": None, "no_proxy": "127.0.0.1"})
    welcome = (await (await dial(node)).log_in(token())).welcome
    assert (welcome["tenant"], welcome["user"], welcome["teams"]) == (acme.name, "ada", ["eng"])
    for claim, setting in ("iss", "--jwt-issuer"), ("aud", "--jwt-audience"):
        status, refusal = await post(node, token(**{claim: "https://another.example"}), op="typing", team="eng")
        assert status == 401 and setting in refusal["message"]


async def test_the_approving_backend(shared_redis, acme, start_node, connect):
    shell, posted, program = blocks("how-to/approval.md", {"9000": free_port(), "acme": acme.name})
    export, serve = shell.text.splitlines()
    variables = {"GATEWAY_WEBHOOK_SECRET": await run_shell(f"{export}\nprintf $GATEWAY_WEBHOOK_SECRET")}
    printing = program.text.replace("    match send:", "    print(await request.text())\n    match send:")
    async with running(sys.executable, "-uc", printing, **variables) as backend:
        node = start_node(shared_redis.url, *serve.split()[2:], "--approve-typing", env=variables)
        ada, bob, cy = make_token(acme.name, "ada"), await connect(node, acme, "bob"), await connect(node, acme, "cy")

        async def is_refused():
            return (await post(node, ada, op="send", teams=["eng"], data=1))[0] == 403

        await eventually(is_refused)
        await post(node, ada, op="typing", team="eng")
        await post(node, ada, op="send", teams=["eng"], data={"text": "darn it"})
        await post(node, ada, op="send", teams=["eng"], id="m1", data={"text": "hello"})
        while '"m1"' not in (body := await backend.line()):
            pass
    assert json.loads(body) == json.loads(posted.text)
    heard = [frame.get("data", "typing") for frame in await cy.frames(acme)]
    assert heard == ["typing", {"text": "**** it"}, {"text": "hello"}]
    assert await bob.frames(acme) == []
