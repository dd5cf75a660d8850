"""Converting the revocations of format 1, each of which was an expiring key that only a scan can find."""

import asyncio
from contextlib import suppress

from gateway.protocol.errors import RedisFull
from gateway.redis.link import Link
from gateway.store.script import Script
from gateway.store.store import Store

_CONVERT = Script("recovery/convert_revocation", bool)


async def convert_revocations(store: Store, link: Link) -> None:
    """A node calls this before it admits anyone on that server. A key records that it is done for this data."""
    converted = store.keys.of("converted", store.topology.tag_on(link.address))
    if await link.call("EXISTS", converted):
        return

    async def migrate(tenant: str) -> None:
        if await link.call("HGET", store.keys.of("tenant", tenant), "format") == b"1":
            await store.reviewer.check(link, tenant, ())

    async def convert(key: str) -> None:
        tenant, _, name = key[key.index("{") + 1 :].partition("}:")
        if name:
            await _CONVERT.run(link, store.keys.anchor(tenant), {"hash": name})

    # The tenants come first, because programs of format 1 can write no more such keys in a migrated one.
    async for tenants in store.scan_tenants(link.address):
        await asyncio.gather(*map(migrate, tenants))
    async for keys in store.scan(link, "revoked"):
        await asyncio.gather(*map(convert, keys))
    with suppress(RedisFull):
        await link.call("SET", converted, 1)
