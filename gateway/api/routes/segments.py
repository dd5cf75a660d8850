"""Flags and buckets, which `only` and `unless` name."""

import msgspec

from gateway.api.bodies import Done
from gateway.api.router import TENANT_PATH, ApiRouter
from gateway.sdk.tenant import Tenant

router = ApiRouter(TENANT_PATH, "segments")


class Users(msgspec.Struct, forbid_unknown_fields=True):
    users: list[str | int]


class UsersOrAll(msgspec.Struct, forbid_unknown_fields=True):
    """Either some users, or `"all": true`."""

    users: list[str | int] | None = None
    all: bool = False

    def __post_init__(self) -> None:
        if self.all == (self.users is not None):
            raise ValueError('Give either "users" or "all": true.')


@router.post("/flags/{flag}/lookup")
async def look_up_flag(tenant: Tenant, flag: str, body: Users) -> Users:
    """Those of the users who have the flag."""
    return Users([*await tenant.flagged(flag, body.users)])


@router.delete("/flags/{flag}")
async def clear_flag(tenant: Tenant, flag: str, body: UsersOrAll) -> Done:
    """Clears the flag for the users, or for all."""
    users = body.users
    await (tenant.delete_flag(flag) if users is None else tenant.clear_flag(flag, users))
    return Done()


@router.delete("/experiments/{experiment}")
async def clear_buckets(tenant: Tenant, experiment: str, body: UsersOrAll) -> Done:
    """Makes the users unassigned, or with `all` deletes the experiment."""
    users = body.users
    await (tenant.delete_experiment(experiment) if users is None else tenant.clear_bucket(experiment, users))
    return Done()
