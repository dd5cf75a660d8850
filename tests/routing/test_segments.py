"""Who hears a message that is narrowed by segments."""

import asyncio
import json
import re
import tracemalloc
from unittest.mock import Mock

import pytest

from gateway import Backend, BadRequest
from gateway.protocol.segments import parse_narrowing
from gateway.protocol.subscriptions import UNFILTERED
from gateway.routing.audiences.listener import Listener
from gateway.routing.audiences.roster import Roster
from gateway.routing.audiences.segments import SegmentCache
from tests.support.waiting import eventually, settles_on

USERS = ["ada", "bob", "cy", "dee"]
BERLIN, POTSDAM, PARIS = (13.40, 52.52), (13.06, 52.39), (2.35, 48.86)


@pytest.fixture
async def company(acme):
    await acme.join("developers", ["ada", "bob", "cy"])
    await acme.grant("developers", ["eng"])
    await acme.set_flag("beta", ["ada", "bob", "dee"])
    await acme.set_flag("muted", ["bob"])
    await acme.set_bucket("home", "a", ["ada", "dee"])
    await acme.set_bucket("home", "b", ["bob"])
    for user, place in {"ada": BERLIN, "bob": POTSDAM, "dee": PARIS}.items():
        await acme.set_place(user, *place)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"teams": ["eng"], "only": ["flag:beta"]}, "ada bob"),
        ({"teams": ["eng"], "unless": ["flag:muted"]}, "ada cy"),
        ({"teams": ["eng"], "only": ["flag:beta"], "unless": ["flag:muted"]}, "ada"),
        ({"teams": ["eng"], "only": ["flag:beta"], "exclude": ["ada"]}, "bob"),
        ({"teams": ["eng"], "all": True, "only": ["flag:beta", "bucket:home=a"]}, "ada dee"),
        ({"users": ["bob", "cy", "dee"], "unless": ["bucket:home=a", "bucket:home=b"]}, "cy"),
        ({"all": True, "only": ["near:13.40,52.52,5km"]}, "ada"),
        ({"all": True, "only": ["near:13.40,52.52,20mi"]}, "ada bob"),
        ({"all": True, "unless": ["near:13.40,52.52,30000m"]}, "cy dee"),
        ({"teams": ["eng"], "only": ["active:1d"]}, "ada bob cy"),
        ({"all": True, "unless": ["active:90d"]}, ""),
        ({"all": True, "only": ["flag:unheard-of"]}, ""),
        ({"all": True, "only": ["bucket:home=c"]}, ""),
        ({"all": True, "only": ["flag:beta"], "unless": ["flag:beta"]}, ""),
        ({"teams": [], "only": ["flag:beta"]}, ""),
        ({"teams": ["eng"], "only": [], "unless": ["flag:unheard-of", "bucket:none=a"]}, "ada bob cy"),
    ],
)
async def test_narrowing(shared_redis, acme, company, node, other_node, connect, fields, expected):
    cursor = await acme.cursor()
    peers = [(user, await connect(on, acme, user)) for user in USERS for on in (node, other_node)]
    shared_redis.client.execute_command("SPUBLISH", f"messages:{{{acme.name}}}", json.dumps({**fields, "data": "raw"}))
    await acme.publish("logged", **fields)
    for user, peer in peers:
        assert await peer.data(acme) == (["raw", "logged"] if user in expected.split() else [])
    for user in USERS:
        resumed = await connect(node, acme, user, cursor)
        assert await resumed.data(acme) == (["logged"] if user in expected.split() else [])
    assert await acme.recipients(**fields) == (expected.split(), [])


async def test_a_change_holds_for_all_that_is_published_after_it(acme, company, node, connect):
    cy = await connect(node, acme, "cy")
    steps = [
        (lambda: acme.set_flag("beta", ["cy"]), []),
        (lambda: acme.set_bucket("home", "c", ["cy"]), ["heard"]),
        (lambda: acme.set_flag("muted", ["cy"]), []),
        (lambda: acme.delete_flag("muted"), ["heard"]),
        (lambda: acme.leave("developers", ["cy"]), []),
        (lambda: acme.join("developers", ["cy"]), ["heard"]),
        (lambda: acme.clear_bucket("home", ["cy"]), []),
        (lambda: acme.assign_buckets("home", ["cy"], {"c": 1}), ["heard"]),
        (lambda: acme.delete_experiment("home"), []),
    ]
    for change, expected in steps:
        await change()
        await acme.publish("heard", teams=["eng"], only=["flag:beta", "bucket:home=c"], unless=["flag:muted"])
        assert await cy.data(acme) == expected


@pytest.mark.parametrize("target", [{"teams": ["eng"]}, {"all": True}])
async def test_newcomers_are_judged_by_segments_that_were_cached_before(acme, company, node, connect, target):
    async def publish():
        await acme.publish("unmuted", **target, unless=["flag:muted"])
        await acme.publish("beta", **target, only=["flag:beta"])

    cy = await connect(node, acme, "cy")
    await publish()
    assert await cy.data(acme) == ["unmuted"]
    ada, bob = await connect(node, acme, "ada"), await connect(node, acme, "bob")
    await publish()
    assert [await peer.data(acme) for peer in (ada, bob)] == [["unmuted", "beta"], ["beta"]]

    await bob.close()
    await settles_on(lambda: acme.online("eng"), ["ada", "cy"])
    await acme.clear_flag("muted", ["bob"])
    await acme.clear_flag("beta", ["bob"])
    bob = await connect(node, acme, "bob")
    await publish()
    assert await bob.data(acme) == ["unmuted"]


async def test_offline_recipients_are_narrowed_too(acme, company):
    await acme.track(["ada", "bob"])
    fields = {"teams": ["eng"], "users": ["dee", "stranger"]}
    assert await acme.recipients(**fields, only=["active:7d"], unless=["flag:muted"]) == ([], ["ada"])
    assert await acme.recipients(**fields, unless=["active:7d"]) == ([], ["cy", "dee", "stranger"])


async def test_a_place_counts_until_it_moves_or_expires(acme, company, node, connect):
    ada = await connect(node, acme, "ada")

    async def hears():
        await acme.publish(1, teams=["eng"], only=["near:13.40,52.52,1km", "flag:beta"])
        return bool(await ada.data(acme))

    async def has_expired():
        return await acme.place("ada") is None

    assert await hears()
    await acme.set_place("ada", *PARIS)
    assert not await hears()
    await acme.set_place("ada", *BERLIN)
    assert await hears()
    await acme.set_place("ada", *BERLIN, seconds=0.05)
    await settles_on(hears, False)
    await eventually(has_expired)
    assert (await acme.place("bob")).longitude == pytest.approx(POTSDAM[0], abs=1e-5)


MALFORMED = [
    *["", "beta", "flag:", "Flag:beta", " flag:beta", "flag:a\nb", "flag:" + "x" * 257, "team:eng"],
    *["bucket:home", "bucket:=a", "bucket:home=", "active:7", "active:0d", "active:91d", "active:-1d", "active:7d\n"],
    *["active:\N{ARABIC-INDIC DIGIT SEVEN}d", "near:13.4,52.5", "near:13.4,52.5,5", "near:13.4,52.5,0km"],
    *["near:181,0,1km", "near:52.5,130.4,1km", "near:nan,0,1km", "near:0,0,-1km", "near:0,0,1e9km", 7, None],
]


@pytest.mark.parametrize("field", ["only", "unless"])
async def test_a_malformed_segment_is_an_error(shared_redis, acme, company, node, connect, field):
    ada = await connect(node, acme, "ada")
    for segments in [*([segment] for segment in MALFORMED), "flag:beta", "", {}, ["flag:muted"] * 17]:
        with pytest.raises(BadRequest):
            await acme.publish(1, all=True, **{field: segments})
        payload = json.dumps({"all": True, field: segments, "data": 1})
        shared_redis.client.execute_command("SPUBLISH", f"messages:{{{acme.name}}}", payload)
    assert await ada.frames(acme) == []


async def test_a_closed_socket_gets_no_further_deliveries(shared_redis, acme, company, start_node, connect):
    node = start_node(shared_redis.url)

    async def deliveries():
        for target in {"teams": ["eng"]}, {"all": True}:
            await acme.publish(1, **target, only=["flag:beta"])
        await ada.frames(acme)
        async with node.api() as api:
            return float(re.search(r"^\w*deliveries_total (.*)$", (await api.get("/metrics")).text, re.MULTILINE)[1])

    ada, bob = await connect(node, acme, "ada"), await connect(node, acme, "bob")
    assert await deliveries() == 5
    await bob.close()
    await settles_on(lambda: acme.online("eng"), ["ada"])
    assert await deliveries() == 5 + 3


async def test_segments_stay_right_through_more_connects_than_are_tracked(acme, node, connect):
    await acme.set_flag("muted", range(0, 1200, 2))
    first = await connect(node, acme, "first")
    await acme.publish("before", all=True, unless=["flag:muted"])
    assert await first.data(acme) == ["before"]
    for start in range(0, 1100, 100):
        for peer in await asyncio.gather(*(connect(node, acme, user) for user in range(start, start + 100))):
            peer.abort()
    muted, unmuted = await connect(node, acme, 1100), await connect(node, acme, 1101)
    await acme.publish("after", all=True, unless=["flag:muted"])
    assert [await peer.data(acme) for peer in (first, muted, unmuted)] == [["after"], [], ["after"]]


@pytest.mark.parametrize("uses", [1, 3], ids=["used once", "used again"])
async def test_a_segment_for_each_message_does_not_fill_the_memory(acme, uses):
    await acme.track(range(500))
    roster = Roster()
    for index in range(500):
        roster.add(Listener(Mock(identity=Mock(user=str(index))), index, UNFILTERED, (), ()))
    cache, everyone = SegmentCache(acme.scope, roster, 10_000, set, None), set(roster.sockets)
    tracemalloc.start()
    try:
        for batch in range(10):
            narrowings = [parse_narrowing((), (f"flag:muted-{batch}-{number}",)) for number in range(100)]
            for _ in range(uses):
                await cache.prepare(narrowings)
                assert all(cache.narrow(everyone, narrowing, "eng") == everyone for narrowing in narrowings)
                cache.trim()
        held = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/gateway/routing/*")]).traces
    finally:
        tracemalloc.stop()
    # Keeping every narrowed audience would take 16 MB or more.
    assert sum(trace.size for trace in held) < (500_000 if uses == 1 else 4_400_000)


async def test_a_segment_that_is_used_again_is_not_resolved_again(own_redis, start_node, connect):
    async with Backend(own_redis.url) as backend:
        await (acme := backend.tenant("acme")).set_flag("beta", ["ada"])
        ada = await connect(start_node(own_redis.url), acme, "ada")
        for number in range(10):
            if number == 2:
                own_redis.client.config_resetstat()
            await acme.publish(number, all=True, only=["flag:beta"])
            assert (await ada.receive())["data"] == number
    assert "cmdstat_smembers" not in own_redis.client.info("commandstats")
