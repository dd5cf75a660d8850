"""All that a tenant tracks about its sockets besides their teams, behind the few calls that hub and pipeline make."""

from collections.abc import Iterator
from functools import partial

from gateway.protocol import events
from gateway.protocol.errors import Unavailable
from gateway.protocol.subscriptions import Filter
from gateway.routing.presence.confirmations import Confirmations
from gateway.routing.presence.here import Here
from gateway.routing.presence.socket_queries import answer_query
from gateway.routing.presence.tracking import Answer, PipelineView, Spawn, restarting_on_failure
from gateway.routing.presence.watches import Watches
from gateway.routing.settings import RoutingSettings
from gateway.routing.sockets import Fanout, Socket
from gateway.store.script import Scope


class Trackers:
    """They outlive a pipeline. Watching and entering a team need read access, whatever the socket's filter says."""

    def __init__(self, fanout: Fanout, scope: Scope, settings: RoutingSettings, spawn: Spawn) -> None:
        self.watches = Watches(fanout, settings, spawn)
        self.here = Here(fanout, settings, spawn)
        self.confirmations = Confirmations(fanout, scope, spawn)
        self._pipeline: PipelineView | None = None
        self._spawn = spawn

    def attach(self, pipeline: PipelineView | None) -> None:
        self._pipeline = self.confirmations.pipeline = pipeline
        self.watches.attach(pipeline)
        self.here.attach(pipeline)

    def remove(self, socket: Socket) -> None:
        self.watches.end(socket)
        self.here.end(socket)

    def readmitted(self, socket: Socket) -> None:
        """Its user may have lost teams while it was without a pipeline."""
        teams = frozenset((*self.watches.teams_of(socket), *self.here.teams_of(socket)))
        if teams and (pipeline := self._pipeline) and not pipeline.stale:
            self._spawn(partial(self._restore, pipeline, socket, teams))

    def apply(self, event: events.ChannelEvent) -> Iterator[None]:
        """Give it a change of access before the sockets are told, so that nothing of a team follows its loss."""
        match event:
            case events.AccessChanged():
                yield from self._end_lost(event)
                self.watches.access_changed(event)
            case events.PresenceChanged():
                self.watches.presence_changed(event.users)
            case events.HereChanged():
                self.here.apply(event)
            case events.ConfirmationsWanted():
                yield from self.confirmations.expect(event.jobs)
            case events.SocketsWanted() if self._pipeline:
                self._spawn(partial(answer_query, self._pipeline, event))

    def _end_lost(self, change: events.AccessChanged) -> Iterator[None]:
        assert self._pipeline
        roster = self._pipeline.roster
        for tracker in (self.watches, self.here):
            # Only the net effect counts: one script may take a team away through one group and give it through another.
            lost: dict[str, set[int]] = {}
            for delta in change.deltas if tracker.teams else ():
                if delta.kind in ("lost", "gained") and (teams := tracker.teams & delta.teams):
                    indexes = delta.among(roster.by_index.keys())
                    for team in teams:
                        if delta.kind == "lost":
                            lost.setdefault(team, set()).update(indexes)
                        elif team in lost:
                            lost[team].difference_update(indexes)
                        yield
            for team, indexes in lost.items():
                for socket in tracker.sockets_in(team):
                    if (listener := roster.listeners.get(socket)) and listener.index in indexes:
                        tracker.end(socket, [team])
                yield

    async def _restore(self, pipeline: PipelineView, socket: Socket, teams: frozenset[str]) -> None:
        def keep_readable(lookup: Answer) -> None:
            for tracker in (self.watches, self.here):
                tracker.end(socket, teams.difference(lookup.teams))
            self.watches.restore(socket)

        async def restore() -> None:
            try:
                await pipeline.look_up(socket, Filter(teams), keep_readable)
            except Unavailable:  # the socket has closed, or the next pipeline does this again
                return
            await self.here.restore(pipeline, socket)

        await restarting_on_failure(pipeline, restore)
