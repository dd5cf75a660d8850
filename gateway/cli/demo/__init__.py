"""`gateway demo`: a private Redis, a gateway node and a small company's chat, all on loopback."""

import signal
import socket
import sys
from contextlib import ExitStack
from functools import partial

import anyio

from gateway.api.context import Context
from gateway.api.server import ApiServer
from gateway.api.settings import ApiSettings
from gateway.cli.demo import approval, company, history
from gateway.cli.demo.chat import create_chat
from gateway.cli.demo.database import Database
from gateway.cli.demo.guide import Addresses, guide
from gateway.event_loop import run_loop
from gateway.node import ports
from gateway.node.logs import configure_logs
from gateway.node.node import Node
from gateway.node.settings import NodeSettings, RedisSettings, Settings
from gateway.node.variables import new_secrets, replace_variables
from gateway.protocol.errors import Misconfigured
from gateway.redis.embedded import private_redis
from gateway.routing.settings import RoutingSettings
from gateway.sdk.backend import Backend
from gateway.sockets.settings import ApprovalSettings


def demo() -> None:
    """Try the gateway, with a private Redis and a small company. Nothing is kept after Ctrl-C."""
    replace_variables(new_secrets())
    _stop_cleanly()
    configure_logs("warning", "text")
    with ExitStack() as stack:
        sockets, api, chat = (stack.enter_context(_listen(port)) for port in (8000, 8001, 8002))
        redis = stack.enter_context(private_redis("--appendonly", "yes"))
        run_loop(_run, redis, sockets, api, chat)


async def _run(redis: str, sockets: socket.socket, api: socket.socket, chat: socket.socket) -> None:
    addresses = Addresses(redis, *map(ports.address_of, (sockets, api, chat)))
    database = Database()
    async with Backend(redis) as backend:
        await company.load(backend.tenant(company.TENANT), database)
        await history.generate(backend.tenant(history.TENANT))
    approving = ApprovalSettings(approve_url=f"http://{addresses.chat}{approval.PATH}")
    draining, routing = (
        NodeSettings(drain_delay=0, drain_timeout=3),
        RoutingSettings(public_prefix=company.PUBLIC_PREFIX),
    )
    node = Node(Settings(RedisSettings(redis=redis), draining, routing=routing, approval=approving))
    context = Context(ApiSettings(), Backend(redis), node.why_unready)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(ApiServer(context, chat, partial(create_chat, addresses, database)).run, name="chat")
        tasks.start_soon(database.store_sends, redis, company.TENANT, name="history")
        await node.run(sockets, api, lambda: print(guide(addresses), flush=True))
        tasks.cancel_scope.cancel()


def _stop_cleanly() -> None:
    """The default end on these signals would leave Redis running. Once it serves, the node takes SIGTERM over."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))


def _listen(port: int) -> socket.socket:
    try:
        return ports.listen(f"127.0.0.1:{port}", "")
    except Misconfigured:
        return ports.listen("127.0.0.1:0", "")
