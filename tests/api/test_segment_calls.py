"""Flags, buckets, places and activity over HTTP and on the command line."""

import json
from datetime import date, timedelta

import pytest

from loadtest.harness.gateway_process import run_gateway
from tests.api.test_http_calls import call, escaped  # noqa: F401
from tests.support.waiting import settles_on


async def test_flags_over_http(call):  # noqa: F811
    path = "/flags/" + escaped("a/b: 日本")
    await call("PUT", path, {"users": ["ada", 42, "bob", "cy"]})
    await call("DELETE", path, {"users": ["bob", "nobody"]})
    assert await call("GET", "/flags") == {"flags": {"a/b: 日本": 3}}
    first = await call("GET", path, limit=2)
    assert (first["count"], first["users"]) == (3, ["ada", "42"])
    assert await call("GET", path, after=first["next"]) == {"count": 3, "users": ["cy"]}
    assert await call("POST", path + "/lookup", {"users": ["bob", 42]}) == {"users": ["42"]}
    narrowed = await call("POST", "/recipients", {"users": ["ada", "bob", "new"], "unless": ["flag:a/b: 日本"]})
    assert sorted(narrowed["offline"]) == ["bob", "new"]
    await call("DELETE", path, {"all": True})
    assert await call("GET", path) == {"count": 0, "users": []}


async def test_buckets_places_and_activity_over_http(call):  # noqa: F811
    await call("PUT", "/experiments/home/buckets/a", {"users": ["ada", "cy"]})
    assigned = await call("POST", "/experiments/home/assign", {"users": ["ada", "bob"], "weights": {"a": 0, "b": 1}})
    assert assigned == {"users": {"ada": "a", "bob": "b"}}
    await call("DELETE", "/experiments/home", {"users": ["ada"]})
    assert await call("POST", "/experiments/home/lookup", {"users": ["ada", "cy"]}) == {"users": {"cy": "a"}}
    assert await call("GET", "/experiments/home") == {"buckets": {"a": 1, "b": 1}}
    assert await call("GET", "/experiments") == {"experiments": {"home": {"a": 1, "b": 1}}}
    await call("DELETE", "/experiments/home", {"all": True})
    assert await call("GET", "/experiments") == {"experiments": {}}

    await call("PUT", "/users/ada/place", {"longitude": -74, "latitude": 40.7})
    assert (await call("GET", "/users/ada/place"))["place"]["longitude"] == pytest.approx(-74)
    await call("DELETE", "/users/ada/place")
    assert await call("GET", "/users/ada/place") == {"place": None}

    day = (await call("GET", "/stats"))["actives"][-3]["day"]
    await call("POST", "/activity", {"users": ["ada", "bob"], "day": day})
    await call("POST", "/activity", {"users": ["ada"]})
    await call("POST", "/messages", {"teams": ["eng"], "only": ["flag:beta"], "data": 1})
    stats = await call("GET", "/stats", days=7)
    assert {"day": day, "daily": 2, "weekly": 2, "monthly": 2} in stats["actives"]
    assert sum(actives["daily"] for actives in stats["actives"]) == 3

    async def busiest():
        return (await call("GET", "/stats", days=7))["busiest_teams"]

    await settles_on(busiest, [{"team": "eng", "messages": 1, "senders_estimate": 0}])


@pytest.mark.parametrize(
    ("method", "path", "body", "cause"),
    [
        ("PUT", "/flags/beta", {"users": ["ada", ""]}, "user id"),
        ("DELETE", "/flags/beta", {}, "either"),
        ("DELETE", "/flags/beta", {"users": [], "all": True}, "either"),
        ("GET", "/flags/beta?after=x", None, "after"),
        ("PUT", "/experiments/a=b/buckets/c", {"users": ["ada"]}, '"="'),
        ("POST", "/experiments/home/assign", {"users": ["ada"], "weights": {}}, "weight"),
        ("POST", "/experiments/home/assign", {"users": ["ada"], "weights": {"a": -1, "b": 2}}, "weight"),
        ("POST", "/experiments/x/assign", {"users": ["ada"], "weights": {f"b{n}": 1 for n in range(64)}}, "63"),
        ("PUT", "/users/ada/place", {"longitude": 52.5, "latitude": 130}, "latitude"),
        ("PUT", "/users/ada/place", {"longitude": 0, "latitude": 0, "seconds": 0}, "lifetime"),
        ("POST", "/activity", {"users": ["ada"], "day": "2001-01-01"}, "days ago"),
        ("POST", "/activity", {"users": ["ada"], "day": "9999-01-01"}, "to come"),
        ("POST", "/activity", {"users": ["ada"], "day": "yesterday"}, "date"),
        ("GET", "/stats?days=61", None, "1 to 60"),
        ("POST", "/messages", {"all": True, "only": ["beta"], "data": 1}, "flag:beta"),
    ],
)
async def test_a_refusal_names_its_cause_and_changes_nothing(api, acme, method, path, body, cause):
    answer = await api.request(method, f"/v1/tenants/{acme.name}{path}", json=body)
    assert (answer.status_code, answer.json()["code"]) == (400, "bad_request")
    assert cause in answer.json()["message"]
    assert (await acme.status()).users == 0


@pytest.fixture
def gateway(shared_redis):
    def gateway(*arguments):
        result = run_gateway(*arguments, GATEWAY_REDIS=shared_redis.url, COLUMNS="80")
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    return gateway


@pytest.mark.slow
async def test_flags_on_the_command_line(gateway, acme, node, connect):
    gateway("flag", "set", acme.name, "beta", "ada", "007", "bob")
    gateway("flag", "clear", acme.name, "beta", "bob")
    assert gateway("flag", "show", acme.name, "beta") == "ada\n007\n"
    assert gateway("flag", "show", acme.name, "beta", "bob", "007") == "007\n"
    assert gateway("flag", "count", acme.name, "beta") == "2\n"
    assert gateway("flag", "list", acme.name) == "beta\t2\n"

    ada, bob = await connect(node, acme, "ada"), await connect(node, acme, "bob")
    gateway("publish", acme.name, "--all", "--only", "flag:beta", "--unless", "near:-74,40.7,1km", "1")
    assert (await ada.data(acme), await bob.data(acme)) == ([1], [])
    gateway("flag", "delete", acme.name, "beta")
    assert await acme.flags() == {}


@pytest.mark.slow
async def test_buckets_and_places_on_the_command_line(gateway, acme):
    gateway("bucket", "set", acme.name, "home", "a", "ada", "cy")
    assigned = gateway("bucket", "assign", acme.name, "home", "ada", "bob", "--weight", "a=0", "--weight", "b=2.5")
    assert assigned == "ada\ta\nbob\tb\n"
    gateway("bucket", "clear", acme.name, "home", "ada")
    assert gateway("bucket", "show", acme.name, "home", "ada", "cy") == "cy\ta\n"
    assert gateway("bucket", "count", acme.name, "home") == "a\t1\nb\t1\n"
    assert gateway("bucket", "list", acme.name) == "home\ta\t1\nhome\tb\t1\n"
    gateway("bucket", "delete", acme.name, "home")
    assert await acme.experiments() == {}

    gateway("place", "set", acme.name, "ada", "-58.4", "-34.6")
    assert json.loads(gateway("place", "show", acme.name, "ada"))["latitude"] == pytest.approx(-34.6)
    gateway("place", "clear", acme.name, "ada")
    assert await acme.place("ada") is None


@pytest.mark.slow
async def test_stats_on_the_command_line(gateway, acme):
    day = (await acme.stats()).actives[-4].day
    gateway("track", acme.name, "ada", "bob", "--day", day)
    await acme.track(["ada"], day=day + timedelta(1))
    await acme.publish(1, teams=["[/bold]"])
    await acme.stats()  # which writes this process's figures
    lines = [line.split() for line in gateway("stats", acme.name).splitlines()]
    assert [str(day), "2", "2", "2", "2", "50%", "0%"] in lines
    assert ["[/bold]", "1", "0"] in lines
    cohorts = json.loads(gateway("stats", acme.name, "--days", 7, "--json"))["retention"]
    assert [cohort["retained"][:2] for cohort in cohorts if date.fromisoformat(cohort["day"]) == day] == [[2, 1]]
