"""Deciding whether a tenant that another server process last wrote can be believed."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

import anyio
import msgspec

from gateway.protocol.errors import Unavailable
from gateway.protocol.limits import CLOCK_LEEWAY, MAX_TOKEN_LIFETIME
from gateway.redis.address import Address
from gateway.redis.link import Link
from gateway.redis.links import Links
from gateway.redis.replies import NotNow
from gateway.redis.topology import Topology
from gateway.store.keys import Keys
from gateway.store.recovery.states import Seen
from gateway.store.recovery.witnesses import WitnessRegister
from gateway.store.script import Script

TOKEN_TIMES = {"leeway": CLOCK_LEEWAY, "token_lifetime": MAX_TOKEN_LIFETIME}
"""The arguments of `tenants/revocations.lua`."""

_MIGRATED = "format 1"  # the origin that `recovery/migration.lua` gives a tenant
_QUICK_LOOK_SECONDS = 0.25


class AwaitingWitnesses(NotNow):
    """The nodes may still report that the server has lost a removal."""


class Review(NamedTuple):
    seen: Seen
    origin: str
    """The server process that the tenant still belongs to, or empty if that is this one."""


class _Judgement(msgspec.Struct):
    stale: bool
    reset: bool


_REVIEW = Script("recovery/review", Review)


class Reviewer:
    def __init__(self, keys: Keys, links: Links[Link], topology: Topology) -> None:
        self._keys = keys
        self._links = links
        self._topology = topology
        self._judgements: WeakKeyDictionary[Link, dict[str, _Judgement]] = WeakKeyDictionary()

    async def check(self, link: Link, tenant: str, seen: Sequence[Seen]) -> Review:
        """Resets the tenant, or makes it stale, if Redis has lost a part of these states."""
        return await self._run(link, tenant, seen=seen)

    async def admit(self, link: Link, tenant: str, seen: Sequence[Seen] = (), announce: bool = False) -> Review:
        """Also lets other scripts run on it again. Raises `AwaitingWitnesses` while witnesses may still report."""
        judgements = self._judgements.setdefault(link, {})
        while (review := await self._run(link, tenant, seen=seen, judgements=judgements, announce=announce)).origin:
            if review.origin not in judgements:
                judgements[review.origin] = await self._judge(link, review.origin)
            seen = ()
        return review

    async def _run(self, link: Link, tenant: str, **given: object) -> Review:
        args = msgspec.to_builtins({**given, **TOKEN_TIMES, "reviewing": True})
        return await _REVIEW.run(link, self._keys.anchor(tenant), args)

    async def _judge(self, link: Link, origin: str) -> _Judgement:
        info = await link.info("persistence", "stats")
        promoted = int(info.get("total_net_repl_input_bytes", 0)) > 0  # this process has been a replica
        journaled = info.get("aof_enabled") == "1"
        # A Cluster node that began empty can have got another's tenant only by a slot move.
        began_empty = not promoted and not journaled and info.get("rdb_last_load_keys_loaded") == "0"
        if self._topology.is_cluster and (began_empty or await self._is_primary(origin, _QUICK_LOOK_SECONDS)):
            return _Judgement(stale=False, reset=False)

        durable = promoted or journaled or origin == _MIGRATED
        register = WitnessRegister(link, self._keys, self._topology)
        if (testimony := await register.testimony(durable)) == "pending":
            raise AwaitingWitnesses(
                f"Redis at {link.address} has restarted or failed over. "
                "Its tenants wait a few seconds for the nodes to report whether it lost a removal of access."
            )
        if testimony == "intact":
            return _Judgement(stale=False, reset=False)
        if durable:  # a replica has all the removals, but only the witnesses know whether it has all the messages
            return _Judgement(stale=False, reset=promoted and testimony == "incomplete")
        lost = not (self._topology.is_cluster and await self._is_primary(origin, None))
        return _Judgement(stale=lost, reset=lost)

    async def _is_primary(self, server_id: str, patience: float | None) -> bool:
        """Whether that process is still one of the Cluster's primaries, so that its tenant came by a slot move."""
        ids: set[str] = set()

        async def ask(address: Address) -> None:
            with suppress(Unavailable):
                ids.add((await self._links.get(address)).server_id)

        with anyio.move_on_after(patience):
            await asyncio.gather(*map(ask, self._topology.primaries))
        return server_id in ids
