"""The thread on which a process runs the SDK for its blocking callers."""

import asyncio
import os
import selectors
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

import anyio

T = TypeVar("T")


class Portal(NamedTuple):
    loop: asyncio.AbstractEventLoop

    def wait_for(self, operation: Callable[[], Awaitable[T]]) -> T:
        async def run() -> T:
            return await operation()

        outcome = asyncio.run_coroutine_threadsafe(run(), self.loop)  # anyio's portal would switch threads twice
        try:
            return outcome.result()
        finally:
            outcome.cancel()  # if the wait was interrupted, as by Ctrl-C


# The portals are kept by process id, because some servers fork without running Python's hooks.
# No lock guards them, because a fork could copy it while it is held.
_PORTALS: dict[int, Future[Portal]] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_PORTALS.clear)


def existing_portal() -> Portal | None:
    started = _PORTALS.get(os.getpid())
    return started.result() if started and started.done() else None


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
        _confine_to_greenlet()
        started.set_result(Portal(asyncio.get_running_loop()))
        await anyio.sleep_forever()

    try:
        anyio.run(serve, backend_options={"loop_factory": lambda: _Loop(_selector())})
    except OSError as error:  # such as no descriptors left
        _PORTALS.pop(os.getpid()).set_exception(error)


class _Loop(asyncio.SelectorEventLoop):
    # An application's tests may replace `time.monotonic`, as freezegun does, and then no timer would ever fire.
    time = staticmethod(time.monotonic)


def _selector() -> selectors.BaseSelector:
    # Not epoll, which a child shares: by dropping its copy of a socket, it would make the parent deaf to it.
    base: Any = getattr(selectors, "PollSelector", selectors.SelectSelector)
    pid = os.getpid()

    class OwnProcessSelector(base):  # type: ignore[misc]
        def select(self, timeout: float | None = None) -> Any:
            ready = super().select(timeout)
            if os.getpid() != pid:  # gevent's threads live on after a fork, and would take the parent's replies
                threading.Event().wait()
            return ready

    return OwnProcessSelector()


def _confine_to_greenlet() -> None:
    """Under gevent a thread is a greenlet, which shares its real thread with the whole application.

    asyncio keeps the running loop for each real thread, so Django would take all code for async and refuse its queries.
    """
    greenlet = sys.modules.get("greenlet")
    if not greenlet or (own := greenlet.getcurrent()).parent is None:
        return
    parked_loop: asyncio.AbstractEventLoop | None = None

    def on_switch(event: str, greenlets: tuple[Any, Any]) -> None:
        nonlocal parked_loop
        if own in greenlets:
            running = asyncio._get_running_loop()
            asyncio._set_running_loop(parked_loop)
            parked_loop = running
        if earlier_tracer:
            earlier_tracer(event, greenlets)

    earlier_tracer = greenlet.settrace(on_switch)
