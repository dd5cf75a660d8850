"""Following a team's list: the list at a place in the order, then its changes, until a loss of access ends it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, field
from typing import ClassVar, Generic, TypeVar

from gateway.protocol.deltas import net_effect
from gateway.protocol.errors import BadRequest, Forbidden, Unavailable
from gateway.protocol.events import ChannelEvent, Delta
from gateway.protocol.frames import Payload
from gateway.protocol.subscriptions import Filter
from gateway.routing.order.lookups import Lookup
from gateway.routing.order.pipeline import Pipeline, TenantContext
from gateway.routing.sockets import Socket

E = TypeVar("E")

_FORBIDDEN = "You may not read that team."
_LISTEN_ONLY = "That team is listen-only, and you may not write to it."


@dataclass(slots=True, eq=False)
class SharedList(Generic[E]):
    """This node's copy of one list, which all the sockets that follow it share."""

    team: str
    part: Hashable = None
    """Tells it from the team's other lists in the same feed."""
    entries: E | None = None
    """As the `audience` knows them. None until the current pipeline has read them."""
    sockets: set[Socket] = field(default_factory=set)
    audience: set[Socket] = field(default_factory=set)
    """Those of the sockets that have been given the entries, and so get their changes."""
    last_difference: tuple[E, Payload | None] | None = None
    """Earlier entries, and the frame that leads from them to the present. After a broken link all need the same."""


L = TypeVar("L", bound=SharedList)  # type: ignore[type-arg]


class Feed(ABC, Generic[E, L]):
    """One kind of list. This class decides who follows which; a subclass reads the lists and makes their frames.

    Following needs read access, whatever the socket's filter says. A request calls `_join`, then `_serve`, and then
    answers with the entries before its next `await`, so that no change falls between the list and the first frame.
    """

    most_teams: ClassVar[int]
    too_many_teams: ClassVar[str]
    nobody: E | None = None
    """The empty list, if the lists are of users. In a listen-only team only its writers may follow those."""

    def __init__(self, tenant: TenantContext) -> None:
        self._tenant = tenant
        self._by_team: dict[str, dict[Hashable, L]] = {}
        self._by_socket: dict[Socket, dict[str, L]] = {}
        self._told: dict[Socket, dict[L, E]] = {}
        """The entries that each socket knew when it lost its pipeline."""

    @abstractmethod
    def apply(self, event: ChannelEvent) -> None:
        """Called at the event's place in the order."""

    @abstractmethod
    async def _read(self, pipeline: Pipeline, lists: list[L]) -> None:
        """Brings their entries up to date, or fails the pipeline.

        It must pass a `barrier` after reading, which ends the feed of whoever lost the team before the reading.
        """

    @abstractmethod
    def _difference(self, team: str, before: E, now: E) -> Payload | None:
        """The frame for a socket that was without a pipeline, if it needs one."""

    @abstractmethod
    def _left(self, socket: Socket, shared: L) -> None:
        """The socket no longer follows the list."""

    def end(self, socket: Socket, teams: Iterable[str] | None = None) -> None:
        """Without `teams`, all that the socket follows."""
        if (followed := self._by_socket.get(socket)) is None:
            return
        for team in [*followed] if teams is None else teams:
            if shared := followed.pop(team, None):
                shared.sockets.remove(socket)
                shared.audience.discard(socket)
                self._take_told(socket, shared)
                if not shared.sockets:
                    del self._by_team[team][shared.part]
                    if not self._by_team[team]:
                        del self._by_team[team]
                self._left(socket, shared)
        if not followed:
            del self._by_socket[socket]

    def end_lost(self, socket: Socket, deltas: list[Delta]) -> None:
        if not (followed := self._by_socket.get(socket)):
            return
        effect = net_effect(deltas, followed.keys().__and__)
        public = self._tenant.settings.public_among(effect.lost)
        self._lose(socket, effect.lost - public)
        self._lose_writing(socket, [*filter(self._needs_writing, public)])
        doubted = frozenset(filter(self._needs_writing, effect.rerouted))
        if doubted and (pipeline := self._tenant.pipeline):
            pipeline.queue_lookup(Lookup(socket, Filter(doubted), self._end_forbidden))

    def _needs_writing(self, team: str) -> bool:
        return self.nobody is not None and self._tenant.settings.is_listen_only(team)

    def _end_forbidden(self, lookup: Lookup) -> None:
        asked = lookup.filter.teams
        self._lose(lookup.socket, asked.difference(lookup.teams))
        self._lose_writing(lookup.socket, [*filter(self._needs_writing, asked.difference(lookup.writable))])

    def _lose_writing(self, socket: Socket, teams: Collection[str]) -> None:
        """No `access` frame revokes these teams, so a last change empties their lists."""
        for team in teams:
            if shared := self._by_socket.get(socket, {}).get(team):
                told = shared.entries if socket in shared.audience else self._take_told(socket, shared)
                if told and self.nobody is not None and (frame := self._difference(team, told, self.nobody)):
                    self._tenant.fanout.broadcast((socket,), frame)
        self.end(socket, teams)

    def _lose(self, socket: Socket, teams: Iterable[str]) -> None:
        """The socket's user no longer reads these teams."""
        self.end(socket, teams)

    def pipeline_changed(self) -> None:
        """Nobody gets changes until `restore` has checked their access."""
        for lists in self._by_team.values():
            for shared in lists.values():
                for socket in shared.audience:
                    assert shared.entries is not None
                    self._told.setdefault(socket, {})[shared] = shared.entries
                shared.audience, shared.entries, shared.last_difference = set(), None, None

    def is_suspended(self, socket: Socket) -> bool:
        return socket in self._told

    async def restore(self, socket: Socket, pipeline: Pipeline) -> None:
        """Ends what the socket's user lost while it was without a pipeline, and tells it what changed in the rest."""
        teams = frozenset(shared.team for shared in self._told.get(socket, ()))
        try:
            await pipeline.look_up(socket, Filter(teams), self._end_forbidden)
        except Unavailable:  # the socket has closed, or the next pipeline does this again
            return
        await self._resume(pipeline, socket, [*self._told.get(socket, ())])

    async def _resume(self, pipeline: Pipeline, socket: Socket, lists: list[L]) -> None:
        await self._read(pipeline, lists)
        pipeline.inbox.check()
        for shared in lists:
            if (told := self._take_told(socket, shared)) is not None:
                assert shared.entries is not None
                if shared.last_difference is None or shared.last_difference[0] is not told:
                    shared.last_difference = told, self._difference(shared.team, told, shared.entries)
                shared.audience.add(socket)
                if frame := shared.last_difference[1]:
                    self._tenant.fanout.broadcast((socket,), frame)

    async def _join(
        self,
        pipeline: Pipeline,
        socket: Socket,
        new: L,
        on_joined: Callable[[L], None],
        check: Callable[[L], None] | None = None,
    ) -> L:
        """Has the socket follow `new`, or the like list that the node has, in place of any other of that team.

        That happens at a place in the order where its user reads the team, so no later loss can be overlooked.
        `check` may refuse it there, before anything has changed.
        """
        team, followed = new.team, self._by_socket.get(socket, {})
        if len(followed) >= self.most_teams and team not in followed:
            raise BadRequest(self.too_many_teams)
        joined = new

        def join(lookup: Lookup) -> None:
            nonlocal joined
            if team not in lookup.teams:
                raise Forbidden(_FORBIDDEN)
            if self._needs_writing(team) and team not in lookup.writable:
                raise Forbidden(_LISTEN_ONLY)
            if check:
                check(self._by_team.get(team, {}).get(new.part, new))
            self.end(socket, [team])
            joined = self._by_team.setdefault(team, {}).setdefault(new.part, new)
            joined.sockets.add(socket)
            self._by_socket.setdefault(socket, {})[team] = joined
            on_joined(joined)

        await pipeline.look_up(socket, Filter(frozenset([team])), join)
        return joined

    async def _serve(self, pipeline: Pipeline, socket: Socket, shared: L) -> None:
        """Brings the list up to date, and sends the socket its changes from here on."""
        try:
            await self._read(pipeline, [shared])
            pipeline.inbox.check()
        except BaseException:
            self.end(socket, [shared.team])
            raise
        if socket not in shared.sockets:
            raise Forbidden(_FORBIDDEN)
        shared.audience.add(socket)

    def _announce(self, shared: L, frame: Payload) -> None:
        """Call it with each change of the entries."""
        shared.last_difference = None
        if shared.audience:
            self._tenant.fanout.broadcast(shared.audience, frame)

    def _take_told(self, socket: Socket, shared: L) -> E | None:
        if (lists := self._told.get(socket)) is None:
            return None
        told = lists.pop(shared, None)
        if not lists:
            del self._told[socket]
        return told
