"""The requests that change what a socket hears, and the answer to any request that fails."""

from gateway.protocol import frames, requests
from gateway.protocol.errors import GatewayError, RateLimited, Stale, Unavailable
from gateway.protocol.ids import parse_id, parse_ids
from gateway.protocol.subscriptions import parse_filter
from gateway.routing.hub import Hub
from gateway.routing.order import subscriptions
from gateway.routing.sockets import Socket
from gateway.routing.warnings import warn
from gateway.sockets.approval import NotApproved
from gateway.sockets.auth import OtherUser

Action = requests.Watch | requests.Unwatch | requests.Subscribe | requests.Unsubscribe | requests.Enter | requests.Exit

_STALE = "Teams are closed until their access lists have been checked."
_OUTCOME_UNKNOWN = "The gateway could not complete this, and the outcome is unknown. Try again, with the same id."


async def perform(socket: Socket, hub: Hub, request: Action) -> None:
    """Returns once `socket.answer` has been called, or the socket has closed."""
    match request:
        case requests.Watch():
            users = None if request.users is None else parse_ids(request.users, "user")
            await hub.trackers.watches.watch(socket, request.ref, parse_id(request.team, "team"), users)
        case requests.Enter():
            await hub.trackers.here.enter(
                socket, request.ref, parse_id(request.team, "team"), request.state, request.list
            )
        case requests.Exit():
            await hub.trackers.here.exit(socket, request.ref, parse_id(request.team, "team"))
        case requests.Subscribe():
            more, cursor = parse_filter(request.teams, request.prefixes), request.cursor
            await subscriptions.subscribe(
                hub.pipeline, socket, request.ref, more, None if cursor is None else str(cursor)
            )
        case requests.Unsubscribe():
            less = parse_filter(request.teams, request.prefixes)
            await subscriptions.unsubscribe(hub.pipeline, socket, request.ref, less)
        case requests.Unwatch():
            hub.trackers.watches.end(socket, [parse_id(request.team, "team")])
            socket.answer(frames.ok(request.ref))


def refusal(ref: frames.Ref, error: GatewayError) -> bytes:
    """The `error` frame. The cause of an outage names Redis's address, so only the log gets that."""
    if isinstance(error, OtherUser):
        return frames.error(ref, error.code, str(error), reason="other_user")
    if isinstance(error, RateLimited):
        return frames.error(ref, error.code, str(error), retry_after=error.retry_after)
    if isinstance(error, NotApproved) or not isinstance(error, Unavailable | Stale):
        return frames.error(ref, error.code, str(error))
    warn("A client's request could not be served", cause=str(error))
    return frames.error(ref, Unavailable.code, _STALE if isinstance(error, Stale) else _OUTCOME_UNKNOWN)
