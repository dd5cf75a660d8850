"""Retracting, disconnecting and erasing from SQL."""

import pytest
from websockets import ConnectionClosed

from tests.follow.test_order import REFUSE_DELETING
from tests.store.test_withdrawal import send, shown
from tests.support.keys import keys_with
from tests.support.waiting import eventually


@pytest.fixture
def holding(shared_redis, acme):
    return lambda text: keys_with(shared_redis.client, acme.name, text)


async def test_a_retraction_keeps_its_place_and_a_new_leader_does_not_repeat_it(
    app, acme, follow, node, connect, holding
):
    await acme.add("eng", ["ada", "bob"], write=True)
    await send(acme, "bob", "hunter2", id="m")
    ada = await connect(node, acme, "ada")
    app.run(REFUSE_DELETING)
    app.publish("hunter2", teams=["eng"], id="m")
    app.call("retract", "m")
    app.publish("hunter2", teams=["eng"], id="m")
    app.run("SELECT gateway.retract(%s, 'm', sender => 'bob', announce => false)", app.tenant)
    app.run("SELECT gateway.retract(%s, 'old', teams => '{eng}')", app.tenant)
    first = follow("--leader-seconds", 0.5, queries=())
    assert shown([await ada.receive() for _ in range(3)]) == ["hunter2", "retracted m", "retracted old"]
    first.kill()
    app.run("DROP TRIGGER refuse ON gateway.outbox")
    follow(queries=())
    await app.drained()
    assert await ada.frames(acme) == [] and holding("hunter2") == set()


async def test_users_are_erased_with_the_transaction_that_deletes_them(app, acme, follow, node, connect, holding):
    app.seed()
    app.insert("members", ("cyd", "developers"), ("dee", "developers"), ("eve", "developers"))
    follow()
    await app.followed()
    start, bob, eve = await acme.cursor(), await connect(node, acme, "bob"), await connect(node, acme, "eve")
    for user in "ada", "bob", "cyd", "dee", "eve":
        await send(acme, user, f"by {user}", id="m")
    with app.transaction() as deleting:
        for user in "bob", "cyd", "dee":
            deleting.delete("members", f"user_id = '{user}'")
            deleting.refresh(user_id=user)
            deleting.publish(f"for {user}", teams=["eng"], author=user)
            deleting.run("SELECT gateway.set_item(%s, 'eng', 'k', '1', author => %s)", app.tenant, user)
            if user == "dee":
                deleting.call("retract", "m", "dee")
            deleting.call("erase_user", user)
        deleting.call("disconnect", "eve")
    await app.drained()
    for peer in bob, eve:
        with pytest.raises(ConnectionClosed, match="4403"):
            while True:
                await peer.receive()
    assert [*map(holding, ["by bob", "for bob", "cyd", "by dee", "for dee"])] == [set()] * 5
    assert holding("bob") == {"events"}  # those of presence
    assert await acme.items("eng") == []
    replayed = await (await connect(node, acme, "ada", start)).frames(acme)
    assert shown(replayed) == ["by ada", "by eve", "retracted m"]


async def test_a_user_who_signs_up_again_behind_their_erasing_has_access(app, acme, follow):
    app.seed()
    follow()
    await app.followed()
    with app.transaction() as backlog:
        backlog.refresh(user_id="ada")
        backlog.call("erase_user", "bob")
        backlog.refresh(user_id="bob")
        backlog.call("erase_user", "ada")
    await app.drained()
    assert (await acme.recipients(teams=["eng"])).offline == ["bob"]


async def test_an_erasing_that_cannot_be_read_holds_the_later_rows(app, acme, follow):
    app.run("INSERT INTO gateway.outbox (tenant, kind, body) VALUES (%s, 'erase', '')", app.tenant)
    app.publish("later")
    follow(queries=())
    await eventually(app.causes)
    assert "user id" in app.causes()[0] and app.waiting() == 2
