"""How each server is started, joined and fed."""

import base64
import secrets
import socket
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from string import Template
from tempfile import TemporaryDirectory
from typing import ClassVar

import httpx
import jwt
import orjson
import psutil
from prometheus_client.parser import text_string_to_metric_families

from gateway import SyncBackend
from loadtest.generator.model import Client, Model, Tenant
from loadtest.generator.publisher import Feed, channel, durable_feed, http_feed, raw_feed
from loadtest.generator.wire import END_OF_HEADERS, Handshake, request, text_frame, upgrade
from loadtest.generator.workloads import Workload
from loadtest.measuring.machine import SetupError, pinned, program

PEERS = Path(__file__).parents[1] / "peers"
NPM_INSTALL = "Run `npm install` in loadtest/peers."
START_SECONDS = 60
WEBHOOK_SECRET = f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"


def load(redis_url: str, tenants: Iterable[Tenant]) -> None:
    with SyncBackend(redis_url) as backend:
        for tenant in tenants:
            backend.tenant(tenant.name).apply(tenant.changes())
            for flag, users in tenant.flags.items():
                backend.tenant(tenant.name).set_flag(flag, users)


def _free_port() -> int:
    """Older checkouts have no such function to import. The probe's TIME_WAIT keeps other programs off the port."""
    with socket.create_server(("127.0.0.1", 0)) as probe, socket.create_connection(probe.getsockname()):
        probe.accept()[0].close()
        return int(probe.getsockname()[1])


class Server(ABC):
    # Where the search for capacity starts. They save steps and decide nothing.
    guessed_deliveries: ClassVar[dict[int, float]]  # per second, by budget
    guessed_messages: ClassVar[float]  # per second, to one recipient each
    unites_teams: ClassVar[bool] = True
    process: psutil.Popen

    def __init__(self, model: Model, redis_url: str) -> None:
        self.model = model
        self.redis_url = redis_url
        self.port = _free_port()

    @classmethod
    def supports(cls, workload: Workload) -> bool:
        needs_gateway = workload.durable or workload.chat or workload.churns or workload.narrowed or not workload.cache
        return not needs_gateway and (cls.unites_teams or workload.teams_per_message <= 1)

    @abstractmethod
    def command(self, scratch: Path) -> list[str]: ...

    def variables(self) -> dict[str, str]:
        channels = " ".join(channel(tenant.name) for tenant in self.model.tenants)
        return {"PORT": str(self.port), "REDIS_URL": self.redis_url, "CHANNELS": channels, "NODE_ENV": "production"}

    def handshake(self, client: Client) -> Handshake:
        return [(upgrade(f"/subscribe/{','.join(client.topics) or 'none'}"), END_OF_HEADERS)]

    def feed(self) -> Feed:
        return partial(raw_feed, self.redis_url)

    @contextmanager
    def running(self, core: int | str) -> Iterator[psutil.Process]:
        with TemporaryDirectory() as scratch, pinned(self.command(Path(scratch)), core, self.variables()) as process:
            deadline = time.monotonic() + START_SECONDS
            while not self._ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise SetupError(f"{type(self).__name__} did not start.")
                time.sleep(0.05)
            self.process = process
            yield process

    def _ready(self) -> bool:
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{self.port}/readyz", trust_env=False, verify=False).is_success
        return False


class Gateway(Server):
    guessed_deliveries: ClassVar = {1000: 3.6e6, 100: 3e5, 25: 1e5}
    guessed_messages = 1.7e5
    secret = secrets.token_hex(32)
    upgrade_headers: ClassVar = ""

    def __init__(self, model: Model, redis_url: str, *options: object) -> None:
        super().__init__(model, redis_url)
        self.options = [*map(str, options)]
        self.api_port = _free_port()

    @classmethod
    def supports(cls, workload: Workload) -> bool:
        return True

    def command(self, scratch: Path) -> list[str]:
        binds = ["--bind", f"127.0.0.1:{self.port}", "--api-bind", f"127.0.0.1:{self.api_port}"]
        cache = [] if self.model.workload.cache else ["--cache-size", "0"]
        return [sys.executable, "-m", "gateway", "serve", "--redis", self.redis_url, *binds, *cache, *self.options]

    def variables(self) -> dict[str, str]:
        variables = {"GATEWAY_JWT_SECRET": self.secret, "GATEWAY_LOG_LEVEL": "error"}
        return variables | ({"GATEWAY_WEBHOOK_SECRET": WEBHOOK_SECRET} if "--approve-url" in self.options else {})

    def token(self, client: Client) -> str:
        now = int(time.time())
        return jwt.encode({"sub": client.user, "tenant": client.tenant, "iat": now, "exp": now + 86400}, self.secret)

    def handshake(self, client: Client, cursor: str | None = None, **fields: object) -> Handshake:
        auth = request(op="auth", token=self.token(client), **fields, **({"cursor": cursor} if cursor else {}))
        steps = [(upgrade("/ws", self.upgrade_headers), END_OF_HEADERS), (auth, b'"welcome"')]
        if self.model.workload.chat and client.topics:
            steps.append((request(op="watch", team=client.topics[-1]), b'"online"'))
        return steps

    def metric(self, name: str, **labels: str) -> float:
        """It is 0 until something with those labels has been counted."""
        page = httpx.get(f"http://127.0.0.1:{self.api_port}/metrics", trust_env=False, verify=False).text
        samples = next(each for each in text_string_to_metric_families(page) if each.name == name).samples
        return next((sample.value for sample in samples if sample.labels == labels), 0)

    def feed(self) -> Feed:
        return partial(durable_feed if self.model.workload.durable else raw_feed, self.redis_url)


class GatewayOverSse(Gateway):
    @classmethod
    def supports(cls, workload: Workload) -> bool:
        return not workload.chat

    def handshake(self, client: Client, cursor: str | None = None, **fields: object) -> Handshake:
        headers = f"Authorization: Bearer {self.token(client)}\r\n" + (f"Last-Event-ID: {cursor}\r\n" if cursor else "")
        return [(f"GET /sse HTTP/1.1\r\nHost: 127.0.0.1\r\n{headers}\r\n".encode(), b'"welcome"')]


class GatewayWithDeflate(Gateway):
    upgrade_headers = "Sec-WebSocket-Extensions: permessage-deflate; client_max_window_bits\r\n"


class UnthrottledGateway(Gateway):
    """With its HTTP API open, and no rate limit that one user could reach."""

    key = secrets.token_hex(16)

    def variables(self) -> dict[str, str]:
        rates = "SENDS", "TYPING", "FRAMES", "CONNECTS", "ENTERS", "OBSERVES"
        limits = {f"GATEWAY_MAX_{what}": "1000000" for what in rates}
        return super().variables() | limits | {"GATEWAY_API_KEY": self.key, "GATEWAY_REDIS": self.redis_url}


class Bun(Server):
    guessed_deliveries: ClassVar = {1000: 1.9e6, 100: 2.2e5, 25: 1.3e5}
    guessed_messages = 1.7e5
    unites_teams = False

    def command(self, scratch: Path) -> list[str]:
        return [program("bun", NPM_INSTALL, PEERS / "node_modules/.bin"), str(PEERS / "bun.js")]


class SocketIO(Server):
    guessed_deliveries: ClassVar = {1000: 5.5e4, 100: 5e4, 25: 3.5e4}
    guessed_messages = 3e4

    def command(self, scratch: Path) -> list[str]:
        if not (PEERS / "node_modules/socket.io").exists():
            raise SetupError(f"socket.io is missing. {NPM_INSTALL}")
        return [program("node", "Install Node.js."), str(PEERS / "socketio.js")]

    def handshake(self, client: Client) -> Handshake:
        join = text_frame(b"40" + orjson.dumps({"topics": client.topics}))
        return [(upgrade("/socket.io/?EIO=4&transport=websocket"), b'"sid"'), (join, b'40{"sid"')]


class PythonSocketIO(SocketIO):
    guessed_deliveries: ClassVar = {1000: 2e4, 100: 1.4e4, 25: 3e3}
    guessed_messages = 8e3

    def command(self, scratch: Path) -> list[str]:
        return [sys.executable, str(PEERS / "python_socketio.py")]


class Nchan(Server):
    guessed_deliveries: ClassVar = {1000: 7.5e4, 100: 7e4, 25: 6e4}
    guessed_messages = 3e4
    unites_teams = False

    def command(self, scratch: Path) -> list[str]:
        nginx = program("nginx", "Install nginx and libnginx-mod-nchan.", "/usr/sbin")
        settings = Template((PEERS / "nchan.conf").read_text()).safe_substitute(port=self.port)
        (scratch / "nginx.conf").write_text(settings)
        return [nginx, "-p", str(scratch), "-c", "nginx.conf", "-e", "stderr"]

    def feed(self) -> Feed:
        return partial(http_feed, self.port)


SERVERS: dict[str, type[Server]] = {
    "gateway": Gateway,
    "gateway-sse": GatewayOverSse,
    "bun": Bun,
    "socketio": SocketIO,
    "python-socketio": PythonSocketIO,
    "nchan": Nchan,
}
