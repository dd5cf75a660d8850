"""The jobs that tell backends whom a `notify_offline` message did not reach. See `events/missed.lua`."""

import secrets
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import anyio
import msgspec

from gateway.protocol.errors import GatewayError
from gateway.protocol.limits import KIB
from gateway.protocol.messages import Message
from gateway.protocol.segments import Narrowing, Segment
from gateway.store.audiences.resolver import decode_indexes
from gateway.store.script import Scope, Script
from gateway.store.segments import narrow
from gateway.store.slices import batches

CONFIRM_SECONDS = 6.0
"""How long after its publication a message can be confirmed."""

_LARGEST_DATA = 16 * KIB
"""Each page repeats the data, so with more a large audience would push its own first pages out of the stream."""
_SHORTEST_WAIT, _LONGEST_WAIT = 0.1, 1.0
_JOBS_PER_CALL = 100
_INDEXES_PER_CALL = 2000

Job = dict[str, Any]
Removal = tuple[str, Sequence[int]]
"""A job's name, and the indexes of users whom it is not to report."""


class _ToNarrow(NamedTuple):
    job: str
    only: frozenset[Segment]
    unless: frozenset[Segment]


class _Progress(msgspec.Struct):
    done: int
    """How many of the caller's jobs have nothing more to write for now."""
    narrow: _ToNarrow | None = None
    wait_ms: int | None = None


_REPORT = Script("events/missed_report", _Progress)
_RECIPIENTS = Script[list[Any]]("events/missed_recipients")
_REMOVE = Script("events/missed_remove", int)


def describe(message: Message) -> Job:
    """The job of a message that is about to be published."""
    fields = {"message_id": message.id} | ({} if len(message.data) > _LARGEST_DATA else {"data": message.data})
    job: Job = {
        "name": f"{time.time_ns():x}{secrets.token_hex(4)}",  # jobs that are due together are taken by name
        "fields": msgspec.json.encode(fields)[1:-1].decode(),
        "confirm_ms": int(CONFIRM_SECONDS * 1000),
        "targets": {
            "all": message.all,
            "teams": [*{*message.teams}],
            "users": [*{*message.users}.difference(message.exclude)],
            "exclude": message.exclude,
        },
    }
    if message.author:
        job["author"] = message.author
    if narrowing := message.narrowing:
        # Flags and buckets are applied in the step that publishes. The others take too long, and follow the clock.
        job["targets"]["segments"] = [
            msgspec.to_builtins(segment) | {"only": only}
            for only, side in ((True, narrowing.only), (False, narrowing.unless))
            for segment in side & narrowing.lasting
        ]
        if (rest := Narrowing(narrowing.only - narrowing.lasting, narrowing.unless - narrowing.lasting)).segments:
            job["narrowing"] = msgspec.to_builtins(rest)
    return job


async def report_offline(scope: Scope, jobs: Iterable[Job]) -> None:
    """Never fails: the messages are published, and a job that is left over stays in Redis for another worker."""
    names = [job["name"] for job in jobs]
    with suppress(GatewayError):
        while names:
            del names[: (await _report(scope, names[:_JOBS_PER_CALL])).done]


async def report_due(scope: Scope) -> float | None:
    """Writes some of the pages that are due. Returns the seconds until the next is, if any job is left."""
    progress = await _report(scope, [])
    return None if progress.wait_ms is None else progress.wait_ms / 1000


async def report_pending(scope: Scope) -> None:
    """Finishes in time all jobs that exist now, even if their publisher has died."""
    until = time.monotonic() + CONFIRM_SECONDS + _LONGEST_WAIT
    wait: float | None = _LONGEST_WAIT
    while wait is not None and (wait == 0 or time.monotonic() < until):
        await anyio.sleep(wait and min(max(wait, _SHORTEST_WAIT), _LONGEST_WAIT))
        try:
            wait = await report_due(scope)
        except GatewayError:
            wait = _LONGEST_WAIT


async def remove(scope: Scope, removals: Iterable[Removal]) -> None:
    pieces = [(job, batch) for job, indexes in removals for batch in batches(indexes, _INDEXES_PER_CALL)]
    while pieces:
        count = size = 0
        while count < min(len(pieces), _JOBS_PER_CALL) and size < _INDEXES_PER_CALL:
            count, size = count + 1, size + len(pieces[count][1])
        del pieces[: await scope.run(_REMOVE, {"removals": pieces[:count]})]


async def _report(scope: Scope, jobs: list[str]) -> _Progress:
    progress = await scope.run(_REPORT, {"jobs": jobs})
    if progress.narrow:
        await _narrow(scope, *progress.narrow)
    return progress


async def _narrow(scope: Scope, job: str, only: frozenset[Segment], unless: frozenset[Segment]) -> None:
    """A chunk of the bitmap at a time, since a million indexes at once would hold the event loop for too long."""
    listed, *chunks = await scope.run(_RECIPIENTS, {"job": job})
    for part in [[listed], *([[], *chunk] for chunk in batches(chunks, 2))]:
        if indexes := set(decode_indexes(part)):
            await remove(scope, [(job, [*indexes - await narrow(scope, indexes, Narrowing(only, unless))])])
    await scope.run(_REMOVE, {"removals": [(job, [])], "narrowed": "only" if only else "unless"})
