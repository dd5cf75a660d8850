"""Who is here: entering teams, and seeing the others' states."""

import asyncio
import random

import pytest

from gateway import Backend
from gateway.store import here
from tests.support.peer import make_token
from tests.support.waiting import eventually, settles_on


class Tab:
    """A socket that keeps the lists of the teams that it has entered, as a client would."""

    def __init__(self, peer, user, tab):
        self.peer, self.key, self.lists, self.frames = peer, (user, tab), {}, []
        self._answers = asyncio.Queue()
        self.reading = asyncio.create_task(self._read())

    async def _read(self):
        while True:
            self.frames.append(frame := await self.peer.receive())
            if frame["op"] == "here":
                tabs = self.lists[frame["team"]]
                for gone in frame["left"]:
                    del tabs[gone["user"], gone["tab"]]
                tabs |= states(frame["entered"])
            elif frame["op"] == "access":
                self.lists = {team: tabs for team, tabs in self.lists.items() if team not in frame["revoked"]}
            elif frame["op"] in ("ok", "error"):
                if "here" in frame:
                    self.lists[frame["ref"]] = states(frame["here"])
                self._answers.put_nowait(frame)

    async def ask(self, op, team="doc", **fields):
        await self.peer.send(op=op, ref=team, team=team, **fields)
        answer = await self._answers.get()
        if op == "exit":
            self.lists.pop(team, None)
        return answer

    async def sees(self, expected, team="doc"):
        await eventually(lambda: self.reading.done() or self.lists.get(team) == expected)
        assert not self.reading.done(), self.reading.exception()


def states(tabs):
    return {(tab["user"], tab["tab"]): tab["state"] for tab in tabs}


async def listed(tenant, team="doc"):
    return {(tab.user, tab.tab): bytes(tab.state) for tab in await here.read(tenant.scope, team)}


@pytest.fixture
async def open_tab(dial):
    async def open_tab(node, tenant, user, tab="t", **auth):
        peer = await dial(node)
        assert (await peer.request(op="auth", token=make_token(tenant.name, user), tab=tab, **auth))["op"] == "welcome"
        tabs.append(Tab(peer, user, tab))
        return tabs[-1]

    tabs = []
    yield open_tab
    for tab in tabs:
        tab.reading.cancel()
    await asyncio.gather(*(tab.reading for tab in tabs), return_exceptions=True)


@pytest.fixture
async def doc(acme):
    await acme.join("editors", ["ada", "bob"])
    await acme.grant("editors", ["doc"])


async def test_tabs_see_each_other_enter_move_and_leave(acme, doc, node, other_node, open_tab, shared_redis):
    ada, bob = await open_tab(node, acme, "ada"), await open_tab(other_node, acme, "bob")
    cursor, events = await acme.cursor(), shared_redis.client.xlen(f"events:{{{acme.name}}}")
    assert (await ada.ask("enter", state={"x": 1}))["here"] == [{"user": "ada", "tab": "t", "state": {"x": 1}}]
    assert states((await bob.ask("enter"))["here"]) == {ada.key: {"x": 1}, bob.key: None}
    await ada.sees({ada.key: {"x": 1}, bob.key: None})
    await bob.peer.socket.send('{"op":"enter","team":"doc","state":[1.10,\n"é"]}')
    await ada.sees({ada.key: {"x": 1}, bob.key: [1.1, "é"]})
    assert await listed(acme) == {ada.key: b'{"x": 1}', bob.key: '[1.10,\n"é"]'.encode()}
    assert await bob.ask("enter", state=2, list=False) == {"op": "ok", "ref": "doc"}
    assert await bob.ask("exit") == {"op": "ok", "ref": "doc"}
    assert [*await listed(acme)] == [ada.key]
    await ada.sees({ada.key: {"x": 1}})
    assert (cursor, events) == (await acme.cursor(), shared_redis.client.xlen(f"events:{{{acme.name}}}"))
    ada.peer.abort()
    await eventually(lambda: not shared_redis.client.exists(f"here:{{{acme.name}}}:doc"))


async def test_quick_updates_are_merged_and_the_newest_wins(acme, doc, node, other_node, open_tab):
    ada, bob = await open_tab(node, acme, "ada"), await open_tab(other_node, acme, "bob")
    for tab in ada, bob:
        await tab.ask("enter")
    for state in range(300):
        await ada.peer.send(op="enter", team="doc", state=state)
    await bob.sees({ada.key: 299, bob.key: None})
    seen = [tab["state"] for frame in bob.frames if frame["op"] == "here" for tab in frame["entered"]]
    assert seen == sorted(seen) and len(seen) < 250


async def test_a_tabs_old_socket_does_not_take_its_new_one_along(acme, doc, node, other_node, open_tab):
    old, new = await open_tab(node, acme, "ada"), await open_tab(other_node, acme, "ada")
    await old.ask("enter", state="old")
    await new.ask("enter", state="new")
    await old.ask("exit")
    assert await listed(acme) == {new.key: b'"new"'}


async def test_sockets_without_a_tab_are_told_apart(acme, doc, node, open_tab):
    first, second = [await open_tab(node, acme, "ada", tab=None) for _ in range(2)]
    for tab in first, second, second:
        answer = await tab.ask("enter")
    assert [tab["user"] for tab in answer["here"]] == ["ada", "ada"]


@pytest.mark.parametrize("auth", [{}, {"subscribe": {"teams": ["other"]}}], ids=["hears it", "does not hear it"])
async def test_entering_and_watching_need_access_and_end_with_it(acme, doc, node, open_tab, auth):
    ada, bob = await open_tab(node, acme, "ada", **auth), await open_tab(node, acme, "bob")
    assert (await ada.ask("enter", "secret"))["code"] == "forbidden"
    for tab in bob, ada:
        await tab.ask("enter")
    assert (await ada.ask("watch"))["online"] == ["ada", "bob"]
    await acme.grant("others", ["doc"])
    await acme.set_groups("ada", ["others"])
    await bob.ask("enter", state=1)
    await ada.sees({ada.key: None, bob.key: 1})

    await acme.leave("others", ["ada"])
    await bob.sees({bob.key: 1})
    before = len(ada.frames)
    await bob.ask("enter", state=2)
    await bob.sees({bob.key: 2})
    await bob.peer.close()
    await settles_on(lambda: acme.online("doc"), [])
    assert (await ada.ask("enter"))["code"] == "forbidden"
    assert not {"here", "presence"} & {frame["op"] for frame in ada.frames[before:]}


async def test_each_limit_is_named(own_redis, start_node, open_tab):
    node = start_node(own_redis.url, "--max-tabs-here", 2, "--max-enters", 150, "--rate-window", 3600)
    async with Backend(own_redis.url) as backend:
        await (acme := backend.tenant("acme")).join("g", ["ada", "bob"])
        await acme.grant("g", ["doc", *range(100)], write=True)
        ada, bob, third = [await open_tab(node, acme, *key) for key in (("ada", "t"), ("bob", "1"), ("bob", "2"))]
        assert "max_state_bytes" in (await ada.ask("enter", state="x" * 1023))["message"]
        for tab in ada, bob, bob:
            assert (await tab.ask("enter", state="x" * 1022))["op"] == "ok"
        assert "max_tabs_here" in (await third.ask("enter"))["message"]
        answers = [await ada.ask("enter", str(team)) for team in range(100)]
        assert answers[-2]["op"] == "ok" and "100 teams" in answers[-1]["message"]
        refusal = [await ada.ask("enter") for _ in range(60)][-1]
        assert refusal["code"] == "rate_limited" and "max_enters" in refusal["message"]
        await ada.peer.send(op="send", teams=["doc"], data=1)
        await eventually(lambda: any(frame["op"] == "user_message" for frame in bob.frames))


async def test_the_tabs_of_a_dead_node_leave(rig, firm, start_node, open_tab):
    doomed = start_node(rig.redis.url, "--lease-seconds", 2)
    ada, bob = await open_tab(doomed, firm, "ada"), await open_tab(rig.other_node, firm, "bob")
    for tab in ada, bob:
        await tab.ask("enter", "eng")
    doomed.kill()
    await bob.sees({bob.key: None}, "eng")
    assert len(rig.redis.client.keys(f"attachment-here:{{{firm.name}}}*")) == 1


async def test_a_broken_link_is_made_up_for(rig, firm, open_tab):
    await firm.join("developers", ["dee"])
    ada, gone, dee = [
        await open_tab(rig.node, firm, *key, subscribe={}) for key in (("ada", "1"), ("ada", "2"), ("dee", "1"))
    ]
    bob, leaver = [await open_tab(rig.other_node, firm, "bob", tab) for tab in "12"]
    for tab in ada, gone, dee, bob, leaver:
        await tab.ask("enter", "eng")
    await dee.sees(dict.fromkeys(tab.key for tab in (ada, gone, dee, bob, leaver)), "eng")
    await rig.cut_off()
    gone.peer.abort()
    await leaver.ask("exit", "eng")
    await firm.leave("developers", ["dee"])
    await bob.ask("enter", "eng", state="moved")
    rig.relay.heal()
    for tab in ada, bob:
        await tab.sees({ada.key: None, bob.key: "moved"}, "eng")
    assert (await dee.ask("enter", "eng"))["code"] == "forbidden"
    assert dee.lists["eng"][bob.key] is None


@pytest.mark.parametrize("seed", range(3))
async def test_every_tab_ends_up_with_the_list_of_a_plain_model(acme, node, other_node, open_tab, seed):
    chance, users, teams = random.Random(seed), "abcd", ["x", "y"]
    readers, model, tabs = {(user, team) for user in users for team in teams}, {team: {} for team in teams}, {}
    for team in teams:
        await acme.join(team, [*users])
        await acme.grant(team, [team])

    for step in range(150):
        key, team, action = (chance.choice(users), chance.choice("12")), chance.choice(teams), chance.random()
        tab = tabs[key] = tabs.get(key) or await open_tab(chance.choice([node, other_node]), acme, *key)
        if action < 0.6:
            answer = await tab.ask("enter", team, state=step)
            assert (answer["op"] == "ok") == ((key[0], team) in readers)
            model[team] |= {key: step} if answer["op"] == "ok" else {}
        elif action < 0.7:
            await tab.ask("exit", team)
            model[team].pop(key, None)
        elif action < 0.8:
            tabs.pop(key).peer.abort()
            model = {team: {other: model[team][other] for other in model[team].keys() - {key}} for team in teams}
        elif (key[0], team) in readers:
            await acme.leave(team, [key[0]])
            readers.remove((key[0], team))
            model[team] = {other: state for other, state in model[team].items() if other[0] != key[0]}
            for other in tabs.values():
                if other.key[0] == key[0]:
                    await other.sees(None, team)
        else:
            await acme.join(team, [key[0]])
            readers.add((key[0], team))
        for team in teams if step % 25 == 24 else ():
            for tab in tabs.values():
                await tab.sees(model[team] if tab.key in model[team] else None, team)
            await settles_on(lambda team=team: listed(acme, team), {key: b"%d" % n for key, n in model[team].items()})
