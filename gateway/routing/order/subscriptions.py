"""Changing which teams a socket listens to, at a place in the tenant's order."""

from gateway.protocol import frames
from gateway.protocol.errors import BadRequest
from gateway.protocol.subscriptions import UNFILTERED, Filter
from gateway.routing.audiences.listener import Listener
from gateway.routing.order.lookups import Lookup
from gateway.routing.order.pipeline import Pipeline, require_live
from gateway.routing.sockets import Socket


async def subscribe(
    pipeline: Pipeline | None, socket: Socket, ref: frames.Ref, more: Filter, cursor: str | None, check: bool
) -> None:
    """Answers the socket itself. With a `cursor`, what the new teams have had since then comes first.

    With `check`, so does a gap that names the other matching teams that have had a message since then.
    """
    pipeline, listener = await _find_listener(pipeline, socket)
    (listener.filter | more).within_limits()  # refused before Redis is asked

    def apply(lookup: Lookup) -> None:
        new = listener.subscribe(more, lookup.teams, lookup.writable, pipeline.audiences)
        head, writable = pipeline.cursor, [team for team in lookup.teams if team in listener.writable]
        answer = frames.ok(ref, teams=sorted(lookup.teams), writable=sorted(writable), cursor=head)
        checked = set(lookup.teams).difference(new) if check else ()
        pipeline.replay.begin(listener, head if cursor is None else cursor, head, new, answer, checked)

    await pipeline.look_up(socket, more, apply)
    await pipeline.replay.wait_for(socket)


async def unsubscribe(pipeline: Pipeline | None, socket: Socket, ref: frames.Ref, less: Filter) -> None:
    pipeline, listener = await _find_listener(pipeline, socket)

    def apply(_: Lookup) -> None:
        listener.unsubscribe(less, pipeline.audiences)
        socket.answer(frames.ok(ref))

    await pipeline.look_up(socket, Filter(), apply)


async def _find_listener(pipeline: Pipeline | None, socket: Socket) -> tuple[Pipeline, Listener]:
    if pipeline:
        await pipeline.replay.wait_for(socket)
    pipeline = require_live(pipeline, socket)
    if (listener := pipeline.roster.listeners[socket]).filter is UNFILTERED:
        raise BadRequest('This socket hears all its teams. To choose among them, give "subscribe" in its auth frame.')
    return pipeline, listener
