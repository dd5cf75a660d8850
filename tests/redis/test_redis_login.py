"""Passwords, ACL users and TLS, in every topology."""

import re
from urllib.parse import quote

import pytest
import trustme

from gateway import Backend, Misconfigured, Unavailable
from loadtest.harness.gateway_process import ROOT, run_gateway
from loadtest.harness.local_redis import SHAPES, RedisServer, Security, Single, Tls
from tests.support.topologies import ODD_PASSWORD, documented_rule, documented_sentinel_rule, restricted, tenant_on
from tests.support.waiting import eventually

SENTINEL_PASSWORD = "s#nt/n@l %2F+&x"


def assert_no_password(text):
    for password in ODD_PASSWORD, SENTINEL_PASSWORD:
        assert password[:5] not in text and quote(password, safe="")[:8] not in text


@pytest.fixture
def tls(tmp_path, request):
    if RedisServer.default_program:
        pytest.skip("this Valkey may be built without TLS")
    authority = trustme.CA()
    issued, files = (
        authority.issue_cert(getattr(request, "param", "127.0.0.1")),
        Tls(*(tmp_path / name for name in Tls._fields)),
    )
    for blob, path in zip((authority.cert_pem, issued.cert_chain_pems[0], issued.private_key_pem), files, strict=True):
        blob.write_to_path(path)
    return files


@pytest.fixture
def works(start_node, connect):
    async def check(url, password=None, sentinel_password=None, prefix="gw:"):
        variables = {"GATEWAY_REDIS_PASSWORD": password, "GATEWAY_SENTINEL_PASSWORD": sentinel_password}
        node = start_node(url, "--prefix", prefix, "--log-level", "debug", env=variables)
        async with Backend(url, prefix=prefix, password=password, sentinel_password=sentinel_password) as backend:
            acme = backend.tenant("acme")
            await acme.join("developers", ["ada"])
            await acme.grant("developers", ["eng"])
            ada = await connect(node, acme, "ada")
            await acme.publish("x" * 500_000, teams=["eng"])
            assert await ada.data(acme) == ["x" * 500_000]
            await acme.erase_user("bob")
        assert_no_password(node.log)

    return check


@pytest.mark.parametrize("shape", SHAPES)
async def test_tls_with_an_acl_user_and_odd_passwords(shape, tls, works):
    with restricted(shape, rule=documented_rule("gw:"), sentinel_password=SENTINEL_PASSWORD, tls=tls) as deployment:
        assert deployment.url.startswith("rediss")
        await works(deployment.url)
        await works(deployment.url_with(), ODD_PASSWORD, SENTINEL_PASSWORD)
        assert [entry for server in deployment.servers for entry in server.client.acl_log()] == []

        async def connect_to(url):
            async with Backend(url, timeout=2):
                pass

        with pytest.raises(Unavailable, match="certificate verify failed"):
            await connect_to(re.sub("ssl_ca_certs=[^&]*&", "", deployment.url))
        with pytest.raises(Unavailable, match="Hostname mismatch"):
            await connect_to(deployment.url.replace("127.0.0.1", "localhost"))


@pytest.mark.parametrize("tls", ["localhost"], indirect=True)
async def test_a_cluster_that_announces_addresses_is_checked_against_the_name_in_the_url(tls):
    with restricted("cluster", tls=tls) as cluster:
        async with Backend(cluster.url.replace("127.0.0.1", "localhost")) as backend:
            for server in cluster.primaries:
                await backend.tenant(tenant_on(cluster, server)).cursor()
        with pytest.raises(Unavailable, match="IP address mismatch"):
            await Backend(cluster.url).__aenter__()


async def test_the_default_user_over_a_unix_socket(tmp_path, works):
    with RedisServer("--unixsocket", tmp_path / "s", password=ODD_PASSWORD) as server:
        await works(f"unix://:{quote(ODD_PASSWORD, safe='')}@{tmp_path / 's'}?db=2")
        assert server.client.info("keyspace").keys() == {"db2"}


async def test_an_error_says_which_password_is_wrong():
    with restricted("sentinel", rule=None, sentinel_password=SENTINEL_PASSWORD) as deployment:
        for role, passwords in [
            ("Sentinel", (ODD_PASSWORD, ODD_PASSWORD)),
            ("Sentinel", (ODD_PASSWORD, None)),
            ("Redis", (SENTINEL_PASSWORD, SENTINEL_PASSWORD)),
            ("Redis", (None, SENTINEL_PASSWORD)),
        ]:
            url = deployment.url_with(*passwords)
            with pytest.raises(Misconfigured, match=f"^{role} at .* GATEWAY_{role.upper()}_PASSWORD") as refusal:
                async with Backend(url):
                    pass
            assert_no_password(str(refusal.value))
        for sentinel in deployment.sentinels:
            sentinel.call("ACL", "SETUSER", "asker", "on", ">asker", *documented_sentinel_rule())
        async with Backend(f"{deployment.url_with(ODD_PASSWORD, 'asker')}&sentinel_username=asker") as backend:
            await backend.tenant("acme").cursor()

        result = run_gateway("serve", "--redis", url, "--bind", "127.0.0.1:0", "--api-bind", "127.0.0.1:0")
        assert result.returncode == 1 and "GATEWAY_REDIS_PASSWORD" in result.stderr
        assert_no_password(result.stderr)

        sentinel = deployment.sentinels[0].port
        for url, complaint in [
            (deployment.url.replace("/gateway?", "/other?"), "knows no primary named 'other'"),
            (f"redis://:{quote(SENTINEL_PASSWORD, safe='')}@127.0.0.1:{sentinel}", r"Use redis\+sentinel://"),
        ]:
            with pytest.raises(Misconfigured, match=complaint):
                async with Backend(url):
                    pass


@pytest.mark.parametrize("password", ["12#secret", "12/secret", "12?secret", "secret/12", "[secret"])
@pytest.mark.parametrize("form", ["redis://user:{}@localhost", "redis+sentinel://user:{}@localhost/name"])
def test_a_password_that_is_not_encoded_is_refused_and_not_shown(form, password):
    with pytest.raises(Misconfigured, match="percent-encode") as refusal:
        Backend(form.format(password))
    assert "secret" not in str(refusal.value)


async def test_several_servers_that_are_no_cluster_are_refused(own_redis):
    with RedisServer() as other, pytest.raises(Misconfigured, match="only one server"):
        async with Backend(f"{own_redis.url},127.0.0.1:{other.port}"):
            pass


@pytest.mark.parametrize(
    ("withheld", "named"), [("resetchannels", "channels &*"), ("-ssubscribe", "'ssubscribe'"), ("-ping", "'ping'")]
)
async def test_a_missing_permission_is_named_and_the_node_is_not_ready(start_node, withheld, named):
    with Single(security=Security(password=ODD_PASSWORD, rule=f"{documented_rule()} {withheld}")) as deployment:
        node = start_node(deployment.url, ready=False)
        await eventually(lambda: "denies a permission" in node.log)
        assert named in node.log.replace("\\", "")
        assert not node.is_ready()
        deployment.client.execute_command("ACL", "SETUSER", "gateway", *documented_rule().split())
        await eventually(node.is_ready)


@pytest.mark.parametrize("withheld", ["resetchannels", "-hset", "resetkeys"])
async def test_the_sdk_names_a_permission_that_a_script_lacks(withheld):
    security = Security(password=ODD_PASSWORD, rule=f"{documented_rule()} {withheld}")
    with Single(security=security) as deployment, pytest.raises(Misconfigured, match="denies a permission"):
        async with Backend(deployment.url) as backend:
            await backend.tenant("acme").publish(1, all=True)


def test_the_documented_rule_allows_every_command_in_the_source(own_redis):
    sources = [path for path in (ROOT / "gateway").rglob("*") if path.suffix in (".py", ".lua")]
    words = {word for path in sources for word in re.findall(r"""['"]([A-Z_]+)['"]""", path.read_text("utf-8"))}
    own_redis.call("ACL", "SETUSER", "gateway", *documented_rule().split())
    denied = set()
    for name, command in own_redis.client.command().items():
        if name.upper() in words - {"CLIENT", "CLUSTER", "SCRIPT", "READONLY"}:  # an error, or with a subcommand
            arguments = ["1"] * (abs(command["arity"]) - 1)
            if own_redis.call("ACL", "DRYRUN", "gateway", name, *arguments) not in (b"OK", "OK"):
                denied.add(name)
    assert not denied, f"Add {sorted(denied)} to the rule in docs/redis-topologies.md."
