"""A team's items."""

import msgspec

from gateway.api.router import TENANT_PATH, ApiRouter
from gateway.protocol.items import Item, ItemChange
from gateway.sdk.tenant import Tenant

router = ApiRouter(TENANT_PATH, "items")


class ItemChanges(msgspec.Struct, forbid_unknown_fields=True):
    changes: list[ItemChange]


class Cancelled(msgspec.Struct):
    """The keys among the changes whose items a client has cancelled. They take no more text."""

    cancelled: list[str]


class ItemList(msgspec.Struct):
    items: list[Item]


@router.post("/teams/{team}/items")
async def change_items(tenant: Tenant, team: str, body: ItemChanges) -> Cancelled:
    """Applies all the changes in order, or none."""
    return Cancelled(await tenant.change_items(team, body.changes))


@router.get("/teams/{team}/items")
async def list_items(tenant: Tenant, team: str) -> ItemList:
    """The team's items, in the order of their keys."""
    return ItemList(await tenant.items(team, raw=True))
