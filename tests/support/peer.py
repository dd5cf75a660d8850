"""Bare clients for both transports, which know nothing of the SDK."""

import asyncio
import json
import time
import uuid

import httpx
import jwt
from websockets import ConnectionClosed
from websockets.asyncio.client import connect

from loadtest.harness.gateway_process import SECRET
from tests.support.waiting import PATIENCE

PREFIXES = "--public-prefix", "public:", "--listen-only-prefix", "news:"


def make_token(tenant, user, key=SECRET, algorithm="HS256", headers=None, **claims):
    """A claim given as `...` is left out."""
    now = int(time.time())
    claims = {"tenant": tenant, "sub": user, "iat": now, "exp": now + 3600} | claims
    return jwt.encode({name: value for name, value in claims.items() if value is not ...}, key, algorithm, headers)


class Peer:
    def __init__(self, socket):
        self.socket = socket
        self.welcome = None
        self.cursor = None
        """The last one seen in any frame."""

    @classmethod
    async def open(cls, url, **options):
        """Without compression unless asked, so that a test that fills a buffer sends as many bytes as it says."""
        defaults = {"max_size": None, "ping_interval": None, "proxy": None, "compression": None}
        return cls(await connect(url, **defaults | options))

    async def log_in(self, token, cursor=None, **fields):
        given = {"token": token, "cursor": cursor, **fields}
        await self.send(op="auth", **{name: value for name, value in given.items() if value is not None})
        self.welcome = await self.receive()
        assert self.welcome["op"] == "welcome"
        return self

    async def send(self, **frame):
        await self.socket.send(json.dumps(frame))

    async def receive(self, *, pongs=False):
        """The next frame. The gateway may push a `pong` at any time, so those are passed over unless asked for."""
        async with asyncio.timeout(PATIENCE):
            while True:
                frame = json.loads(await self.socket.recv())
                self.cursor = frame.get("cursor", self.cursor)
                if pongs or frame["op"] != "pong":
                    return frame

    async def request(self, **frame):
        await self.send(**frame)
        return await self.receive(pongs=frame.get("op") == "ping")

    async def until(self, op):
        """The next frame of that kind, passing over others."""
        while (frame := await self.receive(pongs=True))["op"] != op:
            pass
        return frame

    async def frames(self, tenant):
        """All that it has been sent so far, proved complete by a message that is published now."""
        fence, frames = uuid.uuid4().hex, []
        to = {"users": [self.welcome["user"]]} if "user" in self.welcome else {"teams": self.welcome["teams"][:1]}
        await tenant.publish(fence, **to, durable=False, id=f"fence-{fence}")
        while (frame := await self.receive()).get("data") != fence:
            if not frame.get("id", "").startswith("fence-"):
                frames.append(frame)
        return frames

    async def data(self, tenant):
        """The data of the messages among `frames`."""
        return [frame["data"] for frame in await self.frames(tenant) if "data" in frame]

    async def close_code(self):
        """Reads to the end."""
        try:
            while True:
                await self.receive()
        except ConnectionClosed:
            return self.socket.close_code

    async def close(self):
        await self.socket.close()

    def abort(self):
        self.socket.transport.abort()


class StreamSocket:
    """An event stream and its POSTs, with as much of a WebSocket's interface as `Peer` uses."""

    def __init__(self, reader, writer, token, post_to):
        self.reader, self.transport, self.token, self.post_to = reader, writer.transport, token, post_to
        self._writer = writer  # closes the connection if it is collected
        self.stream = self.last_event_id = self.close_code = self.close_reason = None
        self.comments = 0

    async def recv(self):
        while (line := (await self.reader.readline()).decode()) and not line.startswith("data: "):
            self.comments += line.startswith(":")
            if line.startswith("id: "):
                self.last_event_id = line[4:-1]
        frame = json.loads(line[6:]) if line.endswith("\n") else {"op": "close", "code": 1006, "reason": ""}
        if frame["op"] == "close":
            self.close_code, self.close_reason = frame["code"], frame["reason"]
            raise ConnectionClosed(None, None)
        self.stream = frame.get("stream", self.stream)
        return line[6:-1]

    async def post(self, **frame):
        return await post(self.post_to, self.token, **{"stream": self.stream} | frame)

    async def send(self, text):
        await self.post(**json.loads(text))

    async def close(self):
        self.transport.close()


async def open_stream(node, token, query="", last_event_id=None, post_to=None):
    """A `Peer` on server-sent events that has not read its welcome. Its requests go to the node `post_to`."""
    reader, writer = await asyncio.open_connection("127.0.0.1", node.port, limit=2**24)
    resume = f"Last-Event-ID: {last_event_id}\r\n" if last_event_id else ""
    bearer = f"Authorization: Bearer {token}\r\n" if token else ""
    writer.write(f"GET /sse?{query} HTTP/1.1\r\nHost: test\r\n{bearer}{resume}\r\n".encode())
    assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200")
    return Peer(StreamSocket(reader, writer, token, post_to or node))


def http_client(node, bearer=None):
    headers = {"Authorization": f"Bearer {bearer}"} if bearer else {}
    url = f"http://127.0.0.1:{node.port}"
    return httpx.AsyncClient(base_url=url, headers=headers, timeout=PATIENCE, trust_env=False, verify=False)


async def post(node, bearer, /, **frame):
    """The status and the answer of a `POST /sse`."""
    async with http_client(node, bearer) as client:
        response = await client.post("/sse", json=frame)
    return response.status_code, response.json()
