"""Tasks whose failure must not end the node."""

from collections.abc import Awaitable, Callable
from functools import partial
from weakref import WeakMethod

import anyio
import structlog

_log = structlog.get_logger()

Work = Callable[[], Awaitable[object]]


async def contain(work: Work, on_failure: Callable[[], object] | None = None) -> None:
    """Logs what escapes from `work`. In a task group it would cancel every other tenant's tasks."""
    try:
        await work()
    except Exception:
        _log.exception("A task failed")
        if on_failure:
            on_failure()


class PacedTask:
    """Repeats `work` for as long as it is woken, with a pause in which more can gather. It has no task while idle."""

    __slots__ = ("_is_due", "_is_running", "_is_urgent", "_pause", "_seconds", "_spawn", "_work")

    def __init__(self, spawn: Callable[[Work], None], work: Work, pause: float) -> None:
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

    async def _run(self, work: Work) -> None:
        while self._is_due:
            self._is_due = self._is_urgent = False
            await contain(work)
            with anyio.CancelScope() as self._pause:
                await anyio.sleep(0 if self._is_urgent else self._seconds)
        self._is_running, self._pause = False, None
