"""Waiting on conditions."""

import asyncio
import inspect
import os
import shutil
import time

import pytest

PATIENCE = 30
"""Generous, because it is only ever used up by a test that fails."""


async def eventually(condition, patience=PATIENCE):
    """Calls a plain or async function until it returns something true, and returns that."""
    deadline = time.monotonic() + patience
    while True:
        result = condition()
        if result := (await result if inspect.isawaitable(result) else result):
            return result
        assert time.monotonic() < deadline, f"Still false after {patience} s: {inspect.getsource(condition)}"
        await asyncio.sleep(0.02)


async def settles_on(read, expected, patience=PATIENCE):
    """Awaits `read()` until it gives `expected`."""
    deadline = time.monotonic() + patience
    while (found := await read()) != expected and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
    assert found == expected


def require_program(name):
    """The program's path. Without it the test is skipped, except in CI."""
    if not (path := shutil.which(name)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path
