import socket
from contextlib import suppress

import pytest
from websockets import ConnectionClosed

from tests.support.key_server import KeyServer
from tests.support.peer import make_token, open_stream


@pytest.fixture
def answer(dial):
    """How a node answers a token: "welcome", or the code and the reason with which it closes."""

    async def answer(node, token):
        peer = await dial(node)
        await peer.send(op="auth", token=token)
        with suppress(ConnectionClosed):
            while (frame := await peer.receive())["op"] == "error":  # which says when a new token gets in
                pass
            return frame["op"]
        return f"{peer.socket.close_code} {peer.socket.close_reason}"

    return answer


@pytest.fixture
def key_server():
    with KeyServer() as server:
        yield server


@pytest.fixture
async def stream():
    """Like `connect`, over server-sent events."""
    peers = []

    async def stream(node, tenant, user, query="", last_event_id=None, post_to=None, **claims):
        peer = await open_stream(node, make_token(tenant.name, user, **claims), query, last_event_id, post_to)
        peers.append(peer)
        peer.welcome = await peer.receive()
        assert peer.welcome["op"] == "welcome"
        return peer

    yield stream
    for peer in peers:
        peer.abort()


@pytest.fixture
def connect_deaf(dial):
    """Like `connect`, but after its welcome the client reads nothing more."""

    async def connect_deaf(node, tenant, user):
        link = socket.socket()
        link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        link.connect(("127.0.0.1", node.port))
        peer = await (await dial(node, sock=link)).log_in(make_token(tenant.name, user))
        peer.address = link.getsockname()
        peer.socket.transport.pause_reading()
        return peer

    return connect_deaf
