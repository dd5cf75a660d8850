"""A tenant and its pipeline, as the features that a pipeline calls see them."""

from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import Protocol

from gateway.protocol.errors import Stale, Unavailable
from gateway.routing.audiences.roster import Roster
from gateway.routing.settings import RoutingSettings
from gateway.routing.sockets import Fanout, Socket
from gateway.routing.tasks import Work
from gateway.store.presence.attachment import Attachment
from gateway.store.script import Scope


class PipelineView(Protocol):
    attachment: Attachment
    roster: Roster
    stale: bool

    @property
    def has_failed(self) -> bool: ...

    def check(self) -> None: ...

    async def barrier(self) -> None: ...

    async def check_access(
        self, socket: Socket, teams: Iterable[str], on_answer: Callable[[Collection[str]], None]
    ) -> None: ...


class TenantView(Protocol):
    settings: RoutingSettings
    scope: Scope
    fanout: Fanout

    @property
    def pipeline(self) -> PipelineView | None: ...

    def spawn(self, work: Work) -> None: ...

    async def with_pipeline(self, work: Callable[[PipelineView], Awaitable[object]]) -> None: ...


def require_live(pipeline: PipelineView | None, socket: Socket) -> PipelineView:
    if pipeline and pipeline.stale:
        raise Stale("The tenant is stale.")
    if pipeline is None or socket not in pipeline.roster.sockets:
        raise Unavailable("The tenant's access is not known at the moment. Try again.")
    return pipeline
