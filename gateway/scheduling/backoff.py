"""Pauses between attempts."""

import anyio
import tenacity


class Backoff:
    """Pauses that double from `first` to `longest` seconds.

    Each is cut by up to half at random, so that those who failed together do not try again together.
    """

    def __init__(self, first: float, longest: float) -> None:
        half = first / 2, longest / 2
        self._wait = tenacity.wait_exponential(*half) + tenacity.wait_random_exponential(*half)
        self._state = tenacity.RetryCallState(tenacity.Retrying(), None, (), {})

    def next_delay(self) -> float:
        seconds = self._wait(self._state)
        self._state.attempt_number += 1
        return seconds

    async def sleep(self) -> None:
        await anyio.sleep(self.next_delay())

    def reset(self) -> None:
        self._state.attempt_number = 1
