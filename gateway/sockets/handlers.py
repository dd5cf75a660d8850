"""What each request of a client does, whichever way it came. A new request needs one more case in `perform`."""

import asyncio

import anyio.lowlevel

from gateway.protocol import frames, requests
from gateway.protocol.errors import BadRequest, Conflict, Forbidden, GatewayError, RateLimited, Stale, Unavailable
from gateway.protocol.frames import Close, Payload
from gateway.protocol.ids import parse_id, parse_ids
from gateway.protocol.subscriptions import parse_filter
from gateway.protocol.tokens import Identity
from gateway.routing.order import subscriptions
from gateway.routing.warnings import warn
from gateway.sockets import visitors
from gateway.sockets.approval import NotApproved
from gateway.sockets.auth import OtherUser
from gateway.sockets.queue import Dropped, Job, Lane, Reply, RequestQueue, TooManyWaiting
from gateway.sockets.services import Services
from gateway.sockets.session import Session, State
from gateway.sockets.settings import BYTES_PER_OBSERVE
from gateway.store.messages.publishing import announce_typing

KEEPALIVES = requests.Ping, requests.Confirm, requests.Auth
"""The requests that keep a session alive and its deliveries confirmed. No other request may hold them up."""

_ANONYMOUS, _LIVE = State.ANONYMOUS, State.LIVE  # an enum's members are slow to look up
_WAITING_WINDOWS = 4
"""A session is closed once so many times `max_frames` requests wait in one lane."""
_STALE = "Teams are closed until their access lists have been checked."
_OUTCOME_UNKNOWN = "The gateway could not complete this, and the outcome is unknown. Try again, with the same id."


def receive(session: Session, payload: bytes, reply: Reply | None = None) -> None:
    """Takes one frame for an open session. `reply` is for one that came in a POST."""
    request = requests.parse_request(payload, session.services.router.limits.max_nesting)
    job, state = Job(request, reply), session.state
    if type(request) is requests.Confirm and state is not _ANONYMOUS:
        session.on_pong(request.number)
        job.settle(frames.ok(request.ref))
    elif not session.count_frame():
        job.settle(None)
    elif state is _ANONYMOUS:
        session.authenticate(request)
    elif type(request) is requests.Ping and state is _LIVE:
        _answer(session, job, _pong(session, request))
    elif not (type(request) is requests.Typing and _type_without_task(session, request)):
        _enqueue(session, job, len(payload))


async def perform(services: Services, identity: Identity, session: Session | None, job: Job) -> Payload | None:
    """Returns the answer, unless there is none or routing has put it in its place through `Session.answer`.

    `session` is None for a POST that names no stream.
    """
    request, ref = job.request, job.request.ref
    if identity.is_visitor and not isinstance(request, requests.Observe | requests.Malformed | Dropped):
        services.visitors.count()
        if not isinstance(request, visitors.REQUESTS):
            raise Forbidden("A visitor may only subscribe and observe. Open a new socket with a user's token.")
    match request:
        case requests.Send():
            await _send(services, identity, session, request, job.received_at)
            return frames.ok(ref)
        case requests.Typing():
            if session and (announced := _announce_typing(session, request)):
                await announced
            else:
                services.typing.count(identity)
                listen_only = services.router.settings.is_listen_only(team := parse_id(request.team, "team"))
                await services.publisher.typing(identity, team, listen_only, job.received_at)
            return None if ref is None else frames.ok(ref)
        case requests.Cancel():
            await services.publisher.cancel(identity, parse_id(request.team, "team"), parse_id(request.key, "item"))
            return frames.ok(ref)
        case requests.Malformed():
            raise BadRequest(request.cause)
        case Dropped():
            if session:
                session.last_send = None
            raise TooManyWaiting
    if session is None:
        raise BadRequest('This request concerns a stream. Give the "stream" from that stream\'s welcome.')
    if not session.is_open:
        return None
    hub = session.hub
    match request:
        case requests.Ping():
            return _pong(session, request)
        case requests.Auth():
            await session.renew(request.token)
            return frames.ok(ref)
        case requests.Watch():
            users = None if request.users is None else parse_ids(request.users, "user")
            await hub.trackers.watches.watch(session, ref, parse_id(request.team, "team"), users)
        case requests.Unwatch():
            hub.trackers.watches.end(session, [parse_id(request.team, "team")])
            return frames.ok(ref)
        case requests.Enter():
            services.enters.count(identity)
            await hub.trackers.here.enter(session, ref, parse_id(request.team, "team"), request.state, request.list)
        case requests.Exit():
            await hub.trackers.here.exit(session, ref, parse_id(request.team, "team"))
        case requests.Observe() if identity.is_visitor:
            await services.visitors.observe(hub.trackers.items, session, ref, parse_id(request.team, "team"))
        case requests.Observe():
            services.observes.count(identity)
            size = await hub.trackers.items.observe(session, ref, parse_id(request.team, "team"))
            services.observes.charge(identity, size // BYTES_PER_OBSERVE)
        case requests.Unobserve():
            hub.trackers.items.end(session, [parse_id(request.team, "team")])
            return frames.ok(ref)
        case requests.Subscribe():
            more, cursor = parse_filter(request.teams, request.prefixes), request.cursor
            since = None if cursor is None else str(cursor)
            await subscriptions.subscribe(hub.pipeline, session, ref, more, since, request.check)
        case requests.Unsubscribe():
            await subscriptions.unsubscribe(hub.pipeline, session, ref, parse_filter(request.teams, request.prefixes))
        case requests.Replay():
            since = None if request.cursor is None else str(request.cursor)
            await subscriptions.replay(hub.pipeline, session, ref, parse_id(request.team, "team"), since)
    return None


def refusal(ref: frames.Ref, error: GatewayError) -> Payload:
    """The `error` frame. The cause of an outage names Redis's address, so only the log gets that."""
    if isinstance(error, OtherUser):
        return frames.error(ref, error.code, str(error), reason="other_user")
    if isinstance(error, RateLimited):
        return frames.error(ref, error.code, str(error), retry_after=error.retry_after)
    if isinstance(error, NotApproved) or not isinstance(error, Unavailable | Stale):
        return frames.error(ref, error.code, str(error))
    warn("A client's request could not be served", cause=str(error))
    return frames.error(ref, Unavailable.code, _STALE if isinstance(error, Stale) else _OUTCOME_UNKNOWN)


async def _send(
    services: Services, identity: Identity, session: Session | None, request: requests.Send, received_at: float
) -> None:
    previous = session and session.last_send
    is_final = False
    try:
        if request.after is not None and str(request.after) != previous:
            raise Conflict('Send this again once the send that "after" names has gone through, on the same WebSocket.')
        await services.publisher.send(identity, request, received_at)
        is_final = True
    except (BadRequest, Forbidden, RateLimited) as error:
        is_final = not (request.durable and isinstance(error, RateLimited))
        raise
    finally:
        if session:
            session.last_send = str(request.id) if is_final and request.id is not None else None


def _announce_typing(session: Session, request: requests.Typing) -> asyncio.Future[int] | None:
    """Publishes the notice if this node can judge it. Otherwise a script in Redis must."""
    services, team = session.services, str(request.team)
    if session.state is not _LIVE or services.publisher.needs_approval(request):
        return None
    if not ((hub := session.hub).can_type(session, team) and hub.shard and hub.seen):
        return None
    services.typing.count(session.identity)
    return announce_typing(hub.shard.commands, hub.scope, hub.seen.epoch, team, session.identity.user)


def _type_without_task(session: Session, request: requests.Typing) -> bool:
    """Most notices want no answer and have no request before them. A task would be a tenth of their cost."""
    if request.ref is not None or session.queue:
        return False
    try:
        session.typed = _announce_typing(session, request)
    except GatewayError:  # the queue tries again, and answers
        return False
    return session.typed is not None


def _enqueue(session: Session, job: Job, size: int) -> None:
    services, is_live = session.services, session.state is _LIVE
    lane: Lane = "approval" if services.publisher.needs_approval(job.request) else "ordinary"
    if type(job.request) in KEEPALIVES:
        lane = "keepalive"
    queue = session.queue = session.queue or RequestQueue(services.memory, None if is_live else asyncio.Event())
    # The sockets whose tokens are not verified yet count as one user.
    is_known = is_live or session.state is State.ADMITTING
    owner = (session.identity.tenant, session.identity.user) if is_known else ("", "")
    length = queue.add(lane, job, visitors.OWNER if session in services.registry.visitors else owner, size)
    if length == 1:
        services.spawn(session, _work_off, session, queue, lane)
    elif length > _WAITING_WINDOWS * services.settings.max_frames:
        session.close(Close.TOO_MANY, "Too many requests wait for their answers.")


async def _work_off(session: Session, queue: RequestQueue, lane: Lane) -> None:
    if queue.started:
        await queue.started.wait()
    if session.typed and not session.typed.done():  # a send takes another link to Redis, and could overtake it
        await asyncio.wait([session.typed])
    while job := queue.first(lane):
        try:
            answer = await perform(session.services, session.identity, session, job)
        except GatewayError as error:
            # A tenant's last socket takes the pipeline with it, which is no outage to be logged.
            answer = refusal(job.request.ref, error) if session.is_open else None
        if not session.is_open:
            job.settle(None)
        elif answer:
            _answer(session, job, answer)
        elif job.reply:  # a POST needs an answer even where a socket gets none
            job.settle(frames.ok(job.request.ref))
        queue.remove_first(lane)
        if lane not in queue.lanes:
            break
        await anyio.lowlevel.checkpoint()  # not every request waits for Redis, and its answer may be large
    if not queue.lanes:
        session.queue = None


def _answer(session: Session, job: Job, answer: Payload) -> None:
    if type(job.request) is requests.Send:
        # Through the writer, so that it may share a write with the sender's own copy of the message.
        session.hub.fanout.broadcast((session,), answer)
    else:
        session.send(answer)
    job.settle(answer)


def _pong(session: Session, request: requests.Ping) -> Payload:
    return frames.pong(session.hub.cursor_of(session), request.ref)
