"""Doing long work in turns, so that it does not hold up the event loop."""

from collections.abc import AsyncIterator, Iterable
from time import perf_counter
from typing import TypeVar

import anyio.lowlevel

T = TypeVar("T")

_TURN_SECONDS = 0.005


async def run_in_turns(steps: Iterable[object], seconds: float = _TURN_SECONDS) -> float:
    """Takes short steps, and lets other tasks run after each turn of `seconds`. Returns for how long they ran."""
    paused, began = 0.0, perf_counter()
    for _ in steps:
        if (now := perf_counter()) - began > seconds:
            began = await _next_turn()
            paused += began - now
    return paused


async def in_turns(items: Iterable[T]) -> AsyncIterator[T]:
    """The same for a loop whose body awaits. Give it a copy, and expect each item to have changed meanwhile."""
    began = perf_counter()
    for item in items:
        if perf_counter() - began > _TURN_SECONDS:
            began = await _next_turn()
        yield item


async def _next_turn() -> float:
    await anyio.lowlevel.checkpoint()
    return perf_counter()
