"""What is committed takes effect once, in order."""

import signal

import pytest

from gateway import Conflict
from gateway.store import claims
from tests.follow.application import grant, join, leave
from tests.support.waiting import eventually


async def test_calls_take_effect_in_order_and_only_after_a_commit(app, acme, follow, node, connect):
    follow(queries=())
    ada = await connect(node, acme, "ada")
    await app.followed()
    with app.transaction() as still_open:
        still_open.publish("called first, committed last", users=["ada"])
        with app.transaction() as rolled_back:
            rolled_back.publish("never", users=["ada"])
            rolled_back.connection.rollback()
        with app.transaction() as committed:
            committed.publish("before she joined")
            committed.apply(grant("developers", "eng"), join("developers", "ada"))
            committed.publish("greeting")
            committed.apply(leave("developers", "ada"))
            committed.publish("after she left")
        await app.drained()
        assert await ada.data(acme) == ["greeting"]
    await app.drained()
    assert await ada.data(acme) == ["called first, committed last"]

    data = r'{"b": 1.10,  "a": [1e999, "\u0000é\ud83d\ude00"], "b": 123456789012345678901234567890}'
    for cast in "", "::json":
        app.run(f"SELECT gateway.publish(%s, %s{cast})", app.tenant, f'{{"users": ["ada"], "data": {data}}}')
        assert data in await ada.socket.recv()


async def test_a_backlog_of_many_batches_keeps_its_order(app, acme, follow, node, connect):
    ada = await connect(node, acme, "ada")
    app.run(
        """SELECT gateway.publish(%s, jsonb_build_object('all', true, 'durable', n %% 100 > 0, 'data',
            jsonb_build_array(n, repeat('x', CASE WHEN n < 10 THEN 300000 ELSE 0 END))))
        FROM generate_series(1, 1200) n""",
        app.tenant,
    )
    app.run("UPDATE gateway.outbox SET transaction_id = '99999999999'")  # as a dump from another server has them
    follow(queries=())
    assert [(await ada.receive())["data"][0] for _ in range(1200)] == [*range(1, 1201)]


REFUSE_DELETING = """
CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE connection_failure; END';
CREATE TRIGGER refuse BEFORE DELETE ON gateway.outbox FOR EACH ROW EXECUTE FUNCTION refuse();
"""


async def test_rows_that_were_handed_over_but_not_deleted_are_not_repeated(app, acme, follow, node, connect, stored):
    app.run(REFUSE_DELETING)
    ada = await connect(node, acme, "ada")
    app.apply(grant("developers", "eng"), join("developers", "ada"))
    app.publish("once")
    app.apply(leave("developers", "ada"), join("developers", "ada"), leave("developers", "ada"))
    first = follow("--leader-seconds", 0.5, queries=())
    assert [(await ada.receive())["op"] for _ in range(5)] == ["access", "message", "access", "access", "access"]
    first.kill()
    for key in stored.client.scan_iter(f"*{{{acme.name}}}*"):  # as after a very long time
        if stored.client.ttl(key) > 0:
            stored.client.delete(key)
    assert app.waiting() == 3

    app.run("DROP TRIGGER refuse ON gateway.outbox")
    follow(queries=())
    await app.drained()
    assert await ada.frames(acme) == []


async def test_many_changes_share_their_calls_to_redis(app, acme, follow):
    app.apply(*({"op": "set_groups", "user": user, "groups": ["staff"]} for user in range(2000)))
    for user in range(200):
        app.apply(leave("staff", user))
    follow(queries=())
    await app.drained()
    assert (await acme.export()).members == {"staff": {*map(str, range(200, 2000))}}
    assert (await claims.read_state(acme.scope)).writes < 100


async def test_a_database_that_is_made_anew_loses_no_row_to_an_old_id(app, acme, follow, node, connect):
    ada = await connect(node, acme, "ada")
    for round in range(2):
        app.run("TRUNCATE gateway.outbox, gateway.leader RESTART IDENTITY")
        app.publish(round, all=True)
        follower = follow(queries=())
        assert (await ada.receive())["data"] == round
        follower.kill()


async def test_a_claim_voids_the_writes_of_the_one_before(acme, backend):
    old = backend.tenant(acme.name)
    old.scope, *_ = await claims.take(acme.scope)
    await old.publish_many(two := [{"all": True, "data": 1}] * 2)
    await claims.take(acme.scope)
    for write in old.publish_many(two), old.join("developers", ["ada"]):
        with pytest.raises(Conflict):
            await write
    status = await acme.status()
    assert (status.published, status.users) == (2, 0)


async def test_one_follower_leads_and_another_takes_over_from_a_frozen_one(app, acme, follow, node, connect):
    ada = await connect(node, acme, "ada")
    first = follow("--leader-seconds", 1, queries=())
    await app.followed()
    second = follow("--leader-seconds", 1000, queries=())
    await eventually(lambda: second.status("/readyz") == 200)
    second.process.send_signal(signal.SIGHUP)  # changes nothing
    first.process.send_signal(signal.SIGSTOP)
    app.publish("while it is frozen", all=True)
    await app.drained()
    first.process.send_signal(signal.SIGCONT)
    await eventually(lambda: (first.metric("leader"), second.metric("leader")) == (0, 1))

    second.process.terminate()  # it gives up its long lease
    assert second.process.wait() == 0
    app.publish("afterwards", all=True)
    await app.drained()
    assert await ada.data(acme) == ["while it is frozen", "afterwards"]
