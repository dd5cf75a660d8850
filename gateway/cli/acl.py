"""`gateway acl`."""

from gateway.cli import acl_bulk, operations
from gateway.cli.options import Redis, Switch, open_backend, open_tenant
from gateway.protocol.errors import BadRequest

acl = operations.group("acl")
acl.command(acl_bulk.import_, name="import")
acl.command(acl_bulk.export)
acl.command(acl_bulk.sync)
acl.command(acl_bulk.verify)


@acl.command
async def explain(tenant: str, user: str, team: str, /, *, store: Redis = None) -> None:
    """Say how a user can read a team, or why they cannot."""
    async with open_tenant(tenant, store) as target:
        print((await target.explain(user, team)).reason)


@acl.command
async def stale(*, store: Redis = None) -> None:
    """Print the tenants whose teams are closed because Redis may have lost a removal, one a line."""
    async with open_backend(store) as backend:
        for tenant in await backend.stale_tenants():
            print(tenant)


@acl.command
async def trust(tenant: str | None = None, /, *, all: Switch = False, store: Redis = None) -> None:
    """Accept a stale tenant's access as Redis has it now, and open its teams again.

    Args:
        tenant: The tenant to trust.
        all: Trust every stale tenant, and print their ids.
    """
    if all == (tenant is not None):
        raise BadRequest("Name one tenant, or give --all.")
    async with open_backend(store) as backend:
        if tenant is None:
            print("\n".join(await backend.trust_all()) or "No tenant was stale.")
        else:
            print("Team messages flow again." if await backend.tenant(tenant).trust() else "The tenant was not stale.")
