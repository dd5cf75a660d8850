"""Who may read what."""

import msgspec

from gateway.api.router import TENANT_PATH, ApiRouter
from gateway.protocol.changes import Change
from gateway.sdk.tenant import Tenant

router = ApiRouter(TENANT_PATH, "access")


class Changes(msgspec.Struct, forbid_unknown_fields=True):
    changes: list[Change]


class Applied(msgspec.Struct, omit_defaults=True):
    ignored: list[int] = []
    """The positions of the changes that were ignored, because a higher `version` had come first."""


@router.post("/acl")
async def change_access(tenant: Tenant, body: Changes) -> Applied:
    """Checks all the changes, then applies them in order."""
    return Applied(await tenant.apply(body.changes))
