"""The rules that need no I/O, against plain models."""

import enum
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from websockets.protocol import State
from websockets.server import ServerProtocol

from gateway import BadRequest, Limits
from gateway.protocol.frames import Payload
from gateway.protocol.ids import parse_id, parse_ids, parse_tenant
from gateway.protocol.messages import parse_raw
from gateway.sockets.encodings import text_frame

seeded = settings(derandomize=True, deadline=None, database=None)
tricky_text = st.text('[]{}"\\é', max_size=6)
values = st.recursive(
    st.none() | st.integers() | tricky_text, lambda inner: st.lists(inner) | st.dictionaries(tricky_text, inner)
)


def depth(value):
    children = value.values() if isinstance(value, dict) else value
    return 1 + max(map(depth, children), default=0) if isinstance(value, dict | list) else 0


@seeded
@given(values, st.integers(1, 4))
def test_nesting_is_counted_outside_strings(value, limit):
    payload = json.dumps({"all": True, "data": value}).encode()
    if depth(value) <= limit:
        assert json.loads(bytes(parse_raw(payload, Limits(max_nesting=limit)).data)) == value
    else:
        with pytest.raises(BadRequest, match=f"nests {depth(value)} deep"):
            parse_raw(payload, Limits(max_nesting=limit))


@settings(seeded, max_examples=1000)
@given(st.lists(st.sampled_from([*'[]{}",:\\ -+.eE01\n\x01', "true", "nul", "\\u12", "\\n", '"a"'])).map("".join))
def test_only_valid_json_is_forwarded(text):
    payload = '{"all":true,"data":' + text + "}"
    try:
        forwarded = bytes(parse_raw(payload.encode(), Limits()).data)
    except BadRequest:
        return
    assert json.loads(forwarded) == json.loads(payload)["data"]


@pytest.mark.parametrize("size", [0, 125, 126, 65_535, 65_536])
def test_frames_are_what_the_library_would_write(size):
    library = ServerProtocol(state=State.OPEN)
    library.send_text(b"x" * size)
    assert [text_frame(Payload(b"x" * size))] == library.data_to_send()


@pytest.mark.parametrize("value", ["", "é" * 129, "a\tb", "\x7f", "\x85", "\ud800", True, 1.0, None, b"a"])
def test_what_is_no_id(value):
    with pytest.raises(BadRequest, match="user id"):
        parse_id(value, "user")


def test_an_integer_too_long_to_print_is_no_id():
    with pytest.raises(BadRequest, match="user id"):
        parse_id(10**5000, "user")


def test_an_enum_member_means_its_value():
    class Team(str, enum.Enum):  # noqa: UP042
        ENG = "eng"

    class Level(int, enum.Enum):
        TOP = 7

    assert parse_ids([Team.ENG, Level.TOP], "team") == ["eng", "7"]


def test_a_string_is_no_list_of_ids():
    with pytest.raises(BadRequest, match="list of user ids"):
        parse_ids("ada", "user")


def test_a_tenant_has_no_braces():
    with pytest.raises(BadRequest, match="brace"):
        parse_tenant("a}b")
