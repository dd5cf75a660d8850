"""Doing a pipeline's long work in turns, so that other tenants and the writer get theirs."""

import time
from collections.abc import Iterable

import anyio.lowlevel

from gateway.routing.audiences.cache import Audiences
from gateway.routing.audiences.roster import Listener

_LONGEST_TURN = 0.01


class Pacer:
    def __init__(self, audiences: Audiences) -> None:
        self.departed: list[Listener] = []
        """Closed sockets that are still in audiences. A crowd may leave at once, so they are taken out in turns too."""
        self.seconds_paused = 0.0
        self._audiences = audiences

    async def run(self, steps: Iterable[object] = ()) -> None:
        """Each step must be short, and finds no closed socket in any audience."""
        clock, departed = time.perf_counter, self.departed
        deadline = clock() + _LONGEST_TURN
        if departed:
            deadline = await self._catch_up(deadline)
        for _ in steps:
            if departed or clock() > deadline:
                deadline = await self._catch_up(deadline)

    async def _catch_up(self, deadline: float) -> float:
        while True:
            if (now := time.perf_counter()) > deadline:
                await anyio.lowlevel.checkpoint()
                self.seconds_paused += time.perf_counter() - now
                deadline = time.perf_counter() + _LONGEST_TURN
            if not self.departed:
                return deadline
            self._audiences.remove(self.departed[-1])
            if not self.departed[-1].teams:
                self.departed.pop()
