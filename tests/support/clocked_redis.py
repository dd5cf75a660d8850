"""A Redis whose clock a test can set."""

import os
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

from loadtest.harness.local_redis import RedisServer


class ClockedRedis(RedisServer):
    def __init__(self, moment):
        library = next(Path("/usr/lib").glob("*/faketime/libfaketime.so.1"), None)
        if library is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)("libfaketime is not installed")
        self._clock = tempfile.TemporaryDirectory()
        self._offset = Path(self._clock.name, "offset")
        self.set_clock(moment)
        variables = {
            # jemalloc reads the clock while libfaketime starts, and libfaketime allocates. So libc's malloc goes first.
            "LD_PRELOAD": f"{library} libc.so.6",
            "FAKETIME_TIMESTAMP_FILE": str(self._offset),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        }
        super().__init__(env=os.environ | variables)

    def set_clock(self, moment):
        """It runs on from that UTC time."""
        draft = self._offset.with_suffix(".new")
        draft.write_text(f"{datetime.fromisoformat(moment).replace(tzinfo=UTC).timestamp() - time.time():+.0f}")
        draft.replace(self._offset)

    def __exit__(self, *details):
        super().__exit__(*details)
        self._clock.cleanup()
