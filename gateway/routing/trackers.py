"""What a tenant tracks about its sockets besides their teams, behind the few calls that hub and pipeline make."""

from collections.abc import Collection, Iterator
from functools import partial

from gateway.protocol import events
from gateway.routing.items import Items
from gateway.routing.order.pipeline import TenantContext
from gateway.routing.presence.confirmations import Confirmations
from gateway.routing.presence.here import Here
from gateway.routing.presence.socket_queries import answer_query
from gateway.routing.presence.watches import Watches
from gateway.routing.sockets import Socket


class Trackers:
    """The `Observer` of each of the tenant's pipelines, which they outlive."""

    def __init__(self, tenant: TenantContext) -> None:
        self.watches = Watches(tenant)
        self.here = Here(tenant)
        self.items = Items(tenant)
        self.confirmations = Confirmations(tenant)
        self.sent = self.confirmations.sent
        self._feeds = self.watches, self.here, self.items
        self._tenant = tenant

    def pipeline_changed(self) -> None:
        for feed in self._feeds:
            feed.pipeline_changed()

    def readmitted(self, socket: Socket, revoked: Collection[str]) -> None:
        """The client has given up the `revoked` teams' lists, even if access is back before they can be restored."""
        for feed in self._feeds:
            feed.end(socket, revoked)
            if feed.is_suspended(socket):
                self._tenant.spawn(partial(self._tenant.with_pipeline, partial(feed.restore, socket)))

    def remove(self, socket: Socket) -> None:
        for feed in self._feeds:
            feed.end(socket)

    def end_lost(self, socket: Socket, deltas: list[events.Delta]) -> None:
        for feed in self._feeds:
            feed.end_lost(socket, deltas)

    def apply(self, event: events.ChannelEvent) -> Iterator[None]:
        match event:
            case events.ConfirmationsWanted():
                yield from self.confirmations.expect(event.jobs)
            case events.ItemsChanged() | events.ItemsDropped():
                yield from self.items.change(event)
            case events.SocketsWanted() if pipeline := self._tenant.pipeline:
                self._tenant.spawn(partial(answer_query, pipeline, event))
            case _:
                for feed in self._feeds:
                    feed.apply(event)
