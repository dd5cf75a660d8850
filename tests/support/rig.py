"""A Redis and two nodes that tests may break, and that are put back in order after each."""

import asyncio
import json
import uuid
from contextlib import ExitStack, suppress

import msgspec

from gateway import Unavailable
from gateway.store.script import Script
from loadtest.harness.gateway_process import Gateway
from loadtest.harness.local_redis import RedisServer
from loadtest.harness.relay import Relay
from tests.support.waiting import PATIENCE, eventually

LINK_TIMEOUT = 1
_NOTHING = Script("probe", bool)


class Rig(ExitStack):
    """`node` reaches Redis through `relay`, and `other_node` directly."""

    def __init__(self):
        super().__init__()
        self.redis = self.enter_context(RedisServer())
        self.relay = self.enter_context(Relay(self.redis.port))
        options = ["--redis-timeout", LINK_TIMEOUT, "--lease-seconds", 3]
        self.node = self.enter_context(Gateway(self.relay.url, *options))
        self.other_node = self.enter_context(Gateway(self.redis.url, *options))

    def publish_raw(self, tenant, data, **targets):
        self.redis.client.spublish(f"messages:{{{tenant.name}}}", json.dumps({**targets, "data": data}))

    async def cut_off(self):
        self.relay.refusing = True
        self.relay.cut()
        await eventually(lambda: not self.node.is_ready())

    async def repair(self):
        self.relay.heal()
        self.redis.forget_snapshot()
        if self.redis.process.poll() is not None:
            self.redis.start()
        self.redis.client.config_set("maxmemory", 0, "maxmemory-policy", "noeviction")
        self.redis.client.config_set("client-output-buffer-limit", "pubsub 32mb 8mb 60")
        await eventually(lambda: self.node.is_ready() and self.other_node.is_ready())


async def fill(tenant):
    """Lets ada and bob read and write eng, and cy read ops."""
    await tenant.join("developers", ["ada", "bob"])
    await tenant.join("admins", ["cy"])
    await tenant.grant("developers", ["eng"], write=True)
    await tenant.grant("admins", ["ops"])
    return tenant


async def until_heard(tenant):
    """Returns once a node has heard of every write so far on the tenant's server, in whichever tenant."""
    await tenant.scope.store.tenant("fence").run(_NOTHING, {}, removes=lambda _: True)


def witnesses(server):
    entries = {
        name: entry for key in server.client.keys("witnesses:*") for name, entry in server.client.hgetall(key).items()
    }
    nodes = {name: msgspec.msgpack.decode(entry) for name, entry in entries.items() if name}
    return {name: entry for name, entry in nodes.items() if not entry.get("left")}


async def until_witnesses(server, count):
    """Returns once that many nodes are active, all know of each other, and none expects a report from another."""

    def are_settled():
        entries = sorted(witnesses(server).values(), key=lambda entry: entry["renewed"], reverse=True)
        active, silent = entries[:count], entries[count:]
        latest = max([entry["since"] for entry in active] + [entry["renewed"] + 2000 for entry in silent], default=0)
        return len(active) == count and all(entry["checked"] and entry["looked"] > latest for entry in active)

    await eventually(are_settled)


async def story(peer, tenant):
    """The data and the gaps that it gets until it is live again. Like `Peer.frames`, but its fence may get lost."""
    mark, told = uuid.uuid4().hex, []

    async def keep_fencing():
        while True:
            with suppress(Unavailable):
                await tenant.publish({"fence": mark}, users=[peer.welcome["user"]], durable=False)
            await asyncio.sleep(0.1)

    fencing = asyncio.create_task(keep_fencing())
    try:
        async with asyncio.timeout(PATIENCE):
            while (data := (frame := await peer.receive()).get("data")) != {"fence": mark}:
                if frame["op"] == "gap":
                    told.append(f"gap {frame['reason']}")
                elif "data" in frame and not (isinstance(data, dict) and "fence" in data):
                    told.append(data)
    finally:
        fencing.cancel()
    return told


async def messages(peer, tenant):
    """Its `story` without the gaps."""
    return [item for item in await story(peer, tenant) if not str(item).startswith("gap ")]


async def until_gap(peer, reason):
    """The data that came before it."""
    data = []
    while (frame := await peer.receive()).get("reason") != reason:
        data += [frame["data"]] if "data" in frame else []
    return data
