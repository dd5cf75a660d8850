"""A Redis process that can be stopped, frozen, restarted and rolled back."""

import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import redis
import tenacity
from redis.backoff import NoBackoff
from redis.retry import Retry

from gateway.redis.embedded import find_server, free_port

T = TypeVar("T")

HOST = "127.0.0.1"
_PATIENCE = 60


class Tls(NamedTuple):
    """Files in PEM form. Servers and clients present the same certificate."""

    authority: Path
    certificate: Path
    key: Path

    @property
    def client_options(self) -> dict[str, str]:
        return dict(zip(("ssl_ca_certs", "ssl_certfile", "ssl_keyfile"), map(str, self), strict=True))

    @property
    def server_options(self) -> list[object]:
        files = ["--tls-ca-cert-file", self.authority, "--tls-cert-file", self.certificate, "--tls-key-file", self.key]
        return [*files, "--tls-replication", "yes", "--tls-cluster", "yes"]


class RedisServer:
    default_program: ClassVar[str | None] = None

    def __init__(
        self,
        *options: object,
        program: str | None = None,
        password: str | None = None,
        tls: Tls | None = None,
        config: str = "",
        env: dict[str, str] | None = None,
    ) -> None:
        self.port = free_port()
        self.url = f"redis://{HOST}:{self.port}"
        self._folder = tempfile.TemporaryDirectory(prefix="gateway-redis-")
        self.folder = Path(self._folder.name)
        (config_file := self.folder / "redis.conf").write_text(config)
        self._command = [
            *(program or self.default_program or find_server(), config_file),
            *("--bind", HOST, "--dir", self.folder, "--save", "", "--enable-debug-command", "yes"),
            *(["--port", 0, "--tls-port", self.port, *tls.server_options] if tls else ["--port", self.port]),
            *(["--requirepass", password] if password else []),
            *options,
        ]
        self.login: dict[str, Any] = {"password": password, "protocol": 2}
        self.login |= {"ssl": True, "ssl_check_hostname": False, **tls.client_options} if tls else {}
        self.client: Any = redis.Redis(HOST, self.port, retry=Retry(NoBackoff(), 1), **self.login)
        self.is_frozen = False
        self._env = env
        self.start()

    @property
    def is_running(self) -> bool:
        return self.process.poll() is None and not self.is_frozen

    @property
    def is_primary(self) -> bool:
        return self.is_running and bool(self.client.role()[0] == b"master")

    def call(self, *command: object) -> Any:
        return self.client.execute_command(*command)

    def start(self) -> None:
        """Loads the last `snapshot`, if there is one."""
        with (log := self.folder / "output").open("w") as output:
            self.process = subprocess.Popen([*map(str, self._command)], stdout=output, stderr=output, env=self._env)
        wait_until(lambda: not self.is_running or self.client.ping(), "Redis to start")
        if not self.is_running:
            raise RuntimeError(f"Redis did not start:\n{log.read_text()}")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self.is_frozen = False

    def freeze(self) -> None:
        """Its connections stay open and fall silent, as when its machine dies."""
        self.process.send_signal(signal.SIGSTOP)
        self.is_frozen = True

    def revive(self) -> None:
        """Undoes `kill` or `freeze`."""
        if self.is_frozen:
            self.process.send_signal(signal.SIGCONT)
            self.is_frozen = False
        elif not self.is_running:
            self.start()

    def snapshot(self, copy: Path | None = None) -> None:
        self.client.save()
        if copy:
            shutil.copy(self.folder / "dump.rdb", copy)

    def forget_snapshot(self) -> None:
        (self.folder / "dump.rdb").unlink(missing_ok=True)

    def shut_down(self) -> None:
        """Loses nothing."""
        self.client.config_set("shutdown-on-sigterm", "save")
        self.process.terminate()
        self.process.wait()

    def restart(self, snapshot: Path | None = None) -> None:
        """As after a crash: from that copy of a snapshot, or else from the last one."""
        self.kill()
        if snapshot:
            shutil.copy(snapshot, self.folder / "dump.rdb")
        self.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()
        self.kill()
        self._folder.cleanup()


def wait_until(condition: Callable[[], T | None], what: str) -> T:
    """Returns the first true result. A refusal or a broken connection counts as false."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_not_result(bool) | tenacity.retry_if_exception_type(redis.RedisError),
        wait=tenacity.wait_fixed(0.02),
        stop=tenacity.stop_after_delay(_PATIENCE),
    )
    try:
        result = retrying(condition)
    except tenacity.RetryError as error:
        raise TimeoutError(f"Waited {_PATIENCE} s for {what}.") from error
    assert result
    return result
