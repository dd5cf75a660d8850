"""Each call of the HTTP API, with its answer checked against the OpenAPI document."""

import json
import re
import time
import uuid
from urllib.parse import quote

import pytest
from jsonschema import Draft202012Validator

from loadtest.harness.gateway_process import run_gateway
from tests.support.peer import make_token
from tests.support.waiting import settles_on

ODD_IDS = ["a/b", "100%", "%2F", "a b+c", "?x=1#y", "日本語/📦", "../up", "v1/tenants"]


def escaped(name):
    return quote(name, safe="")


@pytest.fixture
async def call(api, acme):
    """Makes a call on a tenant that must succeed. Its body and its answer must be as the document says."""
    document = (await api.get("/openapi.json")).json()

    def check(value, part):
        schema = part["content"]["application/json"]["schema"]
        Draft202012Validator({**schema, "components": document["components"]}).validate(value)

    async def call(method, path, body=None, tenant=acme, **query):
        path = f"/v1/tenants/{escaped(tenant.name)}{path}"
        [operation] = [
            operations[method.lower()]
            for template, operations in document["paths"].items()
            if re.fullmatch(re.sub("{.*?}", "[^/]+", template), path) and method.lower() in operations
        ]
        if body is not None:
            check(body, operation["requestBody"])
        answer = await api.request(method, path, json=body, params=query)
        assert answer.status_code == 200, answer.text
        check(answer.json(), operation["responses"]["200"])
        return answer.json()

    return call


@pytest.fixture
async def eng(acme):
    await acme.join("developers", ["ada", "bob"])
    await acme.grant("developers", ["eng"])


async def test_a_message_is_published_once_per_id(call, acme, eng, node, connect):
    ada = await connect(node, acme, "ada")
    first = await call("POST", "/messages", {"teams": ["eng"], "id": 19, "data": "hello"})
    again = await call("POST", "/messages", {"teams": ["eng"], "id": "19", "data": "hello"})
    assert (first["duplicate"], again) == (False, {"cursor": first["cursor"], "duplicate": True})
    assert await ada.frames(acme) == [
        {"op": "message", "team": "eng", "id": "19", "cursor": first["cursor"], "data": "hello"}
    ]


async def test_an_array_is_published_in_order(call, acme, eng, node, connect):
    ada = await connect(node, acme, "ada")
    receipts = await call("POST", "/messages", [{"all": True, "durable": n != 1, "data": n} for n in range(1200)])
    assert [frame.get("cursor") for frame in await ada.frames(acme)] == [receipt["cursor"] for receipt in receipts]
    assert receipts[1] == {"cursor": None, "duplicate": False}
    assert await call("POST", "/messages", []) == []


@pytest.mark.parametrize("wrap", ["%s", " \n[ %s ]"])
async def test_data_arrives_byte_for_byte(api, acme, node, connect, wrap):
    ada = await connect(node, acme, "ada")
    data = '{ "b": 1.10, "a":[123456789012345678901234567890, 1e999, -0],\n"b": "\\u00e9 é \\/" }'
    await api.post(f"/v1/tenants/{acme.name}/messages", content=wrap % f'{{"data": {data}, "users": ["ada"]}}')
    while "data" not in (frame := await ada.socket.recv()):
        pass
    assert data in frame


async def test_a_client_resumes_from_the_cursor(call, acme, node, connect):
    await acme.publish("rendered", all=True)
    position = await call("GET", "/cursor")
    await acme.publish("since", all=True)
    assert await (await connect(node, acme, "ada", position["cursor"])).data(acme) == ["since"]


async def test_every_kind_of_change_is_applied_in_order(call):
    changes = [
        {"op": "join", "group": "g", "users": ["ada", 42, "bob"]},
        {"op": "leave", "group": "g", "users": ["bob"]},
        {"op": "grant", "group": "g", "teams": ["eng", "ops"], "write": True},
        {"op": "revoke", "group": "g", "teams": ["ops"]},
        {"op": "set_groups", "user": "eve", "groups": ["h"], "version": 2},
        {"op": "set_groups", "user": "eve", "groups": ["g"], "version": 1},
        {"op": "set_teams", "group": "h", "teams": ["ops", "hr"], "write": ["hr"]},
        {"op": "add", "team": "dm", "users": ["ada", "bob"], "write": True},
        {"op": "remove", "team": "dm", "users": ["bob"]},
    ]
    assert await call("POST", "/acl", {"changes": changes}) == {"ignored": [5]}
    assert await call("POST", "/acl", {"changes": changes[:1]}) == {}
    assert await call("POST", "/acl", {"changes": changes[1:2]}) == {}
    assert await call("POST", "/recipients", {"teams": ["dm"]}) == {"online": [], "offline": ["ada"]}
    assert await call("POST", "/recipients", {"teams": ["eng"]}) == {"online": [], "offline": ["ada", "42"]}
    assert await call("POST", "/recipients", {"teams": ["ops"]}) == {"online": [], "offline": ["eve"]}
    explanation = await call("GET", "/users/eve/teams/hr")
    assert (explanation["write"], explanation["through"]) == (True, ["h"])


async def test_recipients_are_split_by_presence(call, acme, eng, node, connect):
    await connect(node, acme, "ada")
    targets = {"teams": ["eng"], "users": [7], "exclude": ["bob"], "all": None}
    assert await call("POST", "/recipients", targets) == {"online": ["ada"], "offline": ["7"]}


@pytest.mark.parametrize("limit", [1, 3, 6, 1000])
async def test_pages_of_online_users_hold_each_once(call, acme, node, connect, limit):
    await acme.join("all", range(3000))
    await acme.grant("all", ["eng"])
    online = ["0", "7", "8", "9", "1500", "2999"]
    for user in [*online, "outsider"]:
        await connect(node, acme, user)
    pages = [await call("GET", "/teams/eng/online", limit=limit)]
    while "next" in pages[-1]:
        pages.append(await call("GET", "/teams/eng/online", limit=limit, after=pages[-1]["next"]))
    assert [page["users"] for page in pages] == [online[at : at + limit] for at in range(0, 6, limit)]
    assert await call("GET", "/teams/unknown/online") == {"users": []}


async def test_teams_are_listed_in_pages_with_their_counts(call, acme, eng, node, connect):
    assert await call("GET", "/teams", after="eng") == {"teams": []}
    names = [f"t{number:03}" for number in range(700)]
    await acme.grant("developers", names)
    await acme.grant("nobody", ["void"])
    await connect(node, acme, "ada")
    first = await call("GET", "/teams", limit=600)
    second = await call("GET", "/teams", limit=102, after=first["next"])
    assert len(first["teams"]) == 600 and "next" not in second
    assert first["teams"] + second["teams"] == [
        *({"team": team, "users": 2, "online": 1} for team in ["eng", *names]),
        {"team": "void", "users": 0, "online": 0},
    ]


async def test_teams_and_users_are_found_by_prefix(call, acme):
    names = ["a", "a*", "a*b", "a*c", "ab", "b"]
    await acme.join("g", [*names, *range(3000)])
    await acme.grant("g", names)

    async def find(kind, **query):
        pages = [await call("GET", f"/{kind}", **query)]
        while "next" in pages[-1]:
            pages.append(await call("GET", f"/{kind}", after=pages[-1]["next"], **query))
        return sorted(found["team"] if kind == "teams" else found for page in pages for found in page[kind])

    for prefix in "a", "a*", "a*b", "aa", "c":
        expected = [name for name in names if name.startswith(prefix)]
        assert await find("teams", prefix=prefix, limit=1) == await find("users", prefix=prefix, limit=1) == expected
    assert len({*await find("users", limit=1000)}) == 3006


async def test_a_tab_is_listed_where_it_has_entered_and_can_be_the_target(call, shared_redis, acme, eng, node, dial):
    tabs = [await dial(node) for _ in range(2)]
    for name, tab in enumerate(tabs):
        await tab.send(op="auth", token=make_token(acme.name, "ada"), tab=str(name))
        tab.welcome = await tab.receive()
    await tabs[0].socket.send('{"op":"enter","ref":1,"team":"eng","state":{"at":\n1.10}}')
    await tabs[0].until("ok")
    assert await call("GET", "/teams/eng/here") == {"here": [{"user": "ada", "tab": "0", "state": {"at": 1.1}}]}
    assert [tab.state for tab in await acme.here("eng")] == [{"at": 1.1}]
    listed = run_gateway("here", acme.name, "eng", GATEWAY_REDIS=shared_redis.url).stdout
    assert listed == '{"user":"ada","tab":"0","state":{"at":1.10}}\n'

    await call("POST", "/messages", {"users": ["ada"], "tab": "1", "data": "http"})
    await acme.publish("sdk", teams=["eng"], tab=1)
    run_gateway("publish", acme.name, "--all", "--tab", 0, '"command"', GATEWAY_REDIS=shared_redis.url)
    assert await tabs[0].data(acme) == ["command"]
    assert (await tabs[1].data(acme))[:2] == ["http", "sdk"]


async def test_a_user_is_described(call, acme, eng, node, other_node, connect):
    await acme.add("dm", ["ada"], write=True)
    for each in node, node, other_node:
        await connect(each, acme, "ada")
    expected = {"groups": ["developers"], "teams": ["dm", "eng"], "writable": ["dm"], "more_teams": False}
    assert await call("GET", "/users/ada") == {"known": True, "nodes": 2, **expected}
    many = [f"t{number:04}" for number in range(1100)]
    await acme.set_groups("bob", range(9))
    await acme.apply({"op": "grant", "group": group, "teams": many, "write": group == 8} for group in range(9))
    bob = await call("GET", "/users/bob")
    assert (bob["teams"], bob["writable"], bob["more_teams"]) == (many[:1000], many[:1000], True)


async def test_a_users_sockets_are_listed(call, acme, node, other_node, dial, connect):
    began, teams = time.time(), [f"t{number:02}" for number in range(25)]
    await connect(node, acme, "ada")
    await connect(node, acme, "bob")
    tab = await dial(other_node)
    await tab.request(op="auth", token=make_token(acme.name, "ada"), tab="k3", subscribe={"prefixes": ["chat:"]})
    await tab.request(op="subscribe", ref=1, teams=teams)
    answer = await call("GET", "/users/ada/sockets")
    assert answer["unanswered"] == 0
    assert all(began - 30 < socket["since"] <= time.time() for socket in answer["sockets"])
    assert {socket["pid"]: (socket["tab"], socket["filter"]) for socket in answer["sockets"]} == {
        node.process.pid: (None, None),
        other_node.process.pid: ("k3", {"teams": teams[:20], "prefixes": ["chat:"], "more": 5}),
    }
    assert await call("GET", "/users/cy/sockets") == {"sockets": [], "unanswered": 0}


async def test_an_unknown_tenant_is_empty_and_is_not_created_by_a_look(call, backend, acme):
    assert await call("GET", "/teams") == {"teams": []}
    assert await call("GET", "/teams/eng/online") == {"users": []}
    assert (await call("GET", "/status"))["users"] == 0
    assert await call("GET", "/users") == {"users": []}
    assert not (await call("GET", "/users/ada"))["known"]
    assert await call("POST", "/recipients", {"users": ["ada"]}) == {"online": [], "offline": ["ada"]}
    assert acme.name not in await backend.tenants()


async def test_tenants_are_listed_in_pages(api, backend):
    names = [f"{stem}/{letter}" for stem in [uuid.uuid4().hex] for letter in "abc"]
    for name in names:
        await backend.tenant(name).cursor()
    page = (await api.get("/v1/tenants", params={"after": names[0][:-1], "limit": 2})).json()
    assert page == {"tenants": names[:2], "next": names[1]}
    assert (await api.get("/v1/tenants", params={"after": page["next"]})).json()["tenants"][0] == names[2]


async def test_status_shows_counts_and_retention(call, acme, eng):
    await acme.publish("hello", all=True)
    await call("PUT", "/retention", {"seconds": 60, "messages": 5})
    expected = {"users": 2, "teams": 1, "published": 1, "keep_seconds": 60, "keep_messages": 5, "stale": False}
    assert (await call("GET", "/status")).items() >= expected.items()
    assert await call("POST", "/trust") == {"was_stale": False}


@pytest.mark.parametrize(
    ("method", "path", "users_left", "code"),
    [("POST", "/users/ada/disconnect", 2, 4401), ("DELETE", "/users/ada", 1, 4403), ("DELETE", "", 0, 4403)],
)
async def test_a_user_is_shut_out(call, acme, eng, node, connect, dial, method, path, users_left, code):
    ada = await connect(node, acme, "ada")
    await call(method, path, **{} if path else {"confirm": acme.name})
    assert await ada.close_code() == 4403
    again = await dial(node)
    await again.send(op="auth", token=make_token(acme.name, "ada"))
    assert await again.close_code() == code
    assert (await acme.status()).users == users_left


@pytest.mark.parametrize("name", ODD_IDS)
async def test_any_id_works_in_a_path(call, backend, acme, node, connect, name):
    tenant = backend.tenant(f"{acme.name}{name}")
    await tenant.join("g", [name])
    await tenant.grant("g", [name])
    peer = await connect(node, tenant, name)
    assert await call("GET", f"/teams/{escaped(name)}/online", tenant=tenant) == {"users": [name]}
    await call("DELETE", f"/users/{escaped(name)}", tenant=tenant)
    assert await peer.close_code() == 4403
    await settles_on(lambda: tenant.online(name), [])


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("", "?confirm=acme"),
        ("?confirm=other", "?confirm=acme"),
        ("/users/..", "?confirm=acme"),
        ("/flags/..", "?confirm=acme"),
        ("/users/./place", "?confirm=place"),
        ("/users/ada?lovelace", "Percent-encode"),
        ("/users/ada?lovelace/place", "Percent-encode"),
    ],
)
async def test_an_erase_never_takes_more_than_was_meant(api, acme, path, cause):
    await acme.join("g", ["ada", "place", ".."])
    answer = await api.delete(f"/v1/tenants/{acme.name}{path}")
    assert answer.status_code == 400 and cause in answer.json()["message"]
    for meant in "%2E%2E", "place?confirm=place":
        assert (await api.delete(f"/v1/tenants/{acme.name}/users/{meant}")).status_code == 200
    assert (await acme.export()).members == {"g": {"ada"}}


GOOD_MESSAGE = '{"all": true, "data": 1}'
GOOD_CHANGE = '{"op": "join", "group": "g", "users": ["ada"]}'


@pytest.mark.parametrize(
    ("method", "path", "body", "cause"),
    [
        ("POST", "/messages", "", "truncated"),
        ("POST", "/messages", "null", "object"),
        ("POST", "/messages", '{"data": 1}', "no target"),
        ("POST", "/messages", '{"all": true}', "data"),
        ("POST", "/messages", '{"all": true, "exlude": ["7"], "data": 1}', "exlude"),
        ("POST", "/messages", b'{"all": true, "data": "\xff"}', "UTF-8"),
        ("POST", "/messages", r'{"all": true, "data": "\ud83d\ude00\ud83d"}', "half of a surrogate pair"),
        ("POST", "/messages", r'{"all": true, "data": "\ude00"}', "half of a surrogate pair"),
        ("POST", "/messages", f"[{GOOD_MESSAGE}, 5]", "$[1]"),
        ("POST", "/messages", f'[{GOOD_MESSAGE}, {{"data": 2}}]', "Message 1"),
        ("POST", "/messages", f"[{GOOD_MESSAGE}", "truncated"),
        ("POST", "/messages", "[" * 100_000, "object"),
        ("POST", "/messages", '[{"data":' + "[" * 100_000, "Bad request"),
        ("POST", "/messages", json.dumps({"all": True, "data": "x" * 2**20}), "max_message_bytes"),
        ("POST", "/acl", f'{{"changes": [{GOOD_CHANGE}, {{"op": "join", "group": "", "users": []}}]}}', "changes[1]"),
        ("POST", "/acl", f'{{"changes": [{GOOD_CHANGE}, {{"op": "promote"}}]}}', "promote"),
        ("POST", "/acl", '{"changes": [{"op": "join", "group": "g", "users": "ada"}]}', "list of user ids"),
        ("POST", "/acl", '{"changes": [{"op": "join", "group": "g", "users": [1.5]}]}', "1.5"),
        ("POST", "/recipients", "{}", "no target"),
        ("PUT", "/retention", '{"seconds": 0}', "seconds"),
        ("GET", "/teams/eng/online?after=x", None, "after"),
        ("GET", "/teams/eng/online?limit=0", None, "limit"),
        ("GET", "/teams?limit=many", None, "limit"),
        ("GET", "/teams/%FF/online", None, "Unicode"),
        ("DELETE", "/users/a%0Ab", None, "control"),
        ("GET", "%7B/status", None, "brace"),
    ],
    ids=lambda value: repr(value)[:30],
)
async def test_a_bad_request_names_its_cause_and_changes_nothing(api, acme, method, path, body, cause):
    before = await acme.status()
    answer = await api.request(method, f"/v1/tenants/{acme.name}{path}", content=body)
    assert (answer.status_code, answer.json()["code"]) == (400, "bad_request")
    assert cause in answer.json()["message"]
    assert await acme.status() == before


async def test_a_large_body_is_taken_up_to_its_limit_of_values(api, acme):
    path = f"/v1/tenants/{acme.name}/flags/beta"
    assert (await api.put(path, json={"users": [7] * 999_000})).status_code == 200
    answer = await api.put(path, json={"users": [8] * 1_000_001})
    assert answer.status_code == 413 and "1,000,000 values" in answer.json()["message"]
    assert await acme.flagged("beta") == ["7"]
    answer = await api.post(f"/v1/tenants/{acme.name}/messages", content=f"[{','.join([GOOD_MESSAGE] * 250_001)}]")
    assert answer.status_code == 413 and "250,000 messages" in answer.json()["message"]
