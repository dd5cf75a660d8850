"""The `replay` request: all that one team has had since a cursor, whatever else the socket hears."""

import pytest


@pytest.fixture
async def ada(acme, node, connect):
    await acme.join("developers", ["ada"])
    await acme.grant("developers", ["eng", "ops"])
    return await connect(node, acme, "ada")


async def replay(peer, team, cursor):
    """The data of the replayed messages, and whether they are all."""
    await peer.send(op="replay", ref=1, team=team, cursor=cursor)
    frames = []
    while "ref" not in (frame := await peer.receive()):
        frames += [frame] if frame.get("repeat") == "replay" else []
    assert all(replayed["team"] == team and "position" in replayed and "cursor" not in replayed for replayed in frames)
    return [replayed["data"] for replayed in frames], frame["complete"]


async def test_it_gives_the_teams_messages_whatever_other_targets_they_have(acme, ada):
    await acme.publish("before", teams=["ops"])
    cursor = await acme.cursor()
    await acme.publish("alone", teams=["ops"])
    await acme.publish("second", teams=["eng", "ops"], users=["ada"])
    await acme.publish("other team", teams=["eng"])
    await acme.publish("direct", all=True)
    await acme.publish("excluded", teams=["ops"], exclude=["ada"])
    await acme.publish("narrowed", teams=["ops"], only=["flag:beta"])
    await acme.publish_many({"teams": ["ops"], "data": str(number) * 100_000} for number in range(15))
    data, complete = await replay(ada, "ops", cursor)
    assert complete and data == ["alone", "second", *(str(number) * 100_000 for number in range(15))]
    assert await replay(ada, "ops", None) == await replay(ada, "ops", await acme.cursor()) == ([], True)
    assert (await ada.request(op="replay", team="sales", cursor=cursor))["code"] == "forbidden"


async def test_a_replayed_team_gets_a_copy_of_what_comes_under_another(acme, node, connect, ada):
    other_tab = await connect(node, acme, "ada")
    await replay(other_tab, "eng", None)
    await replay(ada, "ops", None)
    await acme.publish("excluded", teams=["eng", "ops"], exclude=["ada"])
    await acme.publish("first", teams=["ops", "eng"], exclude=["bob"])
    cursor = (await acme.publish("second", teams=["eng", "ops"])).cursor
    first, *rest = await ada.frames(acme)
    assert first["data"] == "first" and rest == [
        {"op": "message", "team": "ops", "position": cursor, "repeat": "copy", "data": "second"},
        {"op": "message", "team": "eng", "cursor": cursor, "data": "second"},
    ]
    assert await other_tab.data(acme) == ["first", "first", "second"]


async def test_it_says_when_a_message_of_the_team_is_missing(acme, ada):
    cursor = await acme.cursor()
    await acme.revoke("developers", ["eng", "ops"])
    await acme.publish("without access", teams=["ops"])
    await acme.grant("developers", ["eng", "ops"])
    await acme.publish("with access", teams=["eng", "ops"])
    assert await replay(ada, "ops", cursor) == (["with access"], False)
    assert await replay(ada, "eng", cursor) == (["with access"], True)
    await acme.set_retention(messages=1)
    for lost in cursor, "nonsense":
        assert await replay(ada, "eng", lost) == ([], False)
    assert await ada.frames(acme) == []
