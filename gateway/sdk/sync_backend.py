"""The SDK without `await`. Every method here is the async one, with its signature and its documentation."""

import asyncio
import atexit
import weakref
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from gateway.protocol.backend_events import Event
from gateway.protocol.errors import Misconfigured
from gateway.protocol.ids import Id
from gateway.sdk.backend import Backend
from gateway.sdk.events import Events
from gateway.sdk.item_stream import ItemStream
from gateway.sdk.operations import TenantOperations, blocking
from gateway.sdk.portal import Portal, current_portal, existing_portal
from gateway.sdk.tenant import Tenant

P = ParamSpec("P")
R = TypeVar("R")


_PROMPT_WRITES = 10
_OPEN = weakref.WeakKeyDictionary[Backend, Portal]()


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

    tenants = blocking(Backend.tenants)
    delete_event_group = blocking(Backend.delete_event_group)
    stale_tenants = blocking(Backend.stale_tenants)
    trust_all = blocking(Backend.trust_all)
    close = blocking(Backend.close)
    _connect = blocking(Backend.__aenter__)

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

    ack = blocking(Events.ack)
    close = blocking(Events.close)
    _connect = blocking(Events.__aenter__)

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


class SyncItemStream:
    """`ItemStream` for a plain `with`."""

    def __init__(self, backend: SyncBackend, portal: Portal, stream: ItemStream) -> None:
        self._backend = backend  # whose links close when it is collected
        self._portal = portal
        self._stream = stream

    _open = blocking(ItemStream.__aenter__)
    _finish = blocking(ItemStream.__aexit__)

    @property
    def cancelled(self) -> bool:
        return self._stream.cancelled

    @property
    def text(self) -> str:
        return self._stream.text

    def append(self, text: str) -> None:
        self._async_object(current_portal()).append(text)

    def __enter__(self) -> Self:
        self._open()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._finish(kind)

    def _async_object(self, portal: Portal) -> ItemStream:
        if portal is not self._portal:
            raise Misconfigured("This stream belongs to the parent process. Call `stream_item()` after the fork.")
        return self._stream


class SyncTenant(TenantOperations):
    """`Tenant` without `await`."""

    def __init__(self, backend: SyncBackend, name: str) -> None:
        self.name = name
        self._backend = backend

    @_signed_like(Tenant.stream_item)
    def stream_item(self, *args: Any, **kwargs: Any) -> SyncItemStream:
        portal = current_portal()
        return SyncItemStream(self._backend, portal, self._async_object(portal).stream_item(*args, **kwargs))

    def _async_object(self, portal: Portal) -> Tenant:
        return self._backend._async_object(portal).tenant(self.name)
