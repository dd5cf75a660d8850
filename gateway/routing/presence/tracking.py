"""What watches, "here" and confirmations share: a view of the pipeline, and tasks that cannot end the node."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol
from weakref import WeakMethod

import anyio

from gateway.protocol.errors import Forbidden, Stale, Unavailable
from gateway.protocol.subscriptions import Filter
from gateway.routing.audiences.roster import Roster, Teams
from gateway.routing.sockets import Socket
from gateway.routing.tasks import contain
from gateway.store.presence.attachment import Attachment

Spawn = Callable[[Callable[[], Awaitable[object]]], object]


class Failing(Protocol):
    failure: Unavailable | None

    def check(self) -> None: ...

    def fail(self, error: Unavailable) -> None: ...


class Answer(Protocol):
    teams: Teams


class PipelineView(Protocol):
    attachment: Attachment
    roster: Roster
    stale: bool

    @property
    def inbox(self) -> Failing: ...

    async def barrier(self) -> None: ...

    async def look_up(self, socket: Socket, wanted: Filter, on_answer: Callable[[Answer], None]) -> None: ...


def require_live(pipeline: PipelineView | None, socket: Socket) -> PipelineView:
    if pipeline and pipeline.stale:
        raise Stale("The tenant is stale.")
    if pipeline is None or socket not in pipeline.roster.sockets:
        raise Unavailable("Presence is not known at the moment. Try again.")
    return pipeline


async def require_access(pipeline: PipelineView, socket: Socket, team: str, on_allowed: Callable[[], None]) -> None:
    """Calls `on_allowed` at a place in the order where the user reads the team, so no later loss can be overlooked."""

    def check(lookup: Answer) -> None:
        if team not in lookup.teams:
            raise Forbidden("You may not read that team.")
        on_allowed()

    await pipeline.look_up(socket, Filter(frozenset([team])), check)


async def restarting_on_failure(pipeline: PipelineView, work: Callable[[], Awaitable[object]]) -> None:
    """The next pipeline reads and writes anew all that is tracked, so failed work is never repeated."""

    async def attempt() -> None:
        try:
            await work()
        except Unavailable as error:
            pipeline.inbox.fail(error)

    await contain(attempt, lambda: pipeline.inbox.fail(Unavailable("One of the tenant's tasks failed.")))


class PacedTask:
    """Repeats `work` for as long as it is woken, with a pause in which more can gather. It has no task while idle."""

    __slots__ = ("_is_due", "_is_running", "_is_urgent", "_pause", "_seconds", "_spawn", "_work")

    def __init__(self, spawn: Spawn, work: Callable[[], Awaitable[object]], pause: float) -> None:
        """`work` is a method of its owner, and is held weakly so that the two form no cycle."""
        self._spawn = spawn
        self._work = WeakMethod(work)
        self._seconds = pause
        self._is_running = self._is_due = self._is_urgent = False
        self._pause: anyio.CancelScope | None = None

    def wake(self, *, urgent: bool = False) -> None:
        """Urgent work cuts the pause short."""
        self._is_due = True
        self._is_urgent |= urgent
        if urgent and self._pause:
            self._pause.cancel()
        if not self._is_running and (work := self._work()):
            self._is_running = True
            self._spawn(partial(self._run, work))

    async def _run(self, work: Callable[[], Awaitable[object]]) -> None:
        while self._is_due:
            self._is_due = self._is_urgent = False
            await contain(work)
            with anyio.CancelScope() as self._pause:
                await anyio.sleep(0 if self._is_urgent else self._seconds)
        self._is_running, self._pause = False, None
