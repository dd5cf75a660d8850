"""Changing which teams a socket listens to, at a place in the tenant's order."""

from gateway.protocol import frames
from gateway.protocol.errors import BadRequest, Stale, Unavailable
from gateway.protocol.limits import MAX_TEAMS_PER_SOCKET
from gateway.protocol.subscriptions import UNFILTERED, Filter
from gateway.routing.audiences.roster import Listener, changed
from gateway.routing.order.lookups import Lookup
from gateway.routing.order.pipeline import Pipeline
from gateway.routing.sockets import Socket


async def subscribe(
    pipeline: Pipeline | None, socket: Socket, ref: frames.Ref, more: Filter, cursor: str | None
) -> None:
    """Answers the socket itself. With a `cursor`, what the new teams have had since then comes first."""
    pipeline, listener = await _find_listener(pipeline, socket)
    widened = (listener.filter | more).within_limits()

    def apply(lookup: Lookup) -> None:
        new = {team for team in lookup.teams if team not in listener.teams}
        if len(listener.teams) + len(new) > MAX_TEAMS_PER_SOCKET:
            raise BadRequest(f"A socket may hear {MAX_TEAMS_PER_SOCKET:,} teams. Subscribe to fewer.")
        listener.filter = widened
        pipeline.audiences.change(listener, new, ())
        listener.writable = changed(listener.writable, new.intersection(lookup.writable), ())
        head, writable = pipeline.cursor, [team for team in lookup.teams if team in listener.writable]
        answer = frames.ok(ref, teams=sorted(lookup.teams), writable=sorted(writable), cursor=head)
        pipeline.replay.begin(listener, head if cursor is None else cursor, head, new, answer)

    await pipeline.look_up(socket, more, apply)
    await pipeline.replay.wait_for(socket)


async def unsubscribe(pipeline: Pipeline | None, socket: Socket, ref: frames.Ref, less: Filter) -> None:
    pipeline, listener = await _find_listener(pipeline, socket)

    def apply(_: Lookup) -> None:
        listener.filter -= less
        named = less.select(listener.teams)
        dropped = named - listener.filter.select(named)
        pipeline.audiences.change(listener, (), dropped)
        listener.writable = changed(listener.writable, (), dropped)
        assert listener.since
        listener.since.keep_only(listener.teams)
        socket.answer(frames.ok(ref))

    await pipeline.look_up(socket, Filter(), apply)


async def _find_listener(pipeline: Pipeline | None, socket: Socket) -> tuple[Pipeline, Listener]:
    if pipeline:
        await pipeline.replay.wait_for(socket)
    if pipeline and pipeline.stale:
        raise Stale("The tenant is stale.")
    if pipeline is None or (listener := pipeline.roster.listeners.get(socket)) is None:
        raise Unavailable("The tenant's access is not known at the moment.")
    if listener.filter is UNFILTERED:
        raise BadRequest('This socket hears all its teams. To choose among them, give "subscribe" in its auth frame.')
    return pipeline, listener
