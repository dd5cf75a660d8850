"""One tenant's messages, access changes and connects, handled in the one order in which Redis saw them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass

import anyio.lowlevel
import msgspec
from anyio.abc import TaskGroup

from gateway.protocol import events
from gateway.protocol.errors import GatewayError, Stale, Unavailable
from gateway.protocol.frames import Close
from gateway.protocol.limits import KIB, Limits
from gateway.protocol.messages import Message
from gateway.protocol.subscriptions import Filter
from gateway.routing import metrics
from gateway.routing.audiences.cache import Audiences
from gateway.routing.audiences.roster import Roster
from gateway.routing.catchup.replay import Replay
from gateway.routing.meter import Meter
from gateway.routing.order.access import AccessUpdates
from gateway.routing.order.admissions import Admissions
from gateway.routing.order.batch import Batch
from gateway.routing.order.delivery import Delivery, Observer, Restarted
from gateway.routing.order.inbox import Inbox
from gateway.routing.order.lobby import Lobby
from gateway.routing.order.lookahead import Lookahead
from gateway.routing.order.lookups import Lookup, Lookups
from gateway.routing.settings import RoutingSettings
from gateway.routing.sockets import Fanout, Socket
from gateway.routing.tasks import Work, contain
from gateway.routing.visitors import ReplayPace
from gateway.store.presence.attachment import ATTACH_MARKER, Attachment
from gateway.store.script import Scope
from gateway.store.subscriber import EventPayload

_SMALL_BACKLOG = 256 * KIB


@dataclass(slots=True)
class TenantContext:
    """What outlives a pipeline, and the one place that holds the current one."""

    name: str
    settings: RoutingSettings
    limits: Limits
    scope: Scope
    sockets: Collection[Socket]
    lobby: Lobby
    fanout: Fanout
    replay_pace: ReplayPace
    _tasks: TaskGroup
    pipeline: "Pipeline | None" = None

    def spawn(self, work: Work) -> None:
        """If the work fails, this tenant is attached again, and no other notices."""
        self._tasks.start_soon(contain, work, self._restart, name="tenant")

    async def with_pipeline(self, work: Callable[["Pipeline"], Awaitable[object]]) -> None:
        """Does nothing unless a pipeline runs with open teams. Failed work ends it, and the next starts afresh."""
        if (pipeline := self.pipeline) is None or pipeline.stale:
            return

        async def attempt() -> None:
            try:
                await work(pipeline)
            except Unavailable as error:
                pipeline.inbox.fail(error)

        await contain(attempt, self._restart)

    def _restart(self) -> None:
        if self.pipeline:
            self.pipeline.inbox.fail(Restarted("One of the tenant's tasks failed."))


class Pipeline:
    """Lasts as long as one attachment. When unsure it raises `Unavailable`, and its sockets wait for the next."""

    def __init__(
        self, tenant: TenantContext, observer: Observer, attachment: Attachment, inbox: Inbox, meter: Meter
    ) -> None:
        self.attachment = attachment
        self.inbox = inbox
        self.meter = meter
        self.roster = Roster()
        self.stale = bool(attachment.seen.stale)
        """Its access is not to be believed, so no socket hears any team."""
        self._lookahead = Lookahead(inbox, attachment.seen)
        self.audiences = Audiences(
            attachment, self.roster, tenant.settings.cache_size, tenant.fanout.audience, self._lookahead.read
        )
        self.settings = tenant.settings
        self._tenant = tenant
        self._lookups = Lookups(tenant.lobby, attachment, self.roster, self._admit, tenant.settings)
        self._access = AccessUpdates(self.audiences, self._lookups, tenant.fanout, observer.end_lost)
        self.replay = Replay(attachment, self.audiences, tenant.settings, tenant.replay_pace, inbox.wake, meter)
        self._delivery = Delivery(attachment, self.audiences, self._access, self.replay, observer, tenant.fanout, meter)
        self._admissions = Admissions(
            tenant.lobby, attachment.seen, self.audiences, self._access, self.replay, observer
        )
        self._barriers: dict[int, asyncio.Future[None]] = {}
        self._waiters: set[asyncio.Future[None]] = set()

    @property
    def cursor(self) -> str:
        """Every durable message up to here has been queued for the live sockets."""
        return self._delivery.cursor

    @property
    def has_failed(self) -> bool:
        return self.inbox.failure is not None

    async def run(self, on_settled: Callable[[], Awaitable[None]]) -> None:
        """Returns once the tenant has no sockets here.

        Calls `on_settled` when Redis has the online bits of all the sockets that waited at the start.
        """
        await self._skip_to_attachment()
        inbox, lobby, lookups, replay = self.inbox, self._tenant.lobby, self._lookups, self.replay
        sockets, fanout = self._tenant.sockets, self._tenant.fanout
        unsettled: int | None = len(lobby.pending)
        while sockets:
            if lookups.is_due:
                await lookups.ask()
            if unsettled is not None and (lookups.arrivals >= unsettled or not lobby.pending):
                unsettled = None
                await on_settled()
            if inbox.chunks:
                await fanout.room()
            inbox.check()
            if inbox.chunks:
                await self._handle(Batch(inbox, self.attachment, self._tenant.name, self._tenant.limits, self.meter))
                fanout.end_batch(caught_up=inbox.size < _SMALL_BACKLOG)
            if replay.is_due:
                await replay.advance()
            if self.audiences.departed:
                await self.audiences.pace()
            if inbox.chunks or replay.is_due or lookups.is_due:
                await anyio.lowlevel.checkpoint()
            elif sockets:
                await inbox.wait()

    async def look_up(self, socket: Socket, wanted: Filter, on_answer: Callable[[Lookup], None]) -> None:
        """Calls `on_answer` at a place in the order with the wanted teams that the live socket's user has there.

        Returns after that, or raises what it raised.
        """
        done: asyncio.Future[None] | None

        def answer(lookup: Lookup) -> None:
            if not done or done.done():
                return
            try:
                if socket not in self.roster.listeners:
                    raise Unavailable("The socket has closed.")
                on_answer(lookup)
                done.set_result(None)
            except GatewayError as error:
                done.set_exception(error)

        self.inbox.check()
        self.queue_lookup(Lookup(socket, wanted, answer))
        self._waiters.add(done := asyncio.get_running_loop().create_future())
        try:
            await done
        finally:
            self._waiters.remove(done)
            done = None  # its error's traceback refers to this frame, which would be a cycle

    def queue_lookup(self, lookup: Lookup) -> None:
        self._lookups.add(lookup)
        self.inbox.wake()

    async def barrier(self) -> None:
        """Waits until everything that Redis has done so far has been handled."""
        marker = next(self.attachment.markers)
        reached = self._barriers[marker] = asyncio.get_running_loop().create_future()
        try:
            await self.attachment.check(marker)
            if not self.inbox.failure:
                await reached
        finally:
            del self._barriers[marker]
        self.inbox.check()

    def remove(self, socket: Socket) -> None:
        if socket in self.roster.sockets:
            listener = self.roster.remove(socket)
            self.audiences.departed.append(listener)
            self._admissions.remove(socket)
            self.replay.remove(socket)
            if listener.index is not None:
                self._lookups.depart(listener.index)

    def stop(self) -> None:
        """Sends the live sockets back to the lobby, each with its place in the log."""
        self.inbox.fail(Restarted("The tenant's pipeline has stopped."))
        for reached in self._barriers.values():
            if not reached.done():
                reached.set_result(None)
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_exception(Restarted("The tenant's pipeline has stopped."))
        # A socket in mid-replay lacks messages before those that are held for it. Only its client knows from where.
        for socket in [*self.replay.ranges]:
            socket.close(Close.TRY_AGAIN, "The replay was interrupted.")
        self._admissions.suspend_all(self.cursor)
        self._lookups.stop()

    async def _skip_to_attachment(self) -> None:
        """What came between subscribing and attaching is already part of the attachment."""
        attached = events.Marker(self.attachment.seen.epoch, self.attachment.name, ATTACH_MARKER)
        while True:
            self.inbox.check()
            if not self.inbox.chunks:
                await self.inbox.wait()
                continue
            for count, payload in enumerate(self.inbox.oldest, 1):
                with suppress(msgspec.DecodeError, UnicodeDecodeError):
                    if type(payload) is EventPayload and events.parse_event(payload) == attached:
                        return self.inbox.drop(count)
            self.inbox.drop(len(self.inbox.oldest))

    async def _handle(self, batch: Batch) -> None:
        audiences = self.audiences
        started = time.perf_counter() - audiences.seconds_paused
        missing = audiences.find_missing(batch.teams)
        while missing:
            await audiences.pace(await audiences.resolve(missing))
        if batch.narrowings or batch.segment_changes:
            self._lookahead.note(batch.segment_changes)
            await audiences.segments.prepare(batch.narrowings, batch.segment_changes)
        if self.stale and batch.teams:
            metrics.DROPS.labels("stale").inc(
                sum(1 for item in batch.items if isinstance(item, Message) and item.teams)
            )
        await audiences.pace(self._delivery.route(batch))
        audiences.trim()
        metrics.ROUTING_SECONDS.inc(time.perf_counter() - audiences.seconds_paused - started)

        if batch.marker in self._barriers:
            if not (reached := self._barriers[batch.marker]).done():
                reached.set_result(None)
        elif batch.marker is not None:
            await audiences.pace(self._lookups.answer(batch.marker))

    def _admit(self, lookup: Lookup) -> None:
        self._admissions.admit(lookup, self.cursor)


def require_live(pipeline: Pipeline | None, socket: Socket) -> Pipeline:
    if pipeline and pipeline.stale:
        raise Stale("The tenant is stale.")
    if pipeline is None or socket not in pipeline.roster.sockets:
        raise Unavailable("The tenant's access is not known at the moment. Try again.")
    return pipeline
