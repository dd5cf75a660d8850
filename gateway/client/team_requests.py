"""Watches and entries. A request about one team lasts until it is undone, and is repeated on a new link."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gateway.client.connection import GatewayConnection
from gateway.client.received import Fields, Frame
from gateway.protocol.errors import Forbidden, GatewayError


@dataclass(slots=True)
class TeamRequest:
    wanted: Fields | None = None
    accepted: Fields | None = None
    socket: object = None
    """The socket on which `accepted` was sent."""
    members: dict[Any, Any] | None = None
    """Who is online or here, from the first answer on."""
    calls: list[list[str] | None] = field(default_factory=list)
    """The users of each call of `watch` that shares it, or None for each `observe`."""
    needs_no_grant: bool = False
    """It observes a public team."""


class TeamRequests:
    """Changes that come while a request is under way are merged into the next, at least `interval` seconds later."""

    def __init__(
        self,
        connection: GatewayConnection,
        undo_op: str,
        interval: float,
        on_accept: Callable[[str, TeamRequest, Frame], None],
    ) -> None:
        self.teams: dict[str, TeamRequest] = {}
        self._connection = connection
        self._undo_op = undo_op
        self._interval = interval
        self._on_accept = on_accept
        self._waiting: dict[str, asyncio.Task[None]] = {}
        """Each team's update that has not started."""
        self._last: dict[str, asyncio.Task[None]] = {}
        """Ends when the team's next update may start."""

    def open(self, team: str) -> TeamRequest:
        return self.teams.setdefault(team, TeamRequest())

    def members(self, team: str) -> dict[Any, Any] | None:
        return self.teams[team].members if team in self.teams else None

    def set(self, team: str, fields: Fields | None) -> asyncio.Task[None]:
        """The task ends once the gateway has these fields, or newer ones. None undoes the request."""
        if fields is None:
            self.teams.pop(team, None)
        else:
            self.open(team).wanted = {**fields, "team": team}
        return self._update(team)

    def revoke(self, team: str) -> None:
        """The socket no longer hears the team. If that may leave the request standing, the gateway's answer decides."""
        if (request := self.teams.get(team)) and request.needs_no_grant:
            self.repeat(team)
        elif request and request.accepted:
            del self.teams[team]

    def repeat(self, team: str) -> None:
        """Makes the request again although this link has accepted it."""
        self.open(team).socket = None
        self.restore(team)

    def restore(self, team: str) -> None:
        if team in self.teams and self.teams[team].accepted:
            self._connection.start(self._connection.report_failure(self._update(team), team=team))

    def _update(self, team: str) -> asyncio.Task[None]:
        if team in self._waiting:
            return self._waiting[team]
        earlier = self._last.get(team)

        async def send_in_turn() -> None:
            if earlier:
                await asyncio.wait([earlier])
            del self._waiting[team]
            await self._send(team)

        async def wait_out_interval() -> None:
            await asyncio.wait([update])
            await asyncio.sleep(self._interval)
            if self._last[team] is asyncio.current_task():
                del self._last[team]

        update = self._waiting[team] = self._connection.start(send_in_turn())
        self._last[team] = self._connection.start(wait_out_interval())
        return update

    async def _send(self, team: str) -> None:
        request: TeamRequest | None = None
        sent: Fields | None = None

        def build() -> Fields | None:
            nonlocal request, sent
            request = self.teams.get(team)
            sent = request.wanted if request else None
            if not request or not sent:
                return {"op": self._undo_op, "team": team}
            if request.socket is not self._connection.socket:
                return sent
            if sent == request.accepted:
                return None
            return {**sent, "list": False} if sent["op"] == "enter" else sent

        def accept(answer: Frame) -> None:
            if request and request is self.teams.get(team):
                request.accepted, request.socket = sent, self._connection.socket
                self._on_accept(team, request, answer)

        try:
            await self._connection.request(build, accept)
        except GatewayError as error:
            if not request or request is not self.teams.get(team):
                return
            if request.wanted is sent:
                # A refused change leaves the gateway with what it had accepted before.
                if request.socket is self._connection.socket and not isinstance(error, Forbidden):
                    request.wanted = request.accepted
                else:
                    del self.teams[team]
            raise
