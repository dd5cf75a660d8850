"""The commands that `sdk/operations.py` declares. Each first word is an attribute of this module."""

import inspect
from collections.abc import Awaitable, Callable
from inspect import Parameter
from typing import Any

import msgspec
from cyclopts import App

from gateway.cli.options import Redis, open_tenant
from gateway.sdk.operations import OPERATIONS, Operation
from gateway.store.audiences.pages import MAX_PAGE


def group(word: str) -> App:
    app = App(name=word)
    for operation in OPERATIONS:
        if operation.command.startswith(f"{word} "):
            app.command(_function(operation), name=operation.command.split()[1])
    return app


def __getattr__(word: str) -> object:
    for operation in OPERATIONS:
        if operation.command.partition(" ")[0] == word:
            return _function(operation) if operation.command == word else group(word)
    raise AttributeError(word)


def print_result(result: object, *start: str) -> None:
    """A list has an item on each line, and a dict its keys and values with tabs between. A record is JSON."""
    if isinstance(result, dict):
        for key, value in result.items():
            print_result(value, *start, key)
    elif isinstance(result, list):
        for item in result:
            print_result(item, *start)
    elif type(result) in (str, int):
        print(*start, result, sep="\t")
    else:  # formatted, because raw JSON in it may hold line breaks
        print(*start, msgspec.json.format(msgspec.json.encode(result), indent=-1).decode(), sep="\t")


def _function(operation: Operation) -> Callable[..., Awaitable[None]]:
    signature = operation.signature(as_text=True)
    parameters = [
        Parameter("tenant", Parameter.POSITIONAL_ONLY, annotation=str),
        *map(_parameter, signature.parameters.values()),
        Parameter("store", Parameter.KEYWORD_ONLY, annotation=Redis, default=None),
    ]

    async def command(tenant: str, *arguments: object, store: Any = None, **options: object) -> None:
        async with open_tenant(tenant, store) as target:
            result = await operation.method(target, *arguments, **options)
        if signature.return_annotation is not None:
            print_result(result)

    command.__name__, command.__doc__ = operation.method.__name__, operation.method.__doc__
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    vars(command)["__signature__"] = inspect.Signature(parameters)
    return command


def _parameter(parameter: Parameter) -> Parameter:
    is_option = parameter.kind is Parameter.KEYWORD_ONLY or parameter.annotation is bool
    return parameter.replace(kind=Parameter.KEYWORD_ONLY if is_option else Parameter.POSITIONAL_ONLY)


async def here(tenant: str, team: str, /, *, store: Redis = None) -> None:
    """Print the tabs that have entered a team, each as a line of JSON."""
    async with open_tenant(tenant, store) as target:
        print_result(await target.here(team, raw=True))


async def log(tenant: str, /, *, team: str | None = None, limit: int = 20, store: Redis = None) -> None:
    """Print the newest durable messages, newest first, each as a line of JSON.

    Parameters
    ----------
    team
        Only those to this team.
    limit
        How many, at most.
    """
    async with open_tenant(tenant, store) as target:
        after = None
        while True:
            page = await target.log(team, after=after, limit=min(limit, MAX_PAGE), raw=True)
            print_result(page.messages)
            after, limit = page.next, limit - len(page.messages)
            if not (after and limit):
                return
