"""`gateway publish` and `gateway retract`."""

import codecs
import os
import sys
from typing import Annotated

import msgspec
from cyclopts import Parameter

from gateway.cli.options import MessageLimits, Redis, Repeated, Switch, checked_limits, open_tenant
from gateway.protocol import json
from gateway.protocol.errors import BadRequest


async def publish(
    tenant: str,
    data: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    team: Repeated = None,
    user: Repeated = None,
    all: Switch = False,
    exclude: Repeated = None,
    only: Repeated = None,
    unless: Repeated = None,
    id: str | None = None,
    author: str | None = None,
    tab: str | None = None,
    durable: bool = True,
    notify_offline: Switch = False,
    limits: MessageLimits = None,
    store: Redis = None,
) -> None:
    """Publish a message, and print its cursor.

    Args:
        tenant: The tenant to publish in.
        data: Any JSON value, or - to read it from standard input.
        team: A team to reach. Repeat it for more.
        user: A user to reach. Repeat it for more.
        all: Reach every socket of the tenant.
        exclude: A user to leave out. Repeat it for more.
        only: A segment that every recipient must be in, such as flag:beta. Repeat it for more.
        unless: A segment that no recipient may be in. Repeat it for more.
        id: Publishes the message once, however often the command is repeated within 15 minutes.
        author: The user whose words it holds, so that erasing them withdraws it.
        tab: Reach only the sockets that gave this tab id.
        durable: Log it, for clients that are away.
        notify_offline: Tell backends who was offline.
    """
    limits = checked_limits(limits)
    text = _read_input(limits.max_message_bytes) if data == "-" else os.fsencode(data)
    value = json.decode(msgspec.json.Decoder(msgspec.Raw), text, "data (text needs JSON's double quotes)")
    async with open_tenant(tenant, store, limits) as target:
        receipt = await target.publish(
            value,
            teams=team,
            users=user,
            all=all,
            exclude=exclude,
            only=only,
            unless=unless,
            id=id,
            author=author,
            tab=tab,
            durable=durable,
            notify_offline=notify_offline,
        )
    print(msgspec.json.encode(receipt._asdict()).decode())


async def retract(
    tenant: str,
    id: str,
    /,
    *,
    sender: str | None = None,
    announce: bool = True,
    team: Repeated = None,
    store: Redis = None,
) -> None:
    """Withdraw a message, and print whether it was found.

    Args:
        tenant: The tenant that has the message.
        id: The message's id.
        sender: The user who sent it, if a client did.
        announce: Send its targets a `retracted` frame.
        team: A team to tell if the log no longer has the message. Repeat it for more.
    """
    async with open_tenant(tenant, store) as target:
        print(msgspec.json.encode({"retracted": await target.retract(id, sender, announce, team)}).decode())


def _read_input(limit: int) -> bytes:
    if len(text := sys.stdin.buffer.read(limit + 1)) > limit:
        raise BadRequest(f"Standard input is longer than the limit (max_message_bytes) of {limit} bytes. Split it up.")
    return text.removeprefix(codecs.BOM_UTF8)  # which PowerShell and Notepad write
