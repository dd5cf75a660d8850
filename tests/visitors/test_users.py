"""Signed-in users in public and listen-only teams."""

import pytest

from tests.support.peer import make_token, post

STATUS = "public:status"


@pytest.fixture
def subscriber(dial, node, acme):
    async def subscriber(user, cursor=None, **subscribe):
        return await (await dial(node)).log_in(make_token(acme.name, user), cursor, subscribe=subscribe)

    return subscriber


async def test_a_public_team_that_is_named_needs_no_grant(node, acme, connect, subscriber):
    named, by_prefix = await subscriber("ada", teams=[STATUS]), await subscriber("ada", prefixes=["public:"])
    assert (named.welcome["teams"], by_prefix.welcome["teams"]) == ([STATUS], [])
    await named.request(op="observe", team=STATUS)
    await acme.publish(1, teams=[STATUS])
    await acme.add(STATUS, ["ada"], write=True)
    await acme.publish(2, teams=[STATUS])
    await acme.remove(STATUS, ["ada"])
    await acme.publish(3, teams=[STATUS])
    await acme.set_item(STATUS, "api", "up")

    frames = await named.frames(acme)
    assert [frame.get("data", frame["op"]) for frame in frames] == [1, "access", 2, "access", 3, "items"]
    assert (frames[1]["writable"], frames[3]["read_only"], frames[3]["revoked"]) == ([STATUS], [STATUS], [])
    assert (await named.request(op="send", teams=[STATUS], data=1))["code"] == "forbidden"
    assert await by_prefix.data(acme) == [2]
    assert await (await subscriber("ada", named.welcome["cursor"], teams=[STATUS])).data(acme) == [1, 2, 3]
    assert (await (await connect(node, acme, "bob")).request(op="observe", team=STATUS))["items"]


@pytest.mark.parametrize("is_granted", [False, True])
async def test_after_its_name_is_dropped_a_prefix_keeps_a_public_team_only_with_a_grant(acme, subscriber, is_granted):
    await acme.add(STATUS, ["ada" if is_granted else "bob"])
    ada = await subscriber("ada", teams=[STATUS])
    assert (await ada.request(op="subscribe", prefixes=["public:"]))["teams"] == [STATUS]
    await ada.send(op="unsubscribe", teams=[STATUS])
    if not is_granted:
        assert (await ada.receive())["revoked"] == [STATUS]
    assert (await ada.receive())["op"] == "ok"
    await acme.publish(1, teams=[STATUS])
    assert await ada.data(acme) == [1] * is_granted


@pytest.fixture(params=["news:all", STATUS])
async def team(request, acme):
    """Ada and bob write it, and cy only reads."""
    await acme.join("editors", ["ada", "bob"])
    await acme.join("everyone", ["ada", "bob", "cy"])
    await acme.grant("editors", [request.param], write=True)
    await acme.grant("everyone", [request.param])
    return request.param


async def test_only_writers_watch_enter_and_type(node, acme, team, connect):
    ada, cy = await connect(node, acme, "ada"), await connect(node, acme, "cy")
    for op in "watch", "enter", "typing":
        assert (await cy.request(op=op, team=team))["code"] == "forbidden"
    for user, status in ("cy", 403), ("ada", 200):
        assert (await post(node, make_token(acme.name, user), op="typing", team=team))[0] == status
    assert (await ada.request(op="watch", team=team))["online"] == ["ada"]
    assert (await ada.request(op="watch", team=team, users=["ada", "cy"]))["online"] == ["ada"]
    assert [tab["user"] for tab in (await ada.request(op="enter", team=team))["here"]] == ["ada"]
    assert await cy.frames(acme) == [{"op": "typing", "team": team, "from": "ada"}]


async def test_a_watch_follows_who_may_write(node, other_node, acme, team, connect):
    ada = await connect(node, acme, "ada")
    await ada.request(op="watch", team=team)
    for user in "cy", "bob":
        await connect(other_node, acme, user)
    assert (await ada.receive())["online"] == ["bob"]
    await acme.join("editors", ["cy"])
    assert (await ada.receive())["online"] == ["cy"]
    await acme.leave("editors", ["bob"])
    assert (await ada.receive())["offline"] == ["bob"]


async def test_losing_the_right_to_write_ends_a_watch_and_a_stay(node, acme, team, connect, subscriber):
    ada, bob = await connect(node, acme, "ada"), await subscriber("bob", teams=[team])
    await ada.request(op="enter", team=team)
    await bob.request(op="watch", team=team)
    await bob.request(op="enter", team=team)
    await ada.until("here")
    await acme.set_groups("bob", [] if team == STATUS else ["everyone"])
    assert [tab["user"] for tab in (await ada.until("here"))["left"]] == ["bob"]

    frames = [await bob.receive()]
    while frames[-1]["op"] != "access":
        frames.append(await bob.receive())
    assert frames[-1]["read_only"] == [team]
    assert {user for frame in frames for user in frame.get("offline", ())} == {"ada", "bob"}
    assert {tab["user"] for frame in frames for tab in frame.get("left", ())} >= {"ada"}
    await acme.join("editors", ["cy"])
    cy = await connect(node, acme, "cy")
    await cy.request(op="enter", team=team)
    await cy.request(op="watch", team=team)
    await ada.until("here")
    assert await bob.frames(acme) == []
