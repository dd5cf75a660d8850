"""Following a team's list: the list at a place in the order, then its changes, until a loss of access ends it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import ClassVar, Generic, TypeVar

from gateway.protocol.errors import BadRequest, Forbidden, Unavailable
from gateway.protocol.events import ChannelEvent, Delta
from gateway.protocol.frames import Payload
from gateway.protocol.subscriptions import Filter
from gateway.routing.audiences.deltas import net_effect
from gateway.routing.order.lookups import Lookup
from gateway.routing.order.pipeline import Pipeline, TenantContext
from gateway.routing.sockets import Socket

E = TypeVar("E")

_FORBIDDEN = "You may not read that team."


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
        if followed := self._by_socket.get(socket):
            self._lose(socket, net_effect(deltas, followed.keys().__and__).lost)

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
            await pipeline.look_up(socket, Filter(teams), lambda read: self._lose(socket, teams.difference(read.teams)))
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
