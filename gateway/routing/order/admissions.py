"""Moving sockets from the lobby into a pipeline's order, and back when the pipeline stops."""

from collections.abc import Collection
from dataclasses import dataclass, field

from gateway.protocol.cursors import Cursor
from gateway.protocol.frames import Close
from gateway.protocol.limits import MAX_TEAMS_PER_SOCKET
from gateway.routing.audiences.cache import Audiences
from gateway.routing.audiences.listener import Listener
from gateway.routing.catchup.gaps import gap
from gateway.routing.catchup.replay import Replay
from gateway.routing.order.access import AccessUpdates
from gateway.routing.order.delivery import Observer
from gateway.routing.order.lobby import Lobby, WaitingSocket
from gateway.routing.order.lookups import Lookup
from gateway.routing.sockets import Socket
from gateway.store.recovery.states import Seen


@dataclass(slots=True)
class Admissions:
    _lobby: Lobby
    _seen: Seen
    _audiences: Audiences
    _access: AccessUpdates
    _replay: Replay
    _observer: Observer
    _told_while_stale: dict[Socket, Listener] = field(default_factory=dict)
    """What each socket was last told. While the tenant is stale it hears no team, but gets no `access` frame."""

    def admit(self, lookup: Lookup, head: str) -> None:
        """Makes the socket live, or closes it. `head` is the cursor of the place that the pipeline has reached."""
        if (waiting := self._lobby.waiting.get(socket := lookup.socket)) is None:
            return
        is_visitor = socket.identity.is_visitor
        if not is_visitor and _refuse(lookup, waiting):
            return
        self._lobby.leave(socket)
        start = None if waiting.gap or not waiting.cursor else Cursor.parse(waiting.cursor)
        since = start.seq if start else self._seen.seq
        index = None if is_visitor else lookup.index
        listener = Listener(socket, index, waiting.filter, lookup.teams, lookup.writable, since)
        if waiting.earlier and waiting.gap != "reset":
            listener.continue_from(waiting.earlier)
        self._audiences.roster.add(listener)
        self._audiences.add(listener)

        cursor = head if waiting.cursor is None else waiting.cursor
        revoked: Collection[str] = ()
        if waiting.earlier is None:
            teams = sorted(listener.teams)
            writable = teams if len(listener.writable) == len(teams) else sorted(listener.writable)
            socket.welcome(teams, cursor, writable=writable)
        elif self._seen.stale:
            self._told_while_stale[socket] = waiting.earlier
        else:
            self._access.tell(socket, difference := listener.difference_from(waiting.earlier))
            revoked = difference.revoked
        if waiting.gap == "reset":
            socket.send(gap("reset", head))
        elif waiting.cursor is not None:
            if waiting.gap:
                socket.send(gap(waiting.gap, cursor))
            self._replay.begin(listener, cursor, head, listener.teams)
        socket.admitted(lookup.revoked_until)
        self._observer.readmitted(socket, revoked)

    def remove(self, socket: Socket) -> None:
        self._told_while_stale.pop(socket, None)

    def suspend_all(self, head: str) -> None:
        for socket, listener in self._audiences.roster.listeners.items():
            self._lobby.suspend(self._told_while_stale.get(socket) or listener, head)


def _refuse(lookup: Lookup, waiting: WaitingSocket) -> bool:
    """Closes the socket if it may not come in."""
    socket = lookup.socket
    if lookup.refusal == "quota":
        socket.close(Close.TOO_MANY, "The tenant has as many sockets as its quota allows.")
    # A refusal stands even if the token has been renewed since, because it gave the user no index.
    elif lookup.index < 0 or socket.identity.issued_at <= lookup.revoked_until:
        # A newer token would get in, except on a socket that was open when its user was disconnected.
        if lookup.refusal == "erased" or (waiting.earlier is not None and lookup.refusal == "disconnected"):
            socket.close(Close.KICKED, "The token was revoked.")
        else:
            socket.close_revoked(lookup.revoked_until)
    elif lookup.is_too_large:
        socket.close(Close.TOO_MANY, f'A socket may hear {MAX_TEAMS_PER_SOCKET:,} teams. Use "subscribe" in auth.')
    else:
        return False
    return True
