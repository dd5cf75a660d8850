"""Posting events to the backend: at least once, and in each tenant's order."""

import asyncio
import hashlib
import random
from collections import Counter
from contextlib import suppress

import msgspec
import orjson
import structlog

from gateway.protocol import json
from gateway.protocol.backend_events import Event
from gateway.protocol.errors import BadRequest, Unavailable
from gateway.sdk.events import Batches, EventBatch
from gateway.webhooks.endpoint import Endpoint

_log = structlog.get_logger()

_FIRST_BACKOFF = 0.5
_LONGEST_BACKOFF = 60.0
_PORTABLE_NESTING = 50
"""The parsers of .NET, Ruby and Rust stop at a depth of 64, 100 and 128."""
_RAW = msgspec.json.Decoder(msgspec.Raw)


class Webhooks:
    """Up to `concurrency` tenants have a call in flight. A tenant whose batch is refused waits alone."""

    def __init__(self, batches: Batches, endpoint: Endpoint, concurrency: int) -> None:
        self._batches = batches
        self._endpoint = endpoint
        self._slots = asyncio.Semaphore(concurrency)
        self._failures = Counter[str]()
        """How often each tenant's current batch has failed."""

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
        try:
            with suppress(Unavailable):  # Redis is away, so the loan runs out and the batch comes again
                if (backoff := await self._post(batch)) is None:
                    del self._failures[batch.tenant]
                    await self._batches.finish(batch)
                else:
                    await self._batches.postpone(batch, backoff)
        finally:
            self._slots.release()

    async def _post(self, batch: EventBatch) -> float | None:
        """Returns the seconds after which to try again, unless the backend took the batch."""
        body = encode_batch(batch.tenant, batch.events)
        try:
            status, _, retry_after = await self._endpoint.post(body, f"msg_{hashlib.sha256(body).hexdigest()[:32]}")
            if 200 <= status < 300:
                return None
            cause = f"The backend answered {status}." + " Redirects are not followed." * (300 <= status < 400)
        except Unavailable as error:
            cause, retry_after = str(error), None
        backoff = _FIRST_BACKOFF * 2 ** min(self._failures[batch.tenant], 10)
        seconds: float = min(backoff, _LONGEST_BACKOFF) * random.uniform(0.5, 1)
        if retry_after and retry_after.isdecimal():
            seconds = max(seconds, min(float(retry_after), _LONGEST_BACKOFF))
        self._failures[batch.tenant] += 1
        _log.warning("A batch will be posted again", tenant=batch.tenant, cause=cause, seconds=round(seconds, 1))
        return seconds


def encode_batch(tenant: str, events: list[Event]) -> bytes:
    return msgspec.json.encode({"tenant": tenant, "events": [*map(_fields, events)]})


def _fields(event: Event) -> dict[str, object]:
    fields = {"kind": event.kind, "time": event.time, **msgspec.structs.asdict(event)}
    if "raw" in fields:
        raw = fields.pop("raw") or b"null"
        fields |= {"data": msgspec.Raw(raw)} if _is_portable(raw) else {"data": None, "raw": raw.decode()}
    return fields


def _is_portable(data: bytes) -> bool:
    """Data that the backend's parser might refuse, such as 1e999, would block its tenant's events for good."""
    try:
        json.decode(_RAW, data, "data", _PORTABLE_NESTING)
        orjson.loads(data)
    except (BadRequest, orjson.JSONDecodeError):
        return False
    return True
