"""All the tenants that have sockets on this node."""

from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from anyio.abc import TaskGroup

from gateway.protocol.errors import Unavailable
from gateway.protocol.limits import Limits
from gateway.routing import metrics
from gateway.routing.hub import Hub, HubContext
from gateway.routing.order.delivery import Restarted
from gateway.routing.order.inbox import Backlog
from gateway.routing.order.pipeline import Pipeline
from gateway.routing.recovery.lease import Lease
from gateway.routing.recovery.shards import Shard, Shards
from gateway.routing.recovery.witness import Witness
from gateway.routing.settings import RoutingSettings
from gateway.routing.sockets import Fanout
from gateway.routing.tasks import contain
from gateway.routing.visitors import ReplayPace
from gateway.store.activity import carry_over
from gateway.store.presence import leases
from gateway.store.presence.attachment import ATTACHMENT_NUMBERS, node_of
from gateway.store.store import Store


class Router:
    def __init__(
        self,
        store: Store,
        settings: RoutingSettings,
        limits: Limits,
        make_fanout: Callable[[], Fanout],
        tasks: TaskGroup,
    ) -> None:
        self.store = store
        self.settings = settings
        self.limits = limits
        self.hubs: OrderedDict[str, Hub] = OrderedDict()
        """Those that were checked longest ago come first, for `_probe`."""
        self.shards = Shards(store, self._probe, self._begin_day, self._witness_shard)
        self.lease = Lease(store, settings.lease_seconds, self.hubs, self._restart_all)
        self._witness = Witness(store, self._clear_leftovers)
        self._tasks = tasks
        self._context = HubContext(
            store=store,
            settings=settings,
            limits=limits,
            make_fanout=make_fanout,
            tasks=tasks,
            backlog=Backlog(settings.max_backlog_bytes, settings.max_lag),
            replay_pace=ReplayPace(),
            shards=self.shards,
            lease=self.lease,
            witness=self._witness,
            on_attached=self.hubs.move_to_end,
        )

    @property
    def is_ready(self) -> bool:
        """Whether the users of some shard can be served. Any thread may ask."""
        return self.shards.reachable and self._witness.has_started

    def start(self) -> None:
        self._tasks.start_soon(self.shards.run, self._tasks, name="shards")
        self._tasks.start_soon(self.lease.run, self._tasks, name="lease")

    def drain(self) -> None:
        """From now on, users whose last socket closes stay online for as long as the lease lasts."""
        self.lease.draining = True
        for hub in self.hubs.values():
            if hub.pipeline:
                hub.pipeline.attachment.draining = True

    async def stop(self) -> None:
        """Ends this node's leases. If Redis is out of reach they run out, and another node clears its users."""
        await self._witness.leave()
        if self.shards.reachable:
            with suppress(Unavailable):
                await self.lease.end()

    def hub(self, tenant: str) -> Hub:
        """A hub without sockets ends, so add one before the next `await`."""
        if (hub := self.hubs.get(tenant)) is None:
            hub = self.hubs[tenant] = Hub(self._context, tenant)
            self._tasks.start_soon(self._run, hub, name="hub")
        return hub

    async def _run(self, hub: Hub) -> None:
        with metrics.TENANTS.track_inprogress():
            await contain(hub.run)
        del self.hubs[hub.name]

    def _witness_shard(self, shard: Shard) -> None:
        self._tasks.start_soon(contain, partial(self._witness.run, shard), shard.subscriber.close, name="witness")

    def _clear_leftovers(self, tenant: str, attachments: list[str]) -> None:
        """Restored data can show users online through a node that has left the tenant, or is gone."""
        nodes = {*map(node_of, attachments)}
        self.lease.clear_unleased(tenant, nodes)
        if self.lease.node in nodes and tenant not in self.hubs and not self.lease.draining:
            clear = partial(leases.clear_from, self.store, self.lease.node, [tenant], next(ATTACHMENT_NUMBERS))
            self._tasks.start_soon(contain, clear, name="leftovers")

    def _restart_all(self) -> None:
        for hub in self.hubs.values():
            hub.restart(Restarted("This node's lease was lost."))

    def _begin_day(self, shard: Shard) -> None:
        pipelines = [hub.pipeline for hub in self.hubs.values() if hub.shard is shard and hub.pipeline]
        self._tasks.start_soon(contain, partial(self._carry_over, pipelines), name="midnight")

    async def _carry_over(self, pipelines: list[Pipeline]) -> None:
        """Counts the users who stayed past midnight as active. If that fails, attaching again counts them."""
        for pipeline in pipelines:
            try:
                await carry_over(pipeline.attachment)
            except Unavailable as error:
                pipeline.inbox.fail(error)

    def _probe(self, shard: Shard) -> None:
        """Redis tells subscribers nothing of a `FLUSHALL`. Checking one tenant at a time finds it cheaply."""
        for name, hub in self.hubs.items():
            if hub.shard is shard and hub.pipeline and not hub.pipeline.has_failed:
                self.hubs.move_to_end(name)
                hub.tenant.spawn(partial(self._check, shard, hub.pipeline))
                return

    async def _check(self, shard: Shard, pipeline: Pipeline) -> None:
        try:
            await pipeline.attachment.check()
        except Unavailable as error:
            pipeline.inbox.fail(error)
            # One tenant may have been erased or moved. If the server was flushed, the next fails too, and so on.
            self._probe(shard)
