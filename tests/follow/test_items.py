"""Items that are set and deleted in SQL."""

from loadtest.chaos.items import stored_items
from tests.support.items import Observer


async def test_items_keep_their_place_and_one_without_room_is_set_aside(app, acme, follow, node, connect):
    app.seed()
    follow("--max-team-items", 2)
    await app.followed()
    ada = await Observer(await connect(node, acme, "ada"), "eng").start()
    with app.connection.transaction():
        app.run("SELECT gateway.set_item(%s, 'eng', 'a', '{\"n\": 1}'::jsonb, author => 'bob')", app.tenant)
        app.publish("between")
        for key in "b", "no room":
            app.run("SELECT gateway.set_item(%s, 'eng', %s, '2'::json, 60)", app.tenant, key)
        app.run("SELECT gateway.delete_item(%s, 'eng', 'b')", app.tenant)
        app.run("SELECT gateway.set_item(%s, 'eng', 'c', '3')", app.tenant)
        app.publish("last")
    told = []
    while told[-1:] != ["last"]:
        frame = await ada.peer.receive()
        told += [f"{change['op']} {change['key']}" for change in frame.get("changes", ())] or [frame["data"]]
    assert told == ["set a", "between", "set b", "delete b", "set c", "last"]
    assert ["max_team_items" in cause for cause in app.causes()] == [True]
    await acme.erase_user("bob")
    assert await stored_items(acme, "eng") == {"c": {"key": "c", "data": 3}}
