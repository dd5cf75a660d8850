"""A session's requests that wait for their turn, and the memory that all of them share."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Literal, NamedTuple

from gateway.protocol.errors import RateLimited
from gateway.protocol.frames import Payload, Ref
from gateway.protocol.limits import MIB
from gateway.protocol.requests import Malformed, Request

_USER_BYTES = 8 * MIB
"""More than the default limit on sends lets through at once."""
_PROCESS_BYTES = 512 * MIB
_JOB_BYTES = 256

Lane = Literal["keepalive", "approval", "ordinary"]
"""Requests are answered in order within a lane, and no lane waits for another."""
Reply = Callable[[Payload | None], object]
"""Takes an answer, or None if the session has ended without one."""
Owner = tuple[str, str]
"""A tenant and a user."""


class TooManyWaiting(RateLimited):
    def __init__(self) -> None:
        super().__init__("Too many requests wait for their answers.", retry_after=1)


class Dropped(NamedTuple):
    """Stands for a request that there was no memory for. Its refusal waits its turn among the answers."""

    ref: Ref


class RequestMemory:
    """Counts the bytes of waiting requests. A tenant gets at most half of what the others have left free."""

    def __init__(self, max_frame_bytes: int) -> None:
        self._per_user = max(_USER_BYTES, 2 * max_frame_bytes)
        self._free = max(_PROCESS_BYTES, 4 * self._per_user)
        self._held: Counter[str | Owner] = Counter()

    def take(self, owner: Owner, size: int) -> bool:
        by_tenant, by_user = self._held[owner[0]] + size, self._held[owner] + size
        # The user's bytes count twice, so that a tenant near its limit has its heaviest users refused first.
        if by_user > self._per_user or by_tenant + by_user > self._free:
            return False
        self._held[owner[0]], self._held[owner] = by_tenant, by_user
        self._free -= size
        return True

    def give_back(self, owner: Owner, size: int) -> None:
        self._free += size
        for holder in owner[0], owner:
            if rest := self._held.pop(holder) - size:
                self._held[holder] = rest


class Job:
    __slots__ = ("charge", "received_at", "reply", "request")

    def __init__(self, request: Request | Malformed | Dropped, reply: Reply | None = None) -> None:
        self.request = request
        self.reply = reply
        """Gets a copy of the answer, for a request that did not come over the session's own connection."""
        self.received_at = time.monotonic()
        self.charge: tuple[Owner, int] | None = None
        """What it has taken of the `RequestMemory`."""

    def settle(self, answer: Payload | None) -> None:
        if reply := self.reply:
            self.reply = None
            reply(answer)


class RequestQueue:
    """It never makes its connection stop reading, since pings and confirmations come the same way."""

    __slots__ = ("_memory", "lanes", "started")

    def __init__(self, memory: RequestMemory, started: asyncio.Event | None) -> None:
        self.lanes: dict[Lane, deque[Job]] = {}
        """A job stays at the front of its lane while it is being answered."""
        self.started = started
        """For requests that came before the session was admitted: they wait for this."""
        self._memory = memory

    def add(self, lane: Lane, job: Job, owner: Owner, size: int) -> int:
        """Returns the length of the lane. Its first job is free, so that every socket can make progress."""
        if (jobs := self.lanes.get(lane)) is None:
            jobs = self.lanes[lane] = deque()
        elif self._memory.take(owner, size + _JOB_BYTES):
            job.charge = owner, size + _JOB_BYTES
        else:
            job.request = Dropped(job.request.ref)
        jobs.append(job)
        return len(jobs)

    def first(self, lane: Lane) -> Job | None:
        return jobs[0] if (jobs := self.lanes.get(lane)) else None

    def remove_first(self, lane: Lane) -> None:
        if jobs := self.lanes.get(lane):
            if charge := jobs.popleft().charge:
                self._memory.give_back(*charge)
            if not jobs:
                del self.lanes[lane]

    def start(self) -> None:
        if self.started:
            self.started.set()

    def abandon(self) -> None:
        for lane in [*self.lanes]:
            while job := self.first(lane):
                job.settle(None)
                self.remove_first(lane)
        self.start()
