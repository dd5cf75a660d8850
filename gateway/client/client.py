"""A user's connection to a gateway, for bots and tests."""

import asyncio
import copy
import math
import uuid
from collections.abc import Callable, Iterable, Mapping
from ssl import SSLContext
from typing import Any, Self

import msgspec

from gateway.client.connection import ConnectionListener, GatewayConnection, LinkOptions
from gateway.client.items import apply_items
from gateway.client.received import Fields, Frame, TeamRights, UnreadFrames
from gateway.client.sends import Sends
from gateway.client.subscriptions import Matcher, Subscriptions, matcher, names_of
from gateway.client.team_requests import TeamRequest, TeamRequests
from gateway.client.tokens import Tokens, TokenSource
from gateway.protocol import json
from gateway.protocol.errors import BadRequest, GatewayError, Unavailable
from gateway.protocol.ids import Id, parse_id, parse_ids, parse_tenant
from gateway.protocol.limits import MIB

_ONE_VALUE = msgspec.json.Decoder(msgspec.Raw)
_UNREAD_CHARACTERS = 4 * MIB
_RESTORE_INTERVAL = 0.015
"""Requests about teams are restored this far apart, which leaves a third of the default `max_frames` to others."""
_STATE_INTERVAL = 0.05
_MAX_WATCHED_USERS = 1000


class Client:
    """`async with` connects, and `async for` gives the frames that the gateway pushes.

    After the first welcome it reconnects and resumes by itself. It ends with `Forbidden` if a backend disconnects the
    user, if a fixed token runs out, or if a new token is someone else's. With a `tenant` in place of a token it is a
    visitor, who can read that tenant's public teams.
    """

    def __init__(
        self,
        url: str,
        token: TokenSource | None = None,
        *,
        tenant: Id | None = None,
        cursor: str | None = None,
        subscribe: Mapping[str, Iterable[Any]] | None = None,
        tab: Id | None = None,
        timeout: float = 30,
        min_delay: float = 1,
        max_delay: float = 30,
        receive: bool = True,
        ssl: SSLContext | None = None,
        encoder: json.Converter | None = None,
        on_disconnect: Callable[[Exception], object] | None = None,
    ) -> None:
        if not (0 < timeout < math.inf and min_delay >= 0 and max_delay >= 0):
            raise BadRequest("`timeout` must be a positive number of seconds, and the delays must not be negative.")
        if (token is None) == (tenant is None):
            raise BadRequest("Give either a user's `token`, as text or a function, or a visitor's `tenant`.")
        if tenant is not None and subscribe is None:
            subscribe = {}
        self.url = url
        self.tab = uuid.uuid4().hex if tab is None else parse_id(tab, "tab")
        self._visit = {} if tenant is None else {"tenant": parse_tenant(tenant)}
        self._was_welcomed = False
        self._cursor = cursor
        self._timeout = timeout
        self._keeps_frames = receive
        self._encoder = encoder
        self._user: str | None = None
        self._rights = TeamRights()
        self._unread = UnreadFrames()
        options = LinkOptions(timeout, min_delay, max_delay, ssl, on_disconnect)
        listener = ConnectionListener(
            self._opening, self._receive, lambda: self._unread.characters < _UNREAD_CHARACTERS
        )
        self._connection = connection = GatewayConnection(url, Tokens(token, timeout), options, listener)
        self._sends = Sends(connection, timeout)
        self._watches = TeamRequests(connection, "unwatch", 0, self._watch_accepted)
        self._entries = TeamRequests(connection, "exit", _STATE_INTERVAL, self._entry_accepted)
        self._observed = TeamRequests(connection, "unobserve", 0, self._observe_accepted)
        if subscribe is not None and (not isinstance(subscribe, Mapping) or set(subscribe) - {"teams", "prefixes"}):
            raise BadRequest('`subscribe` must look like {"teams": [...], "prefixes": [...]}.')
        names = None if subscribe is None else names_of(**subscribe)
        self._subscriptions = Subscriptions(connection, names, self._replace_teams)

    @property
    def user(self) -> str | None:
        return self._user

    @property
    def teams(self) -> set[str]:
        """The teams that the user can read, of those that this client hears."""
        return self._rights.readable

    @property
    def writable(self) -> set[str]:
        """Those of `teams` that the user can send to."""
        return self._rights.writable

    @property
    def connected(self) -> bool:
        return self._connection.socket is not None

    @property
    def cursor(self) -> str | None:
        """A later client that starts from it gets every durable message that this one has not handed out."""
        return self._unread.cursor if self._unread else self._cursor

    async def send(self, data: object, *, teams: Iterable[Id], id: Id | None = None, durable: bool = True) -> str:
        """Publishes as the user, in order, and once however often the link breaks. Returns the message's id.

        A durable send waits out the rate limit. After `Unavailable` the outcome is unknown, and sending again with the
        error's `id` cannot publish twice.
        """
        name = uuid.uuid4().hex if id is None else parse_id(id, "message")
        try:
            fields = {"op": "send", "teams": parse_ids(teams, "team"), "id": name, "durable": durable}
            await self._sends.send({**fields, "data": self._encode(data, "data")})
        except GatewayError as error:
            failure = copy.copy(error)  # all calls share the error that has ended a client
            failure.id = name
            raise failure from None
        return name

    async def typing(self, team: Id) -> None:
        """Tells the team's other users. Without a link the notice is dropped, since it would soon be out of date."""
        await self._connection.transmit(json.encode({"op": "typing", "team": parse_id(team, "team")}, "frame"))

    async def subscribe(
        self, *, teams: Iterable[Id] = (), prefixes: Iterable[str] = (), cursor: str | None = None
    ) -> set[str]:
        """Hears these teams too, until each call has had its `unsubscribe`. Returns those that the user can read.

        With `cursor`, what the new teams had since then arrives first. A `gap` names those that were heard already and
        have had a message since then.
        """
        names = names_of(teams, prefixes)
        await self._in_time("subscribe", self._subscriptions.add(names, cursor))
        return set(filter(matcher(names), self.teams))

    async def unsubscribe(self, *, teams: Iterable[Id] = (), prefixes: Iterable[str] = ()) -> None:
        self._subscriptions.check_removable(names := names_of(teams, prefixes))
        await self._undo(self._subscriptions.remove(names))

    async def watch(self, team: Id, users: Iterable[Id] | None = None) -> set[str]:
        """Returns who is online. `presence` frames follow until each call has had its `unwatch`, or access is lost."""
        name, named = parse_id(team, "team"), _user_set(users)
        calls = self._watches.open(name).calls
        calls.append(named)

        def drop_if_refused(request: asyncio.Task[None]) -> None:
            if not request.cancelled() and request.exception() and named in calls:
                calls.remove(named)

        request = self._watches.set(name, _watch_for(calls))
        request.add_done_callback(drop_if_refused)
        await self._in_time("watch", request)
        return self.online(name) if named is None else self.online(name).intersection(named)

    async def unwatch(self, team: Id, users: Iterable[Id] | None = None) -> None:
        """Undoes the `watch` of these users. Without them it undoes one of everyone, or else the oldest."""
        name, named = parse_id(team, "team"), _user_set(users)
        calls = self._watches.teams[name].calls if name in self._watches.teams else []
        if not calls or (named is not None and named not in calls):
            return
        calls.remove(named if named in calls else calls[0])
        await self._undo(self._watches.set(name, _watch_for(calls) if calls else None))

    def online(self, team: Id) -> set[str]:
        """Who is online in a watched team."""
        return set(self._watches.members(parse_id(team, "team")) or ())

    async def enter(self, team: Id, state: object = None) -> list[Fields]:
        """Shows this tab in the team until `exit` or the loss of access, and returns who is here.

        `here` frames follow. Call it as often as the state changes: quick calls are merged, and the newest state wins.
        """
        name = parse_id(team, "team")
        await self._in_time("enter", self._entries.set(name, {"op": "enter", "state": self._encode(state, "state")}))
        return self.here(name)

    async def exit(self, team: Id) -> None:
        await self._undo(self._entries.set(parse_id(team, "team"), None))

    def here(self, team: Id) -> list[Fields]:
        """The `user`, `tab` and `state` of each tab in a team that this one has entered."""
        return [*(self._entries.members(parse_id(team, "team")) or {}).values()]

    async def observe(self, team: Id) -> list[Fields]:
        """Returns the team's items. `items` frames follow until each call has had its `unobserve`, or access ends."""
        name = parse_id(team, "team")
        self._observed.open(name).calls.append(None)
        await self._in_time("observe", self._observed.set(name, {"op": "observe"}))
        return self.items(name)

    async def unobserve(self, team: Id) -> None:
        name = parse_id(team, "team")
        if request := self._observed.teams.get(name):
            del request.calls[-1:]
            if not request.calls:
                await self._undo(self._observed.set(name, None))

    def items(self, team: Id) -> list[Fields]:
        """The items of an observed team as they are now, in the order of their keys."""
        items = self._observed.members(parse_id(team, "team")) or {}
        return [items[key].fields() for key in sorted(items)]

    async def cancel(self, team: Id, key: Id) -> None:
        """Stops an item that is being streamed. One that has ended, or is gone, stays as it is."""
        fields = {"op": "cancel", "team": parse_id(team, "team"), "key": parse_id(key, "item")}

        async def request() -> None:
            await self._connection.request(lambda: fields, lambda _: None)

        await self._in_time("cancel", self._connection.start(request()))

    async def close(self) -> None:
        await self._connection.close()

    async def __aenter__(self) -> Self:
        await self._connection.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Frame:
        await self._connection.until(lambda: self._unread or self._connection.is_closed)
        if not self._unread:
            raise StopAsyncIteration
        frame = self._unread.pop()
        self._connection.notify()
        return frame

    def _encode(self, value: object, what: str) -> msgspec.Raw:
        """Encodes a value when it is given, so that a retry does not see the caller's later changes to it."""
        # It is decoded again, since a caller's `Raw` may be broken, or end early and add fields to the request.
        return json.decode(_ONE_VALUE, json.encode(value, what, self._encoder), what)

    async def _in_time(self, op: str, request: asyncio.Task[None]) -> None:
        """Waits for a request, but for no longer than the timeout. The request itself goes on."""
        await asyncio.wait([request], timeout=self._timeout)
        self._connection.check_open()
        if not request.done():
            raise Unavailable(f"The {op} was not confirmed in time. It takes effect once the gateway can be reached.")
        request.result()

    async def _undo(self, request: asyncio.Task[None] | None) -> None:
        """Waits for an unsubscribe, unwatch or exit only while the link lasts, since its end has the same effect."""
        if request and self.connected:
            link_ends = self._connection.start(self._connection.pause(self._timeout))
            await asyncio.wait([request, link_ends], return_when=asyncio.FIRST_COMPLETED)
            link_ends.cancel()

    def _opening(self) -> Fields:
        fields = {"cursor": self._cursor, "tab": self.tab, **self._visit}
        return {**fields, "subscribe": fitting} if (fitting := self._subscriptions.opening(self._cursor)) else fields

    def _receive(self, frame: Frame) -> None:
        op, cursor_before = frame["op"], self._cursor
        self._cursor = frame.get("cursor", cursor_before)
        if "ref" in frame or op == "pong" or self._subscriptions.is_repeat(frame):
            return
        if op == "access":
            self._rights.apply(frame)
            for team in frame["revoked"]:
                for requests in self._watches, self._entries, self._observed:
                    requests.revoke(team)
        elif op == "presence":
            if (online := self._watches.members(frame["team"])) is None:
                return
            online |= dict.fromkeys(frame["online"])
            for user in frame["offline"]:
                online.pop(user, None)
        elif op == "here":
            if (here := self._entries.members(frame["team"])) is None:
                return
            left = _by_tab(frame["left"])
            for key in left:
                here.pop(key, None)
            here |= _by_tab(frame["entered"])
            if (self._user, self.tab) in left:  # entering again either succeeds or tells why not
                self._entries.repeat(frame["team"])
        elif op == "items":
            if (items := self._observed.members(frame["team"])) is None:
                return
            apply_items(items, frame)
        if self._keeps_frames:
            self._unread.add(frame, cursor_before)
        if op == "welcome":
            self._replace_teams(self._subscriptions.confirmed(), frame, self._was_welcomed)
            self._user, self._was_welcomed = frame.get("user"), True
            self._connection.start(self._restore(self._connection.socket))

    async def _restore(self, socket: object) -> None:
        for requests in self._entries, self._watches, self._observed:
            for team in [*requests.teams]:
                if socket is not self._connection.socket:
                    return
                requests.restore(team)
                await asyncio.sleep(_RESTORE_INTERVAL)

    def _replace_teams(self, is_covered: Matcher, answer: Fields, after_break: bool) -> None:
        if (change := self._rights.replace(is_covered, answer)) and after_break:
            self._receive(change)

    def _watch_accepted(self, team: str, request: TeamRequest, answer: Frame) -> None:
        before, now = request.members, dict.fromkeys(answer["online"])
        request.members = now
        if before is not None and before != now:
            online, offline = sorted(now.keys() - before.keys()), sorted(before.keys() - now.keys())
            self._receive(Frame.of(op="presence", team=team, online=online, offline=offline))

    def _entry_accepted(self, team: str, request: TeamRequest, answer: Frame) -> None:
        if "here" not in answer:
            return
        before, now = request.members, _by_tab(answer["here"])
        request.members = now
        if before is not None and before != now:
            entered = [entry for key, entry in now.items() if before.get(key) != entry]
            left = [{"user": user, "tab": tab} for user, tab in before.keys() - now.keys()]
            self._receive(Frame.of(op="here", team=team, entered=entered, left=left))

    def _observe_accepted(self, team: str, request: TeamRequest, answer: Frame) -> None:
        request.needs_no_grant = answer.get("public", False)
        if request.members is None:
            request.members = {}
            apply_items(request.members, answer)
        else:
            self._receive(Frame.of(op="items", team=team, items=answer["items"]))


def _watch_for(calls: list[list[str] | None]) -> Fields:
    """The users of all the calls together. Past the gateway's limit, newer calls replace older ones."""
    if None in calls:
        return {"op": "watch"}
    newest_first = dict.fromkeys(user for users in reversed(calls) for user in users or ())
    return {"op": "watch", "users": sorted([*newest_first][: max(_MAX_WATCHED_USERS, len(calls[-1] or ()))])}


def _by_tab(entries: list[Fields]) -> dict[tuple[str, str], Fields]:
    return {(entry["user"], entry["tab"]): entry for entry in entries}


def _user_set(users: Iterable[Id] | None) -> list[str] | None:
    """The users of a watch, sorted so that `unwatch` finds it whatever their order."""
    return None if users is None else sorted(set(parse_ids(users, "user")))
