"""The door that needs no token. Visitors cannot be told apart, so all those of a process share each limit."""

import anyio

from gateway.protocol import requests
from gateway.protocol.errors import BadRequest, Forbidden, Unavailable
from gateway.protocol.frames import Ref
from gateway.protocol.ids import parse_tenant
from gateway.protocol.limits import Rate
from gateway.protocol.tokens import Identity, visitor
from gateway.routing.items import Items
from gateway.routing.router import Router
from gateway.routing.sockets import Socket
from gateway.routing.visitors import visitor_filter
from gateway.scheduling.pool import FairPool
from gateway.sockets.rates import RateLimiter
from gateway.sockets.settings import BYTES_PER_OBSERVE, SocketSettings
from gateway.store.tenants.status import exists

ANY_VISITOR = visitor("")
OWNER = "", "visitors"
"""Their waiting requests have the memory of one user."""
REQUESTS = (
    *(requests.Subscribe, requests.Unsubscribe, requests.Replay, requests.Observe, requests.Unobserve),
    *(requests.Ping, requests.Confirm),
)

_CALLS_AT_ONCE = 32
_CONNECTS_PER_ATTACHMENT = 20
"""Attaching to a tenant, and leaving it again, costs about as much as this many connects."""


class Visitors:
    def __init__(self, settings: SocketSettings, router: Router) -> None:
        self.are_allowed = router.settings.public_prefix is not None
        self._router = router
        self._timeout = settings.auth_timeout
        rate = Rate(settings.max_visitor_requests, settings.rate_window)
        self._connects = RateLimiter(rate, "connects", "max_visitor_requests", "visitors'")
        self._requests = RateLimiter(rate, "requests", "max_visitor_requests", "visitors'")
        self._pool = FairPool(_CALLS_AT_ONCE)

    def parse(self, tenant: object, login: requests.Login) -> tuple[Identity, requests.Login]:
        """Keeps only what a visitor may ask for."""
        if not self.are_allowed:
            raise BadRequest("Give a token. This gateway has no public teams (public_prefix), and so no visitors.")
        wanted = visitor_filter(self._router.settings, login.filter)
        return visitor(parse_tenant(tenant)), requests.Login(login.cursor, None, wanted)

    async def check(self, tenant: str) -> None:
        """Counts a connect, and refuses an unknown tenant before its name is stored or subscribed to in Redis."""
        self._connects.count(ANY_VISITOR)
        if tenant in self._router.hubs:
            return
        with anyio.move_on_after(self._timeout):
            async with self._pool.slot(tenant):
                if tenant not in self._router.hubs:
                    if not await exists(self._router.store.tenant(tenant)):
                        raise Forbidden("There is no such tenant.")
                    self._connects.charge(ANY_VISITOR, _CONNECTS_PER_ATTACHMENT)
            return
        raise Unavailable("Redis did not say in time whether a visitor's tenant exists.")

    def count(self, size: int = 0) -> None:
        """Counts a request, or raises `RateLimited`."""
        self._requests.count(ANY_VISITOR)
        self._requests.charge(ANY_VISITOR, size // BYTES_PER_OBSERVE)

    async def observe(self, items: Items, socket: Socket, ref: Ref, team: str) -> None:
        """An answer's size is counted afterwards, so only a few may be under way."""
        async with self._pool.slot(socket.identity.tenant):
            self.count()
            self._requests.charge(ANY_VISITOR, await items.observe(socket, ref, team) // BYTES_PER_OBSERVE)
