"""Finding out which sockets got a `notify_offline` message, and telling Redis, which reports all other recipients."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from gateway.protocol.errors import Unavailable
from gateway.protocol.recipients import Parts
from gateway.routing.order.pipeline import TenantContext
from gateway.routing.sockets import Socket
from gateway.routing.tasks import PacedTask
from gateway.routing.turns import run_in_turns
from gateway.store.events import missed

_PAUSE = 0.05
_SECONDS_PER_PING = 0.0001
"""The next round waits this long for each ping of the last, up to a second. That bounds the CPU spent on pongs."""
_PINGS_PER_STEP = 500
_MESSAGES_PER_SCRIPT = 500


@dataclass(slots=True, eq=False)
class _PingRound:
    """One ping for each socket that got any of these messages."""

    jobs: dict[str, set[Socket]] = field(default_factory=dict)
    """Each message's job, with the sockets that have yet to confirm it."""
    expires: float = 0.0
    indexes: dict[Socket, int] = field(default_factory=dict)
    answered: set[Socket] = field(default_factory=set)
    """Since Redis was last told."""


class Confirmations:
    def __init__(self, tenant: TenantContext) -> None:
        self._tenant = tenant
        self._sent: list[set[Socket]] = []
        self._pending = _PingRound()
        self._asked: dict[_PingRound, None] = {}
        self._next_round_at = 0.0
        self._worker = PacedTask(tenant.spawn, self._work, _PAUSE)
        # Every node reports who missed a message, since the one that has a recipient's socket may die.
        self._reporter = PacedTask(tenant.spawn, self._report, 0)

    def sent(self, parts: Parts[Socket]) -> None:
        """A message with `notify_offline` has been queued for these. The event that names its job comes next."""
        self._sent.append(set[Socket]().union(*(set(sockets).difference(skipped) for _, sockets, skipped in parts)))
        del self._sent[:-_MESSAGES_PER_SCRIPT]

    def expect(self, jobs: list[str]) -> Iterator[None]:
        sent, self._sent = self._sent[-len(jobs) :], []
        self._reporter.wake()
        if len(sent) == len(jobs) and any(sent):
            self._pending.jobs.update((job, sockets) for job, sockets in zip(jobs, sent, strict=True) if sockets)
            self._worker.wake()
            yield from self._ask()

    def _ask(self) -> Iterator[None]:
        if not self._pending.jobs or (now := time.monotonic()) < self._next_round_at:
            return
        asked, self._pending = self._pending, _PingRound()
        asked.expires = now + missed.CONFIRM_SECONDS
        everyone = set[Socket]()
        for sockets in asked.jobs.values():
            everyone |= sockets
            yield
        self._next_round_at = now + min(1, len(everyone) * _SECONDS_PER_PING)
        while everyone and (pipeline := self._tenant.pipeline):
            listeners = pipeline.roster.listeners
            some = [everyone.pop() for _ in range(min(len(everyone), _PINGS_PER_STEP))]
            live = filter(None, map(listeners.get, some))
            indexes = {listener.socket: listener.index for listener in live if listener.index is not None}
            asked.indexes |= indexes
            self._tenant.fanout.confirm(indexes, asked.answered.add)
            yield
        self._asked[asked] = None
        self._worker.wake()

    async def _work(self) -> None:
        await run_in_turns(self._ask())
        removals: list[missed.Removal] = []
        await run_in_turns(self._collect(removals))
        with suppress(Unavailable):  # then they are reported as missed, which is the safe side
            await missed.remove(self._tenant.scope, removals)
        if self._asked or self._pending.jobs:
            self._worker.wake()

    async def _report(self) -> None:
        await missed.report_pending(self._tenant.scope)

    def _collect(self, removals: list[missed.Removal]) -> Iterator[None]:
        for asked in [*self._asked]:
            answered = asked.answered.copy()
            asked.answered.clear()
            for job, sockets in [*asked.jobs.items()] if answered else ():
                if confirmed := sockets & answered:
                    removals.append((job, [asked.indexes[socket] for socket in confirmed]))
                    sockets -= confirmed
                if not sockets:
                    del asked.jobs[job]
                yield
            if not asked.jobs or time.monotonic() > asked.expires:
                del self._asked[asked]
