"""Finds the highest rate within each latency budget, in few steps. Every step counts for every budget."""

import math
from collections.abc import Sequence

from loadtest.generator.bench import MAX_GROWTH, Step

PRECISION = 1.05  # the search ends when a rate that passed and one that failed are this close


def precision(budget_ms: int) -> float:
    """Within a tight budget, rounds differ by 10% and more, so a finer search would only measure noise."""
    return PRECISION if budget_ms > 100 else PRECISION**2


def bracket(steps: Sequence[Step], budget_ms: int) -> tuple[Step | None, Step | None]:
    """The fastest step that met the budget, and the slowest above it, which did not."""
    ordered = sorted(steps, key=lambda step: step.messages_per_second)
    last = max((place for place, step in enumerate(ordered) if step.meets(budget_ms)), default=-1)
    return ordered[last] if last >= 0 else None, ordered[last + 1] if last + 1 < len(ordered) else None


def next_rate(steps: Sequence[Step], guesses: dict[int, float], stride: float, floor: float) -> float | None:
    """Moves from a budget's guess in growing strides until the limit is passed, and then bisects. None at the end."""
    for budget_ms, guess in guesses.items():
        passed, failed = bracket(steps, budget_ms)
        low = passed.messages_per_second if passed else 0
        high = failed.messages_per_second if failed else math.inf
        if high <= max(low * precision(budget_ms) * 1.001, floor):
            continue
        pace = max(stride, precision(budget_ms))
        if failed and failed.growth > MAX_GROWTH:
            served = high / (1 + failed.growth)  # how fast the backlog grew tells how much was served
            guess, pace = guess if low < guess < served else served, PRECISION
        middle = math.sqrt(low * high) if passed and failed else None
        if low >= guess:
            return min(low * min(low / guess * pace, 2), middle or math.inf)
        if high <= guess:
            return max(high / min(guess / high * pace, 4), middle or floor)
        return max(guess, floor) if not middle or high / low > precision(budget_ms) ** 2 else middle
    return None
