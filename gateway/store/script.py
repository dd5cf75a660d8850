"""The Lua scripts, and how one is called."""

import hashlib
import re
from collections.abc import Awaitable, Mapping
from functools import cached_property
from importlib.resources import files
from typing import Any, Generic, Protocol, TypeVar, cast

import msgspec
import orjson

from gateway.redis.link import Link
from gateway.redis.replies import UnknownScript

T = TypeVar("T")

_INCLUDE = re.compile(r"include\('([\w/]+)'\)")
_LUA = files(__package__)


class Script(Generic[T]):
    """`reply` is the type of what the script packs as MessagePack; without it the reply stays as Redis sent it.

    Unless it `grows` the data, it also runs on a Redis that is full.
    """

    def __init__(self, name: str, reply: type[T] | None = None, *, grows: bool = False) -> None:
        self.name = name
        self._decoder = msgspec.msgpack.Decoder(reply) if reply else None
        self._grows = grows

    @cached_property
    def source(self) -> str:
        modules: dict[str, str] = {}
        _add_included(body := _read(self.name), modules)
        flags = "" if self._grows else " flags=allow-oom"
        # One function for all modules, because Lua would make a closure for each on every call.
        return "\n".join(
            [f"#!lua{flags}", _read("base"), "function run_module(module)", *modules.values(), "end", body]
        )

    @cached_property
    def sha(self) -> str:
        return hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()

    @cached_property
    def is_once(self) -> bool:
        return "function Once.run(" in self.source

    async def run(self, link: Link, anchor: str, args: Mapping[str, object], *blobs: bytes) -> T:
        """Arguments that are None are left out, because Lua would take JSON's null for a value."""
        given = {name: value for name, value in args.items() if value is not None}
        packed = orjson.dumps(given | {"server": link.server_id})
        try:
            if self.sha in link.scripts:
                return self._decode(await link.call("EVALSHA", self.sha, 1, anchor, packed, *blobs))
        except UnknownScript:
            link.scripts.clear()
        loaded = link.call("SCRIPT", "LOAD", self.source)
        link.scripts.add(self.sha)
        reply = link.call("EVALSHA", self.sha, 1, anchor, packed, *blobs)
        await loaded
        return self._decode(await reply)

    def _decode(self, reply: Any) -> T:
        return self._decoder.decode(reply) if self._decoder else cast(T, reply)


class Scope(Protocol):
    """Runs scripts on the keys of one tenant."""

    def run(self, script: Script[T], args: Mapping[str, object], *blobs: bytes) -> Awaitable[T]: ...


def _add_included(code: str, modules: dict[str, str]) -> None:
    """Adds the modules that the code includes, each once, for `include` in `base.lua`. Redis has no `require`."""
    for name in _INCLUDE.findall(code):
        if name not in modules:
            modules[name] = f"if module == '{name}' then\n{_read(name)}end"
            _add_included(modules[name], modules)


def _read(name: str) -> str:
    return (_LUA / f"{name}.lua").read_text("utf-8")
