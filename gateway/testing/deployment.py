"""A private Redis and a node on loopback, with new secrets."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import redis
from websockets.sync.client import connect

from gateway.node.variables import new_secrets
from gateway.protocol.ids import Id
from gateway.protocol.tokens import create_token
from gateway.redis.embedded import private_redis
from gateway.sdk.sync_backend import SyncBackend
from gateway.testing.process import run_node
from gateway.testing.tab import Tab


@dataclass(frozen=True, kw_only=True)
class Deployment:
    url: str
    """Of the WebSocket."""
    api_url: str
    redis_url: str
    backend: SyncBackend
    api_key: str = field(repr=False)
    jwt_secret: str = field(repr=False)
    webhook_secret: str = field(repr=False)
    _clock: Any = field(repr=False)
    _stack: ExitStack = field(repr=False)

    def token(self, tenant: Id, user: Id, *, lifetime: int = 3600, **claims: Any) -> str:
        """Its times are by Redis's clock, which is the node's too, even if the test has frozen its own."""
        now, _ = self._clock.time()
        return create_token(
            self.jwt_secret, tenant, user, lifetime=lifetime, **{"iat": now, "exp": now + lifetime} | claims
        )

    def connect(self, tenant: Id, user: Id, **auth: object) -> Tab:
        """Opens a socket as the user. `auth` has further fields of the auth frame, such as `cursor` or `tab`."""
        frame = {"op": "auth", "token": self.token(tenant, user), **auth}
        address = urlsplit(self.url)
        direct = socket.create_connection((address.hostname, address.port))  # past any proxy of the environment
        opened = self._stack.enter_context(connect(self.url, sock=direct, max_size=None, close_timeout=0.1))
        return Tab(opened, frame, self.backend.tenant(tenant))


@contextmanager
def run_deployment(*options: object) -> Iterator[Deployment]:
    """Takes options of `gateway serve`. No `GATEWAY_` variable of this process applies."""
    with ExitStack() as stack:
        redis_url = stack.enter_context(private_redis(own_session=False))
        variables = {"REDIS": redis_url, **new_secrets()}
        url, api_url = stack.enter_context(run_node([*map(str, options)], variables))
        yield Deployment(
            url=url,
            api_url=api_url,
            redis_url=redis_url,
            backend=stack.enter_context(SyncBackend(redis_url)),
            api_key=variables["API_KEY"],
            jwt_secret=variables["JWT_SECRET"],
            webhook_secret=variables["WEBHOOK_SECRET"],
            _clock=stack.enter_context(redis.Redis.from_url(redis_url)),
            _stack=stack,
        )
