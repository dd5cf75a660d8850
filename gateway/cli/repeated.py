"""Options that are repeated to give a list. Cyclopts takes quadratic time over those, so it is given each once."""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Annotated

from cyclopts import Parameter, Token

_OPTIONS = {
    "publish": {"--team", "--user", "--exclude", "--only", "--unless"},
    "retract": {"--team"},
    "listen": {"--team", "--prefix", "--watch", "--enter"},
}
_SEPARATOR = "\0"
"""No argument can hold it."""


def join_repeated(arguments: list[str]) -> list[str]:
    if not arguments or arguments[0] not in _OPTIONS:
        return arguments
    command, rest, others = arguments[0], deque(arguments[1:]), list[str]()
    values = defaultdict[str, list[str]](list)
    while rest and rest[0] != "--":
        name, equals, value = (argument := rest.popleft()).partition("=")
        if name in _OPTIONS[command] and (equals or (rest and not rest[0].startswith("--"))):
            values[name].append(value if equals else rest.popleft())
        else:
            others.append(argument)
    return [command, *(f"{name}={_SEPARATOR.join(each)}" for name, each in values.items()), *others, *rest]


def _split(_: object, tokens: Sequence[Token]) -> list[str]:
    return [value for token in tokens for value in token.value.split(_SEPARATOR)]


Repeated = Annotated[list[str] | None, Parameter(converter=_split)]
