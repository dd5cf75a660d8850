"""The thread on which a process runs the SDK for its blocking callers."""

import asyncio
import os
import selectors
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import NamedTuple, TypeVar

import anyio
from anyio.from_thread import BlockingPortal

T = TypeVar("T")


class Portal(NamedTuple):
    calls: BlockingPortal
    loop: asyncio.AbstractEventLoop

    def wait_for(self, operation: Callable[[], Awaitable[T]]) -> T:
        outcome = self.calls.start_task_soon(operation)
        try:
            return outcome.result()
        finally:
            outcome.cancel()  # if the wait was interrupted, as by Ctrl-C


# By process id, because some servers fork without running Python's hooks. No lock: a fork could copy it held.
_PORTALS: dict[int, Future[Portal]] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_PORTALS.clear)


def current_portal() -> Portal:
    if not (started := _PORTALS.get(os.getpid())):
        mine = Future[Portal]()
        if (started := _PORTALS.setdefault(os.getpid(), mine)) is mine:
            try:
                threading.Thread(target=_run, args=[mine], name="gateway", daemon=True).start()
            except RuntimeError as error:
                _PORTALS.pop(os.getpid()).set_exception(error)
    return started.result()


def _run(started: Future[Portal]) -> None:
    """Never ends. `start_blocking_portal` would wait for its thread at exit, which in a forked child is forever."""

    async def serve() -> None:
        async with BlockingPortal() as calls:
            started.set_result(Portal(calls, asyncio.get_running_loop()))
            await calls.sleep_until_stopped()

    # A child shares its parent's epoll, and by dropping its copy of a socket would make the parent deaf to it.
    selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
    try:
        anyio.run(serve, backend_options={"loop_factory": lambda: asyncio.SelectorEventLoop(selector())})
    except OSError as error:  # such as no descriptors left
        _PORTALS.pop(os.getpid()).set_exception(error)
