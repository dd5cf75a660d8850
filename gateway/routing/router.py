"""All the tenants that have sockets on this node."""

from collections import OrderedDict
from collections.abc import Callable, Collection

from anyio.abc import TaskGroup

from gateway.protocol.errors import Unavailable
from gateway.protocol.limits import Limits
from gateway.routing import metrics
from gateway.routing.hub import Hub
from gateway.routing.inbox import Backlog
from gateway.routing.lease import Lease
from gateway.routing.pipeline import Pipeline, Restarted
from gateway.routing.settings import RoutingSettings
from gateway.routing.shards import Shard, Shards
from gateway.routing.sockets import Fanout, Socket
from gateway.store.activity import carry_over
from gateway.store.presence import Seen
from gateway.store.redis import Store

_REMEMBERED_TENANTS = 10_000


class Router:
    def __init__(
        self,
        store: Store,
        settings: RoutingSettings,
        limits: Limits,
        make_fanout: Callable[[Collection[Socket]], Fanout],
        tasks: TaskGroup,
    ) -> None:
        self.store = store
        self.settings = settings
        self.limits = limits
        self.make_fanout = make_fanout
        self.tasks = tasks
        self.hubs: OrderedDict[str, Hub] = OrderedDict()
        self.backlog = Backlog(settings.max_backlog_bytes, settings.max_lag)
        self.shards = Shards(store, self._probe, self._begin_day)
        self.lease = Lease(store, settings.lease_seconds, self.hubs, self._restart_all)
        self._witnessed: OrderedDict[str, Seen] = OrderedDict()
        """Removals seen in tenants that have since left, in case Redis loses them before the tenant is back."""

    def start(self) -> None:
        self.tasks.start_soon(self.shards.run, self.tasks, name="shards")
        self.tasks.start_soon(self.lease.run, self.tasks, name="lease")

    def hub(self, tenant: str) -> Hub:
        """Add a socket to it before the next `await`."""
        if (hub := self.hubs.get(tenant)) is None:
            hub = self.hubs[tenant] = Hub(self, tenant, self._witnessed.pop(tenant, None))
            self.tasks.start_soon(self._run, hub, name="hub")
        return hub

    async def _run(self, hub: Hub) -> None:
        with metrics.TENANTS.track_inprogress():
            await hub.run()
        del self.hubs[hub.name]
        if hub.seen and hub.seen.removal:
            self._witnessed[hub.name] = hub.seen
            if len(self._witnessed) > _REMEMBERED_TENANTS:
                self._witnessed.popitem(last=False)

    def _restart_all(self) -> None:
        for hub in self.hubs.values():
            hub.restart(Restarted("This node's lease was lost."))

    def _begin_day(self, shard: Shard) -> None:
        pipelines = [hub.pipeline for hub in self.hubs.values() if hub.shard is shard and hub.pipeline]
        self.tasks.start_soon(self._carry_over, pipelines, name="midnight")

    async def _carry_over(self, pipelines: list[Pipeline]) -> None:
        """Counts those who stayed past midnight as active. So does attaching again, should this fail."""
        for pipeline in pipelines:
            try:
                await carry_over(pipeline.holder)
            except Unavailable as error:
                pipeline.inbox.fail(error)

    def _probe(self, shard: Shard) -> None:
        """A flush tells subscribers nothing. Checking one tenant per turn finds it, at no cost per idle tenant."""
        for name, hub in self.hubs.items():
            if hub.shard is shard and hub.pipeline and not hub.pipeline.inbox.failure:
                self.hubs.move_to_end(name)
                self.tasks.start_soon(self._check, shard, hub.pipeline, name="probe")
                return

    async def _check(self, shard: Shard, pipeline: Pipeline) -> None:
        try:
            await pipeline.holder.check()
        except Unavailable as error:
            pipeline.inbox.fail(error)
            # One tenant may have been erased or moved. If the server was flushed, the next fails too, and so on.
            self._probe(shard)
