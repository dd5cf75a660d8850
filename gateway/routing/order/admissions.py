"""Moving sockets from the lobby into a pipeline's order, and back when the pipeline stops."""

from dataclasses import dataclass, field

from gateway.protocol.cursors import Cursor
from gateway.protocol.frames import Close
from gateway.protocol.limits import MAX_TEAMS_PER_SOCKET
from gateway.protocol.subscriptions import UNFILTERED
from gateway.routing.audiences.cache import Audiences
from gateway.routing.audiences.roster import HeardSince, Listener, Roster
from gateway.routing.catchup.gaps import gap
from gateway.routing.catchup.replay import Replay
from gateway.routing.order.access import AccessUpdates
from gateway.routing.order.lobby import Arrival, Lobby
from gateway.routing.order.lookups import Lookup
from gateway.routing.presence.trackers import Trackers
from gateway.routing.sockets import Socket
from gateway.store.recovery.states import Seen


@dataclass(slots=True)
class Admissions:
    _lobby: Lobby
    _seen: Seen
    _roster: Roster
    _audiences: Audiences
    _access: AccessUpdates
    _replay: Replay
    _trackers: Trackers
    _told_while_stale: dict[Socket, Listener] = field(default_factory=dict)
    """A stale tenant's sockets are not told that they hear nothing, so they keep what they were told before."""

    def admit(self, lookup: Lookup, head: str) -> None:
        """Makes the socket live, or closes it. `head` is the cursor of the place that the pipeline has reached."""
        if (arrival := self._lobby.waiting.get(socket := lookup.socket)) is None:
            return
        if refusal := _refusal(lookup, arrival):
            socket.close(*refusal)
            return
        self._lobby.leave(socket)
        since = self._heard_since(arrival)
        listener = Listener(socket, lookup.index, arrival.filter, lookup.teams, lookup.writable, since)
        self._roster.add(listener)
        self._audiences.add(listener)

        cursor = head if arrival.cursor is None else arrival.cursor
        if arrival.earlier is None:
            teams = sorted(listener.teams)
            writable = teams if len(listener.writable) == len(teams) else sorted(listener.writable)
            socket.welcome(teams, cursor, writable=writable)
        elif self._seen.stale:
            self._told_while_stale[socket] = arrival.earlier
        else:
            self._access.tell_difference(arrival.earlier, listener)
        if arrival.gap == "reset":
            socket.send(gap("reset", head))
        elif arrival.cursor is not None:
            if arrival.gap:
                socket.send(gap(arrival.gap, cursor))
            self._replay.begin(listener, cursor, head, listener.teams)
        socket.admitted(lookup.revoked_until)
        self._trackers.readmitted(socket)

    def remove(self, socket: Socket) -> None:
        self._told_while_stale.pop(socket, None)

    def suspend_all(self, head: str) -> None:
        for socket, listener in self._roster.listeners.items():
            self._lobby.suspend(self._told_while_stale.get(socket) or listener, head)

    def _heard_since(self, arrival: Arrival) -> HeardSince | None:
        if arrival.earlier and arrival.gap != "reset":
            return arrival.earlier.since
        if arrival.filter is UNFILTERED:
            return None
        start = None if arrival.gap else Cursor.parse(arrival.cursor or "")
        return HeardSince(start.seq if start else self._seen.seq)


def _refusal(lookup: Lookup, arrival: Arrival) -> tuple[Close, str] | None:
    # A refusal stands even if the token has been renewed since, because it gave the user no index.
    if lookup.index < 0 or lookup.socket.identity.issued_at <= lookup.revoked_until:
        # A newer token would get in, except on a socket that was open when its user was disconnected.
        is_final = lookup.refusal == "erased" or (arrival.earlier is not None and lookup.refusal == "disconnected")
        return Close.KICKED if is_final else Close.BAD_TOKEN, "The token was revoked."
    if lookup.is_too_large:
        return Close.TOO_MANY, f'A socket may hear {MAX_TEAMS_PER_SOCKET:,} teams. Use "subscribe" in auth.'
    return None
