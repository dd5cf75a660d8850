"""Sending as one call what arrives while another is in flight. There is no timer, so a lone item waits for nothing."""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_ITEMS = 500


class GroupCommit(Generic[Key, Item, Result]):
    """`commit` deals with at least the first of the items, and returns a result for each that it has dealt with."""

    def __init__(self, commit: Callable[[Key, list[Item]], Awaitable[Sequence[Result]]]) -> None:
        self._commit = commit
        self._waiting: dict[Key, list[tuple[Item, asyncio.Future[Result]]]] = {}
        """Has a key for as long as a call for it is in flight."""
        self._tasks: set[asyncio.Task[None]] = set()

    async def submit(self, key: Key, item: Item, *, gather: bool = False) -> Result:
        """With `gather` a call waits for the loop's next turn, for callers that a timer wakes together."""
        if gather and key not in self._waiting:
            self._start(key, self._waiting.setdefault(key, []))
        if (waiting := self._waiting.get(key)) is not None:
            result: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
            waiting.append((item, result))
            return await result
        waiting = self._waiting[key] = []
        try:
            return (await self._commit(key, [item]))[0]
        except Exception as error:
            _fail(waiting, error)
            raise
        finally:
            if waiting:
                self._start(key, waiting)
            else:
                del self._waiting[key]

    def _start(self, key: Key, waiting: list[tuple[Item, asyncio.Future[Result]]]) -> None:
        """In a task, so that no caller's cancellation reaches the others."""
        self._tasks.add(task := asyncio.create_task(self._work_off(key, waiting), name="group commit"))
        task.add_done_callback(self._tasks.discard)

    async def _work_off(self, key: Key, waiting: list[tuple[Item, asyncio.Future[Result]]]) -> None:
        try:
            while waiting:
                # The item of a caller who has given up is not sent.
                batch = waiting[:_MOST_ITEMS] = [entry for entry in waiting[:_MOST_ITEMS] if not entry[1].done()]
                results = await self._commit(key, [item for item, _ in batch]) if batch else []
                for (_, future), result in zip(batch, results, strict=False):
                    if not future.done():
                        future.set_result(result)
                del waiting[: len(results)]
        except Exception as error:
            _fail(waiting, error)
        finally:
            del self._waiting[key]
            for _, future in waiting:
                future.cancel()


def _fail(waiting: list[tuple[Item, asyncio.Future[Result]]], error: Exception) -> None:
    """A whole call fails only once its retries are used up, so those behind it do not wait for as long again."""
    for _, future in waiting:
        if not future.done():
            future.set_exception(copy.copy(error))
    waiting.clear()
