"""Taking messages back: one by its id, or all of a user's."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import msgspec

from gateway.protocol.backend_events import Missed, Sent, parse_backend_event
from gateway.protocol.messages import Audience, retraction
from gateway.store.messages import log
from gateway.store.script import Script
from gateway.store.store import TenantScope


class _Prepared(msgspec.Struct):
    state: Literal["ready", "more", "unindexed"]
    logged: list[str] = []
    """The messages, as the log has them."""
    sent: list[str] = []
    """The `send` events of those that it does not have."""


class _SendEvent(msgspec.Struct):
    message: Audience


_Progress = dict[str, str | int] | None

_PREPARE = Script("withdrawal/prepare", _Prepared)
_RETRACT = Script("withdrawal/retract", bool)
_ERASE = Script[_Progress]("withdrawal/erase", _Progress)  # type: ignore[arg-type]
_INDEX = Script[list[Any] | None]("withdrawal/index")


async def retract(
    tenant: TenantScope,
    id: str,
    sender: str,
    announce: bool,
    teams: Sequence[str],
    unpublished: Sequence[Audience] = (),
) -> bool:
    """`sender` is empty for a backend. `unpublished` are the audiences of messages that will never reach the log."""
    args = {"id": id, "sender": sender}
    while (prepared := await tenant.run(_PREPARE, {**args, "announce": announce})).state != "ready":
        if prepared.state == "unindexed":
            await index(tenant)
    given = [*unpublished] or ([Audience(teams=[*teams])] if announce and teams else [])
    audiences = [*unpublished, *(msgspec.json.decode(body, type=Audience) for body in prepared.logged)] or given
    audiences = audiences or [msgspec.json.decode(event, type=_SendEvent).message for event in prepared.sent]
    announcements = {
        "announcements": [*{retraction(audience, id, sender) for audience in audiences}],
        "otherwise": [retraction(audience, id, sender) for audience in given],
    }
    return await tenant.run(_RETRACT, args | announcements, removes=lambda _: True)


async def erase_words(tenant: TenantScope, users: list[str]) -> None:
    """Withdraws what the users sent or authored, items included. It reads the whole log and all events."""
    progress = None
    while progress := await tenant.run(_ERASE, {"users": users, "progress": progress}, removes=lambda left: not left):
        pass


async def index(tenant: TenantScope) -> None:
    """Lets the messages of an earlier format be found by their ids."""
    args: dict[str, object] = {}
    while page := await tenant.run(_INDEX, args):
        name, logged, events = page
        args = {"page": [*map(bytes.decode, name)], "places": [*_places(logged, events)]}


def _places(entries: list[bytes], events: list[list[bytes]]) -> Iterator[tuple[str, str, list[object]]]:
    """Each message's sender and id, with a place as `messages/ids.lua` has them."""
    for packed in entries:
        if logged := log.parse_entry(packed):
            for seq, message in enumerate(logged.messages(), logged.first):
                if message.id:
                    yield message.sender, message.id, [0, seq, logged.tag, 0]
    for entry in events:
        match event := parse_backend_event("", *(field.decode(errors="replace") for field in entry)):
            case Sent(message_id=str(id), user=user):
                at, number = map(int, event.id.split("-"))
                yield user, id, [at, 0, "", number]
            case Missed(message_id=str(id)):
                yield "", id, [0, 0, "", 0, "", event.id]
