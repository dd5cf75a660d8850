"""What all the connections of one process share."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVarTuple

import structlog
from anyio.abc import TaskGroup

from gateway.protocol.frames import Close
from gateway.protocol.limits import Rate
from gateway.routing.router import Router
from gateway.sockets.auth import Authenticator
from gateway.sockets.publisher import Publisher
from gateway.sockets.queue import RequestMemory
from gateway.sockets.rates import RateLimiter
from gateway.sockets.registry import Peer, Registry
from gateway.sockets.settings import FRAME_WINDOW, SocketSettings
from gateway.sockets.visitors import Visitors

Arguments = TypeVarTuple("Arguments")

_log = structlog.get_logger()


@dataclass(slots=True)
class Services:
    settings: SocketSettings
    authenticator: Authenticator
    router: Router
    publisher: Publisher
    registry: Registry
    tasks: TaskGroup
    connects: RateLimiter = field(init=False)
    enters: RateLimiter = field(init=False)
    observes: RateLimiter = field(init=False)
    typing: RateLimiter = field(init=False)
    posts: RateLimiter = field(init=False)
    keepalives: RateLimiter = field(init=False)
    memory: RequestMemory = field(init=False)
    visitors: Visitors = field(init=False)
    running: set[asyncio.Task[None]] = field(default_factory=set)
    _loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    """Asking for it each time would cost a system call."""

    def __post_init__(self) -> None:
        settings = self.settings
        self.connects = RateLimiter(Rate(settings.max_connects, 60), "connects", "max_connects")
        self.enters = RateLimiter(Rate(settings.max_enters, settings.rate_window), "enter requests", "max_enters")
        self.observes = RateLimiter(
            Rate(settings.max_observes, settings.rate_window), "observe requests", "max_observes"
        )
        self.typing = RateLimiter(Rate(settings.max_typing, settings.rate_window), "typing notices", "max_typing")
        self.posts = RateLimiter(Rate(settings.max_frames, FRAME_WINDOW), "POSTs", "max_frames")
        self.keepalives = RateLimiter(Rate(settings.max_frames, FRAME_WINDOW), "POSTs to no stream", "max_frames")
        self.memory = RequestMemory(settings.max_frame_bytes)
        self.visitors = Visitors(settings, self.router)

    def forget_idle_users(self, now: float) -> None:
        for limiter in self.connects, self.enters, self.observes, self.typing, self.posts, self.keepalives:
            limiter.forget_idle_users(now)

    def spawn(self, peer: Peer, work: Callable[[*Arguments], Awaitable[None]], *arguments: *Arguments) -> None:
        """Starts a task for one connection. If it fails, that connection ends and the node goes on."""

        async def guarded() -> None:
            try:
                await work(*arguments)
            except Exception:
                _log.exception("A connection's task failed")
                peer.close(Close.INTERNAL_ERROR, "Internal error.")
            finally:
                self.running.remove(task)

        # Nearly every request starts a task, and one in a task group would cost several times as much.
        task = asyncio.Task(guarded(), loop=self._loop, name="connection")
        self.running.add(task)

    def cancel_tasks(self) -> None:
        for task in self.running:
            task.cancel()
