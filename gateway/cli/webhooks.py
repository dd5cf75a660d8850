"""`gateway webhooks`."""

import asyncio
import signal
from typing import Annotated, Literal, cast

import structlog
from cyclopts import Parameter, validators

from gateway.cli.options import Redis, open_backend
from gateway.node.logs import configure_logs
from gateway.node.variables import secret
from gateway.protocol.backend_events import Kind
from gateway.protocol.errors import Misconfigured
from gateway.sdk.events import Batches
from gateway.webhooks.endpoint import Endpoint
from gateway.webhooks.sender import Webhooks

_log = structlog.get_logger()

_SECONDS_TO_ACKNOWLEDGE = 5

Several = Annotated[list[str] | None, Parameter(consume_multiple=True)]


async def webhooks(
    *,
    url: Annotated[str, Parameter(env_var="GATEWAY_WEBHOOK_URL")],
    group: str = "webhooks",
    kinds: Several = None,
    tenants: Several = None,
    timeout: Annotated[float, Parameter(validator=validators.Number(gt=0, lte=3600))] = 10,
    concurrency: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=1000))] = 16,
    log_format: Literal["text", "json"] = "text",
    store: Redis = None,
) -> None:
    """Post batches of events to a URL, signed with GATEWAY_WEBHOOK_SECRET, until SIGTERM or Ctrl-C.

    Args:
        url: The backend's handler. Any answer but 2xx makes the batch come again.
        group: The consumer group. Give each URL its own.
        kinds: Any of online, offline, send, missed and reset. By default all.
        tenants: By default all.
        timeout: Seconds to wait for an answer.
        concurrency: Tenants that may have a call in flight.
        log_format: Lines of key=value pairs, or of JSON.
    """
    configure_logs("info", log_format)
    endpoint = Endpoint(url, secret("WEBHOOK_SECRET"), timeout=timeout, connections=concurrency)
    wanted = [cast(Kind, kind) for listed in kinds or () for kind in listed.split(",")]
    async with (
        endpoint,
        open_backend(store) as backend,
        Batches(backend.store, group, wanted or None, tenants or None, timeout + _SECONDS_TO_ACKNOWLEDGE) as batches,
    ):
        loop = asyncio.get_running_loop()
        for stop in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(stop, batches.abandon)
        loop.add_signal_handler(signal.SIGHUP, _reload_secret, endpoint)
        _log.info("Posting events", group=group)
        await Webhooks(batches, endpoint, concurrency).run()


def _reload_secret(endpoint: Endpoint) -> None:
    try:
        endpoint.use_secret(secret("WEBHOOK_SECRET"))
        _log.info("The secret was read again")
    except Misconfigured as error:
        _log.error("The earlier secret stays in use", cause=str(error))
