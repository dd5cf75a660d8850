"""Applying a change of access to the sockets that it concerns, and telling them."""

import sys
from collections.abc import Callable, Iterator

from gateway.protocol import frames
from gateway.protocol.deltas import net_effect
from gateway.protocol.events import Delta
from gateway.protocol.subscriptions import Filter
from gateway.routing.audiences.cache import Audiences
from gateway.routing.audiences.listener import Difference, Listener
from gateway.routing.order.lookups import Lookup, Lookups
from gateway.routing.sockets import Fanout, Socket


class AccessUpdates:
    def __init__(
        self, audiences: Audiences, lookups: Lookups, fanout: Fanout, end_feeds: Callable[[Socket, list[Delta]], None]
    ) -> None:
        self._roster = audiences.roster
        self._audiences = audiences
        self._lookups = lookups
        self._fanout = fanout
        self._end_feeds = end_feeds
        self._rechecking: set[tuple[Socket, Filter]] = set()

    def apply(self, deltas: list[Delta]) -> Iterator[None]:
        """Applies the deltas of one script, in a step for each socket that they concern."""
        concerned: dict[Listener, list[Delta]] = {}
        for delta in deltas:
            self._lookups.follow(delta)
            if listeners := self._roster.at(delta.among(self._roster.by_index.keys())):
                delta.teams = [*map(sys.intern, delta.teams)]
            for listener in listeners:
                concerned.setdefault(listener, []).append(delta)
            yield
        for listener, own in concerned.items():
            if listener.socket in self._roster.listeners:
                self._apply_to(listener, own)
                yield

    def tell(self, socket: Socket, difference: Difference) -> None:
        if any(difference):
            self._fanout.broadcast((socket,), frames.access(*difference))

    def _apply_to(self, listener: Listener, deltas: list[Delta]) -> None:
        self._end_feeds(listener.socket, deltas)  # first, so that nothing of a team follows the frame that revokes it
        effect = net_effect(deltas, listener.filter.select)
        # A public team that the socket has named needs no grant.
        effect.lost.difference_update(self._lookups.settings.public_among(effect.lost & listener.filter.teams))
        self.tell(listener.socket, listener.apply(effect, self._audiences))
        if any(team in listener.writable for team in effect.rerouted):
            self._recheck_writing(listener)

    def _recheck_writing(self, listener: Listener) -> None:
        if (asked := (listener.socket, listener.filter)) in self._rechecking:
            return

        def on_answer(lookup: Lookup) -> None:
            self._rechecking.remove(asked)
            if listener.socket in self._roster.listeners and not lookup.is_too_large:
                self.tell(listener.socket, listener.limit_writing(lookup.filter, lookup.writable))

        self._rechecking.add(asked)
        self._lookups.add(Lookup(*asked, on_answer))
