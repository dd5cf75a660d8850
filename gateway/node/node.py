"""Wiring one process together, and stopping it."""

import asyncio
import gc
import signal
import socket
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from http import HTTPStatus

import anyio
import structlog
from anyio.abc import TaskGroup

from gateway import web
from gateway.api.context import Context
from gateway.api.server import ApiServer
from gateway.api.settings import check_api_key
from gateway.event_loop import run_loop
from gateway.node import ports
from gateway.node.logs import configure_logs
from gateway.node.settings import Settings
from gateway.node.variables import Secrets
from gateway.protocol.errors import Misconfigured, Unavailable
from gateway.routing.router import Router
from gateway.sdk.backend import Backend
from gateway.sockets.accepting import accepting
from gateway.sockets.approval import Approver
from gateway.sockets.auth import TOKEN_KEYS, Authenticator
from gateway.sockets.http import Response
from gateway.sockets.origins import Origins
from gateway.sockets.publisher import Publisher
from gateway.sockets.registry import Registry
from gateway.sockets.server import SocketServer
from gateway.sockets.services import Services
from gateway.sockets.writer import Writer
from gateway.store.store import Store
from gateway.webhooks.endpoint import WEBHOOK_SECRETS

_log = structlog.get_logger()

_LONGEST_STANDSTILL = 5
_API_KEYS = "GATEWAY_API_KEY", "GATEWAY_API_KEY_PREVIOUS"


class Node:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.authenticator = Authenticator(settings.tokens)
        self._api_keys: tuple[str, ...] = ()
        self._origins = Origins(settings.sockets.allowed_origins)
        self._approver = None
        if settings.approval.approve_url:
            self._approver = Approver(settings.approval, settings.limits, max(1, ports.socket_capacity(0) // 4))
        elif settings.approval.approve_typing:
            raise Misconfigured("--approve-typing needs --approve-url.")
        self._descriptors = ports.socket_capacity(self._approver.pool.size if self._approver else 0)
        self._secrets = Secrets(TOKEN_KEYS + _API_KEYS + WEBHOOK_SECRETS * bool(self._approver), self._use_secrets)
        self.store = Store(**settings.store.options())
        self._router: Router | None = None
        self._server: SocketServer | None = None
        self._draining = False

    def why_unready(self) -> str | None:
        """Why a user could not be served now, if so. The API's thread calls this too."""
        if self._draining:
            return "draining"
        if not self.authenticator.has_keys:
            return "the JWKS has not been fetched, or holds no signing key"
        if not (self._router and self._router.is_ready):
            return "Redis is unavailable"
        if self._server and time.monotonic() - self._server.registry.swept_at > _LONGEST_STANDSTILL:
            return "the sockets' event loop stands still"
        return None

    def _spare_descriptors(self) -> int:
        return self._descriptors - (len(self._server.registry.peers) if self._server else 0)

    def _use_secrets(self, values: Mapping[str, str]) -> None:
        self.authenticator.use_keys(values)
        if self._approver:
            self._approver.endpoint.use_secrets(values)
        for variable in filter(values.get, _API_KEYS):
            check_api_key(values[variable], variable)
        if current := values[_API_KEYS[0]]:
            self._api_keys = current, *filter(None, [values[_API_KEYS[1]]])
        elif self._api_keys:
            raise Misconfigured("GATEWAY_API_KEY is empty.")

    def serve(
        self, listener: socket.socket, api_listener: socket.socket, on_ready: Callable[[], None] | None = None
    ) -> None:
        """Like `run`, for a process that is nothing but this node. SIGHUP then reloads the secrets."""

        async def run() -> None:
            if sys.platform != "win32":
                asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._secrets.reload)
            await self.run(listener, api_listener, on_ready)

        run_loop(run)

    async def run(
        self, listener: socket.socket, api_listener: socket.socket, on_ready: Callable[[], None] | None = None
    ) -> None:
        """Serves until SIGTERM or SIGINT, then drains."""
        settings = self.settings
        with closing(self.store), anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            await self._reach_redis()
            async with anyio.create_task_group() as tasks:
                writer = Writer(settings.sockets.max_total_unsent_bytes)
                router = self._router = Router(self.store, settings.routing, settings.limits, writer.for_tenant, tasks)
                server = self._server = self._create_socket_server(router, tasks)
                backend = Backend(**settings.store.options(), limits=settings.limits)
                context = Context(
                    settings.api, backend, self.why_unready, lambda: self._api_keys, self._spare_descriptors
                )
                api = ApiServer(context, api_listener)
                router.start()
                tasks.start_soon(api.run, name="api")
                tasks.start_soon(server.run, name="sockets")
                tasks.start_soon(self.authenticator.keep_keys_fresh, name="keys")
                async with accepting(listener, server.accept):
                    _log.info(
                        "Listening",
                        url=f"ws://{ports.address_of(listener)}/ws",
                        api=f"http://{ports.address_of(api_listener)}",
                    )
                    _tune_garbage_collector()
                    if on_ready:
                        on_ready()
                    # Someone at a terminal has no load balancer to wait for.
                    delay = settings.node.drain_delay if await anext(signals) == signal.SIGTERM else 0
                    with anyio.move_on_after(settings.node.drain_timeout):
                        await self._drain(server, router, delay)
                        await api.stop()
                tasks.cancel_scope.cancel()
            if self._approver:
                await self._approver.endpoint.close()

    def _create_socket_server(self, router: Router, tasks: TaskGroup) -> SocketServer:
        settings = self.settings.sockets
        registry = Registry(min(self._descriptors, settings.max_sockets or sys.maxsize), settings.max_visitors)
        publisher = Publisher(settings, self.settings.limits, self.store, self._approver)
        script, content_type = web.read_client()
        client = Response(HTTPStatus.OK, script.encode(), {"Content-Type": content_type})
        pages = {
            "healthz": lambda: Response(HTTPStatus.OK, b"ok\n"),
            "readyz": self._readiness,
            "client.js": lambda: client,
        }
        services = Services(settings, self.authenticator, router, publisher, registry, tasks)
        return SocketServer(services, self._origins, pages)

    async def _reach_redis(self) -> None:
        try:
            await self.store.connect()
        except Misconfigured:
            raise
        except Unavailable as error:
            raise Unavailable(
                f"{error}\nThe gateway needs a Redis 7+ or Valkey server: name one with --redis URL, "
                "or try `gateway demo`, which brings its own."
            ) from None

    async def _drain(self, server: SocketServer, router: Router, delay: float) -> None:
        self._draining = True
        _log.info("Draining", sockets=server.registry.sessions)
        # Whatever the other settings say, time must be left to close the rest and to clear presence.
        with anyio.move_on_after(0.7 * self.settings.node.drain_timeout):
            await anyio.sleep(delay)
            await server.drain(self.settings.node.drain_spread)
        with anyio.move_on_after(0.1 * self.settings.node.drain_timeout):
            await server.drain(0)
        await self.store.figures.write_last()
        await router.stop()

    def _readiness(self) -> Response:
        reason = self.why_unready()
        status = HTTPStatus.SERVICE_UNAVAILABLE if reason else HTTPStatus.OK
        return Response(status, f"{reason or 'ready'}\n".encode())


def serve(settings: Settings, on_ready: Callable[[], None] | None = None) -> None:
    configure_logs(settings.node.log_level, settings.node.log_format)
    node = Node(settings)
    with (
        ports.listen(settings.node.bind, "--bind") as listener,
        ports.listen(settings.node.api_bind, "--api-bind") as api,
    ):
        node.serve(listener, api, on_ready)


def _tune_garbage_collector() -> None:
    """Sockets live long and leave no cycles, so the collector's walks over them would be pauses for nothing."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
