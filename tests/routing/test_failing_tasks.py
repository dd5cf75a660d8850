"""A bug in one of routing's tasks does not end the node."""

import sys
from contextlib import suppress

from gateway import Backend
from loadtest.harness.gateway_process import Gateway
from tests.support.rig import fill, messages
from tests.support.waiting import eventually

FAIL_ONCE_EACH = """
from gateway.cli import main
from gateway.routing.recovery import lease
from gateway.routing.recovery import shards
from gateway.routing.recovery import witness
from gateway.store.presence import attachment

def fail_once(owner, name):
    working = getattr(owner, name)

    async def broken(*arguments):
        setattr(owner, name, working)
        raise RuntimeError(f"a bug in {name}")

    setattr(owner, name, broken)

fail_once(shards.Shards, "_advise")
fail_once(witness.Witness, "_scan")
fail_once(lease.Lease, "_do_round")
fail_once(attachment.Attachment, "check")
main()
"""


async def test_the_node_serves_on_after_each_kind_of_task_has_failed(own_redis, connect):
    node = Gateway(own_redis.url, command=[sys.executable, "-c", FAIL_ONCE_EACH])
    try:
        async with Backend(own_redis.url) as backend:
            acme = await fill(backend.tenant("acme"))
            ada = await connect(node, acme, "ada")
            for name in "_advise", "_scan", "_do_round", "check":
                await eventually(lambda name=name: f"RuntimeError: a bug in {name}" in node.log)
            await acme.publish("still here", teams=["eng"])
            assert await messages(ada, acme) == ["still here"]
    finally:
        with suppress(AssertionError), node:  # leaving the block stops it, and objects to the tracebacks in its log
            pass
