"""Tenants as a whole, and shutting their users out."""

from typing import Annotated
from urllib.parse import quote

import msgspec

from gateway.api.bodies import Done
from gateway.api.context import Context
from gateway.api.router import TENANT_PATH, ApiRouter
from gateway.protocol.errors import BadRequest
from gateway.sdk.tenant import Tenant
from gateway.store.audiences.pages import MAX_PAGE

router = ApiRouter(tag="tenants")


class TenantPage(msgspec.Struct, omit_defaults=True):
    """`stale` has those of this page that are stale."""

    tenants: list[str]
    next: str | None = None
    stale: list[str] = []


class Reopened(msgspec.Struct):
    reopened: list[str]


@router.route("GET", "/v1/tenants", bulk=True)
async def list_tenants(
    context: Context,
    prefix: str = "",
    stale: bool = False,
    after: str = "",
    limit: Annotated[int, msgspec.Meta(ge=1, le=100 * MAX_PAGE)] = MAX_PAGE,
) -> TenantPage:
    """Every tenant, or every stale one, by id. Each call scans all of Redis's keys."""
    backend = context.backend
    names = await (backend.stale_tenants() if stale else backend.tenants())
    rest = [name for name in names if name > after and name.startswith(prefix)]
    page = rest[:limit]
    return TenantPage(page, page[-1] if len(rest) > limit else None, await backend.stale_tenants(page))


@router.route("POST", "/v1/trust", bulk=True)
async def trust_all(context: Context) -> Reopened:
    """Accepts every stale tenant's access as Redis has it now."""
    return Reopened(await context.backend.trust_all())


@router.delete(TENANT_PATH + "/users/{user}")
async def erase_user(tenant: Tenant, user: str, confirm: str | None = None) -> Done:
    """Disconnects the user, and removes their id, memberships, flags, buckets, activity and place.

    Only the user whose id is `place` needs `confirm`, which repeats the id.
    """
    if confirm != user and (confirm or user == "place"):  # an HTTP client makes that path of /users/./place
        raise _unconfirmed("the user", user)
    await tenant.erase_user(user)
    return Done()


@router.delete(TENANT_PATH)
async def erase_tenant(tenant: Tenant, confirm: str | None = None) -> Done:
    """Disconnects everyone, and removes all of the tenant's keys. `confirm` must repeat the tenant's id."""
    if confirm != tenant.name:  # an HTTP client makes this path of /users/.. and /flags/..
        raise _unconfirmed("the whole tenant", tenant.name)
    await tenant.erase()
    return Done()


def _unconfirmed(what: str, id: str) -> BadRequest:
    return BadRequest(
        f"This call erases {what} {id!r}. If that is meant, add ?confirm={quote(id, safe='')}. "
        "If the path had the id . or .. in it, write each dot as %2E."
    )
