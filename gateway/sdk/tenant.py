"""Everything that a backend can do in one tenant."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, NamedTuple

import anyio.lowlevel
import msgspec

from gateway.protocol import json
from gateway.protocol.changes import Change, parse_changes
from gateway.protocol.errors import BadRequest
from gateway.protocol.ids import Id, parse_id, parse_ids
from gateway.protocol.limits import KIB, Limits
from gateway.protocol.numbers import parse_number
from gateway.protocol.segments import DAYS_KEPT, list_segments
from gateway.protocol.stats import Usage
from gateway.sdk import audience
from gateway.sdk.acl.transfer import TransferMethods
from gateway.sdk.activity import ActivityMethods
from gateway.sdk.items import ItemMethods
from gateway.sdk.messages import MessageWriter, bad_message
from gateway.sdk.paging import first_index, optional_id, page_size
from gateway.sdk.segments import SegmentMethods
from gateway.sdk.trace import TraceMethods
from gateway.store import events, here, quotas, withdrawal
from gateway.store.access import changes as access
from gateway.store.access.explain import Explanation, explain
from gateway.store.audiences import pages, resolver
from gateway.store.events import cursor_before_unacknowledged
from gateway.store.messages import log, publishing
from gateway.store.messages.publishing import Receipt
from gateway.store.store import TenantScope
from gateway.store.tenants import removal
from gateway.store.tenants.status import Status, status
from gateway.store.users import CURSOR_DIGITS, UserInfo, UserPage, describe, search, sockets
from gateway.store.users.sockets import UserSockets

_BYTES_PER_TURN = 64 * KIB
"""How much of a batch is checked before other tasks get a turn."""


class Recipients(NamedTuple):
    online: list[str]
    offline: list[str]


class EnteredTab(msgspec.Struct, frozen=True):
    user: str
    tab: str
    state: Any


class Tenant(ItemMethods, SegmentMethods, ActivityMethods, TraceMethods, TransferMethods):
    """Each method raises `BadRequest` before it changes anything, or `Unavailable` if the outcome is unknown."""

    def __init__(
        self, scope: TenantScope, limits: Limits, writer: MessageWriter, freshen_presence: Callable[[], Awaitable[None]]
    ) -> None:
        self.name = scope.name
        self.scope = scope
        self._limits = limits
        self.writer = writer
        self._freshen_presence = freshen_presence

    async def join(self, group: Id, users: Iterable[Id]) -> None:
        """Adds the users to the group."""
        await self.apply([{"op": "join", "group": group, "users": users}])

    async def leave(self, group: Id, users: Iterable[Id]) -> None:
        """Takes the users out of the group."""
        await self.apply([{"op": "leave", "group": group, "users": users}])

    async def grant(self, group: Id, teams: Iterable[Id], *, write: bool = False) -> None:
        """Lets the group read the teams, and with `write` also send to them. The latest grant counts."""
        await self.apply([{"op": "grant", "group": group, "teams": teams, "write": write}])

    async def revoke(self, group: Id, teams: Iterable[Id]) -> None:
        """Takes the teams from the group."""
        await self.apply([{"op": "revoke", "group": group, "teams": teams}])

    async def add(self, team: Id, users: Iterable[Id], write: bool = False) -> None:
        """Gives the users the team with no group between. The latest call counts, also for `write`."""
        await self.apply([{"op": "add", "team": team, "users": users, "write": write}])

    async def remove(self, team: Id, users: Iterable[Id]) -> None:
        """Undoes `add`. A user keeps the team if one of their groups has it."""
        await self.apply([{"op": "remove", "team": team, "users": users}])

    async def set_groups(self, user: Id, groups: Iterable[Id], *, version: int | None = None) -> bool:
        """Replaces the user's groups. Returns False, and does nothing, if a higher `version` has been given before."""
        return not await self.apply([{"op": "set_groups", "user": user, "groups": groups, "version": version}])

    async def set_teams(
        self, group: Id, teams: Iterable[Id], *, write: bool | Iterable[Id] = False, version: int | None = None
    ) -> bool:
        """Replaces the group's grants in the same way. `write` is for all of `teams`, or lists the writable ones."""
        change = {"op": "set_teams", "group": group, "teams": teams, "write": write, "version": version}
        return not await self.apply([change])

    async def apply(self, changes: Iterable[Change | Mapping[str, object]]) -> list[int]:
        """Checks all the changes, then applies them in order. Returns the positions of the outdated ones."""
        return await access.apply_changes(self.scope, parse_changes(changes))

    async def explain(self, user: Id, team: Id) -> Explanation:
        """How the user can read the team, or why they cannot."""
        return await explain(self.scope, parse_id(user, "user"), parse_id(team, "team"))

    async def trust(self) -> bool:
        """Accepts access as Redis has it now, which reopens a stale tenant. Returns whether it was stale."""
        return await access.trust(self.scope)

    async def publish(
        self,
        data: object,
        *,
        teams: Iterable[Id] | None = None,
        users: Iterable[Id] | None = None,
        all: bool = False,
        exclude: Iterable[Id] | None = None,
        only: Iterable[str] | None = None,
        unless: Iterable[str] | None = None,
        id: Id | None = None,
        tab: Id | None = None,
        durable: bool = True,
        notify_offline: bool = False,
        author: Id | None = None,
    ) -> Receipt:
        """Wrap `data` in `Raw` if it is JSON text already."""
        fields = _targets(teams, users, all, exclude, only, unless)
        if id is not None:
            fields["id"] = parse_id(id, "message")
        if author is not None:
            fields["author"] = parse_id(author, "author")
        if tab is not None:
            fields["tab"] = parse_id(tab, "tab")
        if durable is not None and not durable:  # None stands for the default, as null does in JSON
            fields["durable"] = False
        if notify_offline:
            fields["notify_offline"] = True
        fields["data"] = self.writer.write_data(data)
        return await publishing.publish_one(self.scope, publishing.prepare(fields, self._limits))

    async def publish_many(self, messages: Iterable[Mapping[str, object] | bytes]) -> list[Receipt]:
        """Each is a message's fields, or its JSON. Checks them all, then publishes them in order."""
        batch: list[publishing.Outgoing] = []
        checked = 0
        for position, message in enumerate(messages):
            try:
                batch.append(self._check(message))
            except BadRequest as error:
                raise bad_message(position, error) from None
            if (checked := checked + len(batch[-1].body)) > _BYTES_PER_TURN:
                checked = 0
                await anyio.lowlevel.checkpoint()
        if len(batch) == 1:
            return [await publishing.publish_one(self.scope, batch[0])]
        return await publishing.publish_many(self.scope, batch)

    async def retract(
        self, id: Id, sender: Id | None = None, announce: bool = True, teams: Iterable[Id] | None = None
    ) -> bool:
        """Withdraws every message with this id, by the user `sender` or else by a backend. Returns whether it had one.

        With `announce` its targets get a `retracted` frame, or `teams` do if the log no longer has it.
        """
        if not isinstance(announce, bool):
            raise BadRequest(f"`announce` must be True or False, not {type(announce).__name__}. Give `teams` by name.")
        name, user = parse_id(id, "message"), "" if sender is None else parse_id(sender, "sender")
        fallback = self._check({"teams": parse_ids(() if teams is None else teams, "team"), "data": None}).message.teams
        return await withdrawal.retract(self.scope, name, user, announce, fallback)

    async def cursor(self, *, group: Id | None = None) -> str:
        """The log's position. A client that connects with it gets every durable message published since.

        Args:
            group: Give a place before the oldest `send` that this consumer group has not acknowledged.
        """
        if group is not None:
            return await cursor_before_unacknowledged(self.scope, parse_id(group, "consumer group"))
        return str(await log.position(self.scope))

    async def set_retention(
        self, *, seconds: float | None = None, messages: int | None = None, max_bytes: int | None = None
    ) -> None:
        """Bounds the tenant's log. What is not given stays as it is."""
        await log.set_retention(self.scope, *_bounds(seconds, messages, max_bytes, "messages"))

    async def set_event_retention(
        self, *, seconds: float | None = None, count: int | None = None, max_bytes: int | None = None
    ) -> None:
        """Bounds the tenant's stream of events for backends. What is not given stays as it is."""
        await events.set_retention(self.scope, *_bounds(seconds, count, max_bytes, "count"))

    async def delete_event_group(self, group: Id) -> None:
        """Forgets how far a consumer group has read this tenant's events."""
        await events.delete_group(self.scope, parse_id(group, "consumer group"))

    async def recipients(
        self,
        *,
        teams: Iterable[Id] | None = None,
        users: Iterable[Id] | None = None,
        all: bool = False,
        exclude: Iterable[Id] | None = None,
        only: Iterable[str] | None = None,
        unless: Iterable[str] | None = None,
    ) -> Recipients:
        """Whom a message with these targets is for. With `all`, the offline are all users whom the tenant knows."""
        fields = _targets(teams, users, all, exclude, only, unless)
        message = self._check({**fields, "data": None}).message
        await self._freshen_presence()
        return Recipients(*await audience.split_by_presence(self.scope, message))

    async def online(self, team: Id) -> list[str]:
        """The team's readers who have a socket."""
        name = parse_id(team, "team")
        await self._freshen_presence()
        [indexes] = await resolver.resolve(self.scope, [name], online=True)
        return await resolver.names(self.scope, sorted(indexes))

    async def online_page(self, team: Id, *, after: str | None = None, limit: int = pages.MAX_PAGE) -> pages.OnlinePage:
        """A page of the team's readers who have a socket. `after` is the `next` of the page before."""
        name = parse_id(team, "team")
        await self._freshen_presence()
        return await pages.online(self.scope, name, first_index(after), page_size(limit))

    async def here(self, team: Id, *, raw: bool = False) -> list[EnteredTab]:
        """The tabs that have entered the team. With `raw`, each `state` is a `Raw` of the JSON that the tab sent."""
        name = parse_id(team, "team")
        await self._freshen_presence()
        return [
            EnteredTab(tab.user, tab.tab, tab.state if raw else json.decode_value(bytes(tab.state)))
            for tab in await here.read(self.scope, name)
        ]

    async def teams(self, *, prefix: Id | None = None, after: Id | None = None, limit: int = 100) -> pages.TeamPage:
        """A page of the teams that have a group or a direct member, by id, with their counts."""
        await self._freshen_presence()
        return await pages.teams(self.scope, optional_id(after, "team"), page_size(limit), optional_id(prefix, "team"))

    async def users(self, *, prefix: Id | None = None, after: str | None = None, limit: int = 100) -> UserPage:
        """A page of about `limit` users. In a large tenant it may be empty though more follow."""
        return await search(
            self.scope, optional_id(prefix, "user"), first_index(after, CURSOR_DIGITS), page_size(limit)
        )

    async def user(self, user: Id) -> UserInfo:
        """The user's groups and teams, and on how many nodes they have a socket."""
        name = parse_id(user, "user")
        await self._freshen_presence()
        return await describe(self.scope, name)

    async def sockets(self, user: Id) -> UserSockets:
        """Asks the nodes for the user's sockets, and waits up to 2 s for their answers."""
        name = parse_id(user, "user")
        await self._freshen_presence()
        return await sockets.ask(self.scope, name)

    async def status(self) -> Status:
        """Counts, the log's bounds, the last sync and reset, and whether the tenant is stale."""
        await self._freshen_presence()
        return await status(self.scope)

    async def set_quota(self, *, sockets: int | None = None, messages_per_second: float | None = None) -> None:
        """Replaces the tenant's quota, which holds over all nodes. What is not given has no limit."""
        if sockets is not None:
            parse_number(sockets, "The quota's sockets", 1, 10**9, whole=True)
        if messages_per_second is not None:
            messages_per_second = parse_number(messages_per_second, "The quota's messages_per_second", 0.01, 10**9)
        await quotas.set_quota(self.scope, sockets, messages_per_second)

    async def usage(self, days: int = 30) -> Usage:
        """Messages, deliveries and sockets on each of the last UTC days, newest first. It may lag by 10 s."""
        parse_number(days, '"days"', 1, DAYS_KEPT, whole=True)
        await self._freshen_presence()
        await self.scope.store.figures.write()
        return await quotas.usage(self.scope, days)

    async def disconnect(self, user: Id) -> None:
        """Closes the user's sockets on every node, and refuses their tokens issued up to 10 s from now."""
        await removal.disconnect(self.scope, parse_id(user, "user"))

    async def erase_user(self, user: Id) -> None:
        """Disconnects the user, withdraws what they sent or authored, and removes all else that is kept of them."""
        await removal.erase_user(self.scope, parse_id(user, "user"))

    async def erase(self) -> None:
        """Disconnects everyone, and removes all of the tenant's keys."""
        await removal.erase_tenant(self.scope)

    def _check(self, message: Mapping[str, object] | bytes) -> publishing.Outgoing:
        return publishing.prepare(self.writer.write(message), self._limits)


def _bounds(
    seconds: float | None, count: int | None, max_bytes: int | None, counted: str
) -> tuple[int | None, int | None, int | None]:
    for name, value in {"seconds": seconds, counted: count, "max_bytes": max_bytes}.items():
        if value is not None:
            parse_number(value, f"The retention's {name}", 1, 10**10, whole=name != "seconds")
    return None if seconds is None else int(seconds * 1000), count, max_bytes


def _targets(
    teams: Iterable[Id] | None,
    users: Iterable[Id] | None,
    all: bool,
    exclude: Iterable[Id] | None,
    only: Iterable[str] | None,
    unless: Iterable[str] | None,
) -> dict[str, object]:
    fields: dict[str, object] = {}
    if teams is not None:
        fields["teams"] = parse_ids(teams, "team")
    if users is not None:
        fields["users"] = parse_ids(users, "user")
    if exclude is not None:
        fields["exclude"] = parse_ids(exclude, "user")
    if all:
        fields["all"] = all
    if only is not None:
        fields["only"] = list_segments(only, "only")
    if unless is not None:
        fields["unless"] = list_segments(unless, "unless")
    return fields
