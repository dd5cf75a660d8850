"""A fair share of a pool for each tenant, and for each user within a tenant."""

import asyncio
import sys
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from gateway.protocol.errors import Unavailable

_Ticket = asyncio.Future[bool]
"""Tells a waiting caller whether it got a slot."""


class PoolFull(Unavailable):
    """The pool's queue is full, and the caller's tenant has the most in it. The work was not begun."""


@dataclass(slots=True, eq=False)
class _Share:
    """What one tenant has in the pool."""

    held: int = 0
    waiting: int = 0
    held_by: Counter[str] = field(default_factory=Counter)
    queues: OrderedDict[str, OrderedDict[_Ticket, None]] = field(default_factory=OrderedDict)
    """By user, in the order of their turns."""


class FairPool:
    """Lets up to `size` callers work at once, and up to `max_waiting` wait. It belongs to one event loop.

    A slot cannot be taken back from work that hangs, so room is kept for those who come later: a tenant gets its first
    slot while any is free, its 2nd and 3rd while under half are in use, its 4th to 7th while under a third are, and so
    on. One tenant alone thus gets 2 of 4, 8 of 32, 20 of 100 or 127 of 1,000. A user holds at most `per_user`.

    A freed slot goes to the tenant that holds fewest, and there to the user who holds fewest. Equals take turns.
    A full queue refuses the newest call of the user with the most waiting, in the tenant with the most waiting.
    """

    def __init__(self, size: int, *, max_waiting: int = sys.maxsize, per_user: int = sys.maxsize) -> None:
        self.size = size
        self.held = 0
        self.waiting = 0
        self._max_waiting = max_waiting
        self._per_user = per_user
        self._shares: dict[str, _Share] = {}
        self._turns: OrderedDict[_Share, None] = OrderedDict()
        """The tenants that wait, in the order of their turns."""

    @asynccontextmanager
    async def slot(self, tenant: str, user: str = "") -> AsyncIterator[None]:
        await self.acquire(tenant, user)
        try:
            yield
        finally:
            self.release(tenant, user)

    async def acquire(self, tenant: str, user: str = "") -> None:
        """Raises `PoolFull`. It does not yield to the event loop if there is room, and may be cancelled."""
        share = self._shares.get(tenant) or self._shares.setdefault(tenant, _Share())
        if self._has_room(share) and share.held_by[user] < self._per_user:
            self._take(share, user)
            return
        ticket: _Ticket = asyncio.get_running_loop().create_future()
        share.queues.setdefault(user, OrderedDict())[ticket] = None
        share.waiting += 1
        self.waiting += 1
        self._turns[share] = None
        if self.waiting > self._max_waiting:
            self._refuse_one(share, user)
        try:
            # The shield keeps a cancellation from settling the ticket while it is still in the queue.
            if not await asyncio.shield(ticket):
                raise PoolFull("Too many calls are waiting. Try again shortly.")
        except asyncio.CancelledError:
            if not ticket.done():
                self._dequeue(share, user, ticket)
            elif ticket.result():
                self.release(tenant, user)
            raise
        finally:
            self._forget_if_idle(tenant)

    def release(self, tenant: str, user: str = "") -> None:
        share = self._shares[tenant]
        self.held -= 1
        share.held -= 1
        share.held_by[user] -= 1
        if not share.held_by[user]:
            del share.held_by[user]
        while self._turns and self._grant_one():
            pass
        self._forget_if_idle(tenant)

    def _has_room(self, share: _Share) -> bool:
        return self.held * (share.held + 1).bit_length() < self.size

    def _take(self, share: _Share, user: str) -> None:
        self.held += 1
        share.held += 1
        share.held_by[user] += 1

    def _grant_one(self) -> bool:
        """Each search ends at the first who holds nothing, so it takes at most `size` steps however many wait."""
        best: tuple[_Share, str] | None = None
        for share in self._turns if self.held < self.size else ():
            if (best is None or share.held < best[0].held) and self._has_room(share):
                user = next((user for user in share.queues if not share.held_by[user]), None)
                user = min(share.queues, key=share.held_by.__getitem__) if user is None else user
                if share.held_by[user] < self._per_user:
                    best = share, user
                if not share.held:
                    break
        if best is None:
            return False
        share, user = best
        self._turns.move_to_end(share)
        share.queues.move_to_end(user)
        self._take(share, user)
        self._dequeue(share, user, next(iter(share.queues[user]))).set_result(True)
        return True

    def _refuse_one(self, newest: _Share, newest_user: str) -> None:
        """Among equals it refuses the newest call, so that those who have waited keep their place."""
        share = max(self._turns, key=lambda share: (share.waiting, share is newest))
        user = max(share.queues, key=lambda user: (len(share.queues[user]), user == newest_user))
        self._dequeue(share, user, next(reversed(share.queues[user]))).set_result(False)

    def _dequeue(self, share: _Share, user: str, ticket: _Ticket) -> _Ticket:
        del share.queues[user][ticket]
        share.waiting -= 1
        self.waiting -= 1
        if not share.queues[user]:
            del share.queues[user]
        if not share.waiting:
            del self._turns[share]
        return ticket

    def _forget_if_idle(self, tenant: str) -> None:
        if (share := self._shares.get(tenant)) and not share.held and not share.waiting:
            del self._shares[tenant]
