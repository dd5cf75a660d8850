"""Changing which teams a socket listens to, and replaying one of them, at a place in the tenant's order."""

from gateway.protocol import frames
from gateway.protocol.errors import BadRequest, Forbidden
from gateway.protocol.subscriptions import UNFILTERED, Filter
from gateway.routing.audiences.listener import Listener
from gateway.routing.order.lookups import Lookup
from gateway.routing.order.pipeline import Pipeline, require_live
from gateway.routing.sockets import Socket
from gateway.routing.visitors import visitor_filter


async def subscribe(
    pipeline: Pipeline | None, socket: Socket, ref: frames.Ref, more: Filter, cursor: str | None, check: bool
) -> None:
    """Answers the socket itself. With a `cursor`, what the new teams have had since then comes first.

    With `check`, so does a gap that names the other matching teams that have had a message since then.
    """
    pipeline, listener = await _find_listener(pipeline, socket)
    if socket.identity.is_visitor:
        visitor_filter(pipeline.settings, listener.filter | more)
        more = visitor_filter(pipeline.settings, more)
    (listener.filter | more).within_limits()  # refused before Redis is asked
    # The answer lists all that the socket hears of `more`, whose prefixes may match public teams that it has named.
    more |= Filter(frozenset(more.select(pipeline.settings.public_among(listener.filter.teams))))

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
    if listener.filter is UNFILTERED:
        raise BadRequest('This socket hears all its teams. To choose among them, give "subscribe" in its auth frame.')

    def apply(lookup: Lookup) -> None:
        if revoked := listener.unsubscribe(less, pipeline.audiences, lookup.only_public):
            socket.send(frames.access((), revoked, (), ()))
        socket.answer(frames.ok(ref))

    await pipeline.look_up(socket, Filter(frozenset(pipeline.settings.public_among(less.teams))), apply)


async def replay(pipeline: Pipeline | None, socket: Socket, ref: frames.Ref, team: str, cursor: str | None) -> None:
    """Answers the socket itself, after all that a team which it hears has had since `cursor`."""
    pipeline = await _when_caught_up(pipeline, socket)

    def apply(_: Lookup) -> None:
        listener, head = pipeline.roster.listeners[socket], pipeline.cursor
        if team not in listener.teams:
            raise Forbidden("This socket does not hear that team.")
        pipeline.roster.add_replayed(listener, team)
        complete, incomplete = (frames.ok(ref, complete=outcome, cursor=head) for outcome in (True, False))
        pipeline.replay.begin(listener, head if cursor is None else cursor, head, [team], complete, (), incomplete)

    await pipeline.look_up(socket, Filter(), apply)
    await pipeline.replay.wait_for(socket)


async def _when_caught_up(pipeline: Pipeline | None, socket: Socket) -> Pipeline:
    if pipeline:
        await pipeline.replay.wait_for(socket)
    return require_live(pipeline, socket)


async def _find_listener(pipeline: Pipeline | None, socket: Socket) -> tuple[Pipeline, Listener]:
    pipeline = await _when_caught_up(pipeline, socket)
    return pipeline, pipeline.roster.listeners[socket]
