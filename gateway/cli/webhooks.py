"""`gateway webhooks`."""

import asyncio
import signal
from typing import Annotated, Literal, cast

import structlog
from cyclopts import Parameter, validators

from gateway.cli.options import Redis, open_backend
from gateway.node import ports
from gateway.node.logs import configure_logs
from gateway.node.variables import Secrets
from gateway.protocol.backend_events import Kind
from gateway.sdk.events import Batches
from gateway.webhooks.endpoint import WEBHOOK_SECRETS, Endpoint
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
    concurrency: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=10_000))] = 1000,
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
        concurrency: Tenants that may have a call in flight. Keep it above the number that may hang at once.
        log_format: Lines of key=value pairs, or of JSON.
    """
    configure_logs("info", log_format)
    endpoint = Endpoint(url, timeout=timeout)
    secrets = Secrets(WEBHOOK_SECRETS, endpoint.use_secrets)
    concurrency = min(concurrency, ports.socket_capacity(0))
    wanted = [cast(Kind, kind) for listed in kinds or () for kind in listed.split(",")]
    async with (
        endpoint,
        open_backend(store) as backend,
        Batches(backend.store, group, wanted or None, tenants or None, timeout + _SECONDS_TO_ACKNOWLEDGE) as batches,
    ):
        loop = asyncio.get_running_loop()
        for stop in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(stop, batches.abandon)
        loop.add_signal_handler(signal.SIGHUP, secrets.reload)
        _log.info("Posting events", group=group)
        await Webhooks(batches, endpoint, concurrency).run()
