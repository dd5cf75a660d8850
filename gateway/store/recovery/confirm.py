"""Waiting until a removal of access is known outside the primary that made it."""

import asyncio
import itertools
import math
import re
import secrets
import time
from weakref import WeakKeyDictionary

import anyio

from gateway.protocol.errors import Unavailable
from gateway.redis.link import Link
from gateway.redis.links import Links
from gateway.redis.replies import NotNow, Unsupported, parse_info
from gateway.redis.topology import Topology
from gateway.store.keys import Keys
from gateway.store.recovery.witnesses import WitnessRegister
from gateway.store.script import Script
from gateway.store.subscriber import Subscriber

_ASK = Script("recovery/ask", int)
_ASK_AGAIN_SECONDS = 0.1
_UNKNOWN = "so a restart or failover could undo it: the outcome is unknown. Repeat the call."


class Confirmer:
    def __init__(self, keys: Keys, links: Links[Link], topology: Topology, wait_for_replicas: bool) -> None:
        self._keys = keys
        self._topology = topology
        self._wait_for_replicas = wait_for_replicas
        self._timeout = links.deadline
        self._subscribers = Links(Subscriber, links.options, links.deadline)
        self._channel = f"{keys.prefix}confirmed:{secrets.token_hex(8)}"
        self._numbers = itertools.count(1)
        self._expected: dict[bytes, asyncio.Future[None]] = {}
        self._waits: WeakKeyDictionary[Link, asyncio.Future[int]] = WeakKeyDictionary()

    async def confirm(self, link: Link, tenant: str) -> None:
        """Call it on the link that made the removal. It waits for one witness and for every connected replica."""
        replication = link.call("INFO", "replication") if self._wait_for_replicas else None
        witnessed = await self._await_witness(link, tenant)
        if replication is None:
            return
        replicated = await self._await_replicas(link, await replication)
        if not witnessed and not replicated and await self._topology.has_standby(link.address):
            raise Unavailable(f"No node is running and no replica is connected to confirm the removal, {_UNKNOWN}")

    def close(self) -> None:
        self._subscribers.close()

    async def _await_witness(self, link: Link, tenant: str) -> bool:
        """Returns False once no node holds a lease."""
        number, deadline = next(self._numbers), time.monotonic() + 2 * self._timeout
        confirmed = self._expected[b"%d" % number] = asyncio.get_running_loop().create_future()
        try:
            while time.monotonic() < deadline:
                subscriber = await self._listen(link)
                listening = await _ASK.run(
                    link, self._keys.anchor(tenant), {"reply_to": self._channel, "number": number}
                )
                if listening and (await asyncio.wait([confirmed], timeout=_ASK_AGAIN_SECONDS))[0]:
                    return True
                if not await WitnessRegister(link, self._keys, self._topology).has_leases():
                    return False
                await subscriber.call("PING")  # it is this link that may have fallen silent
                if not listening:
                    await anyio.sleep(_ASK_AGAIN_SECONDS)
        finally:
            del self._expected[b"%d" % number]
        raise Unavailable(f"No node has confirmed the removal, {_UNKNOWN}")

    async def _listen(self, link: Link) -> Subscriber:
        subscriber = await self._subscribers.get(link.address)
        if subscriber.server_id != link.server_id:
            subscriber.close()
            subscriber = await self._subscribers.get(link.address)
        if not subscriber.hears(self._channel):
            await subscriber.listen(self._channel, self._on_confirmed)
        return subscriber

    def _on_confirmed(self, number: bytes) -> None:
        if (confirmed := self._expected.get(number)) and not confirmed.done():
            confirmed.set_result(None)

    async def _await_replicas(self, link: Link, replication: bytes) -> bool:
        """Returns False if none is connected."""
        if parse_info(replication)["role"] != "master":
            raise NotNow(f"Redis at {link.address} was replaced as the primary, so the outcome is unknown.")
        if not (replicas := len(_replica_offsets(replication))):
            return False
        seconds = 0.4 * self._timeout
        # Replies come in order, so a WAIT that is still unanswered was sent after this caller's write, and covers it.
        # With a WAIT each, a hundred callers would wait for a stalled replica a hundred times over.
        if (wait := self._waits.get(link)) is None or wait.done():
            wait = self._waits[link] = link.call("WAIT", replicas, math.ceil(seconds * 1000))
        try:
            confirmed = await asyncio.shield(wait)
        except Unsupported:
            confirmed = await _poll_replicas(
                link, replicas, int(parse_info(replication)["master_repl_offset"]), seconds
            )
        if confirmed < replicas:
            raise Unavailable(f"Only {confirmed} of {replicas} replicas confirmed the removal, {_UNKNOWN}")
        return True


async def _poll_replicas(link: Link, replicas: int, offset: int, seconds: float) -> int:
    """Does what WAIT does, for a server without it. Replicas report their offsets once a second."""
    confirmed = 0
    with anyio.move_on_after(1 + seconds):
        while confirmed < replicas:
            await anyio.sleep(0.05)
            confirmed = sum(reached >= offset for reached in _replica_offsets(await link.call("INFO", "replication")))
    return confirmed


def _replica_offsets(replication: bytes) -> list[int]:
    return [int(offset) for offset in re.findall(rb",state=online,offset=(\d+)", replication)]
