"""One set of tests drives both clients. `kind` is the client, and `start` connects one through `relay`."""

import asyncio
from contextlib import AsyncExitStack
from functools import partial

import pytest

from gateway import Client
from loadtest.harness.relay import Relay
from tests.support.javascript import NodeClient
from tests.support.peer import make_token
from tests.support.waiting import PATIENCE, eventually

python_only = pytest.mark.parametrize("kind", ["python"], indirect=True)
javascript_only = pytest.mark.parametrize("kind", ["javascript"], indirect=True)
on_every_transport = pytest.mark.parametrize("kind", ["python", "javascript", "sse"], indirect=True)


@pytest.fixture(params=["python", "javascript"])
def kind(request):
    if request.param == "python":
        return Client
    transport = "sse" if request.param == "sse" else "websocket"
    return partial(NodeClient, request.getfixturevalue("node_project"), transports=[transport])


@pytest.fixture
def relay(node):
    with Relay(node.port) as relay:
        yield relay


@pytest.fixture
async def start(kind, relay, acme):
    """Connects ada, and reads her welcome. She, bob and cy may write to eng."""
    await acme.join("developers", ["ada", "bob", "cy"])
    await acme.grant("developers", ["eng"], write=True)

    async def start(token=None, **options):
        options = {"min_delay": 0.02, "max_delay": 0.05} | options
        client = kind(f"ws://127.0.0.1:{relay.port}/ws", token or make_token(acme.name, "ada"), **options)
        await stack.enter_async_context(client)
        assert (await receive(client))["op"] == "welcome"
        return client

    async with AsyncExitStack() as stack:
        yield start


async def receive(client):
    async with asyncio.timeout(PATIENCE):
        return await anext(client)


async def until(client, op):
    while (frame := await receive(client))["op"] != op:
        pass
    return frame


async def go_offline(client, relay):
    relay.refusing = True
    relay.cut()
    await eventually(lambda: not client.connected)
