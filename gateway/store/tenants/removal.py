"""Shutting users out, and erasing them or their whole tenant."""

from collections.abc import Sequence
from typing import NamedTuple

from gateway.store.access.changes import remove_all_access
from gateway.store.recovery.review import TOKEN_TIMES
from gateway.store.script import Script
from gateway.store.store import TenantScope
from gateway.store.withdrawal import erase_words


class _Erasing(NamedTuple):
    took_step: bool
    mark: int
    is_under_way: bool


_KICK = Script("tenants/kick", bool)
_ERASE = Script("tenants/erase", _Erasing)
_SCRUB = Script("tenants/scrub", bool)


async def disconnect(tenant: TenantScope, user: str) -> None:
    await tenant.run(_KICK, {"user": user, **TOKEN_TIMES}, removes=bool)


async def erase_user(tenant: TenantScope, user: str) -> None:
    await forget_user(tenant, user)
    await erase_words(tenant, [user])


async def forget_user(tenant: TenantScope, user: str) -> None:
    """Disconnects the user, and removes all but their words."""
    while not await tenant.run(_KICK, {"user": user, "erase": True, **TOKEN_TIMES}, removes=bool):
        await remove_all_access(tenant, user)
    while not await tenant.run(_SCRUB, {}):
        pass


async def erase_tenant(tenant: TenantScope) -> None:
    store = tenant.store
    before = state = await tenant.run(_ERASE, {})

    def is_over(state: _Erasing) -> bool:
        """Whether an erasing has ended since the call, be it this one or another caller's."""
        return state.mark > before.mark and not state.is_under_way

    async def step(keys: Sequence[str] = (), last: str | None = None) -> None:
        nonlocal state
        while not is_over(state):
            args = {"mark": state.mark, "keys": keys, "last": last, **TOKEN_TIMES}
            if (state := await tenant.run(_ERASE, args, removes=is_over)).took_step:
                return

    async def sweep() -> str:
        await step()
        link = await store.link(tenant.name)
        async for keys in store.scan(link, tenant=tenant.name):
            await step(keys)
        return link.server_id

    # After a restart, a failover or a slot move, the tenant's new server may have keys that the sweep did not remove.
    while not is_over(state):
        await step(last=await store.persist(sweep))
