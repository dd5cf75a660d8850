"""The same few calls through each interface that a backend has."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import psycopg

from gateway import SyncBackend
from loadtest.harness.follower_process import FollowerProcess
from loadtest.harness.postgres_server import PostgresServer
from loadtest.interfaces.scene import Scene
from loadtest.outbox.scene import set_up
from loadtest.outbox.writers import Connection

Fields = dict[str, Any]


class Calls(NamedTuple):
    change: Callable[[str, str, list[str]], Awaitable[object]]
    """Takes `add` or `remove`, a team and its users."""
    publish: Callable[[Fields], Awaitable[object]]
    here: Callable[[str], Awaitable[object]] | None = None


def sdk(scene: Scene) -> Calls:
    tenant = scene.tenant
    return Calls(lambda op, *ids: getattr(tenant, op)(*ids), lambda message: tenant.publish(**message), tenant.here)


def blocking(scene: Scene, backend: SyncBackend) -> Calls:
    async def call(method: str, *ids: object, **fields: object) -> None:
        getattr(tenant, method)(*ids, **fields)

    tenant = backend.tenant(scene.tenant.name)
    return Calls(call, lambda message: call("publish", **message), lambda team: call("here", team))


def http(scene: Scene) -> Calls:
    return Calls(
        lambda op, team, users: scene.request("POST /acl", {"changes": [{"op": op, "team": team, "users": users}]})(),
        lambda message: scene.request("POST /messages", message)(),
        lambda team: scene.request(f"GET /teams/{team}/here")(),
    )


def commands(scene: Scene) -> Calls:
    def publish(message: Fields) -> Awaitable[object]:
        options = [f"--{name}={id}" for name in ("team", "user") for id in message.get(f"{name}s", ())]
        options += [f"--tab={message['tab']}"] if "tab" in message else []
        options += ["--notify-offline"] if "notify_offline" in message else []
        return scene.command("publish", tenant, json.dumps(message["data"]), *options)

    tenant = scene.tenant.name
    return Calls(
        lambda op, team, users: scene.command("acl", op, tenant, team, *users),
        publish,
        lambda team: scene.command("here", tenant, team),
    )


def sql(scene: Scene, database: Connection) -> Calls:
    def call(function: str, value: object) -> Awaitable[object]:
        return database.execute(f"SELECT gateway.{function}(%s, %s)", (scene.tenant.name, json.dumps(value)))

    return Calls(
        lambda op, team, users: call("apply", [{"op": op, "team": team, "users": users}]),
        lambda message: call("publish", message),
    )


@asynccontextmanager
async def followed(
    scene: Scene, postgres: PostgresServer, schema: str = "", *options: str
) -> AsyncIterator[Connection]:
    """A new database with its follower. Each statement commits."""
    set_up(url := postgres.create_database(), schema)
    with FollowerProcess(url, scene.redis.url, *options):
        async with await psycopg.AsyncConnection.connect(url, autocommit=True) as database:
            yield database
