"""What a fault and a deployment are, and the faults of nodes and links, which every shape of Redis shares."""

import asyncio
import signal
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from random import Random
from typing import Literal, NamedTuple

from loadtest.chaos.history import Handover
from loadtest.chaos.nodes import LEASE_SECONDS, LINK_TIMEOUT, Nodes
from loadtest.harness.relay import Relay


@dataclass(frozen=True)
class Target:
    """What a fault is given to work on."""

    random: Random
    nodes: Nodes
    node: int
    """The one to strike, if the fault strikes one."""
    without_sockets: Callable[[], AbstractAsyncContextManager[None]]
    """Keeps the clients of one tenant away."""
    write_more: Callable[[], Awaitable[object]]
    """Waits until the writers have made the fewest writes that a crash should lose."""

    async def wait(self, longest: float = 2 * LINK_TIMEOUT) -> None:
        """A random time. By default, half of the waits are longer than a link's timeout."""
        await asyncio.sleep(self.random.uniform(0, longest))


class Fault(NamedTuple):
    name: str
    inject: Callable[[Target], Awaitable[None]]
    """Breaks something, and returns once it has put it back."""
    strikes: Literal["node", "redis", "backend", "everything"]
    keeps_data: bool = True


@dataclass(frozen=True)
class Deployment:
    backend_url: str
    node_urls: Sequence[str]
    """Redis's URL for each node."""
    faults: Sequence[Fault]
    appendonly: bool
    has_replicas: bool = False
    handovers: list[Handover] = field(default_factory=list)


def persistence(appendonly: bool) -> list[str]:
    """Redis's options."""
    return ["--appendonly", "yes"] if appendonly else []


async def _kill_node(target: Target) -> None:
    target.nodes.kill(target.node)
    await target.nodes.start(target.node)


async def _drain_node(target: Target) -> None:
    await target.nodes.drain(target.node)
    await target.nodes.start(target.node)


async def _pause_node(target: Target) -> None:
    target.nodes.send_signal(target.node, signal.SIGSTOP)
    await target.wait(target.random.choice((LINK_TIMEOUT, 2 * LEASE_SECONDS)))
    target.nodes.send_signal(target.node, signal.SIGCONT)


NODE_FAULTS = [
    Fault("kill_node", _kill_node, "node"),
    Fault("drain_node", _drain_node, "node"),
    Fault("pause_node", _pause_node, "node"),
]


def link_faults(whose: Literal["node", "backend"], relay_of: Callable[[Target], Relay]) -> list[Fault]:
    def fault(name: str, begin: Callable[[Relay, Random], object]) -> Fault:
        async def inject(target: Target) -> None:
            begin(relay := relay_of(target), target.random)
            await target.wait()
            relay.heal()

        return Fault(f"{name}_{whose}_link", inject, whose)

    def cut(relay: Relay, random: Random) -> None:
        relay.refusing = random.random() < 0.5
        relay.cut()

    def stall_part(relay: Relay, random: Random) -> None:
        for connection in relay.connections:
            if random.random() < 0.6:
                random.choice((connection.requests, connection.replies)).stall()

    return [
        fault("cut", cut),
        fault("stall", lambda relay, _: relay.stall()),
        fault("partly_stall", stall_part),
        fault("delay", lambda relay, _: setattr(relay, "delay", 0.05)),
    ]
