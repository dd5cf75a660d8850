"""A bare client that observes items."""

from loadtest.chaos.items import fold


class Observer:
    """A `Peer` that observes one team."""

    def __init__(self, peer, team):
        self.peer, self.team, self.items = peer, team, {}

    async def start(self):
        await self.peer.send(op="observe", ref="observe", team=self.team)
        while (answer := await self.peer.receive()).get("ref") != "observe":
            pass
        fold(self.items, {"items": answer["items"]})
        return self

    def take(self, frame):
        if frame["op"] == "items" and frame["team"] == self.team:
            fold(self.items, frame)

    async def until(self, condition):
        while not condition(self.items):
            self.take(await self.peer.receive())
        return self.items

    async def now(self, tenant):
        for frame in await self.peer.frames(tenant):
            self.take(frame)
        return self.items
