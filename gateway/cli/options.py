"""What several commands share."""

import codecs
import os
import sys
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Annotated

import msgspec
from cyclopts import Parameter, Token

from gateway.node.settings import RedisSettings, check_numbers
from gateway.protocol import json
from gateway.protocol.errors import BadRequest
from gateway.protocol.limits import Limits
from gateway.sdk.backend import Backend
from gateway.sdk.tenant import Tenant

Redis = Annotated[RedisSettings | None, Parameter(name="*", group="Redis", allow_config=True)]
MessageLimits = Annotated[Limits | None, Parameter(name="*", group="Messages", allow_config=True)]
Switch = Annotated[bool, Parameter(negative=())]
MAY_BE_SQL = Parameter(allow_leading_hyphen=True)
"""A query may begin with a comment, whose `--` is no option."""


def checked_limits(given: Limits | None) -> Limits:
    check_numbers(limits := given or Limits())
    return limits


def read_data(argument: str, limits: Limits) -> msgspec.Raw:
    """Any JSON value, or with `-` the one on standard input."""
    text, most = os.fsencode(argument), limits.max_message_bytes
    if argument == "-":
        if len(text := sys.stdin.buffer.read(most + 1)) > most:
            raise BadRequest(
                f"Standard input is longer than the limit (max_message_bytes) of {most} bytes. Split it up."
            )
        text = text.removeprefix(codecs.BOM_UTF8)  # which PowerShell and Notepad write
    return json.decode(msgspec.json.Decoder(msgspec.Raw), text, "data (text needs JSON's double quotes)")


def open_backend(redis: RedisSettings | None, limits: Limits | None = None) -> Backend:
    return Backend(**(redis or RedisSettings()).options(), limits=limits)


@asynccontextmanager
async def open_tenant(name: str, redis: RedisSettings | None, limits: Limits | None = None) -> AsyncIterator[Tenant]:
    async with open_backend(redis, limits) as backend:
        yield backend.tenant(name)


_REPEATED = {
    "publish": {"--team", "--user", "--exclude", "--only", "--unless"},
    "retract": {"--team"},
    "listen": {"--team", "--prefix", "--watch", "--enter"},
}
_SEPARATOR = "\0"
"""No argument can hold it."""


def join_repeated(arguments: list[str]) -> list[str]:
    """Cyclopts takes quadratic time over an option that is repeated to give a list, so it is given each once."""
    if not arguments or arguments[0] not in _REPEATED:
        return arguments
    command, rest, others = arguments[0], deque(arguments[1:]), list[str]()
    values = defaultdict[str, list[str]](list)
    while rest and rest[0] != "--":
        name, equals, value = (argument := rest.popleft()).partition("=")
        if name in _REPEATED[command] and (equals or (rest and not rest[0].startswith("--"))):
            values[name].append(value if equals else rest.popleft())
        else:
            others.append(argument)
    return [command, *(f"{name}={_SEPARATOR.join(each)}" for name, each in values.items()), *others, *rest]


def _split(_: object, tokens: Sequence[Token]) -> list[str]:
    return [value for token in tokens for value in token.value.split(_SEPARATOR)]


Repeated = Annotated[list[str] | None, Parameter(converter=_split)]
