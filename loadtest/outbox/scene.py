"""What both runs need: a database with the outbox, and users' sockets."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from time import monotonic

import psycopg
from websockets.asyncio.client import ClientConnection, connect

from gateway import create_token
from gateway.follow.setup import setup_sql
from gateway.protocol.limits import Limits
from loadtest.harness.gateway_process import SECRET, Gateway
from loadtest.measuring.machine import SetupError

PATIENCE = 120


def set_up(url: str, schema: str) -> None:
    with psycopg.connect(url) as connection:
        connection.execute(setup_sql(Limits()) + schema)


async def log_in(node: Gateway, tenant: str, user: str | int) -> ClientConnection:
    socket = await connect(node.url, proxy=None, max_queue=None)
    await socket.send(json.dumps({"op": "auth", "token": create_token(SECRET, tenant, user)}))
    await socket.recv()
    return socket


async def until(condition: Callable[[], Awaitable[bool]], what: str, pause: float = 0.05) -> None:
    deadline = monotonic() + PATIENCE
    while not await condition():
        if monotonic() > deadline:
            raise SetupError(f"Waited {PATIENCE} s for {what}.")
        await asyncio.sleep(pause)
