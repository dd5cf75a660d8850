"""One tenant on this node: its sockets, and one pipeline after another for as long as it has any."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import structlog
from anyio.abc import TaskGroup

from gateway.protocol.errors import Unavailable
from gateway.protocol.frames import Close
from gateway.protocol.limits import Limits
from gateway.protocol.subscriptions import Filter
from gateway.redis.replies import LinkLost, NeedsReview, NotNow
from gateway.routing.meter import Meter
from gateway.routing.order.inbox import Backlog, Inbox
from gateway.routing.order.lobby import Lobby
from gateway.routing.order.pipeline import Pipeline, TenantContext
from gateway.routing.recovery.lease import Lease
from gateway.routing.recovery.shards import Shard, Shards
from gateway.routing.recovery.witness import Witness
from gateway.routing.settings import RoutingSettings
from gateway.routing.sockets import Fanout, Socket
from gateway.routing.trackers import Trackers
from gateway.routing.visitors import ReplayPace
from gateway.routing.warnings import warn
from gateway.scheduling.backoff import Backoff
from gateway.store.presence.attachment import ATTACHMENT_NUMBERS, Attachment, AttachResult, clear_node, node_of
from gateway.store.recovery.review import AwaitingWitnesses
from gateway.store.recovery.states import Seen
from gateway.store.store import Store

_log = structlog.get_logger()

_SHORTEST_BACKOFF = 0.01
_LONGEST_BACKOFF = 1.0


@dataclass(frozen=True, slots=True)
class HubContext:
    """What all of a node's hubs share."""

    store: Store
    settings: RoutingSettings
    limits: Limits
    make_fanout: Callable[[], Fanout]
    tasks: TaskGroup
    backlog: Backlog
    replay_pace: ReplayPace
    shards: Shards
    lease: Lease
    witness: Witness
    on_attached: Callable[[str], None]


class Hub:
    def __init__(self, context: HubContext, name: str) -> None:
        self.name = name
        self.seen: Seen | None = None
        self.sockets: set[Socket] = set()
        """All of the tenant's, whether they are live or wait in the lobby."""
        self.sockets_per_user: Counter[str] = Counter()
        self.lobby = Lobby()
        self.shard: Shard | None = None
        self.scope = context.store.tenant(name)
        self.fanout = context.make_fanout()
        self.tenant = TenantContext(
            name,
            context.settings,
            context.limits,
            self.scope,
            self.sockets,
            self.lobby,
            self.fanout,
            context.replay_pace,
            context.tasks,
        )
        self.trackers = Trackers(self.tenant)
        self._context = context
        self._nodes: set[str] = set()
        """The names under which this node may have bits in the tenant."""

    @property
    def pipeline(self) -> Pipeline | None:
        return self.tenant.pipeline

    @property
    def position(self) -> str | None:
        return pipeline.cursor if (pipeline := self.pipeline) else None

    def can_type(self, socket: Socket, team: str) -> bool:
        """Whether a running pipeline knows that the socket may send the team a notice. If not, only Redis knows."""
        if (pipeline := self.tenant.pipeline) is None or pipeline.stale or pipeline.has_failed:
            return False
        if (listener := pipeline.roster.listeners.get(socket)) is None:
            return False
        return team in (listener.writable if self.tenant.settings.is_listen_only(team) else listener.teams)

    def add(self, socket: Socket, cursor: str | None, filter: Filter) -> None:
        self.sockets.add(socket)
        self.fanout.add(socket)
        self.sockets_per_user[socket.identity.user] += 1
        self.lobby.add(socket, cursor, filter)
        if self.pipeline:
            self.pipeline.inbox.wake()

    def remove(self, socket: Socket) -> None:
        self.sockets.remove(socket)
        self.fanout.remove(socket)
        if others := self.sockets_per_user.pop(user := socket.identity.user) - 1:
            self.sockets_per_user[user] = others
        self.lobby.remove(socket)
        self.trackers.remove(socket)
        if pipeline := self.pipeline:
            pipeline.remove(socket)
            pipeline.inbox.wake()

    def cursor_of(self, socket: Socket) -> str:
        """The cursor for a frame that is queued now: the socket has all messages up to it before that frame."""
        if (waiting := self.lobby.waiting.get(socket)) is not None:
            return waiting.cursor or ""
        assert self.pipeline
        return self.pipeline.cursor

    def restart(self, reason: Unavailable) -> None:
        if self.pipeline:
            self.pipeline.inbox.fail(reason)

    async def run(self) -> None:
        """Returns once the tenant has no sockets here, and Redis no bits of them. No `await` follows that check."""
        backoff = Backoff(_SHORTEST_BACKOFF, _LONGEST_BACKOFF)
        while self.sockets or self._nodes:
            started = time.monotonic()
            try:
                await (self._attach() if self.sockets else self._detach())
                continue
            except Unavailable as error:
                if isinstance(error, NotNow | LinkLost):
                    self._context.store.topology.invalidate()
                warn("A tenant is being attached again", tenant=self.name, cause=str(error))
            except Exception:
                _log.exception("A tenant's pipeline failed", tenant=self.name)
                self._close_all(Close.INTERNAL_ERROR, "Internal error.")
            if time.monotonic() - started > _LONGEST_BACKOFF:
                backoff.reset()
            await backoff.sleep()

    async def _attach(self) -> None:
        context, keys = self._context, self._context.store.keys
        await context.shards.of(self.name)
        node = await context.lease.add_tenant(self.name)
        self._nodes.add(node)
        shard, inbox = await context.shards.of(self.name), Inbox(context.backlog)
        attachment = Attachment(shard.commands, keys.anchor(self.name), f"{node}.{next(ATTACHMENT_NUMBERS)}")
        try:
            await shard.subscriber.subscribe(keys, self.name, inbox)
            candidates = [*self.sockets]
            tokens = (socket.identity.issued_at for socket in candidates if not socket.identity.is_visitor)
            newest_token = max(tokens, default=None)
            if (result := await self._register(shard, attachment, newest_token)) is None:
                for socket in candidates:
                    if socket.identity.is_visitor:  # Redis may have lost the tenant, and a sync may bring it back
                        socket.close(Close.TRY_AGAIN, "The tenant is gone.")
                    else:
                        socket.close(Close.KICKED, "The token was revoked.")
                return
            if self.seen and (result.history_lost or self.seen.reset != attachment.seen.reset):
                warn("Redis lost history, or its access was trusted again", tenant=self.name)
                self.lobby.announce_reset()
            self.seen = attachment.seen
            if node != context.lease.node:
                raise Unavailable("This node's lease was lost.")
            meter = Meter(self.scope, shard, attachment)
            await self._serve(shard, Pipeline(self.tenant, self.trackers, attachment, inbox, meter), result.attachments)
        finally:
            inbox.fail(Unavailable("The tenant is no longer attached."))
            with suppress(Unavailable):
                shard.subscriber.unsubscribe(keys, self.name)

    async def _register(self, shard: Shard, attachment: Attachment, newest_token: float | None) -> AttachResult | None:
        witnessed = self._context.witness.states.of(self.name)
        attach = partial(attachment.attach, self.seen, witnessed, newest_token, self._nodes, self.lobby.counted)
        try:
            return await attach()
        except NeedsReview:
            await self._await_review(shard)
        return await attach()

    async def _await_review(self, shard: Shard) -> None:
        """Waits while subscribed, so that a restart of Redis does not have every tenant subscribe again and again."""
        backoff = Backoff(2 * _SHORTEST_BACKOFF, _LONGEST_BACKOFF / 2)
        while True:
            with suppress(AwaitingWitnesses):
                await self._context.store.reviewer.admit(shard.commands, self.name)
                return
            await backoff.sleep()

    async def _serve(self, shard: Shard, pipeline: Pipeline, attachments: list[str]) -> None:
        self.shard, self.tenant.pipeline = shard, pipeline
        pipeline.attachment.draining = self._context.lease.draining
        self.trackers.pipeline_changed()
        self._context.on_attached(self.name)
        try:
            await pipeline.run(lambda: self._clear_earlier(pipeline.attachment, attachments))
        finally:
            pipeline.stop()
            self.shard = self.tenant.pipeline = None
            self.trackers.pipeline_changed()

    async def _clear_earlier(self, attachment: Attachment, attachments: list[str]) -> None:
        """Runs once everyone has their bit in the new attachment, so that nobody who stayed is seen to go offline."""
        others = {node_of(name) for name in attachments if name != attachment.name}
        for node in others & self._nodes:
            await clear_node(attachment, node, int(attachment.name.partition(".")[2]), attachment.draining)
        self._context.lease.clear_unleased(self.name, others - self._nodes)

    async def _detach(self) -> None:
        store = self._context.store
        if self.seen:  # the last socket may have left during an outage, in which Redis lost what this hub had seen
            await store.reviewer.check(await store.link(self.name), self.name, [self.seen])
        for node in [*self._nodes]:
            await clear_node(self.scope, node, next(ATTACHMENT_NUMBERS), self._context.lease.draining)
            self._context.lease.remove_tenant(self.name, node)
            self._nodes.remove(node)

    def _close_all(self, code: Close, reason: str) -> None:
        for socket in [*self.sockets]:
            socket.close(code, reason)
