"""The rows of the outbox, and what they ask for."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from gateway.protocol import json
from gateway.protocol.changes import Change, parse_changes
from gateway.protocol.ids import parse_id, parse_ids
from gateway.protocol.items import DeleteItem, SetItem, check_changes
from gateway.protocol.limits import Limits
from gateway.protocol.messages import Audience
from gateway.store.items.changes import Post

PUBLISH, APPLY, REFRESH = "publish", "apply", "refresh"
ITEM = "item"
CONTENT = PUBLISH, ITEM
"""The kinds that give users something to see. One that cannot take effect is set aside, and holds up no other row."""
RETRACT, DISCONNECT, ERASE = WITHDRAWALS = "retract", "disconnect", "erase"
REPAIR = "repair"
"""The follower's own refresh, for differences that no row reported. It never delays an addition that a row did."""


class Part(msgspec.Struct, forbid_unknown_fields=True):
    """Everything in a tenant's access that names one of these."""

    users: set[str] = set()
    groups: set[str] = set()
    teams: set[str] = set()

    def __len__(self) -> int:
        return len(self.users) + len(self.groups) + len(self.teams)

    def include(self, other: "Part") -> None:
        self.users |= other.users
        self.groups |= other.groups
        self.teams |= other.teams


class Retraction(NamedTuple):
    id: str
    sender: str
    """Empty for a backend."""
    announce: bool
    teams: list[str]
    unpublished: Sequence[Audience] = ()
    """The audiences of the waiting messages that it has passed. Pages may have loaded those from the database."""


_PART = msgspec.json.Decoder(Part)
_ITEM = msgspec.json.Decoder(tuple[str, SetItem | DeleteItem])
_RETRACTION = msgspec.json.Decoder(Retraction)
_CHANGES = msgspec.json.Decoder(list[Any])


class OutboxRow(NamedTuple):
    id: int
    kind: str
    body: str
    transaction: str
    queued_at: float
    changes_done: list[int]

    @property
    def reads_queries(self) -> bool:
        return self.kind in (REFRESH, REPAIR)

    def part(self) -> Part | None:
        """What a refresh or repair names, or None for the whole tenant."""
        part = json.decode(_PART, self.body.encode(), "refresh")
        for ids, kind in (part.users, "user"), (part.groups, "group"), (part.teams, "team"):
            parse_ids(ids, kind)
        return part or None

    def item_change(self, limits: Limits) -> Post:
        team, change = json.decode(_ITEM, self.body.encode(), "item")
        check_changes((post := Post(parse_id(team, "team"), [change])).changes, limits)
        return post

    def retraction(self) -> Retraction:
        id, sender, announce, teams, unpublished = json.decode(_RETRACTION, self.body.encode(), "retraction")
        sender = sender and parse_id(sender, "sender")
        return Retraction(parse_id(id, "message"), sender, announce, parse_ids(teams, "team"), unpublished)

    def user(self) -> str:
        """Whom it disconnects or erases."""
        return parse_id(self.body, "user")

    def changes(self) -> dict[int, Change]:
        """What is left to do of an `apply`, by position."""
        changes, done = parse_changes(json.decode(_CHANGES, self.body.encode(), "changes")), set(self.changes_done)
        return {position: change for position, change in enumerate(changes) if position not in done}


class Completed(msgspec.Struct):
    """What has taken effect in Redis, and has yet to leave the outbox."""

    newest: float
    """When the last of these rows was queued. A database that was restored or made anew gives out their ids again."""
    rows: list[int] = []
    changes: dict[int, list[int]] = {}
    """For an `apply` that is partly done, the positions of those changes."""
