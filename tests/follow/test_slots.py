"""The order in which tenants are loaded."""

import asyncio

from gateway.follow.resources import SyncSlots


async def test_urgent_tenants_go_first():
    slots, loaded = SyncSlots(1), []

    async def load(tenant, urgent):
        async with slots.take(tenant, urgent):
            loaded.append(tenant)

    async with asyncio.TaskGroup() as tasks, slots.take("under way", False):
        for tenant in "idle", "gets a socket", "has sockets":
            tasks.create_task(load(tenant, tenant == "has sockets"))
        await asyncio.sleep(0)
        slots.prioritize("gets a socket")
        assert loaded == []
    assert loaded == ["has sockets", "gets a socket", "idle"]
