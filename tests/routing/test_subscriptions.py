"""A socket that listens to only some of its user's teams."""

import pytest

from gateway import Backend
from tests.support.access_model import names
from tests.support.peer import make_token
from tests.support.rig import story


@pytest.fixture
def listen(dial):
    async def listen(node, tenant, user, **subscribe):
        peer = await dial(node)
        peer.welcome = await peer.request(op="auth", token=make_token(tenant.name, user), subscribe=subscribe)
        return peer

    return listen


async def test_a_filter_gives_no_access_but_follows_it(acme, node, listen):
    ada = await listen(node, acme, "ada", teams=["doc:7"], prefixes=["chat:"])
    for team in "doc:7", "doc:70", "chat:1":
        await acme.publish("before", teams=[team])
        await acme.apply([{"op": "add", "team": team, "users": ["ada"], "write": team == "chat:1"}])
        await acme.publish(team, teams=[team])
    await acme.publish("to all", all=True)
    assert ada.welcome["teams"] == []
    assert [frame.get("data") or frame for frame in await ada.frames(acme)] == [
        {"op": "access", "granted": ["doc:7"], "revoked": []},
        "doc:7",
        {"op": "access", "granted": ["chat:1"], "revoked": [], "writable": ["chat:1"]},
        "chat:1",
        "to all",
    ]


async def test_a_socket_without_a_filter_cannot_drop_a_team(acme, node, connect):
    ada = await connect(node, acme, "ada")
    assert (await ada.request(op="unsubscribe", ref=1, teams=["eng"]))["code"] == "bad_request"


async def test_a_filter_past_its_limits_is_refused_whole(acme, node, listen):
    await acme.apply([{"op": "add", "team": "new0", "users": ["ada"]}])
    ada = await listen(node, acme, "ada", teams=names("t", 999), prefixes=names("p", 100))
    assert "limit is 1000" in (await ada.request(op="subscribe", ref=1, teams=names("new", 2)))["message"]
    assert "limit is 100" in (await ada.request(op="subscribe", ref=2, prefixes=["new"]))["message"]
    await acme.publish("unheard", teams=["new0"])
    assert await ada.data(acme) == []


async def test_a_catch_up_that_the_log_cannot_serve_is_a_gap_that_names_the_new_teams(acme, node, listen):
    await acme.apply([{"op": "add", "team": team, "users": ["ada"]} for team in ("doc:1", "doc:2")])
    cursor = await acme.cursor()
    await acme.set_retention(messages=1)
    for number in range(3):
        await acme.publish(number, teams=["doc:2"])
    for presented, reason in (cursor, "expired"), ("nonsense", "reset"):
        ada = await listen(node, acme, "ada", teams=["doc:1"])
        gap = await ada.request(op="subscribe", ref=1, prefixes=["doc:"], cursor=presented)
        assert gap == {"op": "gap", "reason": reason, "teams": ["doc:2"]}
        assert (await ada.receive())["teams"] == ["doc:1", "doc:2"]


async def test_a_catch_up_leaves_out_only_what_the_socket_has_had(acme, node, listen):
    await acme.apply([{"op": "add", "team": team, "users": ["ada"]} for team in "abc"])
    cursor = await acme.cursor()
    await acme.publish("before it connected", teams=["a", "b"], users=["ada"])
    ada = await listen(node, acme, "ada", teams=["a"])
    await acme.publish("before it heard c", teams=["c", "b"])
    await ada.request(op="subscribe", ref=1, teams=["c"])
    await acme.publish("cross-posted", teams=["b", "a"])
    await acme.publish("mention", teams=["b"], users=["ada"])
    assert await ada.data(acme) == ["cross-posted", "mention"]
    await ada.send(op="subscribe", ref=2, teams=["b"], cursor=cursor)
    assert [(await ada.receive()).get("data") for _ in range(3)] == ["before it connected", "before it heard c", None]


async def test_a_check_names_exactly_the_heard_teams_that_had_a_message_for_the_socket(acme, node, listen):
    teams = ["first", "second", "late", "quiet", "excluded", "other tab", "flagged", "live", "joined later", "earlier"]
    await acme.apply([{"op": "add", "team": team, "users": ["ada"]} for team in teams if team != "joined later"])
    await acme.publish(0, teams=["earlier"])
    cursor = await acme.cursor()
    await acme.publish(1, teams=["first", "second", "unreadable"])
    await acme.publish(2, teams=["excluded"], exclude=["ada"])
    await acme.publish(3, teams=["other tab"], tab="other")
    await acme.publish(4, teams=["flagged"], only=["flag:beta"])
    await acme.publish(5, teams=["live"], durable=False)
    await acme.publish(6, teams=["joined later"], users=["ada"])
    await acme.add("joined later", ["ada"])
    await acme.publish_many({"all": True, "data": number} for number in range(3000))  # more than a page of the log
    await acme.publish(7, teams=["late"])
    ada = await listen(node, acme, "ada", prefixes=[""])
    for presented, reason, named in (cursor, "expired", ["first", "late", "second"]), ("nonsense", "reset", teams):
        gap = await ada.request(op="subscribe", ref=1, prefixes=[""], cursor=presented, check=True)
        assert gap == {"op": "gap", "reason": reason, "teams": sorted(named)}
        assert (await ada.receive())["op"] == "ok"
    assert (await ada.request(op="subscribe", ref=2, teams=["first"], cursor=cursor))["op"] == "ok"


async def test_a_changed_filter_outlasts_a_broken_link(rig, firm, listen):
    await firm.grant("developers", ["ops"])
    ada = await listen(rig.node, firm, "ada", teams=["eng"])
    await ada.request(op="subscribe", ref=1, teams=["ops"])
    await ada.request(op="unsubscribe", ref=2, teams=["eng"])
    await rig.cut_off()
    for team in "eng", "ops":
        await firm.publish(team, teams=[team])
    rig.relay.heal()
    assert await story(ada, firm) == ["gap link", "ops"]


async def test_the_most_watches_and_an_entry_outlast_a_broken_link(own_redis, start_node, listen):
    node, teams = start_node(own_redis.url, "--max-frames", 2000), names("t", 1000)
    async with Backend(own_redis.url) as backend:
        acme = backend.tenant("acme")
        await acme.join("staff", ["ada"])
        await acme.grant("staff", [*teams, "doc"])
        ada = await listen(node, acme, "ada")
        for team in teams:
            assert (await ada.request(op="watch", team=team))["op"] == "ok"
        assert (await ada.request(op="enter", ref=1, team="doc", state={}))["op"] == "ok"
        own_redis.client.client_kill_filter(_type="pubsub")
        await ada.until("gap")
        await acme.add("t999", ["bob"])
        await listen(node, acme, "bob")
        assert (await ada.until("presence"))["online"] == ["bob"]


async def test_a_user_of_too_many_teams_for_one_socket_must_subscribe(acme, node, dial, listen):
    await acme.join("readers", ["ada"])
    await acme.grant("readers", names("doc:", 50_001))
    greedy = await dial(node)
    await greedy.send(op="auth", token=make_token(acme.name, "ada"))
    assert await greedy.close_code() == 4429 and "subscribe" in greedy.socket.close_reason
    ada = await listen(node, acme, "ada", teams=["doc:7"], prefixes=["doc:4999"])
    assert ada.welcome["teams"] == sorted(["doc:7", "doc:4999", *names("doc:4999", 10)])
    assert "50,000" in (await ada.request(op="subscribe", ref=1, prefixes=["doc:"]))["message"]
