"""Doing a pipeline's long work in turns, so that other tenants and the writer get theirs."""

from collections.abc import Iterable, Iterator
from itertools import chain

from gateway.routing.audiences.cache import Audiences
from gateway.routing.audiences.listener import Listener
from gateway.routing.turns import run_in_turns

_TURN_SECONDS = 0.01


class Pacer:
    def __init__(self, audiences: Audiences) -> None:
        self.departed: list[Listener] = []
        """Closed sockets that are still in audiences. A crowd may leave at once, so they are taken out in turns too."""
        self.seconds_paused = 0.0
        self._audiences = audiences

    async def run(self, steps: Iterable[object] = ()) -> None:
        """Each step must be short, and finds no closed socket in any audience."""
        paused = await run_in_turns(self._between_departures(steps), _TURN_SECONDS)
        self.seconds_paused += paused

    def _between_departures(self, steps: Iterable[object]) -> Iterator[None]:
        departed = self.departed
        for _ in chain([None], steps):
            yield
            while departed:
                self._audiences.remove(departed[-1])
                if not departed[-1].teams:
                    departed.pop()
                yield
