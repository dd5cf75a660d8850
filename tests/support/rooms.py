"""An app for the tests of `client.open`: a backend with a database, and its pages in a Node process."""

import asyncio
import json
from contextlib import asynccontextmanager

from aiohttp import web

from gateway.redis.embedded import free_port
from tests.support.peer import make_token
from tests.support.programs import running
from tests.support.waiting import settles_on


class App:
    def __init__(self, tenant, program, port):
        self.tenant = tenant
        self.rows = []
        """Each message has `teams`, `id`, `from` and `data`."""
        self.deleted = set()
        self.loads = 0
        self.after_query = asyncio.sleep
        """Awaited with 0 before a load is answered. It may wait, or raise an HTTP error."""
        self._program, self._port = program, port

    async def history(self, request):
        self.loads += 1
        cursor = await self.tenant.cursor(group="store")
        messages = [row | {"stored": True} for row in self.stored(request.match_info["team"])]
        await self.after_query(0)
        return web.json_response({"messages": messages, "cursor": cursor})

    def stored(self, team):
        return [row for row in self.rows if team in row["teams"] and (row["from"], row["id"]) not in self.deleted]

    def store(self, event):
        row = {"teams": event.teams, "id": event.message_id, "from": event.user, "data": event.data}
        self.rows += [] if row in self.rows else [row]

    async def post(self, id, *teams):
        self.rows.append({"teams": teams, "id": str(id), "from": None, "data": id})
        return await self.tenant.publish(id, teams=teams, id=id)

    async def delete(self, row):
        self.deleted.add((row["from"], row["id"]))
        await self.tenant.retract(row["id"], sender=row["from"], teams=row["teams"])

    async def evaluate(self, expression):
        return await self._program.ask(json.dumps(expression))

    async def call(self, function, *arguments):
        return await self.evaluate(f"{function}(...{json.dumps(arguments)})")

    async def connect(self, name, port, user=None, **options):
        identity = {} if "tenant" in options else {"token": make_token(self.tenant.name, user or name)}
        await self.call("connect", name, f"ws://127.0.0.1:{port}/ws", identity | options)

    async def open(self, name, client, team, **options):
        await self.call("open", name, client, team, {"history": f"http://127.0.0.1:{self._port}/{team}"} | options)

    async def shows(self, name, **expected):
        """Waits for these fields of a room's view. Of its messages, only the data counts."""

        async def read():
            view = await self.evaluate(f"views.{name}")
            view["messages"] = [message["data"] for message in view["messages"]]
            return {field: view.get(field) for field in expected}

        await settles_on(read, expected)


@asynccontextmanager
async def running_app(tenant, node_project):
    """Leaving it fails the test unless Node ends by itself, and has reported no error."""
    async with running("node", "evaluate.js", cwd=node_project) as program:
        app, server = App(tenant, program, port := free_port()), web.Application()
        server.add_routes([web.get("/{team}", app.history)])
        runner = web.AppRunner(server, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
            yield app
            program.process.stdin.close()
            assert await program.end() == (0, "")
        finally:
            await runner.cleanup()
