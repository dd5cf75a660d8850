"""HTTP on the socket port, and the life of a connection."""

import asyncio
import subprocess
import sys
from itertools import product

import pytest

from gateway.sockets.session import TRANSITIONS, State, Trigger
from tests.support.peer import Peer, make_token


async def exchange(node, request):
    reader, writer = await asyncio.open_connection("127.0.0.1", node.port)
    writer.write(request)
    try:
        return await reader.read()
    except ConnectionResetError:
        return b""
    finally:
        writer.close()


@pytest.mark.parametrize(
    ("path", "status"),
    [("/healthz", 200), ("/readyz", 200), ("/sockets/readyz?probe", 200), ("/", 404), ("/news", 404), ("/ws", 426)],
)
def test_pages(node, path, status):
    assert node.status(path) == status


@pytest.mark.parametrize("method", ["GET", "HEAD", "OPTIONS"])
async def test_health_answers_as_load_balancers_ask(node, method):
    response = await exchange(node, f"{method} /healthz HTTP/1.0\r\n\r\n".encode())
    assert response.startswith(b"HTTP/1.1 200") and response.endswith(b"\r\n\r\n" if method == "HEAD" else b"ok\n")


async def test_a_wrong_websocket_version_is_told_the_right_one(node):
    headers = b"Host: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
    response = await exchange(node, b"GET /ws HTTP/1.1\r\n%bSec-WebSocket-Version: 8\r\n\r\n" % headers)
    assert response.startswith(b"HTTP/1.1 400") and b"Sec-WebSocket-Version: 13\r\n" in response


def test_importing_the_gateway_leaves_the_websockets_library_as_it_was():
    code = "from websockets import http11 as h; old = dict(vars(h)); import gateway.node.node; assert vars(h) == old"
    subprocess.run([sys.executable, "-c", code], check=True)


async def test_any_path_that_ends_in_ws_and_large_cookies_work(node, acme):
    url = node.url.replace("/ws", "/sockets/ws?version=2")
    peer = await Peer.open(url, additional_headers={"Cookie": "a=" + "x" * 20_000})
    await peer.log_in(make_token(acme.name, "ada"))
    await peer.close()
    assert peer.socket.close_code == 1000


@pytest.mark.parametrize(
    "request_bytes",
    [
        b"\x16\x03\x01\x02\x00\r\n\r\n",
        b"POST /ws HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}",
        b"GET /" + b"x" * 200_000,
        b"GET /ws HTTP/1.1\r\n" + b"A: b\r\n" * 1000 + b"\r\n",
        b"GET /healthz HTTP/1.1\r\n\r\nGET /healthz HTTP/1.1\r\n\r\n",
    ],
    ids=["tls", "post", "endless", "many headers", "pipelined"],
)
async def test_other_traffic_is_turned_away(node, request_bytes):
    assert b" 101 " not in await exchange(node, request_bytes)
    assert node.is_ready() and "Traceback" not in node.log


@pytest.mark.parametrize(("state", "trigger"), [*product(State, Trigger)])
def test_no_transition_goes_back_or_skips_authentication(state, trigger):
    after = TRANSITIONS.get((state, trigger))
    if trigger is Trigger.LOST:
        assert after is (None if state is State.CLOSED else State.CLOSED)
    elif after is State.LIVE:
        assert state in (State.ADMITTING, State.LIVE)
    elif after is State.ADMITTING:
        assert trigger is Trigger.AUTHENTICATED
    else:
        assert after is None or after.value > state.value
