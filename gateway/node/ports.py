"""Listening sockets, and how many connections the process can hold."""

import socket
import sys
from urllib.parse import urlsplit

from gateway.protocol.errors import Misconfigured
from gateway.sockets.accepting import ACCEPTS_PER_TURN, BACKLOG

_RESERVED_DESCRIPTORS = 96 + 2 * ACCEPTS_PER_TURN
"""For links to Redis, the API, the listeners and the event loop, so that a crowd of clients cannot cut the node off."""


def listen(address: str, option: str, reuse_port: bool = False) -> socket.socket:
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname or "0.0.0.0", parts.port
    except ValueError:
        port = None
    if port is None:
        raise Misconfigured(f"{option} must be HOST:PORT, such as 127.0.0.1:8000, not {address!r}.")
    try:
        return socket.create_server(
            (host, port),
            family=socket.AF_INET6 if ":" in host else socket.AF_INET,
            backlog=BACKLOG,
            reuse_port=reuse_port,
            dualstack_ipv6=host == "::" and socket.has_dualstack_ipv6(),
        )
    except OSError as error:
        raise Misconfigured(f"Cannot listen on {address}: {error.strerror}. Choose another with {option}.") from None


def listen_in_shares(address: str, option: str, count: int) -> list[socket.socket]:
    """Listeners among which the kernel deals the connections. Only Linux does so evenly; elsewhere they race."""
    # A first bind without SO_REUSEPORT fails if another node has the port, whose listeners these would join.
    with listen(address, option) as alone:
        if sys.platform != "linux":
            return [alone.dup() for _ in range(count)]
        address = address_of(alone)
    return [listen(address, option, reuse_port=True) for _ in range(count)]


def address_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def socket_capacity(reserved: int) -> int:
    """Raises the limit on open files as far as allowed, and returns how many are left for clients after `reserved`."""
    if sys.platform == "win32":
        return 16_384
    import resource

    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = 24_576 if hard == resource.RLIM_INFINITY else hard  # macOS says unlimited, and means less
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
    return max(limit - _RESERVED_DESCRIPTORS - reserved, 1)
