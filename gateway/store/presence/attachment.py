"""A node's attachment to a tenant, and the online bits that it holds there."""

import itertools
from collections.abc import Awaitable, Iterable, Mapping
from typing import NamedTuple, TypeVar

import msgspec

from gateway.redis.link import Link
from gateway.store.recovery.review import TOKEN_TIMES
from gateway.store.recovery.states import Seen
from gateway.store.script import Scope, Script

T = TypeVar("T")

ATTACH_MARKER = 0
ATTACHMENT_NUMBERS = itertools.count()
"""An attachment is named "<node>.<number>"."""


class AttachResult(NamedTuple):
    seen: Seen
    history_lost: bool
    attachments: list[str]


_ATTACH = Script[AttachResult | bool]("presence/attach", AttachResult | bool)  # type: ignore[arg-type]
_MARK = Script("presence/mark", bool)
_CLEAR = Script("presence/clear", bool)


class Attachment:
    """Runs scripts on one link, without retries. Each checks that Redis still has what the node has seen."""

    def __init__(self, link: Link, anchor: str, name: str) -> None:
        self.name = name
        self.server = link.server_id
        self.seen = Seen()
        self.markers = itertools.count(ATTACH_MARKER + 1)
        self.draining = False
        """Users whose last socket closes stay online, as away."""
        self._link = link
        self._anchor = anchor

    def run(self, script: Script[T], args: Mapping[str, object], *blobs: bytes) -> Awaitable[T]:
        attachment = {"name": self.name, "seq": self.seen.seq, "change": self.seen.change, "draining": self.draining}
        return script.run(self._link, self._anchor, {**args, "attachment": attachment}, *blobs)

    async def attach(
        self,
        earlier: Seen | None,
        witnessed: list[Seen],
        newest_token: float | None,
        nodes: Iterable[str] = (),
        sockets: int = 0,
    ) -> AttachResult | None:
        """None if there is no such tenant, and no token that was issued since its erasing."""
        args = {
            "attachment": self.name,
            "issued_at": newest_token,
            "seen": earlier,
            "witnessed": witnessed,
            "nodes": [*nodes],
            "sockets": sockets,
            **TOKEN_TIMES,
        }
        result = await _ATTACH.run(self._link, self._anchor, msgspec.to_builtins(args))
        if isinstance(result, bool):
            return None
        self.seen = result.seen
        return result

    async def check(self, marker: int | None = None) -> None:
        await self.run(_MARK, {"marker": marker})


def node_of(attachment: str) -> str:
    return attachment.partition(".")[0]


async def clear_node(
    scope: Scope, node: str, before: int | None = None, draining: bool = False, lease_end: int = 0
) -> None:
    """Takes the node's users offline, or if it is `draining` makes them away. A living node gives `before`."""
    while not await scope.run(_CLEAR, {"node": node, "before": before, "draining": draining, "lease_end": lease_end}):
        pass
