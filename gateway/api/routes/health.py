"""Health and metrics, which need no key."""

import os
from http import HTTPStatus

import prometheus_client
from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client.multiprocess import MultiProcessCollector

from gateway.api.context import context_of

router = APIRouter(tags=["health"], default_response_class=PlainTextResponse)


@router.get("/healthz")
async def health() -> str:
    """Answers while the process runs, whatever Redis does."""
    return "ok\n"


@router.get("/readyz", responses={503: {"description": "Draining, or Redis is unavailable."}})
async def readiness(request: Request) -> Response:
    """Whether the node reaches Redis and is not draining."""
    reason = context_of(request.scope).why_unready()
    return PlainTextResponse(f"{reason or 'ready'}\n", HTTPStatus.SERVICE_UNAVAILABLE if reason else HTTPStatus.OK)


@router.get("/metrics")
async def metrics() -> Response:
    """Prometheus metrics."""
    registry = prometheus_client.REGISTRY
    if "PROMETHEUS_MULTIPROC_DIR" in os.environ:  # where all of the node's workers keep theirs
        MultiProcessCollector(registry := prometheus_client.CollectorRegistry())  # type: ignore[no-untyped-call]
    return Response(prometheus_client.generate_latest(registry), media_type=prometheus_client.CONTENT_TYPE_PLAIN_0_0_4)
