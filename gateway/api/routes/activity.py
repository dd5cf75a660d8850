"""Who is active."""

from datetime import date

import msgspec
from fastapi import APIRouter, Request

from gateway.api.bodies import Done, Json, read_json
from gateway.api.context import TENANT_PATH, NamedTenant
from gateway.api.openapi import documented
from gateway.protocol.stats import Stats

router = APIRouter(prefix=TENANT_PATH, tags=["activity"])


class Tracked(msgspec.Struct, forbid_unknown_fields=True):
    """`day` is a UTC day of the last 90, by default today."""

    users: list[str | int]
    day: date | None = None


@router.post("/activity", **documented(body=Tracked))
async def track(request: Request, tenant: NamedTenant) -> Json:
    """Counts the users as active, as a connect does."""
    body = await read_json(request, Tracked)
    await tenant.track(body.users, day=body.day)
    return Json(Done())


@router.get("/stats", **documented(answer=Stats))
async def stats(tenant: NamedTenant, days: int = 30, team: str | None = None, top: int = 10) -> Json:
    """Actives, retention and the `top` busiest teams of the last `days`, and churn. `team` narrows all of it."""
    return Json(await tenant.stats(days=days, team=team, top=top))
