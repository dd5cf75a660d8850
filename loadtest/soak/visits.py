"""Short visits that end in every way that a socket can end. They make small tenants open and close on the node."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from math import ceil
from random import Random
from time import monotonic

import uvloop

from gateway import Backend, Client, GatewayError, create_token
from loadtest.generator.connections import UNFILTERED, Closed, Filter, Frame, open_socket, open_stream
from loadtest.soak.residents import AMPLE_QUOTA, PUBLIC
from loadtest.soak.tally import PATIENCE_SECONDS, Tally, describe

TENANTS = [f"small{number}" for number in range(50)]
USERS = [f"u{number}" for number in range(20)]
REQUESTS: list[dict[str, object]] = [
    {"op": "ping"},
    {"op": "watch", "team": "eng"},
    {"op": "typing", "team": "eng"},
    {"op": "send", "teams": ["eng"], "data": "hello"},
    {"op": "send", "teams": ["closed"], "data": "refused"},
    {"op": "send", "teams": ["dm:1"], "data": "long enough to be compressed " * 50, "durable": False},
    {"op": "enter", "team": "eng", "state": {"line": 1}},
    {"op": "observe", "team": "eng"},
    {"op": "cancel", "team": "eng", "key": "job"},
    {"op": "nonsense"},
]
MANNERS = {"anonymous": 1, "bad token": 1, "impatient": 1, "cut": 6, "polite": 7, "stream": 4, "visitor": 2}
"""With their weights."""
LONGEST_STAY = 0.5


@dataclass(frozen=True)
class Visits:
    redis_url: str
    port: int
    secret: str
    per_second: int

    async def prepare(self) -> None:
        async with Backend(self.redis_url) as backend:
            for tenant in map(backend.tenant, TENANTS):
                await tenant.set_quota(**AMPLE_QUOTA)
                await tenant.join("all", USERS)
                await tenant.grant("all", ["eng"], write=True)
                await tenant.add("dm:1", USERS[:10], write=True)
                await tenant.publish("so that the log is there from the start", teams=["eng"])
                await tenant.set_item("eng", "job", "for the observers", 30 * 86400)

    async def visit_each_tenant(self) -> None:
        """The first socket of a tenant makes keys that last, which must not look like growth."""
        for tenant in TENANTS:
            async with open_socket(self.port, create_token(self.secret, tenant, USERS[0])) as connection:
                await connection.receive()

    def run(self, seconds: float, seed: int) -> Tally:
        return uvloop.run(self._run(seconds, Random(seed)))

    async def _run(self, seconds: float, random: Random) -> Tally:
        """Visits wait their turn when this process falls behind. Piled up, they would time out on each other."""
        tally, cursors, began = Tally(), dict[str, str](), monotonic()
        places = asyncio.Semaphore(ceil(self.per_second * LONGEST_STAY))

        async def visit(manner: str) -> None:
            try:
                async with asyncio.timeout(PATIENCE_SECONDS):
                    await self._visit(manner, random, cursors)
                tally.checked["visits"] += 1
            except (OSError, GatewayError) as error:
                tally.fail(f"a visit ({manner}) failed with {describe(error)}")
            finally:
                places.release()

        async with asyncio.TaskGroup() as tasks:
            for number in range(int(seconds * self.per_second)):
                await asyncio.sleep(began + number / self.per_second - monotonic())
                await places.acquire()
                if monotonic() > began + seconds and number:
                    break
                tasks.create_task(visit(*random.choices([*MANNERS], [*MANNERS.values()])))
        return tally

    async def _visit(self, manner: str, random: Random, cursors: dict[str, str]) -> None:
        tenant = random.choice(TENANTS)
        token = create_token(self.secret, tenant, random.choice(USERS))
        login = (
            self.port,
            "bad" if manner == "bad token" else token,
            cursors.get(tenant),
            random.choice(("a", "b", None)),
        )
        if manner == "anonymous":
            (await asyncio.open_connection("127.0.0.1", self.port))[1].transport.abort()
            return
        if manner == "visitor":
            async with Client(f"ws://127.0.0.1:{self.port}/ws", tenant=tenant, cursor=cursors.get(tenant)) as visitor:
                await visitor.subscribe(teams=[PUBLIC])
                await visitor.observe(PUBLIC)
                await asyncio.sleep(random.uniform(0, LONGEST_STAY))
            return
        filter = random.choice((UNFILTERED, Filter(frozenset({"eng"}))))
        async with (
            open_stream(*login, filter, lambda: self.port) if manner == "stream" else open_socket(*login, filter)
        ) as connection:
            if manner in ("bad token", "impatient"):
                return
            cursor = cursors.setdefault(tenant, (await connection.receive())["cursor"])
            more: list[Frame] = [
                {"op": "auth", "token": token},
                {"op": "subscribe", "prefixes": ["dm:"], "cursor": cursor},
            ]
            for request in random.sample([*more, *REQUESTS], 3):
                _check(await connection.send(request))
            with suppress(TimeoutError):
                async with asyncio.timeout(random.uniform(0, LONGEST_STAY)):
                    while True:
                        _check(await connection.receive())
            if manner == "polite":
                await connection.close()


def _check(frame: Frame | None) -> None:
    """Some requests are meant to be refused, but nothing is ever out of reach or too much."""
    if frame and frame["op"] in ("error", "gap") and frame.get("code") not in ("forbidden", "bad_request"):
        raise Closed(None, frame.get("message") or f"a gap ({frame['reason']})")
