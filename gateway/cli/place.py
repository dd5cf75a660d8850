"""`gateway place`."""

import msgspec
from cyclopts import App

from gateway.cli.options import Redis, open_tenant
from gateway.sdk.segments import DEFAULT_PLACE_SECONDS

place = App(name="place", help="Keep users' positions, for segments such as near:13.40,52.52,5km.")


@place.command(name="set")
async def set_place(
    tenant: str,
    user: str,
    longitude: float,
    latitude: float,
    /,
    *,
    seconds: float = DEFAULT_PLACE_SECONDS,
    store: Redis = None,
) -> None:
    """Keep a user's position for --seconds."""
    async with open_tenant(tenant, store) as target:
        await target.set_place(user, longitude, latitude, seconds=seconds)


@place.command
async def clear(tenant: str, user: str, /, *, store: Redis = None) -> None:
    """Forget a user's position."""
    async with open_tenant(tenant, store) as target:
        await target.clear_place(user)


@place.command
async def show(tenant: str, user: str, /, *, store: Redis = None) -> None:
    """Print a user's position as JSON, or null."""
    async with open_tenant(tenant, store) as target:
        print(msgspec.json.encode(await target.place(user)).decode())
