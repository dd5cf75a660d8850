"""Publishing, and the log."""

import re
from collections.abc import Iterable

import msgspec

from gateway.api.bodies import TooLarge
from gateway.api.router import TENANT_PATH, ApiRouter
from gateway.protocol import json
from gateway.protocol.messages import MessageJson
from gateway.sdk.tenant import Tenant
from gateway.sdk.trace import LogPage

router = ApiRouter(TENANT_PATH, "messages")

_MAX_MESSAGES = 250_000
_ARRAY = re.compile(rb"\s*\[")
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])
_MISPLACED = {*MessageJson.__struct_fields__, "tenant", "team", "user"}
"""Query parameters that a caller would expect to change the message. Others, such as a tracing tag, are harmless."""


class _Outline(msgspec.Struct, gc=False):
    data: msgspec.Raw


_OUTLINES = msgspec.json.Decoder(list[_Outline])


class Receipt(msgspec.Struct, gc=False):
    """`cursor` is null unless the message is durable. A duplicate has the cursor of the original."""

    cursor: str | None
    duplicate: bool


@router.route("POST", "/messages", raw_body=MessageJson | list[MessageJson], refuses_only=_MISPLACED)
async def publish(tenant: Tenant, body: bytes) -> Receipt | list[Receipt]:
    """Publishes a message. Given an array, it checks them all, publishes them in order, and answers with an array."""
    if _ARRAY.match(body):
        return [Receipt(*receipt) for receipt in await tenant.publish_many(_split(body))]
    [receipt] = await tenant.publish_many([body])
    return Receipt(*receipt)


def _split(array: bytes) -> Iterable[bytes]:
    # Decoding holds the interpreter, and with it every delivery, for as long as it makes objects.
    if array.count(b'"data"') > _MAX_MESSAGES:
        raise TooLarge(f"The request holds more than the limit of {_MAX_MESSAGES:,} messages. Split it up.")
    json.decode(_OUTLINES, array, "request")  # which stops at once on millions of items that are no messages
    return map(bytes, json.decode(_ITEMS, array, "request"))


@router.route("GET", "/log", bulk=True)
async def read_log(tenant: Tenant, team: str | None = None, after: str | None = None, limit: int = 100) -> LogPage:
    """A page of the durable messages, or of a team's, newest first."""
    return await tenant.log(team, after=after, limit=limit, raw=True)
