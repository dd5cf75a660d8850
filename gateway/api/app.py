"""Handling a request: check its key, call its route, and turn any failure into an error response."""

import asyncio
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, partial
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

import structlog
from aiohttp import hdrs, web

from gateway.api import openapi
from gateway.api.bodies import read_body
from gateway.api.context import Context
from gateway.api.errors import error, no_such_call, refusal
from gateway.api.keys import holds_key, needs_key
from gateway.api.pages import page_router
from gateway.api.router import ApiRouter, Route
from gateway.api.routes import access, health, items, messages, operations, presence, segments, tenants
from gateway.protocol.errors import GatewayError
from gateway.protocol.limits import KIB
from gateway.scheduling.pool import FairPool
from gateway.sdk.portal import current_portal

_log = structlog.get_logger()

# Routes are tried in order, so the busiest comes first.
_ROUTERS = [topic.router for topic in (messages, items, access, presence, segments, operations, tenants, health)]
_ROUTERS.append(page_router("console"))
_BULK_BYTES = 128 * KIB
_CALLS, _BULK_CALLS, _WAITING_CALLS = 4000, 32, 10_000
"""Calls that are served at once, of which one tenant gets 445 and 8; and calls that may wait for each kind."""
_ALWAYS_OPEN = frozenset({"/healthz", "/readyz", "/metrics"})

Guard = Callable[[web.BaseRequest, str], web.Response | None]
"""Is given each request and its path before routing, so that no route can forget it. It may answer with a refusal."""


class App:
    def __init__(self, context: Context, routers: Iterable[ApiRouter], guard: Guard) -> None:
        self._context = context
        self._routes = [route for router in routers for route in router.routes]
        self._guard = guard
        self._bulk_context = replace(context, backend=context.backend.copy())
        self._calls = FairPool(_CALLS, max_waiting=_WAITING_CALLS)
        self._bulk_calls = FairPool(_BULK_CALLS, max_waiting=_WAITING_CALLS)
        self._root = f"/{context.settings.api_root_path.strip('/')}/"

    async def handle(self, request: web.BaseRequest) -> web.Response:
        method, path = request.method, request.rel_url.raw_path
        if method == "HEAD":  # as some load balancers probe; aiohttp leaves the body out
            method = "GET"
        if path != "/" and f"{path}/" == self._root:  # the console's links are relative, and need the last slash
            return web.Response(status=HTTPStatus.TEMPORARY_REDIRECT, headers={hdrs.LOCATION: self._root})
        if path.startswith(self._root):
            path = path[len(self._root) - 1 :]
        if (refused := self._guard(request, path)) is not None:
            return refused
        try:
            for route in self._routes:
                if route.method == method and (match := route.pattern.fullmatch(path)):
                    return await self._call(request, route, match)
        except GatewayError as cause:
            return refusal(cause)
        except Exception:
            _log.exception("An HTTP call failed")
            return error(HTTPStatus.INTERNAL_SERVER_ERROR, "internal", "The gateway failed; its log has the cause.")
        return no_such_call([route.method for route in self._routes if route.pattern.fullmatch(path)])

    async def _call(self, request: web.BaseRequest, route: Route, match: re.Match[str]) -> web.Response:
        """A call takes its slot before its body is read, so the pools also bound the memory of bodies."""
        may_be_large = request.body_exists and (request.content_length or _BULK_BYTES + 1) > _BULK_BYTES
        pool = self._bulk_calls if route.bulk or may_be_large else self._calls
        tenant, query = unquote(match.groupdict().get("tenant", "")), request.rel_url.raw_query_string
        await pool.acquire(tenant)
        try:
            body = await read_body(request, self._context.settings.max_request_bytes) if route.body else b""
            if not route.bulk and len(body) <= _BULK_BYTES:
                return await route.call(match, query, body, self._context)
            # On a second thread, so that a call that computes for long holds up no other tenant's calls.
            call = route.call(match, query, body, self._bulk_context)
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call, current_portal().loop))
        finally:
            pool.release(tenant)


def create_app(context: Context) -> App:
    own = ApiRouter()
    describe = cache(partial(openapi.document, _ROUTERS))

    @own.get("/openapi.json")
    async def document() -> dict[str, Any]:
        return describe()

    return App(context, [*_ROUTERS, own], partial(_check_key, context))


def _check_key(context: Context, request: web.BaseRequest, path: str) -> web.Response | None:
    if keys := context.keys():
        if not needs_key(path) or holds_key(request.headers.get(hdrs.AUTHORIZATION, ""), keys):
            return None
        message = "Send the gateway's GATEWAY_API_KEY in the header `Authorization: Bearer <key>`."
    elif path in _ALWAYS_OPEN:
        return None
    else:
        message = "The API is off. Start the gateway with GATEWAY_API_KEY set."
    return error(HTTPStatus.UNAUTHORIZED, "unauthorized", message, {"WWW-Authenticate": "Bearer"})
