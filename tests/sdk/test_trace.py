"""`log` and `trace`, as an operator uses them. The model in tests/routing/test_exact.py checks every outcome."""

import json
import random

import pytest

from gateway import BadRequest, Raw
from loadtest.harness.gateway_process import run_gateway
from tests.support.access_model import names
from tests.support.waiting import settles_on


async def whole_log(tenant, team=None, limit=7):
    messages, after = [], None
    while True:
        page = await tenant.log(team, after=after, limit=limit)
        messages += page.messages
        if not (after := page.next):
            return messages
        assert page.messages


async def test_the_log_lists_what_a_replay_could_send_newest_first(acme):
    rng, published = random.Random(1), []
    assert await whole_log(acme) == []
    await acme.set_retention(messages=250)
    while len(published) < 300:
        batch = [
            {"teams": rng.sample(["eng", "engine", 7, 'a"b'], 2), "id": number, "data": number}
            for number in range(len(published), len(published) + rng.choice([1, 1, 5, 70]))
        ]
        published += zip(batch, await acme.publish_many(batch), strict=True)
        await acme.publish("live", teams=["eng"], durable=False)
    withdrawn = rng.sample(range(len(published) - 200, len(published)), 10)
    for number in withdrawn:
        await acme.retract(number, announce=number == withdrawn[0])
    kept = [(fields, receipt) for fields, receipt in published[:-250:-1] if fields["id"] not in withdrawn]
    for team, limit in (None, 7), (None, 1000), ("eng", 1), (7, 50), ('a"b', 50), ("en", 50):
        owed = [(fields["data"], receipt.cursor) for fields, receipt in kept if team in (None, *fields["teams"])]
        assert [(message.data, message.cursor) for message in await whole_log(acme, team, limit)] == owed
    assert (await acme.trace("ada", id=0)).outcome == "not_found"


async def test_each_interface_shows_a_message_as_it_was_published(shared_redis, acme, api, node, connect):
    await acme.add("eng", ["ada"], write=True)
    ada = await connect(node, acme, "ada")
    await ada.send(op="send", ref=1, teams=["eng"], id="m", data="hi")
    await ada.until("ok")
    fields = {"users": ["bob"], "exclude": ["cy"], "only": ["flag:a"], "unless": ["near:1.5,2.25,3km"], "tab": "t"}
    await acme.publish(Raw(b"[1.10, 1e999]"), **fields, id="m", author="dee")

    newest, sent = (await acme.log()).messages
    assert {name: getattr(newest, name) for name in fields} == fields | {"unless": ["near:1.5,2.25,3000m"]}
    assert (newest.author, newest.sender, sent.sender, sent.id, sent.data) == ("dee", None, "ada", "m", "hi")
    answer = await api.get(f"/v1/tenants/{acme.name}/log", params={"limit": 1})
    assert b'"data":[1.10, 1e999]' in answer.content
    older = await api.get(f"/v1/tenants/{acme.name}/log", params={"after": answer.json()["next"], "team": "eng"})
    printed = run_gateway("log", acme.name, "--team", "eng", "--redis", shared_redis.url).stdout
    assert older.json() == {"messages": [json.loads(printed)]}

    traced = await acme.trace("ada", id="m", sender="ada")
    assert traced == await acme.trace("ada", cursor=sent.cursor)
    expected = {"outcome": "entitled", "online": True, "reason": traced.reason}
    answer = await api.get(f"/v1/tenants/{acme.name}/trace", params={"user": "ada", "id": "m", "sender": "ada"})
    printed = run_gateway("trace", acme.name, "ada", "--id", "m", "--sender", "ada", "--redis", shared_redis.url).stdout
    assert answer.json() == json.loads(printed) == expected
    assert (await acme.trace("ada", id="m")).outcome == "no_access"
    assert (await api.get(f"/v1/tenants/{acme.name}/trace", params={"id": "m"})).status_code == 400


@pytest.mark.parametrize(
    ("fields", "outcome", "words"),
    [
        ({"teams": ["ops"]}, "no_access", "ada could not read ops. They have been given ops since."),
        ({"teams": ["egn", "ops"]}, "no_access", "no reader at all of egn. "),
        ({"teams": ["new"]}, "no_access", "no reader at all of new. "),
        ({"teams": names("t", 30)}, "no_access", "t3, t4 or 25 more."),
        ({"users": ["bob"]}, "no_access", "does not name ada"),
        ({"teams": ["eng"], "exclude": ["ada"]}, "excluded", "names ada in exclude"),
        ({"teams": ["eng"], "unless": ["flag:muted"]}, "excluded", "flag:muted in unless, and ada was in it"),
        ({"all": True, "only": ["flag:muted", "bucket:e=b"]}, "excluded", "bucket:e=b in only, and ada was not in"),
        ({"all": True, "only": ["active:7d"]}, "excluded", "For active:7d only the present is known"),
        ({"teams": ["ops", "eng"], "tab": "left"}, "entitled", "ada could read eng, but only the tab left"),
        ({"teams": ["eng"]}, "entitled", "offline, so only a replay could bring it. They have lost eng since"),
    ],
)
async def test_the_reason_names_what_decided_at_the_time(acme, fields, outcome, words):
    await acme.add("eng", ["ada"])
    await acme.add("ops", ["bob"])
    await acme.set_flag("muted", ["ada"])
    await acme.publish(1, **fields, id="m")
    await acme.remove("eng", ["ada"])
    await acme.add("ops", ["ada"])
    await acme.remove("ops", ["bob"])
    await acme.add("new", names("u", 300))
    await acme.delete_flag("muted")
    await acme.set_bucket("e", "b", ["ada"])
    traced = await acme.trace("ada", id="m")
    assert traced.outcome == outcome and words in traced.reason


async def test_online_is_as_it_was_until_its_events_are_dropped(acme, node, connect):
    async def publish():
        cursors.append((await acme.publish(1, users=["ada"])).cursor)

    async def is_online():
        return (await acme.recipients(users=["ada"])).online == ["ada"]

    cursors = []
    for _ in range(3):
        await publish()
        ada = await connect(node, acme, "ada")
        await publish()
        await connect(node, acme, f"ada {len(cursors)}")
        await ada.close()
        await settles_on(is_online, False)
    await publish()
    assert [(await acme.trace("ada", cursor=cursor)).online for cursor in cursors] == [False, True] * 3 + [False]
    await acme.set_event_retention(count=1)
    assert [(await acme.trace("ada", cursor=cursor)).online for cursor in cursors] == [None] * 5 + [True, False]


async def test_it_claims_nothing_that_the_logs_no_longer_show(acme, backend):
    await acme.set_retention(max_bytes=4000)
    await acme.add("eng", ["ada"])
    cursor = (await acme.publish(1, teams=["eng"], id="team")).cursor
    await acme.publish(1, all=True, unless=["flag:beta"], id="flag")
    await acme.publish(1, all=True, id="gone", author="cy")
    await acme.publish(1, all=True, id="retracted")
    await acme.publish(1, all=True, id="live", durable=False)
    await acme.add("eng", names("u", 1000))
    await acme.set_flag("beta", names("v", 1000))
    await acme.erase_user("cy")
    await acme.retract("retracted")
    for user, id, outcome in (
        *[("ada", "team", "entitled"), ("u0", "team", "not_found"), ("v0", "team", "no_access")],
        *[("u0", "flag", "entitled"), ("v0", "flag", "not_found"), ("nobody", "team", "no_access")],
        *[("ada", "gone", "retracted"), ("ada", "retracted", "retracted"), ("ada", "live", "not_found")],
    ):
        traced = await acme.trace(user, id=id)
        assert (user, id, traced.outcome) == (user, id, outcome) and "no reader" not in traced.reason
    for other in cursor[:-8] + "0" * 8, "0" * 8 + cursor[8:], cursor[:8] + "f" * 10 + cursor[18:]:
        assert (await acme.trace("ada", cursor=other)).outcome == "not_found"
    unknown = backend.tenant(f"{acme.name}x")
    assert (await unknown.trace("ada", cursor=cursor)).outcome == "not_found"


@pytest.mark.parametrize(
    "arguments", [{}, {"id": ""}, {"cursor": "soon"}, {"cursor": 7}, {"id": 1, "cursor": "0" * 26}, {"sender": "ada"}]
)
async def test_a_message_must_be_named_in_one_way(acme, arguments):
    with pytest.raises(BadRequest):
        await acme.trace("ada", **arguments)
