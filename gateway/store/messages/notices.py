"""Typing notices that a node has judged itself, and so publishes with no script."""

import asyncio

import msgspec

from gateway.protocol.events import Typing
from gateway.redis.link import Link
from gateway.store.store import TenantScope

_encode = msgspec.msgpack.Encoder().encode


def announce_typing(link: Link, scope: TenantScope, epoch: str, team: str, user: str) -> asyncio.Future[int]:
    """Sends it at once. With the tenant's `epoch`, it cannot reach a later tenant of the same name."""
    return link.call("SPUBLISH", scope.store.keys.of("private", scope.name), _encode(Typing(epoch, team, user)))
