"""python-socketio's rooms, on aiohttp and uvloop, with WebSocket as the only transport."""

import gc
import os

import orjson
import socketio
import uvloop
from aiohttp import web
from redis.asyncio import Redis

DAY = 86_400

# The load test's clients do not answer Engine.IO's pings.
server = socketio.AsyncServer(async_mode="aiohttp", transports=["websocket"], ping_interval=DAY)


async def connect(sid: str, environ: object, auth: dict[str, list[str]]) -> None:
    for topic in auth["topics"]:
        await server.enter_room(sid, topic)


async def ready(request: web.Request) -> web.Response:
    return web.Response(text="ready")


async def main() -> None:
    app = web.Application()
    app.router.add_get("/readyz", ready)
    server.on("connect", connect)
    server.attach(app)
    subscriber = Redis.from_url(os.environ["REDIS_URL"], socket_timeout=None).pubsub(ignore_subscribe_messages=True)
    await subscriber.subscribe(*os.environ["CHANNELS"].split())
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", int(os.environ["PORT"]), backlog=1024).start()
    async for published in subscriber.listen():
        message = orjson.loads(published["data"])
        await server.emit("m", message, to=message.get("teams") or message["users"])


if __name__ == "__main__":
    gc.set_threshold(100_000, 50, 100)  # by default, full collections stall it for most of a second
    uvloop.run(main())
