"""Who is online."""

import msgspec

from gateway.api.router import TENANT_PATH, ApiRouter
from gateway.sdk.tenant import EnteredTab, Tenant

router = ApiRouter(TENANT_PATH, "presence")

_Ids = list[str | int] | None


class Targets(msgspec.Struct, forbid_unknown_fields=True):
    """The fields of a message that say whom it is for."""

    teams: _Ids = None
    users: _Ids = None
    all: bool | None = None
    exclude: _Ids = None
    only: list[str] | None = None
    unless: list[str] | None = None


class EnteredTabs(msgspec.Struct):
    here: list[EnteredTab]


class Recipients(msgspec.Struct):
    online: list[str]
    offline: list[str]


@router.route("POST", "/recipients", bulk=True)
async def recipients(tenant: Tenant, body: Targets) -> Recipients:
    """Whom a message with these targets is for."""
    return Recipients(*await tenant.recipients(**msgspec.structs.asdict(body)))


@router.get("/teams/{team}/here")
async def list_here(tenant: Tenant, team: str) -> EnteredTabs:
    """The tabs that have entered the team, each with its state."""
    return EnteredTabs(await tenant.here(team, raw=True))
