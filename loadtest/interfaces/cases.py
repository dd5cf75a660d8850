"""The operations of each interface."""

import itertools
from collections.abc import AsyncIterator
from functools import partial

from gateway import Rows
from gateway.protocol.items import MAX_CHANGES
from loadtest.interfaces.scene import DATA, Action, Case, Scene

_fresh = itertools.count()


async def sdk(scene: Scene) -> AsyncIterator[Case]:
    tenant, users, team, group = scene.tenant, scene.users, scene.team, scene.group
    size, weights = len(users), {"a": 1, "b": 1}
    retracted = list[int]()

    def each_undoes_other(first: str, do: Action, second: str, undo: Action, items: int = 1) -> list[Case]:
        return [Case(first, do, undo, items), Case(second, undo, do, items)]

    def with_ids() -> list[dict[str, object]]:
        return [{**message, "id": next(_fresh)} for message in scene.messages(10 * size)]

    async def publish_to_retract() -> None:
        retracted[:] = [next(_fresh)]
        await tenant.publish(DATA, teams=["quiet"], id=retracted[0])

    async def stream() -> None:
        async with tenant.stream_item("quiet", "answer") as answer:
            for _ in range(10 * size):
                answer.append("word ")

    statuses = [{"op": "set", "key": user, "data": DATA} for user in users[:MAX_CHANGES]]
    small = scene.backend.tenant("small")
    rows = Rows([(user, "g") for user in range(10 * size)], [("g", "t")])
    fill_small_tenant = partial(small.import_access, rows)
    newcomers = [f"new{number}" for number in range(size)]
    changes = [{"op": "set_groups", "user": user, "groups": [group]} for user in newcomers]
    flag, assign = partial(tenant.set_flag, "f", users), partial(tenant.assign_buckets, "e", users, weights)
    join, leave, add, remove = (
        partial(change, "extra", users) for change in (tenant.join, tenant.leave, tenant.add, tenant.remove)
    )
    place = partial(tenant.set_place, "probe", 13.4, 52.5)
    for case in [
        *each_undoes_other("join", partial(tenant.join, "g1", ["new"]), "leave", partial(tenant.leave, "g1", ["new"])),
        *each_undoes_other("join, many", join, "leave, many", leave, size),
        *each_undoes_other("grant", partial(tenant.grant, "g1", ["t"]), "revoke", partial(tenant.revoke, "g1", ["t"])),
        *each_undoes_other("add", add, "remove", remove, size),
        Case("set_groups", partial(tenant.set_groups, "new", ["g1", "g2"]), partial(tenant.set_groups, "new", ["g3"])),
        Case("set_teams", partial(tenant.set_teams, "g0", ["t", "u"]), partial(tenant.set_teams, "g0", ["v"])),
        Case("apply", partial(tenant.apply, changes), partial(tenant.leave, group, newcomers), size),
        Case("explain", partial(tenant.explain, users[0], team)),
        Case("trust", tenant.trust),
        Case("publish", partial(tenant.publish, DATA, teams=["quiet"])),
        Case("publish, live", partial(tenant.publish, DATA, teams=["quiet"], durable=False)),
        Case("publish, notify a user", partial(tenant.publish, DATA, users=["away"], notify_offline=True)),
        Case(
            "publish, notify a team",
            partial(tenant.publish, 0, teams=[team], exclude=users, notify_offline=True),
            items=scene.team_size,
        ),
        Case("publish_many", partial(tenant.publish_many, scene.messages(10 * size)), items=10 * size),
        Case("publish_many, with ids", lambda: tenant.publish_many(with_ids()), items=10 * size),
        Case("retract", lambda: tenant.retract(retracted[0]), publish_to_retract),
        Case("cursor", tenant.cursor),
        Case("log", tenant.log, items=100),
        Case(
            "trace",
            partial(tenant.trace, users[0], id="traced"),
            partial(tenant.publish, 0, teams=["quiet"], id="traced"),
        ),
        Case("set_item", partial(tenant.set_item, "quiet", "job", DATA)),
        Case("delete_item", partial(tenant.delete_item, "quiet", "job"), partial(tenant.set_item, "quiet", "job", 1)),
        Case("stream_item", stream, partial(tenant.delete_item, "quiet", "answer"), 10 * size),
        Case("change_items", partial(tenant.change_items, "board", statuses), items=len(statuses)),
        Case("items", partial(tenant.items, "board"), items=len(statuses)),
        Case("set_retention", partial(tenant.set_retention, seconds=3600)),
        Case("set_event_retention", partial(tenant.set_event_retention, seconds=3600)),
        Case("recipients", partial(tenant.recipients, teams=[team]), items=scene.team_size),
        Case("online", partial(tenant.online, team), items=size),
        Case("online_page", partial(tenant.online_page, team, limit=100)),
        Case("teams", tenant.teams, items=100),
        Case("users", tenant.users, items=100),
        Case("user", partial(tenant.user, users[0])),
        Case("sockets", partial(tenant.sockets, users[0])),
        Case("here", partial(tenant.here, team)),
        Case("delete_event_group", partial(tenant.delete_event_group, "gone")),
        Case("status", tenant.status),
        Case("set_quota", tenant.set_quota),
        Case("usage", tenant.usage),
        Case("tenants", scene.backend.tenants),
        Case("disconnect", partial(tenant.disconnect, "gone")),
        Case("erase_user", partial(tenant.erase_user, "gone"), partial(tenant.join, group, ["gone"])),
        *each_undoes_other("import_access", fill_small_tenant, "erase", small.erase, 10 * size),
        Case("sync", partial(small.sync, rows), fill_small_tenant, 10 * size),
        Case("export", small.export, items=10 * size),
        Case("verify", small.verify, items=10 * size),
        *each_undoes_other("set_flag", flag, "clear_flag", partial(tenant.clear_flag, "f", users), size),
        Case("delete_flag", partial(tenant.delete_flag, "f"), flag),
        Case("flagged", partial(tenant.flagged, "f"), flag, size),
        Case("flagged_page", partial(tenant.flagged_page, "f", limit=100)),
        Case("count_flag", partial(tenant.count_flag, "f")),
        Case("flags", tenant.flags),
        *each_undoes_other("assign_buckets", assign, "clear_bucket", partial(tenant.clear_bucket, "e", users), size),
        Case("delete_experiment", partial(tenant.delete_experiment, "e"), assign),
        Case("set_bucket", partial(tenant.set_bucket, "e", "a", users), items=size),
        Case("buckets", partial(tenant.buckets, "e", users), items=size),
        Case("count_buckets", partial(tenant.count_buckets, "e")),
        Case("experiments", tenant.experiments),
        *each_undoes_other("set_place", place, "clear_place", partial(tenant.clear_place, "probe")),
        Case("place", partial(tenant.place, "probe"), place),
        Case("track", partial(tenant.track, users), items=size),
        Case("stats", tenant.stats),
    ]:
        yield case


async def http(scene: Scene) -> AsyncIterator[Case]:
    size, users = len(scene.users), {"users": scene.users}
    calls: list[tuple[str, object, int]] = [
        ("GET /healthz", None, 1),
        ("GET /metrics", None, 1),
        ("POST /messages", scene.messages(1)[0], 1),
        ("POST /messages, many", scene.messages(10 * size), 10 * size),
        ("GET /cursor", None, 1),
        ("POST /acl", {"changes": [{"op": op, "group": "g1", "users": ["new"]} for op in ("join", "leave")]}, 2),
        ("POST /acl, many", {"changes": [{"op": op, "group": "extra", **users} for op in ("join", "leave")]}, 2 * size),
        ("POST /recipients", {"teams": [scene.team]}, scene.team_size),
        ("GET /teams", None, 100),
        (f"GET /teams/{scene.team}/online", None, min(size, 1000)),
        (f"GET /users/probe/teams/{scene.team}", None, 1),
        ("GET /status", None, 1),
        ("GET /v1/tenants", None, 1),
        ("POST /trust", None, 1),
        ("PUT /retention", {"seconds": 3600}, 1),
        ("POST /users/gone/disconnect", None, 1),
        ("DELETE /users/gone", None, 1),
        ("PUT /flags/f", users, size),
        ("GET /flags/f", None, min(size, 1000)),
        ("DELETE /flags/f", users, size),
        ("POST /experiments/e/assign", {**users, "weights": {"a": 1, "b": 1}}, size),
        ("PUT /users/probe/place", {"longitude": 13.4, "latitude": 52.5}, 1),
        ("POST /activity", users, size),
        ("GET /stats", None, 1),
    ]
    for call, body, items in calls:
        yield Case(call, scene.request(call.partition(",")[0], body), items=items)


async def commands(scene: Scene) -> AsyncIterator[Case]:
    yield Case("(Python alone)", partial(scene.python, "-c", ""))
    yield Case("(import Backend)", partial(scene.python, "-c", "from gateway import Backend"))
    for line in [
        "--help",
        "token {} probe",
        "publish {} --team quiet 1",
        "acl join {} extra USERS",
        "acl leave {} extra USERS",
        "acl grant {} g1 t",
        "acl revoke {} g1 t",
        "acl explain {} probe probed",
        "acl trust {}",
        "flag set {} f USERS",
        "track {} USERS",
        "stats {}",
    ]:
        arguments = line.format(scene.tenant.name).replace("USERS", " ".join(scene.users)).split()
        name, items = line.partition(" {}")[0], len(scene.users) if "USERS" in line else 1
        yield Case(name, partial(scene.command, *arguments), items=items)


async def client(scene: Scene) -> AsyncIterator[Case]:
    async def connect() -> None:
        async with scene.client("visitor"):
            pass

    yield Case("connect and close", connect)
    await scene.tenant.join("probes", ["listener"])
    async with scene.client("probe") as probe, scene.client("listener") as listener:

        async def send(data: str) -> None:
            await probe.send(data, teams=["probed"])
            for receiver in probe, listener:
                while (await anext(receiver))["op"] != "user_message":
                    pass

        async def type_and_wait() -> None:
            await probe.typing("probed")
            while (await anext(listener))["op"] != "typing":
                pass

        yield Case("send, until received", partial(send, "x" * 2 * len(scene.users)))
        yield Case("typing, until received", type_and_wait)
        watch, unwatch = partial(probe.watch, scene.team, scene.users), partial(probe.unwatch, scene.team)
        yield Case("watch", watch, unwatch, len(scene.users))
        yield Case("unwatch", unwatch, watch, len(scene.users))
