"""The SDK without `await`. Every method here is the async one, with its signature and its documentation."""

import asyncio
import atexit
import inspect
import weakref
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from gateway.protocol.backend_events import Event
from gateway.protocol.errors import Misconfigured
from gateway.protocol.ids import Id
from gateway.sdk.backend import Backend
from gateway.sdk.events import Events
from gateway.sdk.portal import Portal, current_portal, existing_portal
from gateway.sdk.tenant import Tenant

P = ParamSpec("P")
R = TypeVar("R")


_PROMPT_WRITES = 10
_OPEN = weakref.WeakKeyDictionary[Backend, Portal]()


def _blocking(method: Callable[Concatenate[Any, P], Awaitable[R]]) -> Callable[Concatenate[Any, P], R]:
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


def _signed_like(
    model: Callable[Concatenate[Any, P], object],
) -> Callable[[Callable[..., R]], Callable[Concatenate[Any, P], R]]:
    return wraps(model)


def _release(portal: Portal, backend: Backend) -> None:
    """The garbage collector calls it, on any thread, so it does not wait."""

    async def release() -> None:
        await backend.store.figures.write_last()
        backend.abandon()

    if portal is existing_portal():
        asyncio.run_coroutine_threadsafe(release(), portal.loop)


@atexit.register
def _write_last_figures() -> None:
    for backend, portal in [*_OPEN.items()]:
        if portal is existing_portal():  # and not that of a parent process
            portal.wait_for(backend.store.figures.write_last)


class SyncBackend:
    """`Backend` for code that does not await. Make one, and share it among threads and across forks.

    It connects on first use in each process, and need not be closed.
    """

    @_signed_like(Backend.__init__)
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._idle = Backend(*args, **kwargs)  # refuses bad arguments now, and without starting a thread
        self._async_objects: dict[Portal, Backend] = {}

    def tenant(self, name: Id) -> "SyncTenant":
        return SyncTenant(self, self._idle.tenant(name).name)

    @_signed_like(Backend.events)
    def events(self, *args: Any, **kwargs: Any) -> "SyncEvents":
        portal = current_portal()
        return SyncEvents(self, portal, self._async_object(portal).events(*args, **kwargs))

    tenants = _blocking(Backend.tenants)
    delete_event_group = _blocking(Backend.delete_event_group)
    stale_tenants = _blocking(Backend.stale_tenants)
    trust_all = _blocking(Backend.trust_all)
    close = _blocking(Backend.close)
    _connect = _blocking(Backend.__aenter__)

    def __enter__(self) -> Self:
        self._connect()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _async_object(self, portal: Portal) -> Backend:
        if (
            portal not in self._async_objects
            and self._async_objects.setdefault(portal, backend := self._idle.copy()) is backend
        ):
            # A forked worker may do one job and exit, without running `atexit`.
            backend.store.figures.prompt_writes = _PROMPT_WRITES
            _OPEN[backend] = portal
            weakref.finalize(self, _release, portal, backend).atexit = False
        return self._async_objects[portal]


class SyncEvents:
    """`Events` for a `for` loop. `close` from another thread ends the loop."""

    def __init__(self, backend: SyncBackend, portal: Portal, events: Events) -> None:
        self._backend = backend  # whose links close when it is collected
        self._portal = portal
        self._events = events

    ack = _blocking(Events.ack)
    close = _blocking(Events.close)
    _connect = _blocking(Events.__aenter__)

    def __enter__(self) -> Self:
        self._connect()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        events = self._async_object(current_portal())

        async def receive() -> Event | None:
            return await anext(events, None)

        if (event := events.take_buffered() or self._portal.wait_for(receive)) is None:
            raise StopIteration
        return event

    def _async_object(self, portal: Portal) -> Events:
        if portal is not self._portal:
            raise Misconfigured("This consumer belongs to the parent process. Call `events()` after the fork.")
        return self._events


class SyncTenant:
    """`Tenant` without `await`."""

    def __init__(self, backend: SyncBackend, name: str) -> None:
        self.name = name
        self._backend = backend

    def _async_object(self, portal: Portal) -> Tenant:
        return self._backend._async_object(portal).tenant(self.name)

    join = _blocking(Tenant.join)
    leave = _blocking(Tenant.leave)
    grant = _blocking(Tenant.grant)
    revoke = _blocking(Tenant.revoke)
    add = _blocking(Tenant.add)
    remove = _blocking(Tenant.remove)
    set_groups = _blocking(Tenant.set_groups)
    set_teams = _blocking(Tenant.set_teams)
    apply = _blocking(Tenant.apply)
    explain = _blocking(Tenant.explain)
    trust = _blocking(Tenant.trust)
    import_access = _blocking(Tenant.import_access)
    export = _blocking(Tenant.export)
    sync = _blocking(Tenant.sync)
    verify = _blocking(Tenant.verify)
    publish = _blocking(Tenant.publish)
    publish_many = _blocking(Tenant.publish_many)
    cursor = _blocking(Tenant.cursor)
    set_retention = _blocking(Tenant.set_retention)
    set_event_retention = _blocking(Tenant.set_event_retention)
    delete_event_group = _blocking(Tenant.delete_event_group)
    recipients = _blocking(Tenant.recipients)
    online = _blocking(Tenant.online)
    online_page = _blocking(Tenant.online_page)
    here = _blocking(Tenant.here)
    teams = _blocking(Tenant.teams)
    users = _blocking(Tenant.users)
    user = _blocking(Tenant.user)
    sockets = _blocking(Tenant.sockets)
    status = _blocking(Tenant.status)
    disconnect = _blocking(Tenant.disconnect)
    erase_user = _blocking(Tenant.erase_user)
    erase = _blocking(Tenant.erase)

    set_flag = _blocking(Tenant.set_flag)
    clear_flag = _blocking(Tenant.clear_flag)
    delete_flag = _blocking(Tenant.delete_flag)
    flagged = _blocking(Tenant.flagged)
    flagged_page = _blocking(Tenant.flagged_page)
    count_flag = _blocking(Tenant.count_flag)
    flags = _blocking(Tenant.flags)
    assign_buckets = _blocking(Tenant.assign_buckets)
    set_bucket = _blocking(Tenant.set_bucket)
    clear_bucket = _blocking(Tenant.clear_bucket)
    delete_experiment = _blocking(Tenant.delete_experiment)
    buckets = _blocking(Tenant.buckets)
    count_buckets = _blocking(Tenant.count_buckets)
    experiments = _blocking(Tenant.experiments)
    set_place = _blocking(Tenant.set_place)
    clear_place = _blocking(Tenant.clear_place)
    place = _blocking(Tenant.place)

    track = _blocking(Tenant.track)
    stats = _blocking(Tenant.stats)
