"""A follower's claim on a tenant, which makes each of its writes happen once. See `claims/claim.lua`."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from gateway.store.script import Script
from gateway.store.store import TenantScope

T = TypeVar("T")


class ClaimState(msgspec.Struct, frozen=True):
    token: str
    """Of the current claim, or empty."""
    writes: int = 0
    exists: bool = False
    stale: bool = False
    synced: bool = False
    """Whether a sync has completed since the tenant was created or flushed."""
    has_sockets: bool = False
    source: str = ""
    """What `record_source` was last given, since the tenant was created or flushed."""

    @property
    def needs_load(self) -> bool:
        """It is stale, flushed, or new to followers."""
        return self.stale or not (self.synced and self.token)


class Claim(msgspec.Struct, omit_defaults=True):
    token: str
    writes: int
    """How many of its writes Redis has acknowledged."""
    progress: str | None = None
    """Is stored with each write, and given to whoever claims the tenant next."""

    def is_intact(self, state: ClaimState) -> bool:
        """Whether Redis has all of its writes, and no other follower's since."""
        return state.token == self.token and state.writes >= self.writes


class ClaimedScope(TenantScope, frozen=True):
    """Makes one write at a time. After any that fails, the tenant must be claimed again."""

    claim: Claim

    async def run(self, script: Script[T], args: Mapping[str, object], *blobs: bytes, **options: Any) -> T:
        if not script.is_once:
            return await TenantScope.run(self, script, args, *blobs, **options)
        reply = await TenantScope.run(
            self, script, {**args, "claim": msgspec.to_builtins(self.claim)}, *blobs, **options
        )
        self.claim.writes += 1
        return reply


_TAKE = Script("claims/take", tuple[str, ClaimState, str])
_STATE = Script("claims/state", ClaimState)
_RECORD_SOURCE = Script("claims/record_source", bool)


async def take(tenant: TenantScope, held: Claim | None = None) -> tuple[ClaimedScope, ClaimState, str]:
    """Returns the scope to write through, the tenant's state just before, and the last progress that was stored."""
    token, before, progress = await tenant.run(_TAKE, {"held": msgspec.to_builtins(held)})
    return ClaimedScope(tenant.store, tenant.name, Claim(token, 0)), before, progress


async def read_state(tenant: TenantScope) -> ClaimState:
    return await tenant.run(_STATE, {})


async def record_source(tenant: TenantScope, source: str) -> None:
    """Notes where the tenant's access comes from. `tenant` is a scope that `take` returned."""
    await tenant.run(_RECORD_SOURCE, {"source": source})
