"""Converting those keys of format 1 that only a scan can find: revocations, and unfinished `notify_offline` jobs."""

import asyncio
from contextlib import suppress

from gateway.protocol.errors import RedisFull
from gateway.protocol.messages import parse_accepted
from gateway.redis.link import Link
from gateway.store.events import missed
from gateway.store.script import Script
from gateway.store.store import Store

_OldJob = tuple[str, list[tuple[str, str]], str] | None

_CONVERT = Script("recovery/convert_revocation", bool)
_CONVERT_JOB = Script[_OldJob]("recovery/convert_missed_job", _OldJob)  # type: ignore[arg-type]


async def convert_format_1(store: Store, link: Link) -> None:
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
    async for keys in store.scan(link, "missed-jobs"):
        for tenant in (key[key.index("{") + 1 : -1] for key in keys if key.endswith("}")):
            await _convert_jobs(store, link, tenant)
    with suppress(RedisFull):
        await link.call("SET", converted, 1)


async def _convert_jobs(store: Store, link: Link, tenant: str) -> None:
    """Each becomes due at once. A message that a job had half reported is reported from its start."""
    await store.reviewer.check(link, tenant, ())
    args: dict[str, object] = {}
    while old := await _CONVERT_JOB.run(link, store.keys.anchor(tenant), {**args, "reviewing": True}):
        name, messages, progress = old
        rest = messages[int(progress.partition("\n")[0] or 0) :]
        jobs = [(missed.describe(parse_accepted(body)) | {"confirm_ms": 0}, cursor or False) for body, cursor in rest]
        args = {"old": name, "jobs": jobs}
