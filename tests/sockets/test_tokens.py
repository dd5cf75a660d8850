"""Who gets in, and for how long."""

import asyncio
import base64
import hmac
import json
import time

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from jwt.utils import base64url_encode
from websockets import ConnectionClosed, InvalidStatus

from gateway import Misconfigured
from gateway.sockets.origins import Origins
from loadtest.harness.gateway_process import SECRET, Gateway, run_gateway
from tests.support.key_server import NEW_KEY
from tests.support.peer import http_client, make_token
from tests.support.waiting import eventually

LEEWAY = 10
DAY = 24 * 3600


def from_now(seconds):
    return int(time.time()) + seconds


def public_pem(key):
    form = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    return key.public_key().public_bytes(*form).decode()


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        *(({name: ...}, name) for name in ("sub", "tenant", "iat", "exp")),
        ({"sub": None}, "sub"),
        *(({"sub": value}, "user id") for value in (True, 4.2, "", "a\nb", "x" * 257, ["ada"])),
        ({"tenant": "{acme}"}, "tenant id"),
        ({"exp": -LEEWAY - 1}, "expired"),
        ({"nbf": 3600}, "nbf"),
        ({"iat": 3000}, "iat"),
        ({"exp": 31 * DAY}, "30 days"),
        ({"exp": "4000000000"}, "exp"),
        ({"iat": -(10**400), "exp": 4e9}, "iat"),
        ({"exp": float("inf")}, "Bad token"),
        ({"iat": float("nan")}, "Bad token"),
        ({"key": "another secret that is long enough to sign"}, "Signature"),
        ({"key": None, "algorithm": "none"}, "alg"),
        ({"key": SECRET * 2, "algorithm": "HS512"}, "alg"),
        ({"headers": {"crit": ["b64"]}}, "crit"),
        ({"nbf": "soon"}, "nbf"),
        *(({"headers": {"typ": kind}}, "typ") for kind in ("logout+jwt", "secevent+jwt", "dpop+jwt", ["JWT"])),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_a_bad_token_is_refused_with_its_cause(acme, node, answer, claims, cause):
    claims = {name: from_now(value) if type(value) is int else value for name, value in claims.items()}
    token = make_token(claims.pop("tenant", acme.name), "ada", **claims)
    refusal = await answer(node, token)
    assert refusal.startswith("4401")
    assert cause in refusal


@pytest.mark.parametrize("token", ["", "a.b.c", "\u00e9.\u00e9.\u00e9", "." * 5000, "W10.W10.W10"], ids=len)
async def test_text_that_is_no_token_is_refused(node, answer, token):
    assert (await answer(node, token)).startswith("4401")


async def test_a_token_has_one_spelling_and_a_type_that_suits(acme, node, answer):
    for kind in "JWT", "jwt", "at+jwt", "application/at+JWT", None:
        token = make_token(acme.name, "ada", headers={"typ": kind})
        assert await answer(node, token) == "welcome"
    assert await answer(node, f"{token}=") == "welcome"
    strays = [
        token[:place] + stray + token[place:] for place in (5, -9, len(token)) for stray in ("!!!!", "\n", "====")
    ]
    spare_bit = token[:-1] + chr(ord(token[-1]) + 1)
    for stray in *strays, spare_bit, f"{token}==":
        assert (await answer(node, stray)).startswith("4401 Bad token: a JWT has three parts")


async def test_a_numeric_sub_is_the_same_user_as_its_text(acme, node, connect):
    peers = [await connect(node, acme, 42), await connect(node, acme, "42")]
    await acme.publish("hello", users=[42])
    for peer in peers:
        assert (peer.welcome["user"], await peer.data(acme)) == ("42", ["hello"])


async def test_clocks_may_differ_a_little(acme, node, connect):
    await connect(node, acme, "ada", iat=from_now(5), nbf=from_now(5))
    await connect(node, acme, "ada", iat=from_now(-60), exp=from_now(-1))


async def test_a_socket_ends_with_its_token_unless_it_is_renewed(acme, node, connect):
    end = from_now(4)
    ada, bob = [await connect(node, acme, user, iat=end - 60, exp=end - LEEWAY) for user in ("ada", "bob")]
    assert await bob.request(op="auth", ref=1, token=make_token(acme.name, "bob")) == {"op": "ok", "ref": 1}
    assert await ada.close_code() == 4401
    assert time.time() > end - 0.5
    await asyncio.sleep(0.3)
    await acme.publish("later", all=True)
    assert await bob.data(acme) == ["later"]


async def test_a_refused_renewal_changes_nothing(acme, node, connect):
    ada = await connect(node, acme, "ada")
    expired = make_token(acme.name, "ada", exp=from_now(-60))
    for token in make_token(acme.name, "bob"), make_token("another", "ada"), expired, "junk":
        assert (await ada.request(op="auth", ref=1, token=token))["code"] == "forbidden"
    await acme.publish("for bob", users=["bob"])
    assert await ada.data(acme) == []


async def test_a_refusal_may_quote_text_that_is_not_unicode(shared_redis, acme, start_node, connect, answer):
    node = start_node(shared_redis.url)
    header = base64.urlsafe_b64encode(rb'{"alg":"HS256","crit":["\ud800"]}').decode().rstrip("=")
    token = f"{header}.e30.AAAA"
    ada = await connect(node, acme, "ada")
    assert (await ada.request(op="auth", ref=1, token=token))["code"] == "forbidden"
    assert (await answer(node, token)).startswith("4401")
    assert node.is_ready() and "Traceback" not in node.log


async def test_disconnect_closes_a_user_everywhere_and_refuses_older_tokens(acme, node, other_node, connect, answer):
    sockets = [await connect(where, acme, "ada") for where in (node, node, other_node)]
    bob = await connect(node, acme, "bob")
    old_tokens = [make_token(acme.name, "ada", iat=from_now(ahead)) for ahead in (-60, 0, LEEWAY - 1)]
    await acme.disconnect("ada")
    first_fresh = from_now(LEEWAY + 2)
    await acme.publish("after", all=True)
    for ada in sockets:
        with pytest.raises(ConnectionClosed, match="4403"):
            await ada.receive()
    assert await bob.data(acme) == ["after"]
    for token in old_tokens:
        assert await answer(other_node, token) == "4401 The token was revoked."

    await eventually(lambda: time.time() + LEEWAY > first_fresh)
    ada = await connect(node, acme, "ada", iat=first_fresh)
    assert (await ada.request(op="auth", ref=1, token=old_tokens[1]))["code"] == "forbidden"


@pytest.fixture(scope="module")
def strict_node(shared_redis):
    options = ["--jwt-issuer", "idp", "--jwt-audience", "gateway", "--jwt-audience", "mobile"]
    for origin in "https://app.example.com", "HTTPS://*.Chat.test:443/", "http://bücher.test:3000":
        options += ["--allowed-origins", origin]
    with Gateway(shared_redis.url, *options, "--log-level", "debug") as node:
        yield node


@pytest.mark.parametrize(
    ("claims", "outcome"),
    [
        ({"iss": "idp", "aud": "gateway"}, "welcome"),
        ({"iss": "idp", "aud": ["mail", "gateway"]}, "welcome"),
        ({"iss": "idp", "aud": "mail"}, '4401 Bad token: --jwt-audience does not allow its "aud"'),
        ({"iss": "idp", "aud": "mobile"}, "welcome"),
        ({"iss": "idp", "aud": "gate"}, "4401"),
        ({"iss": "idp", "aud": {"gateway": 1}}, "4401"),
        ({"iss": "idp", "aud": []}, "4401"),
        ({"iss": "id", "aud": "gateway"}, '4401 Bad token: --jwt-issuer does not allow its "iss"'),
        ({"iss": "idp"}, "4401"),
        ({"aud": "gateway"}, "4401"),
    ],
)
async def test_a_token_must_be_meant_for_this_gateway(acme, node, strict_node, answer, claims, outcome):
    token = make_token(acme.name, "ada", **claims)
    assert (await answer(strict_node, token)).startswith(outcome)
    assert (await answer(node, token)).startswith("4401 Bad token: --jwt-aud" if claims.get("aud") else "welcome")


async def test_only_an_unlisted_origin_is_refused(strict_node, node, dial):
    for origin in "https://app.example.com", "https://a.chat.test", "https://a.b.chat.test", None:
        await dial(strict_node, origin=origin)
    await dial(strict_node, origin="http://xn--bcher-kva.test:3000")
    lookalikes = "https://chat.test", "https://mychat.test", "https://a.chat.test:444", "https://a.chat.test.example"
    for origin in "https://app.example.com.evil.example", "http://app.example.com", "null", *lookalikes:
        with pytest.raises(InvalidStatus, match="403"):
            await dial(strict_node, origin=origin)
        assert f"not in allowed_origins' origin='{origin}'" in strict_node.log
        await dial(node, origin=origin)


async def test_no_token_is_logged(acme, strict_node, answer, dial):
    good, bad = make_token(acme.name, "ada", iss="idp", aud="gateway"), make_token(acme.name, "ada")
    assert await answer(strict_node, good) == "welcome"
    assert (await answer(strict_node, bad)).startswith("4401")
    peer = await (await dial(strict_node, additional_headers={"Cookie": f"token={good}"})).log_in(good)
    for frame in {"op": "auth", "token": bad}, {"op": "auth", "tokken": good}, {"op": good}:
        assert (await peer.request(**frame))["op"] == "error"
    assert strict_node.status(f"/nowhere?token={good}") == 404
    for secret in SECRET, *good.split(".")[1:], *bad.split(".")[1:]:
        assert secret not in strict_node.log


@pytest.mark.parametrize("algorithm", NEW_KEY)
async def test_a_public_key_admits_only_what_its_private_key_signed(shared_redis, acme, start_node, answer, algorithm):
    key = NEW_KEY[algorithm]()
    node = start_node(shared_redis.url, env={"GATEWAY_JWT_SECRET": None, "GATEWAY_JWT_PUBLIC_KEY": public_pem(key)})
    assert await answer(node, make_token(acme.name, "ada", key, algorithm)) == "welcome"

    # The public key is no secret, so it must not serve as one.
    signed = make_token(acme.name, "ada").rpartition(".")[0]
    signature = base64.urlsafe_b64encode(hmac.digest(public_pem(key).encode(), signed.encode(), "sha256"))
    strangers = [make_token(acme.name, "ada", new_key(), name) for name, new_key in NEW_KEY.items()]
    for token in f"{signed}.{signature.decode().rstrip('=')}", *strangers:
        assert (await answer(node, token)).startswith("4401")


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"GATEWAY_JWT_SECRET": None}, "exactly one key"),
        ({"GATEWAY_JWKS_URL": "http://127.0.0.1:1", "GATEWAY_JWT_ISSUER": "idp"}, "exactly one key"),
        ({"GATEWAY_JWT_SECRET": "short"}, "at least 32 bytes"),
        ({"GATEWAY_JWT_SECRET": public_pem(NEW_KEY["EdDSA"]())}, "holds a public key"),
        ({"GATEWAY_JWT_SECRET": None, "GATEWAY_JWT_PUBLIC_KEY": "junk"}, "PEM"),
        ({"GATEWAY_ALLOWED_ORIGINS": "https://a.test chat.test"}, "'chat.test', which no browser would send"),
        ({"GATEWAY_JWT_SECRET": "\udcff" * 40}, "UTF-8"),
        ({"GATEWAY_JWT_SECRET": None, "GATEWAY_JWKS_URL": "http://127.0.0.1:1"}, "needs --jwt-issuer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_node_does_not_start_with_unfit_keys_or_origins(shared_redis, variables, cause):
    binds = "--bind", "127.0.0.1:0", "--api-bind", "127.0.0.1:0"
    result = run_gateway("serve", "--redis", shared_redis.url, *binds, **variables)
    assert result.returncode == 1
    assert cause in result.stderr
    assert "Traceback" not in result.stderr


@pytest.fixture
def keyed_node(shared_redis, key_server, start_node):
    variables = {"GATEWAY_JWT_SECRET": None, "no_proxy": "127.0.0.1"}
    keys = "--jwks-url", key_server.url, "--jwt-issuer", "idp"
    return lambda *options, **more: start_node(shared_redis.url, *keys, *options, env=variables, **more)


async def test_a_new_key_works_at_once_and_unknown_ones_share_a_fetch(key_server, keyed_node, answer, dial):
    first = key_server.token("first")
    node = keyed_node()
    ada = await (await dial(node)).log_in(first)
    assert await answer(node, key_server.token("second")) == "welcome"
    assert (await ada.request(op="auth", ref=1, token=key_server.token("third")))["op"] == "ok"

    fetches, tokens = key_server.fetches, [key_server.token(f"unknown {number}", False) for number in range(40)]
    refusals = await asyncio.gather(*(answer(node, token) for token in tokens))
    assert set(refusals) == {"4401 Bad token: its key is not in the JWKS."}
    assert key_server.fetches - fetches < 10


async def test_a_published_key_serves_only_what_it_is_marked_for(key_server, keyed_node, answer):
    rsa, edwards = NEW_KEY["RS256"](), NEW_KEY["EdDSA"]()
    as_rsa = jwt.algorithms.RSAAlgorithm.to_jwk(rsa.public_key(), as_dict=True)
    as_edwards = jwt.algorithms.OKPAlgorithm.to_jwk(edwards.public_key(), as_dict=True)
    keys = {"any": as_rsa, "RS256": as_rsa | {"alg": "RS256"}, "encrypts": as_rsa | {"key_ops": ["encrypt"]}}
    keys |= {name: as_edwards | {"alg": name} for name in ("EdDSA", "Ed25519")} | {"unknown": {"kty": "AKP"}}
    key_server.junk = json.dumps({"keys": [key | {"kid": name} for name, key in keys.items()]}).encode()
    node = keyed_node()

    async def admits(name, algorithm):
        header = base64url_encode(json.dumps({"alg": algorithm, "kid": name}).encode())
        signed = header + b"." + make_token("keyed", "ada", iss="idp").split(".")[1].encode()
        is_edwards = algorithm.startswith("Ed")
        signature = edwards.sign(signed) if is_edwards else jwt.get_algorithm_by_name(algorithm).sign(signed, rsa)
        return await answer(node, (signed + b"." + base64url_encode(signature)).decode()) == "welcome"

    for case in "any PS512", "RS256 RS256", "EdDSA Ed25519", "Ed25519 Ed25519", "Ed25519 EdDSA":
        assert await admits(*case.split())
    for case in "RS256 PS512", "RS256 RS512", "EdDSA Ed448", "encrypts RS256":
        assert not await admits(*case.split())


async def test_a_backdated_token_is_judged_by_when_it_was_really_issued(shared_redis, acme, start_node, answer):
    node = start_node(shared_redis.url, "--jwt-iat-offset", 300)
    assert (
        await answer(node, run_gateway("token", acme.name, "bob", GATEWAY_JWT_IAT_OFFSET="300").stdout.strip())
        == "welcome"
    )
    assert "--jwt-iat-offset" in await answer(node, make_token(acme.name, "ada"))
    before = make_token(acme.name, "ada", iat=from_now(-300))
    await acme.disconnect("ada")
    first_fresh = from_now(LEEWAY + 2)
    assert await answer(node, before) == "4401 The token was revoked."
    await eventually(lambda: time.time() + LEEWAY > first_fresh)
    assert await answer(node, make_token(acme.name, "ada", iat=first_fresh - 300)) == "welcome"


async def test_a_withdrawn_key_stops_working_even_if_it_was_the_last(key_server, keyed_node, answer):
    tokens = {name: key_server.token(name) for name in ("first", "second")}
    node = keyed_node("--jwks-refresh", 0.1)
    for name, token in tokens.items():
        assert await answer(node, token) == "welcome"
        del key_server.keys[name]

        async def is_refused(token=token):
            return (await answer(node, token)).startswith("4401")

        await eventually(is_refused)


async def test_a_slow_or_broken_key_server_holds_up_only_unknown_keys(key_server, keyed_node, answer):
    known = key_server.token("known")
    node = keyed_node("--auth-timeout", 60)
    assert await answer(node, known) == "welcome"

    key_server.finishing.clear()
    fetches, new = key_server.fetches, key_server.token("new")
    waiting = asyncio.create_task(answer(node, new))
    await eventually(lambda: key_server.fetches > fetches)
    assert await answer(node, known) == "welcome"
    assert (await waiting).startswith("1013")

    for junk in b"<html>", json.dumps({"keys": [key_server.describe("new") | {"kid": []}]}).encode():
        key_server.junk = junk
        key_server.finishing.set()
        assert (await answer(node, new)).startswith("1013")
        assert await answer(node, known) == "welcome"
    key_server.junk = None
    assert await answer(node, new) == "welcome"


async def test_a_node_without_keys_is_not_ready_on_either_port(key_server, keyed_node, answer):
    token, key_server.status = key_server.token("first"), 404
    node = keyed_node("--jwks-refresh", 0.1, ready=False)
    await eventually(lambda: "Connected to Redis" in node.log and "JWKS could not be fetched" in node.log)
    async with node.api() as api, http_client(node) as sockets:
        for port in api, sockets:
            response = await port.get("/readyz")
            assert response.status_code == 503 and "JWKS" in response.text
    key_server.status = 200
    await eventually(node.is_ready)
    assert await answer(node, token) == "welcome"


@pytest.mark.parametrize(
    "origin",
    ["chat.test", "*", "https://*", "https://a*.test", "https://a.test/app", "wss://a.test", "http://a,http://b"],
)
def test_an_origin_that_can_never_match_is_refused(origin):
    with pytest.raises(Misconfigured, match="no browser would send"):
        Origins([origin])


async def test_mapped_claims_name_the_user_and_the_tenant(shared_redis, acme, start_node, answer, dial):
    variables = {"GATEWAY_JWT_USER_CLAIM": "https://app.test/id", "GATEWAY_JWT_TENANT_CLAIM": "/o/a~1b"}
    node = start_node(shared_redis.url, env=variables)
    ada = await (await dial(node)).log_in(run_gateway("token", acme.name, "ada", **variables).stdout.strip())
    assert (ada.welcome["tenant"], ada.welcome["user"]) == (acme.name, "ada")

    def token(**claims):
        return make_token("unused", "unused", **{"https://app.test/id": "bob"} | claims)

    for absent in ..., None, "text", [], {"a": {"b": "x"}}:
        assert await answer(node, token(o=absent)) == '4401 Bad token: --jwt-tenant-claim "/o/a~1b" is missing from it.'
    assert '--jwt-tenant-claim "/o/a~1b": A tenant id must be' in await answer(node, token(o={"a/b": ["x", "y"]}))
    refusal = await ada.request(op="auth", token=token(o={"a/b": acme.name}))
    assert (refusal["code"], refusal["reason"]) == ("forbidden", "other_user")
