"""The SQL functions refuse what the SDK would refuse, and nothing else."""

import json

import psycopg
import pytest

from gateway import BadRequest, Raw
from gateway.follow.rows import OutboxRow
from gateway.protocol.ids import parse_id
from gateway.protocol.items import SetItem, check_changes
from gateway.protocol.limits import Limits
from gateway.protocol.messages import MessageJson, parse_message

IDS = ["ada", 42, -7, 2**70, "007", "é" * 128, "é" * 129, "", "a\nb", "\x85", "\0", "\\u0000", 1.5, True, None, [], {}]
VALUES = [*IDS, *([id] for id in IDS), ["ada", 42], False, 2**63 - 1, 2**63]
TEXTS = ["1e2", "1E+2", "-0", "1.0", "1e200000", "1e-200000", "9" * 256, "9" * 257, "9" * 140_000, "0." + "1" * 20_000]
TEXTS += ['"1e2,"', r'"\"1e2]"', r'"caf\u00e9,"', r'"\ud800"', '"Straße"', "01e2", "1e2e2", "1e2 1"]
"""JSON that Python would not write, and some that is none."""
SEGMENTS = [
    *(f"flag:{name}" for name in ("beta", "", "a\nb", "é" * 129, "a:b=c")),
    *(f"bucket:{rest}" for rest in ("a=b", "a=b=c", "=b", "a=", "a")),
    *(f"active:{days}" for days in ("1d", "90d", "0d", "91d", "7", "7d\n", "\u0667d")),
    *(f"near:{circle}" for circle in ("180,-85,0.1km", "180.1,0,1m", "0,85.1,1mi", "0,0,0.0ft", "1,2", "1,2,3")),
    *("beta", 1, None, ["flag:a"]),
]


def is_accepted(call, *arguments):
    try:
        call(*arguments)
    except (BadRequest, psycopg.DataError):
        return False
    return True


def variations(valid, more_fields):
    """Each of the valid objects with one field left out, or set to each of the values."""
    for fields in valid:
        for name in [*fields, *more_fields]:
            yield {key: value for key, value in fields.items() if key != name}
            yield from (fields | {name: value} for value in VALUES)


def texts_in(template):
    return [template.replace("@", text) for text in (*TEXTS, *(f"[{text}]" for text in TEXTS))]


def test_publish_agrees_with_the_sdk(app):
    valid = [{"data": 1, "teams": ["eng"]}, {"data": None, "users": ["ada"]}, {"data": "", "all": True}]
    messages = [*variations(valid, ["exclude", "id", "durable", "notify_offline", "team"]), [], "text", None]
    messages += [{"data": 1, "teams": [*range(count)]} for count in (1000, 1001)]
    messages += [{"data": "x" * size, "all": True} for size in (2**20 - 25, 2**20 - 24)]
    messages += [valid[0] | {"only": [segment]} for segment in SEGMENTS]
    messages += [valid[0] | {"only": ["flag:a"] * 8, "unless": ["flag:b"] * count} for count in (8, 9)]
    messages += [[valid[0]], *(valid[0] | {field: 1} for field in MessageJson.__struct_fields__)]
    texts = [*map(json.dumps, messages), *texts_in('{"teams":["eng"],"data":@}'), *texts_in('{"users":@,"data":1}')]
    texts += [f'{{"teams":["eng"],"data":{"[" * deep}{leaf}{"]" * deep}}}' for deep in (128, 129) for leaf in ("", 1)]
    for text in texts:
        in_sql = is_accepted(app.run, "SELECT gateway.publish('t', %s)", text)
        assert in_sql == is_accepted(parse_message, text.encode(), Limits()), text[:200]


def test_apply_agrees_with_the_sdk(app):
    valid = [
        {"op": "join", "group": "g", "users": ["ada"]},
        {"op": "revoke", "group": "g", "teams": ["ada"]},
        {"op": "grant", "group": "g", "teams": ["ada"]},
        {"op": "set_groups", "user": "ada", "groups": ["g"]},
        {"op": "set_teams", "group": "g", "teams": ["ada", "42"]},
        {"op": "add", "team": "dm", "users": ["ada"]},
        {"op": "remove", "team": "dm", "users": ["ada"]},
    ]
    changes = [*variations(valid, ["write", "version"]), *VALUES]
    changes += [valid[3] | {"groups": groups} for groups in ([*range(10_001)], [*range(10_000), "0"])]
    texts = [json.dumps([valid[0], change]) for change in changes]
    texts += texts_in('[{"op":"leave","group":"g","users":@}]')
    texts += texts_in('[{"op":"set_groups","user":"ada","groups":[],"version":@}]')
    for text in texts:
        in_sql = is_accepted(app.run, "SELECT gateway.apply('t', %s)", text)
        assert in_sql == is_accepted(OutboxRow(1, "apply", text, "", 0, []).changes), text[:200]


async def test_withdrawals_agree_with_the_sdk_and_the_follower(app, acme):
    ids = [None, *(id for id in IDS if isinstance(id, str) and "\0" not in id)]
    calls = [(name, [id]) for name in ("retract", "disconnect", "erase_user") for id in ids]
    calls += [("retract", arguments) for id in ids for arguments in (["m", id], ["m", None, True, [id]])]
    calls += [("retract", ["m", None, False, [*map(str, range(count))]]) for count in (0, 1000, 1001)]
    for name, arguments in calls:
        try:
            in_sdk = await getattr(acme, name)(*arguments) in (None, False)
        except BadRequest:
            in_sdk = False
        assert is_accepted(app.call, name, *arguments) == in_sdk, (name, repr(arguments)[:200])
    for kind, body in app.run("SELECT kind, body FROM gateway.outbox"):
        row = OutboxRow(1, kind, body, "", 0, [])
        assert row.retraction() if kind == "retract" else row.user()


def test_a_bad_call_names_its_cause(app):
    for call, cause in [
        ("""publish('a{b}', '{"all":true,"data":1}')""", "brace"),
        ("""publish(NULL, '{"all":true,"data":1}')""", "The tenant has the id NULL"),
        ("""publish('', '{"teams":["eng"],"data":1}')""", 'The tenant has the id ""'),
        ("""publish('t', '{"all":true,"only":["beta"],"data":1}')""", "The forms are flag:beta"),
        ("publish('t', NULL)", "must be a JSON object, not NULL"),
        ("publish('t', '{')", "invalid input syntax for type json"),
        ("""apply('t', '{"op":"join"}')""", "must be a JSON array"),
        ("refresh('t', user_id => NULL)", "give the tenant alone"),
        ("retract('t', 'm', announce => NULL)", "must be true or false"),
        ("erase_user('t', NULL)", "user_id has the id NULL"),
        ("refresh('t', team_id => '')", 'team_id has the id ""'),
    ]:
        with pytest.raises(psycopg.DataError, match=cause):
            app.run(f"SELECT gateway.{call}")


def test_set_item_agrees_with_the_sdk_and_the_follower(app, acme):
    def in_sdk(team, key, data, seconds, author):
        parse_id(team, "team")
        check_changes([SetItem(key, acme.writer.write_data(Raw(data)), seconds, author)], Limits())

    valid = {"team": "eng", "key": "k", "data": "null", "seconds": 60, "author": None}
    ids = [id for id in IDS if isinstance(id, str) and "\0" not in id]
    data = [*TEXTS, "", "1,2", '1,"key":"other"', r'"\u0000"', *(f'"{"x" * size}"' for size in (2**20 - 2, 2**20 - 1))]
    data += [f"{'[' * deep}{leaf}{']' * deep}" for deep in (128, 129) for leaf in ("", 1)]
    seconds = [0, 0.001, 0.0009, 2592000, 2592001, -1, float("nan"), float("inf"), None]
    cases = {"team": [*ids, None], "key": [*ids, None], "author": ids, "data": data, "seconds": seconds}
    for arguments in ([*(valid | {name: value}).values()] for name, values in cases.items() for value in values):
        in_sql = is_accepted(app.run, "SELECT gateway.set_item('t', %s, %s, %s, %s, %s)", *arguments)
        assert in_sql == is_accepted(in_sdk, *arguments), repr(arguments)[:200]
    for (body,) in app.run("SELECT body FROM gateway.outbox"):
        OutboxRow(1, "item", body, "", 0, []).item_change(Limits())
