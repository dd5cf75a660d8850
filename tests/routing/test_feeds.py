"""Who follows a list, through losses of access and of the pipeline. No process and no Redis take part."""

import asyncio
import random
from contextlib import suppress
from types import SimpleNamespace

import msgspec
import pytest

from gateway.protocol.errors import Forbidden, Unavailable
from gateway.protocol.events import Delta
from gateway.routing.feeds import Feed, SharedList
from gateway.routing.order.lookups import Lookup
from gateway.routing.settings import RoutingSettings

TEAMS = "a", "b", "c"


class Client:
    def __init__(self):
        self.reads, self.knows = set(TEAMS), {}
        """The teams that its user reads, and what it has been told of each list that it follows."""


class Counters(Feed):
    """Each team's list is one number. It is its own tenant and fanout, and a frame is the step to the next number."""

    most_teams, too_many_teams = len(TEAMS), ""

    def __init__(self):
        super().__init__(SimpleNamespace(fanout=self, settings=RoutingSettings()))
        self.values, self.told = dict.fromkeys(TEAMS, 0), 0

    def broadcast(self, clients, frame):
        team, step = frame
        for client in clients:
            assert team in client.reads
            client.knows[team] += step
            self.told += 1

    async def follow(self, pipeline, client, team):
        with suppress(Forbidden, Unavailable):
            shared = await self._join(pipeline, client, SharedList(team), lambda _: client.knows.pop(team, None))
            await self._serve(pipeline, client, shared)
            assert team in client.reads
            client.knows[team] = shared.entries

    def apply(self, team):
        self.values[team] += 1
        for shared in self._by_team.get(team, {}).values():
            if shared.entries is not None:
                shared.entries += 1
                self._announce(shared, (team, 1))

    async def _read(self, pipeline, lists):
        await pipeline.barrier()
        for shared in lists:
            shared.entries = self.values[shared.team]

    def _difference(self, team, before, now):
        return (team, now - before) if now != before else None

    def _left(self, socket, shared):
        socket.knows.pop(shared.team, None)


class Pipeline:
    def __init__(self, pick):
        self.pick, self.has_failed, self.inbox = pick, False, self

    def check(self):
        if self.has_failed:
            raise Unavailable("The pipeline has stopped.")

    async def barrier(self):
        for _ in range(self.pick.randrange(8)):
            await asyncio.sleep(0)
        self.check()

    async def look_up(self, client, wanted, on_answer):
        await self.barrier()
        on_answer(Lookup(client, wanted, on_answer, teams=wanted.select(client.reads)))
        await asyncio.sleep(0)


async def restore(feed, client, pipeline):
    with suppress(Unavailable):
        await feed.restore(client, pipeline)


@pytest.mark.parametrize("seed", range(10))
async def test_followers_keep_up_with_their_lists_and_hear_nothing_after_a_loss(seed):
    pick = random.Random(seed)
    feed, pipeline, clients, requests = Counters(), Pipeline(pick), [Client() for _ in range(5)], {}
    async with asyncio.TaskGroup() as tasks:
        for step in pick.choices(["follow", "count", "lose", "gain", "break"], [8, 8, 2, 4, 1], k=500):
            client, team = pick.choice(clients), pick.choice(TEAMS)
            if step == "follow" and (client not in requests or requests[client].done()):
                requests[client] = tasks.create_task(feed.follow(pipeline, client, team))
            elif step == "count":
                feed.apply(team)
            elif step == "gain":
                client.reads.add(team)
            elif step == "lose":
                client.reads.discard(team)
                feed.end_lost(client, [Delta("lost", [team], "0", msgspec.Raw())])
            elif step == "break":
                pipeline.has_failed, pipeline = True, Pipeline(pick)
                feed.pipeline_changed()
                client.reads.discard(team)  # no pipeline sees this loss
                for suspended in filter(feed.is_suspended, clients):
                    tasks.create_task(restore(feed, suspended, pipeline))
            await asyncio.sleep(0)

    assert feed.told > 100
    for client in clients:
        assert client.knows == {team: feed.values[team] for team in client.knows}
        assert client.reads.issuperset(client.knows)
        feed.end(client)
    assert not (feed._by_team or feed._by_socket or feed._told)
