"""Access changes and reconnects beside the measured load.

They are made by users who have no checked socket, so what the others are owed stays known. They still join
the groups, and so disturb the teams, that messages go to.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from random import Random
from time import monotonic

import uvloop

from gateway import Backend, Unavailable
from loadtest.generator.model import Client, Model
from loadtest.generator.servers import Server
from loadtest.generator.wire import Handshake

SILENT_TEAM = "silent"  # no message goes to this team, so granting it to checked users brings them only `access` frames


@dataclass
class Outcome:
    slowest_seconds: float = 0
    refused: int = 0  # changes and connects


@dataclass(frozen=True)
class Churn:
    redis_url: str
    port: int
    groups: dict[str, list[str]]  # by tenant
    users: list[Client]
    handshakes: list[Handshake]
    changes_per_second: int
    reconnects_per_second: int
    goes_offline: bool  # between two connects, so that watchers get `presence` frames

    @classmethod
    def plan(cls, model: Model, server: Server) -> "Churn":
        workload = model.workload
        offline = [Client(tenant.name, user) for tenant in model.tenants for user in tenant.offline]
        users = Random(0).sample(offline, max(1, workload.reconnects_per_second))
        groups = {tenant.name: list(tenant.members) for tenant in model.tenants}
        rates = workload.changes_per_second, workload.reconnects_per_second
        return cls(server.redis_url, server.port, groups, users, [*map(server.handshake, users)], *rates, workload.chat)

    def run(self, seconds: float, seed: int) -> Outcome:
        return uvloop.run(self._run(seconds, Random(seed)))

    async def _run(self, seconds: float, random: Random) -> Outcome:
        outcome = Outcome()
        links: dict[int, asyncio.StreamWriter] = {}

        async def change(number: int) -> None:
            group, client = pairs[number // 2]
            tenant, user = backend.tenant(client.tenant), client.user
            if number % 20 < 2:
                await (tenant.revoke if number % 2 else tenant.grant)(group, [SILENT_TEAM])
            else:
                await (tenant.leave if number % 2 else tenant.join)(group, [user])

        async def reconnect(number: int) -> None:
            user = number % len(self.users)
            reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
            for request, answer in self.handshakes[user]:
                writer.write(request)
                await reader.readuntil(answer)
            if user in links:
                links[user].close()
            links[user] = writer
            if self.goes_offline:
                asyncio.get_running_loop().call_later(0.5, writer.close)

        async def timed(action: Callable[[int], Awaitable[None]], number: int, due: float) -> None:
            await asyncio.sleep(due - monotonic())
            try:
                await action(number)
            except (asyncio.IncompleteReadError, ConnectionError, Unavailable):
                outcome.refused += 1
            outcome.slowest_seconds = max(outcome.slowest_seconds, monotonic() - due)

        clients = random.choices(self.users, k=int(self.changes_per_second * seconds))
        pairs = [(random.choice(self.groups[client.tenant]), client) for client in clients]
        async with Backend(self.redis_url) as backend, asyncio.TaskGroup() as tasks:
            start = monotonic()
            for action, rate in (change, self.changes_per_second), (reconnect, self.reconnects_per_second):
                for number in range(int(rate * seconds)):
                    tasks.create_task(timed(action, number, start + number / rate))
        for writer in links.values():
            writer.close()
        return outcome
