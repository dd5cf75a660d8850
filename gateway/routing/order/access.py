"""Keeping sockets' teams exact as access changes, and telling them."""

import sys
from collections.abc import Collection, Iterator

from gateway.protocol import frames
from gateway.protocol.events import AccessChanged, Delta
from gateway.protocol.subscriptions import Filter
from gateway.routing.audiences.cache import Audiences
from gateway.routing.audiences.roster import Listener, Roster, changed
from gateway.routing.order.lookups import Lookup, Lookups
from gateway.routing.sockets import Fanout, Socket


class AccessUpdates:
    def __init__(self, roster: Roster, audiences: Audiences, lookups: Lookups, fanout: Fanout) -> None:
        self._roster = roster
        self._audiences = audiences
        self._lookups = lookups
        self._fanout = fanout
        self._rechecking: set[tuple[Socket, Filter]] = set()

    def apply(self, change: AccessChanged) -> Iterator[None]:
        """A step for each socket that it concerns."""
        concerned: dict[Listener, list[Delta]] = {}
        for delta in change.deltas:
            self._lookups.follow(delta)
            if listeners := self._roster.at(delta.among(self._roster.by_index.keys())):
                delta.teams = [*map(sys.intern, delta.teams)]
            for listener in listeners:
                concerned.setdefault(listener, []).append(delta)
            yield
        for listener, deltas in concerned.items():
            if listener.socket in self._roster.listeners:
                self._apply_to(listener, deltas)
                yield

    def tell_difference(self, earlier: Listener, listener: Listener) -> None:
        """For a socket that comes from an earlier pipeline."""
        if (earlier.teams, earlier.writable) == (listener.teams, listener.writable):
            return
        before, now, wrote, writes = map(set, (earlier.teams, listener.teams, earlier.writable, listener.writable))
        self._tell(listener, now - before, before - now, writes - wrote, (wrote - writes) & now)

    def _apply_to(self, listener: Listener, deltas: list[Delta]) -> None:
        """Only the net effect counts, because no message lies between the deltas of one script."""
        reads: dict[str, bool] = {}
        writes: dict[str, bool] = {}
        rerouted: set[str] = set()
        for delta in deltas:
            teams = listener.filter.select(delta.teams)
            if delta.kind in ("gained", "lost"):
                reads |= dict.fromkeys(teams, delta.kind == "gained")
            if delta.kind in ("writable", "lost"):
                writes |= dict.fromkeys(teams, delta.kind == "writable")
            if delta.kind == "rerouted":
                rerouted |= teams

        gained = {team for team in reads if reads[team] and team not in listener.teams}
        lost = {team for team in reads if not reads[team] and team in listener.teams}
        self._audiences.change(listener, gained, lost)
        writable = {
            team for team in writes if writes[team] and team not in listener.writable and team in listener.teams
        }
        unwritable = {team for team in writes if not writes[team] and team in listener.writable}
        listener.writable = changed(listener.writable, writable, unwritable)
        self._tell(listener, gained, lost, writable, unwritable - lost)
        if any(team in listener.writable for team in rerouted):
            self._recheck_writing(listener)

    def _recheck_writing(self, listener: Listener) -> None:
        """Whether another of the user's groups still lets them write is for Redis to say."""
        if (asked := (listener.socket, listener.filter)) in self._rechecking:
            return

        def on_answer(lookup: Lookup) -> None:
            self._rechecking.remove(asked)
            if listener.socket in self._roster.listeners and not lookup.is_too_large:
                read_only = lookup.filter.select(listener.writable).difference(lookup.writable)
                listener.writable = changed(listener.writable, (), read_only)
                self._tell(listener, (), (), (), read_only)

        self._rechecking.add(asked)
        self._lookups.add(Lookup(*asked, on_answer))

    def _tell(self, listener: Listener, *differences: Collection[str]) -> None:
        if any(differences):
            self._fanout.broadcast((listener.socket,), frames.access(*differences))
