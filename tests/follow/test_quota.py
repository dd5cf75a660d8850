"""The follower waits for a tenant's quota, and what takes something away passes the rows that wait."""

import time

import pytest

from tests.follow.application import join, leave
from tests.support.waiting import eventually, settles_on


async def test_a_backlog_is_paced_and_arrives_whole_and_in_order(app, follow, acme, node, connect):
    app.seed()
    follow()
    await app.followed()
    ada = await connect(node, acme, "ada")
    await acme.set_quota(messages_per_second=100)
    began = time.monotonic()
    with app.transaction() as transaction:
        for number in range(200):
            transaction.publish(number)
        for number in range(50):
            transaction.run("SELECT gateway.set_item(%s, 'eng', %s, '1')", acme.name, str(number))
    assert [(await ada.receive())["data"] for _ in range(200)] == [*range(200)]
    await app.drained()
    assert time.monotonic() - began > (250 - 100 - 25) / 100
    assert (len(await acme.items("eng")), app.causes()) == (50, [])


@pytest.mark.parametrize("obstacle", ["quota", "failure"])
async def test_removals_and_withdrawals_pass_the_rows_that_wait(app, follow, acme, node, connect, obstacle):
    app.seed()
    app.insert("members", ("cy", "developers"), ("dee", "developers"))
    follow("--sync-seconds", 3600)
    await app.followed()
    ada, dee = await connect(node, acme, "ada"), await connect(node, acme, "dee")
    await acme.set_quota(messages_per_second=0.01 if obstacle == "quota" else None)
    await acme.publish("old", teams=["eng"], id="old")
    if obstacle == "failure":
        app.run("INSERT INTO gateway.outbox (tenant, kind, body) VALUES (%s, 'apply', 'unreadable')", acme.name)

    app.publish("kept", teams=["eng"], id="kept", author="ada")
    app.publish("retracted", teams=["eng"], id=7)
    app.publish("erased", teams=["eng"], author="é")
    app.run("SELECT gateway.set_item(%s, 'eng', 'status', '1', author => 'é')", acme.name)
    app.insert("members", ("cy", "guests"), ("fay", "guests"))
    app.apply(join("guests", "é", "fay"))
    app.delete("members", "user_id = 'bob'")
    app.refresh(user_id="bob")
    app.delete("members", "user_id = 'cy' AND group_id = 'developers'")
    app.apply({"op": "set_groups", "user": "cy", "groups": ["guests"], "version": 2})
    for call in "retract(%s, 'old')", "retract(%s, '7', announce => false)", "erase_user(%s, 'é')":
        app.run(f"SELECT gateway.{call}", acme.name)
    app.run("SELECT gateway.disconnect(%s, 'dee')", acme.name)
    app.publish("last")

    assert await dee.close_code() == 4403
    assert [(await ada.receive())["op"] for _ in range(2)] == ["message", "retracted"]
    kept = ["developers"] * (obstacle == "failure")
    assert [(await acme.user(user)).groups for user in ("bob", "cy", "fay")] == [[], kept, []]
    await eventually(lambda: app.waiting() == 5 + (obstacle == "failure"))

    await acme.set_quota()
    app.run("DELETE FROM gateway.set_aside")
    await app.drained()
    assert await ada.data(acme) == ["kept", "last"]
    assert [(await acme.user(user)).groups for user in ("bob", "cy", "fay", "é")] == [[], ["guests"], ["guests"], []]
    assert await acme.items("eng") == []


async def test_a_retraction_is_announced_to_the_audience_of_a_message_that_still_waits(
    app, follow, acme, node, connect
):
    """Their pages may have loaded it from the database."""
    app.seed()
    follow()
    await app.followed()
    await acme.set_quota(messages_per_second=0.01)
    await acme.publish(0, teams=["unheard"])
    ada, bob = await connect(node, acme, "ada"), await connect(node, acme, "bob")
    app.publish("waits", teams=["eng"])
    app.publish("not for bob", teams=["eng"], exclude=["bob"], id=7)
    app.publish("for both", teams=["eng"], id="both")
    for call in "retract(%s, '7', teams => '{eng}')", "retract(%s, 'both')":
        app.run(f"SELECT gateway.{call}", acme.name)

    for peer, ids in (ada, ["7", "both"]), (bob, ["both"]):
        frames = [await peer.receive() for _ in ids]
        assert [(frame["op"], frame["team"], frame["id"]) for frame in frames] == [
            ("retracted", "eng", id) for id in ids
        ]
    await acme.set_quota()
    await app.drained()
    assert await ada.data(acme) == ["waits"]


async def test_an_earlier_row_does_not_give_back_what_was_removed_early(app, follow, acme):
    follow(queries=())
    app.apply(join("developers", "ada"))
    await app.drained()
    await acme.set_quota(messages_per_second=0.01)
    await acme.publish(0, all=True)
    app.publish(1)
    app.apply(join("developers", "ada", "bob"))
    app.publish(2)
    app.apply(leave("developers", "ada"))

    async def groups():
        return [(await acme.user(user)).groups for user in ("ada", "bob")]

    await settles_on(groups, [[], []])
    await acme.set_quota(messages_per_second=0.02)  # which allows one more
    await settles_on(groups, [[], ["developers"]])
    assert app.waiting() == 2
