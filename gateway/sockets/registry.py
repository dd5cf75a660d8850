"""The connections that one process holds, whether it has room for more, and the caps on their unsent bytes."""

import time
from collections.abc import Callable, Iterable
from typing import Protocol

from gateway.protocol.frames import Close
from gateway.routing.turns import in_turns
from gateway.routing.warnings import warn
from gateway.sockets import metrics
from gateway.sockets.outbox import PIECE_BYTES, Outbox

_SPARE_CONNECTIONS = 16
"""Accepted beyond the limit, to answer health checks and to tell clients to try again."""
_PATIENCE_WHEN_FULL = 1.0
"""Seconds after which a full node drops a connection that has shown no token."""
_GRACE = 1.0
"""A burst can pass the cap faster than any client reads, so a socket gets this long to come back under it."""
_FRAMES_EXAMINED = 32


class Peer(Protocol):
    """Whoever is in charge of a connection: first its HTTP parser, and later perhaps a session."""

    due: float
    """When the server next calls `on_due`."""

    def on_due(self, now: float) -> None: ...

    def extend_deadlines(self, pause: float) -> None:
        """This process stood still for that long, which is not the client's fault."""

    def close(self, code: Close, reason: str) -> None: ...

    def abort(self) -> None: ...


class Registry:
    def __init__(self, capacity: int, max_visitors: int | None = None) -> None:
        self.peers: dict[Peer, None] = {}
        """A dict keeps the order of arrival, and a sweep in that order has fewer cache misses than one over a set."""
        self.anonymous: dict[Peer, float] = {}
        """The peers without a verified token, oldest first, and when each came."""
        self.visitors: dict[Peer, None] = {}
        """The sessions that need no token. They are not anonymous."""
        self.stalled: set[Outbox] = set()
        """The outboxes that cannot simply be written out."""
        self.sessions = 0
        """How many of the peers are WebSockets or event streams."""
        self.swept_at = time.monotonic()
        """When the timers last ran. As a coarse clock it is one object for all sessions, which saves each a float."""
        self.draining = False
        self._capacity = capacity
        self._max_visitors = max_visitors or capacity // 2

    def add(self, peer: Peer) -> None:
        now = time.monotonic()
        self.peers[peer] = None
        self.anonymous[peer] = now
        if len(self.peers) <= self._capacity:
            return
        # Connections that never authenticate must not be able to keep users out.
        oldest, since = next(iter(self.anonymous.items()))
        if now - since > _PATIENCE_WHEN_FULL:
            self._evict(oldest)
        elif len(self.peers) > self._capacity + _SPARE_CONNECTIONS:
            self._evict(next(reversed(self.visitors), peer))

    def replace(self, old: Peer, new: Peer) -> None:
        self.remove(old)
        self.peers[new] = None
        self.anonymous[new] = time.monotonic()

    def remove(self, peer: Peer) -> None:
        self.peers.pop(peer, None)
        self.anonymous.pop(peer, None)
        self.visitors.pop(peer, None)

    def refusal(self, *, is_visitor: bool = False) -> tuple[Close, str] | None:
        """Why no further session can be served here, if so. A user takes the place of the newest visitor."""
        if self.draining:
            return Close.DRAINING, "This node is shutting down."
        if is_visitor and len(self.visitors) >= self._max_visitors:
            warn("Refusing visitors: raise max_visitors", limit=self._max_visitors)
            return Close.TRY_AGAIN, "This node has no room for more visitors (max_visitors)."
        while len(self.peers) - len(self.anonymous) >= self._capacity:
            if is_visitor or not self.visitors:
                warn("Refusing sockets: raise the limit on open files, or max_sockets", limit=self._capacity)
                return Close.TRY_AGAIN, "This node is full."
            self._evict(next(reversed(self.visitors)))
        return None

    def _evict(self, peer: Peer) -> None:
        self.remove(peer)
        peer.abort()


async def too_slow(
    stalled: Iterable[Outbox], now: float, per_socket: int, per_process: int, is_visitor: Callable[[Outbox], bool]
) -> list[Outbox]:
    """The outboxes to close. Past the process's cap, visitors go first, and then those longest without progress."""
    sizes = {outbox: outbox.measure(now) async for outbox in in_turns([*stalled]) if outbox.stall}
    over_cap: list[Outbox] = []
    shared: set[int] = set()
    total = 0
    by_progress = sorted(
        sizes, key=lambda box: (is_visitor(box), -box.stall.progressed_at) if box.stall else (False, 0)
    )
    async for outbox in in_turns(by_progress):
        stall, size = outbox.stall, sizes[outbox]
        if stall is None:
            continue
        stall.over_cap_since = (stall.over_cap_since or now) if size > per_socket else None
        # A large frame is one object however many wait for it, so it counts once.
        charge = size
        for frame in (stall.piece, *outbox.frames[:_FRAMES_EXAMINED]):
            if len(frame) > PIECE_BYTES:
                charge -= len(frame) if id(frame) in shared else 0
                shared.add(id(frame))
        if now - (stall.over_cap_since or now) >= _GRACE or total + max(charge, 0) > per_process:
            over_cap.append(outbox)
        else:
            total += max(charge, 0)
    metrics.UNSENT_BYTES.set(total)
    return over_cap
