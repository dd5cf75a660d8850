"""Redis as managed services offer it, simulated with renamed commands, ACL rules and a proxy that rewrites."""

import asyncio
import re
from contextlib import asynccontextmanager, closing, suppress

import pytest

from gateway import Backend, Misconfigured, Unavailable
from loadtest.harness.gateway_process import run_gateway
from loadtest.harness.local_redis import RedisServer, Security, Single
from loadtest.harness.relay import Relay
from tests.support.peer import make_token
from tests.support.rig import fill, messages, until_gap, until_heard
from tests.support.topologies import documented_rule
from tests.support.waiting import eventually

SERVE = ("serve", "--bind", "127.0.0.1:0", "--api-bind", "127.0.0.1:0", "--redis")


class Rewriter:
    """Changes the bytes of one connection. The frames that matter here are small, and arrive whole."""

    def request(self, data):
        return data

    def reply(self, data):
        return data


@asynccontextmanager
async def proxy(server, rewriter):
    async def pump(reader, writer, rewrite):
        with closing(writer), suppress(OSError):
            while data := await reader.read(1 << 20):
                writer.write(rewrite(data))

    async def serve(client_reader, client_writer):
        with closing(client_writer), suppress(OSError, asyncio.CancelledError):
            (reader, writer), rules = await asyncio.open_connection("127.0.0.1", server.port), rewriter()
            await asyncio.gather(pump(client_reader, writer, rules.request), pump(reader, client_writer, rules.reply))

    with closing(await asyncio.start_server(serve, "127.0.0.1", 0)) as listener:
        yield f"redis://127.0.0.1:{listener.sockets[0].getsockname()[1]}"


async def test_a_failover_behind_one_address_is_followed_though_the_old_primary_keeps_its_connections(
    start_node, connect
):
    with Single(replicas=1) as deployment, Relay(deployment.servers[0].port) as address:
        old, new = deployment.servers
        node = start_node(address.url)
        async with Backend(address.url) as backend, node.api() as api:
            acme = await fill(backend.tenant("acme"))
            ada, bob = await connect(node, acme, "ada"), await connect(node, acme, "bob")
            await api.get("/v1/tenants/acme/status")
            await until_heard(acme)
            deployment.promote(new)
            address.target_port = new.port
            old.call("REPLICAOF", "127.0.0.1", new.port)

            await acme.leave("developers", ["bob"])
            assert (await api.post("/v1/tenants/acme/messages", json={"teams": ["eng"], "data": 1})).is_success
            await ada.send(op="send", teams=["eng"], data=2)
            assert [(await ada.until(op))["data"] for op in ("message", "user_message")] == [1, 2]
            assert await messages(bob, acme) == []


class InfoOutsideScripts(Rewriter):
    def request(self, data):
        return data.replace(b"$4\r\nINFO\r\n", b"$4\r\nOFNI\r\n")


class SameRunId(Rewriter):
    def reply(self, data):
        return re.sub(rb"run_id:\w{40}", b"run_id:" + b"7" * 40, data)


@pytest.mark.parametrize("rewriter", [InfoOutsideScripts, SameRunId])
async def test_a_rollback_is_found_whatever_info_hides(start_node, connect, rewriter):
    with RedisServer(*["--rename-command", "INFO", "OFNI"] * (rewriter is InfoOutsideScripts)) as server:
        async with proxy(server, rewriter) as url, Backend(url) as backend:
            node = await asyncio.to_thread(start_node, url)
            assert ("hides INFO from scripts" in node.log) == (rewriter is InfoOutsideScripts)
            acme, other = await fill(backend.tenant("acme")), await fill(backend.tenant("other"))
            away = await acme.cursor()
            server.snapshot()
            await acme.publish("lost", teams=["eng"])
            await other.leave("developers", ["ada"])
            server.restart()
            await eventually(lambda: "Tenant is stale" in node.log)
            assert [(await tenant.status()).stale for tenant in (acme, other)] == [False, True]
            assert await until_gap(await connect(node, acme, "ada", away), "reset") == []


async def test_a_server_without_a_run_id_is_refused(own_redis):
    class NoRunId(Rewriter):
        def reply(self, data):
            return re.sub(rb"run_id:\w{40}", b"run_id:" + b"0" * 40, data)

    async with proxy(own_redis, NoRunId) as url:
        with pytest.raises(Misconfigured, match="has no run_id"):
            await Backend(url).__aenter__()


async def test_removals_wait_for_the_replica_of_a_server_without_wait():
    with Single("--rename-command", "WAIT", "", replicas=1) as deployment:
        primary, replica = deployment.servers
        async with Backend(primary.url) as backend, Backend(primary.url, timeout=0.5) as hasty:
            acme = await fill(backend.tenant("acme"))
            await acme.leave("developers", ["bob"])
            assert b"developers" not in replica.client.hget("users:{acme}", "bob")
            replica.freeze()
            with pytest.raises(Unavailable, match="0 of 1 replicas"):
                await hasty.tenant("acme").disconnect("ada")


def test_a_node_does_not_start_where_scripts_are_forbidden():
    with Single(security=Security(password="p", rule=f"{documented_rule()} -evalsha")) as deployment:
        result = run_gateway(*SERVE, deployment.url)
    assert result.returncode == 1 and "evalsha" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize("command", ["SCRIPT", "EVALSHA", "INFO"])
async def test_a_missing_command_is_named_at_connect(command):
    with RedisServer("--rename-command", command, "") as server, pytest.raises(Misconfigured, match=command):
        await Backend(server.url).__aenter__()


async def test_a_node_is_not_ready_once_scripts_are_forbidden(start_node):
    with Single(security=Security(password="p", rule=documented_rule())) as deployment:
        node = start_node(deployment.url)
        deployment.client.execute_command("ACL", "SETUSER", "gateway", "-evalsha")
        await eventually(lambda: "evalsha" in node.log)
        assert not node.is_ready()


async def test_a_server_that_hands_a_message_to_both_kinds_of_subscription_delivers_it_once(
    own_redis, start_node, connect
):
    class Twice(Rewriter):
        def __init__(self):
            self.plain = set()

        def request(self, data):
            self.plain.update(re.findall(rb"\nSUBSCRIBE\r\n\$\d+\r\n(.*?)\r\n", data))
            return data

        def reply(self, data):
            def double(frame):
                return frame[0] + frame[0].replace(b"$8\r\nsmessage", b"$7\r\nmessage") * (frame[1] in self.plain)

            return re.sub(rb"\*3\r\n\$8\r\nsmessage\r\n\$\d+\r\n(.*?)\r\n\$\d+\r\n.*?\r\n", double, data)

    async with proxy(own_redis, Twice) as url, Backend(own_redis.url) as backend:
        acme = await fill(backend.tenant("acme"))
        ada = await connect(await asyncio.to_thread(start_node, url), acme, "ada")
        own_redis.client.spublish("messages:{acme}", '{"teams":["eng"],"data":"once"}')
        assert await ada.data(acme) == ["once"]


async def test_a_volatile_eviction_policy_lets_no_revoked_token_back_in(rig, firm, dial):
    token, client = make_token(firm.name, "ada"), rig.redis.client
    await firm.disconnect("ada")
    client.config_set("maxmemory-policy", "volatile-lru", "maxmemory", 1)
    await eventually(lambda: not client.info("keyspace")["db0"]["expires"])
    await rig.repair()
    peer = await dial(rig.node)
    await peer.send(op="auth", token=token)
    assert await peer.close_code() == 4401


async def test_revocations_are_dropped_once_every_token_from_before_them_has_expired(acme, shared_redis):
    key, day = f"revoked:{{{acme.name}}}", 24 * 3600 * 10**6
    await acme.disconnect("ada")
    [(_, now)] = shared_redis.client.zrange(key, 0, -1, withscores=True)
    shared_redis.client.zadd(key, {"expired": now - 30.01 * day, "still needed": now - 29.99 * day})
    await acme.disconnect("bob")
    assert shared_redis.client.zrange(key, 0, 0) == [b"still needed"] and shared_redis.client.zcard(key) == 3
