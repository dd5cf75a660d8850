"""Consuming the events of any number of tenants."""

import asyncio
import math
import time
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple, Self, get_args

import anyio

from gateway.protocol.backend_events import Event, Kind, parse_backend_event
from gateway.protocol.errors import BadRequest, Misconfigured, Unavailable
from gateway.protocol.ids import Id, parse_id, parse_ids, parse_tenant
from gateway.protocol.limits import KIB
from gateway.protocol.numbers import parse_number
from gateway.store import events
from gateway.store.events import missed
from gateway.store.events.notifications import EventNotifier
from gateway.store.store import Store

_RETRY_SECONDS = 0.5
_BATCH_EVENTS = 100
_BATCH_BYTES = 64 * KIB
_BUFFERED_SHARE = 0.1
"""The part of `takeover` for which a fetched event may wait here. Loans are that much longer."""
_TURN_SECONDS = 0.1
"""How long the application works on one tenant's events while another tenant has some."""


class _DueTenants:
    """The tenants that may have events, and whose turn it is.

    A tenant is heavy if its last turn took longer than a turn should, or left events behind. After a heavy turn, the
    other tenants go first for as long as it took. So one of them waits for one heavy turn, however many are due.
    """

    def __init__(self) -> None:
        self._light: OrderedDict[str, None] = OrderedDict()
        self._heavy: OrderedDict[str, None] = OrderedDict()
        self._were_heavy: set[str] = set()
        self._light_first_until = 0.0
        self._current: str | None = None
        self._began = 0.0
        self._has_more = False

    def __len__(self) -> int:
        return len(self._light) + len(self._heavy)

    def add(self, tenant: str) -> None:
        (self._heavy if tenant in self._were_heavy else self._light)[tenant] = None

    def pop(self) -> str:
        heavy_first = self._heavy and time.monotonic() > self._light_first_until
        return (self._heavy if heavy_first else self._light or self._heavy).popitem(last=False)[0]

    def begin_turn(self, tenant: str, has_more: bool) -> None:
        self._current, self._began, self._has_more = tenant, time.monotonic(), has_more

    def is_turn_over(self) -> bool:
        is_due_itself = self._current in self._light or self._current in self._heavy
        return time.monotonic() - self._began > _TURN_SECONDS and len(self) > is_due_itself

    def end_turn(self) -> None:
        if (tenant := self._current) is None:
            return
        self._current, now = None, time.monotonic()
        if self._has_more or now - self._began > _TURN_SECONDS:
            self._were_heavy.add(tenant)
            self._light_first_until = now + max(now - self._began, _TURN_SECONDS)
        else:
            self._were_heavy.discard(tenant)
        for queue in self._light, self._heavy:
            if tenant in queue:
                del queue[tenant]
                self.add(tenant)


class Events:
    """One consumer of a group: `async for` gives it events, and each comes again until it is passed to `ack`.

    It waits through outages of Redis. A tenant costs nothing until it has news or one of its loans ends.
    """

    def __init__(
        self, store: Store, group: Id, kinds: Iterable[Kind] | None, tenants: Iterable[Id] | None, takeover: float
    ) -> None:
        self._store = store
        wanted = get_args(Kind) if kinds is None else parse_ids(kinds, "kind")
        if unknown := set(wanted).difference(get_args(Kind), ["trimmed"]):
            raise BadRequest(f"No event is of the kind {min(unknown)!r}. The kinds are {', '.join(get_args(Kind))}.")
        if not wanted:
            raise BadRequest("`kinds` is empty, so the group would skip every event. Leave it out to get all kinds.")
        self._takeover = parse_number(takeover, "`takeover`, in seconds,", 0.001, 10**9)
        lease_ms = math.ceil(1000 * takeover * (1 + _BUFFERED_SHARE))
        self._terms = events.Terms(parse_id(group, "consumer group"), [*wanted], lease_ms)
        chosen = None if tenants is None else {*map(parse_tenant, parse_ids(tenants, "tenant"))}
        self._notifier = EventNotifier(store, chosen, self._mark_due, self._distrust_loan)
        self._listening: asyncio.Task[Misconfigured] | None = None
        self._fetching: asyncio.Task[None] | None = None
        self._due = _DueTenants()
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._changed = asyncio.Event()
        self._closed = False
        # What is left of the latest loan, which is all of one tenant.
        self._buffered: deque[Event] = deque()
        self._loan_tenant: str | None = None
        """None once events have been withdrawn there, which the loan may hold."""
        self._loan_deadline = 0
        self._fresh_until = 0.0

    async def ack(self, *done: Event) -> None:
        """These events have been dealt with, so the group does not get them again."""
        ids = defaultdict[str, list[str]](list)
        for event in done:
            ids[event.tenant].append(event.id)
        for tenant in ids:
            await events.acknowledge(self._store.tenant(tenant), self._terms.group, ids[tenant])

    async def close(self) -> None:
        """Ends the iteration, and gives back the events that were fetched ahead."""
        self.abandon()
        with anyio.move_on_after(self._store.links.deadline, shield=True):
            if tasks := [task for task in (self._listening, self._fetching) if task]:
                await asyncio.wait(tasks)
            await self._return_buffered()

    def abandon(self) -> None:
        """Ends the iteration. The events that were fetched ahead wait for a takeover."""
        self._closed = True
        self._changed.set()
        if self._listening:
            self._listening.cancel()
        while self._timers:
            self._timers.popitem()[1].cancel()

    async def __aenter__(self) -> Self:
        await self._start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        listening = await self._start()
        if not self._may_go_on():
            await self._return_buffered()
        while not self._closed:
            if not self._loan_tenant:  # the withdrawal came during the fetch
                await self._return_buffered()
            with suppress(IndexError):
                return self._buffered.popleft()
            if listening and listening.done():
                raise listening.result()
            self._due.end_turn()
            if self._due and not self._fetching:
                self._fetching = asyncio.create_task(self._fetch(self._due.pop()), name="events")
            if self._fetching:
                await asyncio.shield(self._fetching)  # so that a caller's timeout does not strand a loan
            else:
                self._changed.clear()
                await self._changed.wait()
        raise StopAsyncIteration

    def take_buffered(self) -> Event | None:
        """The next event, if it has been fetched and may be given out. Any thread may call this."""
        if not self._closed and self._may_go_on():
            with suppress(IndexError):
                return self._buffered.popleft()
        return None

    def _may_go_on(self) -> bool:
        """Whether the application may have more of the fetched events."""
        return bool(self._loan_tenant) and time.monotonic() <= self._fresh_until and not self._due.is_turn_over()

    def _distrust_loan(self, tenant: str | None) -> None:
        if tenant in (None, self._loan_tenant):
            self._loan_tenant = None

    async def _start(self) -> asyncio.Task[Misconfigured] | None:
        if not self._listening:
            await self._store.topology.refresh()
        if not self._listening and not self._closed:
            self._listening = asyncio.create_task(self._notifier.run(), name="event notifications")
            self._listening.add_done_callback(lambda _: self._changed.set())
        return self._listening

    def _mark_due(self, tenant: str) -> None:
        self._due.add(tenant)
        self._changed.set()

    async def _fetch(self, tenant: str) -> None:
        if timer := self._timers.pop(tenant, None):
            timer.cancel()
        wait: float | None = _RETRY_SECONDS
        try:
            wait = await self._take(tenant) if self._notifier.is_listening(tenant) else None
        except Misconfigured:
            raise
        except Unavailable:
            self._store.topology.invalidate()
        finally:
            self._fetching = None
            if wait == 0:
                self._mark_due(tenant)
            elif wait and not self._closed:
                self._timers[tenant] = asyncio.get_running_loop().call_later(wait, self._mark_due, tenant)

    async def _take(self, tenant: str) -> float | None:
        """Returns the seconds after which to look at the tenant again."""
        store, self._loan_tenant = self._store, tenant
        # One attempt, so that a tenant in trouble does not keep the consumer from the others.
        loan = await events.take(await store.pin(tenant), self._terms)
        self._buffered.extend([parse_backend_event(tenant, *entry) for entry in sorted(loan.entries, key=_number)])
        self._loan_deadline, self._fresh_until = loan.deadline, time.monotonic() + self._takeover * _BUFFERED_SHARE
        self._due.begin_turn(tenant, has_more=loan.wait_ms == 0)
        if loan.has_job:
            await missed.report_due(store.tenant(tenant))
        return None if loan.wait_ms is None else loan.wait_ms / 1000

    async def _return_buffered(self) -> None:
        if unused := self._buffered.copy():  # in one step, since another thread may be taking one
            tenant, ids = unused[0].tenant, [event.id for event in unused]
            self._buffered.clear()
            self._mark_due(tenant)
            with suppress(Unavailable):  # then the loan runs out
                await events.give_back(self._store.tenant(tenant), self._terms.group, ids, self._loan_deadline)


class EventBatch(NamedTuple):
    tenant: str
    events: list[Event]
    deadline: int
    """When the batch goes to another consumer, by Redis's clock."""


class Batches(Events):
    """A consumer whose group gets a tenant's next batch only after the last is done, so the order always holds."""

    def __init__(
        self, store: Store, group: Id, kinds: Iterable[Kind] | None, tenants: Iterable[Id] | None, takeover: float
    ) -> None:
        super().__init__(store, group, kinds, tenants, takeover)
        self._terms = self._terms._replace(limit=_BATCH_EVENTS, max_bytes=_BATCH_BYTES, ordered=True)

    async def next_batch(self) -> EventBatch | None:
        """None once the consumer is closed."""
        if (first := await anext(self, None)) is None:
            return None
        batch = EventBatch(first.tenant, [first, *self._buffered], self._loan_deadline)
        self._buffered.clear()
        return batch

    async def finish(self, batch: EventBatch, count: int) -> None:
        """The first `count` events are done, and the others begin the next batch."""
        await self.ack(*batch.events[:count])
        if rest := batch.events[count:]:
            await self.postpone(batch._replace(events=rest), 0)
        self._mark_due(batch.tenant)

    async def postpone(self, batch: EventBatch, seconds: float) -> None:
        """The same batch comes again after that time."""
        scope, ids = self._store.tenant(batch.tenant), [event.id for event in batch.events]
        await events.give_back(scope, self._terms.group, ids, batch.deadline, math.ceil(seconds * 1000))


def _number(entry: events.Entry) -> int:
    """A `trimmed` event has the number 0, and so comes before the events that follow the loss."""
    return int(entry.id.split("-")[1])
