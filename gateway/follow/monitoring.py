"""The follower's metrics, and the port that serves them with /healthz and /readyz."""

import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import anyio
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge, generate_latest

# Tenants are named in the log, never in a label.
REGISTRY = CollectorRegistry()

LEADER = Gauge("gateway_follow_leader", "1 while this follower leads.", registry=REGISTRY)
LAG = Gauge("gateway_follow_lag_seconds", "Age of the oldest committed row that waits.", registry=REGISTRY)
ROWS = Counter("gateway_follow_rows", "Rows of the outbox that took effect.", registry=REGISTRY)
SET_ASIDE = Gauge("gateway_follow_set_aside_rows", "Rows in gateway.set_aside.", registry=REGISTRY)
HELD = Gauge("gateway_follow_held_tenants", "Tenants whose rows wait behind a failure.", registry=REGISTRY)
ALARMS = Gauge("gateway_follow_alarms", "Tenants whose last sync failed or was refused.", registry=REGISTRY)
SYNCS = Counter("gateway_follow_syncs", "Whole tenants that were synced.", registry=REGISTRY)


@asynccontextmanager
async def serving(
    listener: socket.socket, why_unready: Callable[[], str | None], update_metrics: Callable[[], None]
) -> AsyncIterator[None]:
    async def health(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readiness(_: web.Request) -> web.Response:
        cause = why_unready()
        return web.Response(status=503 if cause else 200, text=f"{cause or 'ok'}\n")

    async def scrape(_: web.Request) -> web.Response:
        update_metrics()
        return web.Response(body=generate_latest(REGISTRY), headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    app.add_routes([web.get("/healthz", health), web.get("/readyz", readiness), web.get("/metrics", scrape)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        with anyio.CancelScope(shield=True):
            await runner.cleanup()
