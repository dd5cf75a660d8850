"""Answering an operator who asks for a user's sockets."""

import heapq
import os
import platform
import time
from contextlib import suppress

from gateway.protocol.errors import Unavailable
from gateway.protocol.events import SocketsWanted
from gateway.protocol.subscriptions import UNFILTERED, Filter
from gateway.routing.audiences.listener import Listener
from gateway.routing.order.pipeline import Pipeline
from gateway.store.presence.attachment import node_of
from gateway.store.users import sockets
from gateway.store.users.sockets import FilterInfo, SocketInfo

_NAMES_LISTED = 20


async def answer_query(pipeline: Pipeline, event: SocketsWanted) -> None:
    if (node := node_of(pipeline.attachment.name)) in event.nodes:
        roster = pipeline.roster
        described = [_describe(roster.listeners[socket]) for socket in roster.by_user.get(event.user, ())]
        with suppress(Unavailable):  # the asker reports that this node did not answer
            await sockets.answer(pipeline.attachment, event.query, node, described)


def _describe(listener: Listener) -> SocketInfo:
    socket = listener.socket
    return SocketInfo(
        host=platform.node(),
        pid=os.getpid(),
        transport=socket.transport_name,
        tab=socket.tab,
        since=int(time.time() - time.monotonic() + socket.opened_at),
        filter=None if listener.filter is UNFILTERED else _describe_filter(listener.filter),
    )


def _describe_filter(filter: Filter) -> FilterInfo:
    teams, prefixes = heapq.nsmallest(_NAMES_LISTED, filter.teams), heapq.nsmallest(_NAMES_LISTED, filter.prefixes)
    return FilterInfo(teams, prefixes, len(filter.teams) + len(filter.prefixes) - len(teams) - len(prefixes))
