"""Deployments that are locked down as the manual says, and traffic to send through their failovers."""

import asyncio
import itertools
import re
import uuid
from contextlib import asynccontextmanager, suppress

from gateway import Unavailable
from loadtest.harness.gateway_process import ROOT
from loadtest.harness.local_redis import SHAPES, Security
from tests.support.waiting import eventually

ODD_PASSWORD = "p#ss@w/rd%41 ,:?&é"
MANUAL = (ROOT / "docs/redis-topologies.md").read_text("utf-8")


def documented_rule(prefix=""):
    """The rights that the manual gives the gateway's Redis user."""
    rule = re.search(r"^ACL SETUSER gateway on >\S+ (.*?)```", MANUAL, re.MULTILINE | re.DOTALL)[1]
    return " ".join(rule.split()).replace("gw:", prefix)


def documented_sentinel_rule():
    return re.findall(r"\+sentinel\|[a-z-]+", MANUAL)


def restricted(shape, replicas=0, **security):
    """A deployment whose URL logs in with an awkward password and the documented rights."""
    security = Security(**{"password": ODD_PASSWORD, "rule": documented_rule()} | security)
    return SHAPES[shape](replicas=1 if shape == "sentinel" else replicas, security=security)


def tenant_on(cluster, server):
    """The name of a new tenant whose slot that server has."""
    return next(name for name in iter(lambda: f"t-{uuid.uuid4().hex[:8]}", None) if cluster.primary(name) is server)


@asynccontextmanager
async def traffic(tenant, *peers):
    """Publishes 0, 1, 2… to the team "eng". Yields a function that waits until new messages have reached the peers.

    At the end each peer must have got them in order and once, and all of them unless it was told of a reset.
    """
    published, heard, running = [], {peer: [] for peer in peers}, True

    async def publish():
        while running:
            with suppress(Unavailable):
                await tenant.publish(len(published), teams=["eng"], id=len(published))
                published.append(len(published))
            await asyncio.sleep(0.005)

    async def listen(peer):
        while True:
            frame = await peer.receive()
            heard[peer].append(frame.get("data", frame.get("reason")))

    async def flows():
        goal = len(published) + 5
        await eventually(lambda: all(any(isinstance(n, int) and n > goal for n in got) for got in heard.values()))

    async with asyncio.TaskGroup() as tasks:
        publisher, listeners = tasks.create_task(publish()), [tasks.create_task(listen(peer)) for peer in peers]
        await flows()
        yield flows
        await flows()
        running = False
        await publisher
        await eventually(lambda: all(published[-1] in got for got in heard.values()))
        for listener in listeners:
            listener.cancel()
    for peer, got in heard.items():
        numbers = [n for n in got if isinstance(n, int) and n <= published[-1]]
        peer.was_reset = "reset" in got
        assert peer.was_reset or numbers == published
        for _, between_resets in itertools.groupby(got, lambda item: item == "reset"):
            run = [n for n in between_resets if isinstance(n, int)]
            assert run == sorted(set(run))
