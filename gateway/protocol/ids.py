"""The ids of tenants, users, groups, teams and messages."""

import re
import reprlib
from collections.abc import Iterable, Mapping
from enum import Enum
from uuid import UUID

from gateway.protocol.errors import BadRequest

Id = str | int | UUID

MAX_ID_BYTES = 256
_NOT_TEXT = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")

EVERYONE = ""
"""Stands for all of the tenant's users where a team is expected. No team has this id."""


def parse_id(value: object, kind: str) -> str:
    """The text of an id. `kind` says in an error what it identifies."""
    if type(value) is str and value.isprintable() and 0 < len(value) <= MAX_ID_BYTES // 4:  # nearly all, and quick
        return value
    if isinstance(value, bool) or not isinstance(value, Id):
        raise BadRequest(f"A {kind} id must be text or an integer, not {reprlib.repr(value)}.")
    if isinstance(value, int) and value.bit_length() > 4 * MAX_ID_BYTES:  # too long even to print
        raise BadRequest(f"A {kind} id must be 1 to {MAX_ID_BYTES} bytes, and this integer is longer.")
    # The `str()` of a subclass of str may be that subclass again.
    text = str.__str__(str(value.value if isinstance(value, Enum) else value))
    if _NOT_TEXT.search(text):
        raise BadRequest(f"The {kind} id {reprlib.repr(text)} holds a control character or is not valid Unicode.")
    size = len(text.encode())
    if not 0 < size <= MAX_ID_BYTES:
        raise BadRequest(f"The {kind} id {reprlib.repr(text)} is {size} bytes; it must be 1 to {MAX_ID_BYTES}.")
    return text


def parse_ids(values: Iterable[object], kind: str) -> list[str]:
    """The text of each id, in order and without repeats."""
    # A string is iterable too, and would silently become one id per letter.
    if type(values) is not list and (isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable)):
        raise BadRequest(f"Expected a list of {kind} ids, not {reprlib.repr(values)}.")
    return [*{parse_id(value, kind): None for value in values}]


def parse_tenant(value: object) -> str:
    tenant = parse_id(value, "tenant")
    if "{" in tenant or "}" in tenant:
        raise BadRequest(f"The tenant id {reprlib.repr(tenant)} holds a brace, which Redis Cluster reserves.")
    return tenant
