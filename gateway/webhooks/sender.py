"""Posting events to the backend: at least once, and in each tenant's order."""

import asyncio
import hashlib
import time
from contextlib import nullcontext, suppress

import structlog

from gateway.protocol.errors import Unavailable
from gateway.scheduling.backoff import Backoff
from gateway.scheduling.pool import FairPool, PoolFull
from gateway.sdk.events import Batches, EventBatch
from gateway.webhooks.bodies import encode_body
from gateway.webhooks.endpoint import Endpoint

_log = structlog.get_logger()

_FIRST_BACKOFF = 0.5
_LONGEST_BACKOFF = 60.0


class Webhooks:
    """Up to `concurrency` tenants have a call in flight. A tenant whose batch is refused waits alone.

    A tenant hangs if its last call failed after over a tenth of the timeout. Those share a quarter of the calls,
    which keeps room for the others, and relieves a backend that is overloaded.
    """

    def __init__(self, batches: Batches, endpoint: Endpoint, concurrency: int) -> None:
        self._batches = batches
        self._endpoint = endpoint
        self._slots = asyncio.Semaphore(concurrency)
        self._hanging: set[str] = set()
        # Nobody waits in it, because the loan of a waiting batch would run out.
        self._hanging_pool = FairPool(max(1, concurrency // 4), max_waiting=0)
        self._backoffs: dict[str, Backoff] = {}

    async def run(self) -> None:
        """Returns once the consumer has been closed and the calls in flight have ended."""
        calls = set[asyncio.Task[None]]()
        try:
            while await self._slots.acquire() and (batch := await self._batches.next_batch()):
                calls.add(call := asyncio.create_task(self._deliver(batch), name="webhook"))
                call.add_done_callback(calls.discard)
        finally:
            await asyncio.gather(*calls)

    async def _deliver(self, batch: EventBatch) -> None:
        tenant = batch.tenant
        try:
            body, count = encode_body(tenant, batch.events)
            try:
                async with self._hanging_pool.slot(tenant) if tenant in self._hanging else nullcontext():
                    cause, retry_after = await self._post(tenant, body)
            except PoolFull:
                cause, retry_after = "Its last call hung, and such tenants hold their share of --concurrency.", 0
            with suppress(Unavailable):  # Redis is away, so the loan runs out and the batch comes again
                if cause:
                    await self._postpone(batch, cause, retry_after)
                else:
                    self._backoffs.pop(tenant, None)
                    await self._batches.finish(batch, count)
        finally:
            self._slots.release()

    async def _post(self, tenant: str, body: bytes) -> tuple[str | None, float]:
        """Returns why the backend did not take the body, if so, and the seconds that it asked to wait."""
        began, cause = time.monotonic(), None
        try:
            status, _, retry_after = await self._endpoint.post(body, f"msg_{hashlib.sha256(body).hexdigest()[:32]}")
            if not 200 <= status < 300:
                cause = f"The backend answered {status}." + " Redirects are not followed." * (300 <= status < 400)
        except Unavailable as error:
            cause, retry_after = str(error), 0
        if cause and time.monotonic() - began > self._endpoint.timeout / 10:
            self._hanging.add(tenant)
        else:
            self._hanging.discard(tenant)
        return cause, retry_after

    async def _postpone(self, batch: EventBatch, cause: str, retry_after: float) -> None:
        backoff = self._backoffs.setdefault(batch.tenant, Backoff(_FIRST_BACKOFF, _LONGEST_BACKOFF))
        seconds = max(backoff.next_delay(), min(retry_after, _LONGEST_BACKOFF))
        _log.warning("A batch will be posted again", tenant=batch.tenant, cause=cause, seconds=round(seconds, 1))
        await self._batches.postpone(batch, seconds)
