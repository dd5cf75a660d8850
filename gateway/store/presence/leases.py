"""Which nodes are alive, and clearing the users of those that are not.

All leases are in one slot. Nothing here retries, so that tenants on other shards never wait for that one.
"""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Literal, NamedTuple

import anyio

from gateway.protocol.errors import Unavailable
from gateway.store.presence.attachment import clear_node
from gateway.store.script import Scope, Script
from gateway.store.slices import batches
from gateway.store.store import Store

HASH_TAG = "gateway"
PATIENCE = 1.0
"""Seconds that a tenant's work may wait for the leases before it goes on without them."""
_TENANTS_PER_CALL = 3000


class Leases(NamedTuple):
    held: bool
    living: list[str]
    dead: list[tuple[str, int]]
    """Each with the end of its lease, in ms."""


_LEASE = Script("presence/lease", Leases)
_RECORD_TENANTS = Script("presence/record_tenants", list[str])


async def update_lease(
    scope: Scope, op: Literal["take", "renew", "end", "list"], node: str = "", seconds: float = 0, expire: bool = False
) -> Leases:
    return await scope.run(_LEASE, {"op": op, "node": node, "ms": int(seconds * 1000), "expire": expire})


async def record_tenants(scope: Scope, node: str, tenants: Mapping[str, bool]) -> None:
    """Records, for each of these tenants, whether the node may have online bits in it."""
    for listed, field in (True, "add"), (False, "remove"):
        names = [tenant for tenant in tenants if tenants[tenant] is listed]
        for batch in batches(names, _TENANTS_PER_CALL):
            await scope.run(_RECORD_TENANTS, {"node": node, field: batch})


async def clear_from(
    store: Store,
    node: str,
    tenants: Iterable[str],
    before: int | None = None,
    draining: bool = False,
    lease_end: int = 0,
) -> list[str]:
    """Returns the tenants that could be reached, and so are now clear of the node."""
    cleared = []

    async def clear(tenant: str) -> None:
        with suppress(Unavailable):
            await clear_node(await store.pin(tenant), node, before, draining, lease_end)
            cleared.append(tenant)

    await asyncio.gather(*map(clear, tenants))
    return cleared


async def clear_dead_node(store: Store, node: str, lease_end: int) -> list[str]:
    """Returns the tenants that it cleared. Any number of processes may do this at once, each in another order."""
    scope, cleared, done = await store.pin(HASH_TAG), list[str](), list[str]()
    while tenants := await scope.run(_RECORD_TENANTS, {"node": node, "remove": cleared, "dead": True}):
        if not (cleared := await clear_from(store, node, tenants, lease_end=lease_end)):
            raise Unavailable("Some of a dead node's tenants are out of reach.")
        done += cleared
    return done


async def clear_dead_nodes(store: Store) -> None:
    """For readers of presence, in case no node has survived to do it."""
    dead = []
    with suppress(Unavailable), anyio.move_on_after(PATIENCE):
        dead = (await update_lease(await store.pin(HASH_TAG), "list", expire=True)).dead
    for node, lease_end in dead:
        with suppress(Unavailable):
            await clear_dead_node(store, node, lease_end)
