"""Which nodes are alive, and clearing the users of those that are not."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from gateway.store.presence import clear_node
from gateway.store.redis import Store
from gateway.store.script import Script

_HASH_TAG = "gateway"


class Leases(NamedTuple):
    held: bool
    living: list[str]
    dead: list[str]


_LEASE = Script("lease", Leases)
_ENLIST = Script("enlist", list[str])


async def update_lease(
    store: Store, op: Literal["take", "renew", "end", "list"], node: str = "", seconds: float = 0, expire: bool = False
) -> Leases:
    return await store.run(_HASH_TAG, _LEASE, {"op": op, "node": node, "ms": int(seconds * 1000), "expire": expire})


async def enlist(
    store: Store, node: str, add: Collection[str] = (), remove: Collection[str] = (), dead: bool = False
) -> list[str]:
    return await store.run(_HASH_TAG, _ENLIST, {"node": node, "add": [*add], "remove": [*remove], "dead": dead})


async def clear_dead_node(store: Store, node: str) -> None:
    """Any number of processes may do this at once; each takes the node's tenants in another order."""
    tenants: list[str] = []
    while tenants := await enlist(store, node, remove=tenants, dead=True):
        for tenant in tenants:
            await clear_node(store.tenant(tenant), node)


async def clear_dead_nodes(store: Store) -> None:
    """For readers of presence, in case no node has survived to do it."""
    for node in (await update_lease(store, "list", expire=True)).dead:
        await clear_dead_node(store, node)
