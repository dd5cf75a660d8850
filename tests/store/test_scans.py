"""Work that scans a hash or a sorted set page by page, when Redis restarts half-way and so orders it anew."""

import asyncio

from gateway import Backend
from gateway.store import activity
from gateway.store.access.graph import scan_users
from gateway.store.store import Store
from tests.support.access_model import names

FLAGS, NAMES = names("flag", 1200), names("n", 2000)


async def list_flags(tenant, _):
    await asyncio.gather(*(tenant.set_flag(flag, ["ada"]) for flag in FLAGS))
    return await tenant.flags() == dict.fromkeys(FLAGS, 1)


async def erase_user(tenant, _):
    await asyncio.gather(*(tenant.set_flag(flag, ["ada"]) for flag in FLAGS))
    await tenant.erase_user("ada")
    return await tenant.flags() == {}


async def count_messages(tenant, _):
    await tenant.grant("staff", NAMES)
    await tenant.publish_many({"teams": [team], "data": 1} for team in NAMES)
    await tenant.scope.store.figures.write()
    today, _ = await activity.extent(tenant.scope)
    return await activity.count_messages(tenant.scope, range(today, today - 2, -1)) == dict.fromkeys(NAMES, 1)


async def list_users(tenant, _):
    await tenant.join("staff", NAMES)
    pages = [await tenant.users(limit=500)]
    while pages[-1].next:
        pages.append(await tenant.users(limit=500, after=pages[-1].next))
    return {user for page in pages for user in page.users} == {*NAMES}


async def read_graph(tenant, _):
    await tenant.join("staff", NAMES)
    return {user async for page in scan_users(tenant.scope) for user, _, _ in page} == {*NAMES}


async def verify(tenant, client):
    await tenant.join("staff", ["ada"])
    client.hset(f"groups:{{{tenant.name}}}", mapping=dict.fromkeys(NAMES, 1))
    return {drift.name for drift in await tenant.verify()} == {*NAMES}


# Each is a tenant's name and the script, or its op, after whose first page Redis restarts.
SCANS = {
    "segments/catalogue": list_flags,
    "tenants/scrub": erase_user,
    "activity/team_messages": count_messages,
    "users/search": list_users,
    "access/users": read_graph,
    "counted_groups": verify,
}


async def test_no_scan_skips_entries_after_a_restart(own_redis, monkeypatch):
    """They share one restart, because the review after it takes seconds."""
    run, waiting, restarted = Store.run, {*SCANS}, asyncio.Event()

    async def run_and_restart(store, tenant, script, args, *blobs, **options):
        reply = await run(store, tenant, script, args, *blobs, **options)
        if tenant in waiting and tenant == args.get("op", script.name):
            waiting.remove(tenant)
            if not waiting:
                own_redis.snapshot()
                own_redis.restart()
                restarted.set()
            await restarted.wait()
        return reply

    monkeypatch.setattr(Store, "run", run_and_restart)
    async with Backend(own_redis.url) as backend, asyncio.timeout(120):
        are_whole = await asyncio.gather(
            *(scan(backend.tenant(name), own_redis.client) for name, scan in SCANS.items())
        )
    assert restarted.is_set() and dict(zip(SCANS, are_whole, strict=True)) == dict.fromkeys(SCANS, True)
