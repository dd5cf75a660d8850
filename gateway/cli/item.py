"""`gateway item`."""

import codecs
import os
import sys
from typing import Annotated

import anyio.to_thread
from cyclopts import App, Parameter

from gateway.cli.operations import print_result
from gateway.cli.options import MessageLimits, Redis, checked_limits, open_tenant, read_data
from gateway.protocol.errors import BadRequest
from gateway.protocol.items import DEFAULT_SECONDS
from gateway.protocol.limits import KIB

item = App(name="item")


@item.command(name="set")
async def set_item(
    tenant: str,
    team: str,
    key: str,
    data: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    seconds: float = DEFAULT_SECONDS,
    author: str | None = None,
    limits: MessageLimits = None,
    store: Redis = None,
) -> None:
    """Replace an item.

    Args:
        tenant: The team's tenant.
        team: The team that holds the item.
        key: The item's key.
        data: Any JSON value, or - to read it from standard input.
        seconds: It expires so long after its last change.
        author: The user whose words it holds.
    """
    value = read_data(data, limits := checked_limits(limits))
    async with open_tenant(tenant, store, limits) as target:
        await target.set_item(team, key, value, seconds, author=author)


@item.command
async def stream(
    tenant: str, team: str, key: str, /, *, author: str | None = None, limits: MessageLimits = None, store: Redis = None
) -> None:
    """Stream standard input into an item's text, and print whether it ended as done or cancelled."""
    decoder = codecs.getincrementaldecoder("utf-8-sig")()
    async with (
        open_tenant(tenant, store, checked_limits(limits)) as target,
        target.stream_item(team, key, author=author) as answer,
    ):
        piece = None
        while piece != b"" and not answer.cancelled:
            piece = await anyio.to_thread.run_sync(os.read, sys.stdin.fileno(), 64 * KIB, abandon_on_cancel=True)
            try:
                answer.append(decoder.decode(piece, final=not piece))
            except UnicodeDecodeError:
                raise BadRequest("Standard input is not valid UTF-8.") from None
    print("cancelled" if answer.cancelled else "done")


@item.command
async def delete(tenant: str, team: str, key: str, /, *, store: Redis = None) -> None:
    """Delete an item."""
    async with open_tenant(tenant, store) as target:
        await target.delete_item(team, key)


@item.command(name="list")
async def list_items(tenant: str, team: str, /, *, store: Redis = None) -> None:
    """Print a team's items, each as a line of JSON."""
    async with open_tenant(tenant, store) as target:
        print_result(await target.items(team, raw=True))
