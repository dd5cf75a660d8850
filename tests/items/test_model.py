"""Random changes, cancels, erasings and jumps of the clock, against a plain model of items."""

import copy
import random
from datetime import datetime, timedelta

import pytest

from gateway import Backend, BadRequest, Conflict, Limits
from loadtest.chaos.items import stored_items
from loadtest.harness.gateway_process import Gateway
from tests.support.clocked_redis import ClockedRedis
from tests.support.items import Observer
from tests.support.peer import make_token

START = datetime(2031, 3, 1)
TEAMS, KEYS, AUTHORS = ["a", "a b"], ["k", "k 1", "0 k", "é"], [None, None, "bob", "bo"]
LIMITS = Limits(max_team_items=3)
# Every lifetime, and the 60 s of silence, ends in the middle of a jump, so the time that the test takes does not count.
JUMP, LIFETIMES = 120, [60, 180, 420]


class Model:
    def __init__(self):
        self.teams, self.now = {team: {} for team in TEAMS}, 0

    def change(self, team, changes):
        items, cancelled = copy.deepcopy(self.teams[team]), {}
        for change in changes:
            getattr(self, change["op"])(items, **{name: change[name] for name in change if name != "op"})
            if items.get(change["key"], {}).get("status") == "cancelled":
                cancelled[change["key"]] = None
        if len(items) > LIMITS.max_team_items:
            raise BadRequest
        self.teams[team] = items
        return [*cancelled]

    def set(self, items, key, data, seconds, author):
        items[key] = {"key": key, "data": data, "seconds": seconds, "author": author, "changed": self.now}

    def delete(self, items, key):
        items.pop(key, None)

    def append(self, items, key, offset, text, author):
        item = items.setdefault(key, {"key": key, "data": None, "seconds": 3600, "author": author})
        known, given, status = item.get("text", "").encode(), text.encode(), item.get("status", "open")
        if status == "cancelled":
            return
        if offset > len(known) or not (known[offset:].startswith(given) or given.startswith(known[offset:])):
            raise Conflict
        new = given[len(known) - offset :]
        if new if status != "open" else len({author, item["author"]} - {None}) > 1:
            raise Conflict
        if status == "open":
            item |= {"text": (known + new).decode(), "status": "open", "changed": self.now}
            item["author"] = item["author"] or author

    def finish(self, items, key, status):
        if (before := items.get(key, {}).get("status")) not in ("open", "cancelled", status):
            raise Conflict
        if before == "open":
            items[key] |= {"status": status, "changed": self.now}

    def keep(self, condition):
        for team, items in self.teams.items():
            self.teams[team] = {key: item for key, item in items.items() if condition(item)}

    def jump(self):
        self.now += JUMP
        self.keep(lambda item: item["changed"] + item["seconds"] > self.now)
        for item in (item for items in self.teams.values() for item in items.values()):
            if item.get("status") == "open":
                item["status"] = "abandoned"

    def shown(self, team):
        fields = {"key", "data", "text", "status"}
        return {key: {name: item[name] for name in fields & item.keys()} for key, item in self.teams[team].items()}


def random_change(chance, items):
    key, op = chance.choice(KEYS), chance.choices(["set", "append", "finish", "delete"], [2, 10, 1, 2])[0]
    known = items.get(key, {}).get("text", "")
    start = chance.choice([len(known)] * 3 + [chance.randint(0, len(known))])
    new = "".join(chance.choices('ab"\\/\n\0é€😀', k=chance.choice([0, 1, 5, 200, 900])))
    text = chance.choice([known[start:] + new] * 4 + [known[start : start + 300], new])
    offset = len(known[:start].encode()) + (chance.random() < 0.05)
    return {"op": op, "key": key} | {
        "set": {"data": [chance.random()], "seconds": chance.choice(LIFETIMES), "author": chance.choice(AUTHORS)},
        "append": {"offset": offset, "text": text, "author": chance.choice([None] * 4 + AUTHORS)},
        "finish": {"status": chance.choice(["done", "abandoned"])},
        "delete": {},
    }[op]


@pytest.mark.slow
async def test_redis_and_observers_agree_with_the_model(dial):
    with ClockedRedis(START.isoformat()) as redis, Gateway(redis.url, "--lease-seconds", 10**6) as node:
        async with Backend(redis.url, limits=LIMITS) as backend:
            acme, model, chance = backend.tenant("acme"), Model(), random.Random(26)
            observers, outcomes = {}, set()
            for team in TEAMS:
                await acme.add(team, ["ada", "cy"], write=True)
                peer = await (await dial(node)).log_in(make_token("acme", "ada"))
                observers[team] = await Observer(peer, team).start()
            writer = await dial(node)
            await writer.request(op="auth", token=make_token("acme", "cy"), subscribe={})
            for step in range(700):
                team, key, luck = chance.choice(TEAMS), chance.choice(KEYS), chance.random()
                if luck < 0.04:
                    model.jump()
                    redis.set_clock((START + timedelta(seconds=model.now)).isoformat())
                    if luck < 0.02:
                        await acme.delete_item("elsewhere", key)  # which sweeps
                elif luck < 0.08:
                    assert (await writer.request(op="cancel", team=team, key=key))["op"] == "ok"
                    if model.teams[team].get(key, {}).get("status") == "open":
                        model.finish(model.teams[team], key, "cancelled")
                elif luck < 0.1:
                    await acme.erase_user("bo")
                    model.keep(lambda item: item["author"] != "bo")
                elif luck < 0.13:
                    await observers[team].start()
                else:
                    changes = [random_change(chance, model.teams[team]) for _ in range(chance.choice([1, 1, 2, 5]))]
                    try:
                        expected = model.change(team, changes)
                    except (BadRequest, Conflict) as error:
                        outcomes.add(type(error))
                        with pytest.raises(type(error)):
                            await acme.change_items(team, changes)
                    else:
                        assert await acme.change_items(team, changes) == expected, step
                assert await stored_items(acme, team) == await observers[team].now(acme) == model.shown(team), step
                outcomes.update(item.get("status") for item in model.teams[team].values())
            assert outcomes == {BadRequest, Conflict, None, "open", "done", "cancelled", "abandoned"}
            assert all(redis.client.ttl(f"{kind}:{{acme}}") > 0 for kind in ("items", "item-index", "item-due"))
            for team in TEAMS:
                await acme.change_items(team, [{"op": "delete", "key": key} for key in KEYS])
            assert not redis.client.keys("item*") and not redis.client.hexists("tenant:{acme}", "items")
