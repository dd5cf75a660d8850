"""A tenant's operations, each on one line. The line gives a method of `Tenant` its blocking form, and if it names
them, an HTTP call and a command, which are made from the method's signature and docstring.

A call or command whose form differs from the method's is written out in `api/routes` or `cli`.
"""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial, reduce, wraps
from operator import or_
from types import UnionType
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar, get_args, get_origin
from uuid import UUID

from gateway.sdk.portal import current_portal
from gateway.sdk.tenant import Tenant

P = ParamSpec("P")
R = TypeVar("R")


class Operation(NamedTuple):
    method: Callable[..., Awaitable[Any]]
    topic: str
    """Its tag in the OpenAPI document."""
    http: str = ""
    """Such as `PUT /flags/{flag}`. Parameters that the path lacks are the query of a GET, or else the JSON body."""
    command: str = ""
    """Such as `flag set`. Keyword-only and boolean parameters are options. `cli/__init__.py` lists the first word."""
    answer: str = ""
    """The field that holds the result over HTTP, if that is not a Struct itself."""
    name: str = ""
    """Its id in the OpenAPI document, if not the method's name."""
    bulk: bool = False
    """Its work can grow with the tenant."""

    def signature(self, *, as_text: bool) -> inspect.Signature:
        """The method's, without `self`, in the types that JSON has. With `as_text`, ids are only text."""
        signature = inspect.signature(self.method)
        _, *parameters = signature.parameters.values()
        return signature.replace(parameters=[p.replace(annotation=_plain(p.annotation, as_text)) for p in parameters])


def _plain(kind: Any, as_text: bool) -> Any:
    origin, members = get_origin(kind), get_args(kind)
    if origin is UnionType:
        dropped = (UUID, int) if as_text and UUID in members else (UUID,)
        return reduce(or_, [_plain(member, as_text) for member in members if member not in dropped])
    concrete: Any = {Iterable: list, Mapping: dict}.get(origin)
    return concrete[tuple(_plain(member, as_text) for member in members)] if concrete else kind


OPERATIONS: list[Operation] = []


def blocking(method: Callable[Concatenate[Any, P], Awaitable[R]]) -> Callable[Concatenate[Any, P], R]:
    """The method without `await`, for a class whose `_async_object` gives the object that has it."""
    parameters = [*inspect.signature(method).parameters.values()][1:]
    names = dict(enumerate(parameter.name for parameter in parameters))
    iterables = {parameter.name for parameter in parameters if "Iterable" in str(parameter.annotation)}

    def evaluate(target: Any, name: str | None, value: object) -> Any:
        """A lazy argument, such as a Django query or translation, must be read on its caller's thread."""
        if name == "data":
            return target.writer.write_data(value)
        if name not in iterables or isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
            return value
        return target.writer.write_all(value) if name == "messages" else [*value]

    @wraps(method)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> R:
        portal = current_portal()
        target = self._async_object(portal)
        positional = [evaluate(target, names.get(position), value) for position, value in enumerate(args)]
        named = {name: evaluate(target, name, value) for name, value in kwargs.items()}
        operation: Callable[..., Awaitable[R]] = method
        return portal.wait_for(partial(operation, target, *positional, **named))

    return call


def _declare(
    topic: str, method: Callable[Concatenate[Any, P], Awaitable[R]], http: str = "", command: str = "", **more: Any
) -> Callable[Concatenate[Any, P], R]:
    OPERATIONS.append(Operation(method, topic, http, command, **more))
    return blocking(method)


class TenantOperations:
    join = _declare("access", Tenant.join, command="acl join")
    leave = _declare("access", Tenant.leave, command="acl leave")
    grant = _declare("access", Tenant.grant, command="acl grant")
    revoke = _declare("access", Tenant.revoke, command="acl revoke")
    add = _declare("access", Tenant.add, command="acl add")
    remove = _declare("access", Tenant.remove, command="acl remove")
    explain = _declare("access", Tenant.explain, "GET /users/{user}/teams/{team}")
    trust = _declare("access", Tenant.trust, "POST /trust", answer="was_stale")
    set_groups = blocking(Tenant.set_groups)
    set_teams = blocking(Tenant.set_teams)
    apply = blocking(Tenant.apply)
    import_access = blocking(Tenant.import_access)
    export = blocking(Tenant.export)
    sync = blocking(Tenant.sync)
    verify = blocking(Tenant.verify)

    publish = blocking(Tenant.publish)
    publish_many = blocking(Tenant.publish_many)
    retract = _declare("messages", Tenant.retract, "POST /retract", answer="retracted")
    cursor = _declare("messages", Tenant.cursor, "GET /cursor", "cursor", answer="cursor")
    log = blocking(Tenant.log)
    trace = _declare("messages", Tenant.trace, "GET /trace", "trace", bulk=True)
    set_retention = _declare("messages", Tenant.set_retention, "PUT /retention")
    set_event_retention = _declare("messages", Tenant.set_event_retention, "PUT /event-retention")
    delete_event_group = _declare("messages", Tenant.delete_event_group, "DELETE /event-groups/{group}")

    set_item = blocking(Tenant.set_item)
    delete_item = blocking(Tenant.delete_item)
    change_items = blocking(Tenant.change_items)
    items = blocking(Tenant.items)

    recipients = blocking(Tenant.recipients)
    online = blocking(Tenant.online)
    here = blocking(Tenant.here)
    online_page = _declare("presence", Tenant.online_page, "GET /teams/{team}/online", name="list_online")
    teams = _declare("presence", Tenant.teams, "GET /teams", name="list_teams")

    status = _declare("tenants", Tenant.status, "GET /status")
    set_quota = _declare("tenants", Tenant.set_quota, "PUT /quota", "set-quota")
    usage = _declare("tenants", Tenant.usage, "GET /usage")
    users = _declare("tenants", Tenant.users, "GET /users", name="list_users")
    user = _declare("tenants", Tenant.user, "GET /users/{user}", name="describe_user")
    sockets = _declare("tenants", Tenant.sockets, "GET /users/{user}/sockets", name="list_sockets")
    disconnect = _declare(
        "tenants", Tenant.disconnect, "POST /users/{user}/disconnect", "disconnect", name="disconnect_user"
    )
    erase_user = _declare("tenants", Tenant.erase_user, command="erase-user")
    erase = blocking(Tenant.erase)

    set_flag = _declare("segments", Tenant.set_flag, "PUT /flags/{flag}", "flag set")
    clear_flag = _declare("segments", Tenant.clear_flag, command="flag clear")
    delete_flag = _declare("segments", Tenant.delete_flag, command="flag delete")
    flagged = _declare("segments", Tenant.flagged, command="flag show")
    flagged_page = _declare("segments", Tenant.flagged_page, "GET /flags/{flag}", name="read_flag")
    count_flag = _declare("segments", Tenant.count_flag, command="flag count")
    flags = _declare("segments", Tenant.flags, "GET /flags", "flag list", answer="flags", name="list_flags", bulk=True)

    assign_buckets = _declare(
        "segments", Tenant.assign_buckets, "POST /experiments/{experiment}/assign", answer="users"
    )
    set_bucket = _declare("segments", Tenant.set_bucket, "PUT /experiments/{experiment}/buckets/{bucket}", "bucket set")
    clear_bucket = _declare("segments", Tenant.clear_bucket, command="bucket clear")
    delete_experiment = _declare("segments", Tenant.delete_experiment, command="bucket delete")
    buckets = _declare(
        "segments",
        Tenant.buckets,
        "POST /experiments/{experiment}/lookup",
        "bucket show",
        answer="users",
        name="look_up_buckets",
    )
    count_buckets = _declare(
        "segments", Tenant.count_buckets, "GET /experiments/{experiment}", "bucket count", answer="buckets"
    )
    experiments = _declare(
        "segments",
        Tenant.experiments,
        "GET /experiments",
        "bucket list",
        answer="experiments",
        name="list_experiments",
        bulk=True,
    )

    set_place = _declare("segments", Tenant.set_place, "PUT /users/{user}/place", "place set")
    clear_place = _declare("segments", Tenant.clear_place, "DELETE /users/{user}/place", "place clear")
    place = _declare(
        "segments", Tenant.place, "GET /users/{user}/place", "place show", answer="place", name="read_place"
    )

    track = _declare("activity", Tenant.track, "POST /activity", "track")
    stats = _declare("activity", Tenant.stats, "GET /stats", bulk=True)
