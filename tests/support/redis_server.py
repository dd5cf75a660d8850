"""A Redis process that a test can stop, restart and roll back."""

import subprocess
import tempfile
import time
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from gateway.store.embedded import find_server, free_port
from tests.support.waiting import PATIENCE


class RedisServer:
    def __init__(self, *options, program=None, password=None):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self._folder = tempfile.TemporaryDirectory()
        self.folder = Path(self._folder.name)
        self._command = [program or find_server(), "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self._command += ["--dir", str(self.folder), "--enable-debug-command", "yes", *map(str, options)]
        self._command += ["--requirepass", password] if password else []
        self.client = redis.Redis("127.0.0.1", self.port, password=password, protocol=2, retry=Retry(NoBackoff(), 1))
        self.start()

    def start(self):
        """Loads the last `snapshot`, if there is one."""
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                self.client.ping()
                return
            except redis.ConnectionError:
                assert time.monotonic() < deadline and self.process.poll() is None, "Redis did not start"
                time.sleep(0.01)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def snapshot(self):
        self.client.save()

    def forget_snapshot(self):
        (self.folder / "dump.rdb").unlink(missing_ok=True)

    def shut_down(self):
        """Loses nothing."""
        self.client.config_set("shutdown-on-sigterm", "save")
        self.process.terminate()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        self.kill()
        self._folder.cleanup()
