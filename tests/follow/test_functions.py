"""The SQL functions refuse what the SDK would refuse, and nothing else."""

import json

import psycopg
import pytest

from gateway import BadRequest
from gateway.protocol.changes import parse_changes
from gateway.protocol.limits import Limits
from gateway.protocol.messages import parse_message
from loadtest.harness.gateway_process import run_gateway

IDS = ["ada", 42, -7, 2**70, "007", "é" * 128, "é" * 129, "", "a\nb", "\x85", "\0", "\\u0000", 1.5, True, None, [], {}]
VALUES = [*IDS, *([id] for id in IDS), ["ada", 42], False, 2**63 - 1, 2**63]


def is_accepted(call, *arguments):
    try:
        call(*arguments)
    except (BadRequest, psycopg.errors.InvalidParameterValue):
        return False
    return True


def variations(valid, more_fields):
    """Each of the valid objects with one field left out, or set to each of the values."""
    for fields in valid:
        for name in [*fields, *more_fields]:
            yield {key: value for key, value in fields.items() if key != name}
            yield from (fields | {name: value} for value in VALUES)


def test_publish_agrees_with_the_sdk(app):
    valid = [{"data": 1, "teams": ["eng"]}, {"data": None, "users": ["ada"]}, {"data": "", "all": True}]
    messages = [*variations(valid, ["exclude", "id", "durable", "notify_offline", "team"]), [], "text", None]
    messages += [{"data": 1, "teams": [*range(count)]} for count in (1000, 1001)]
    messages += [{"data": "x" * size, "all": True} for size in (2**20 - 25, 2**20 - 24)]
    for text in map(json.dumps, messages):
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
    for change in [*variations(valid, ["write", "version"]), *VALUES]:
        changes = [valid[0], change]
        in_sql = is_accepted(app.run, "SELECT gateway.apply('t', %s)", json.dumps(changes))
        assert in_sql == is_accepted(parse_changes, changes), change


def test_a_bad_call_names_its_cause(app):
    for call, cause in [
        ("""publish('a{b}', '{"all":true,"data":1}')""", "brace"),
        ("""publish(NULL, '{"all":true,"data":1}')""", "The tenant has the id NULL"),
        ("publish('t', NULL)", "must be a JSON object, not NULL"),
        ("publish('t', '{')", "invalid input syntax for type json"),
        ("""apply('t', '{"op":"join"}')""", "must be a JSON array"),
        ("refresh('t', user_id => NULL)", "give the tenant alone"),
        ("refresh('t', team_id => '')", 'team_id has the id ""'),
    ]:
        with pytest.raises(psycopg.DataError, match=cause):
            app.run(f"SELECT gateway.{call}")


def test_the_setup_runs_again_and_keeps_what_is_queued(app):
    app.publish(1)
    app.run(run_gateway("follow", "--database", app.url, "--setup", "--max-teams", 1).stdout)
    assert app.waiting() == 1
    with pytest.raises(psycopg.DataError, match="the limit is 1"):
        app.publish(1, teams=["eng", "ops"])
