"""What routing needs from the sockets that it feeds."""

from collections.abc import Callable, Collection, Iterable
from typing import Literal, Protocol, TypeVar

from gateway.protocol.frames import Close, Payload
from gateway.protocol.tokens import Identity


class Socket(Protocol):
    """A client's session, on whichever transport."""

    identity: Identity
    tab: str | None
    opened_at: float
    """By the monotonic clock."""

    @property
    def transport_name(self) -> Literal["websocket", "sse"]: ...

    def welcome(self, teams: Iterable[str], cursor: str, **fields: object) -> None: ...

    def admitted(self, revoked_until: float) -> None:
        """Its `welcome` has been sent. Tokens issued up to that time must not renew it."""

    def send(self, payload: Payload) -> None: ...

    def answer(self, payload: Payload, *, ahead: bool = False) -> None:
        """Sends the `ok` or the `error` for the request that is being performed, perhaps `ahead` of held frames."""

    def close(self, code: Close, reason: str) -> None:
        """Leaves its tenant's hub before this returns."""

    def close_revoked(self, revoked_until: float) -> None:
        """Its token is revoked, but one that is issued after that time would get in."""

    def hold(self) -> None:
        """Keeps back all later frames, except those sent ahead, until `release`."""

    def send_ahead(self, payloads: list[Payload], on_written: Callable[["Socket"], None]) -> None: ...

    def release(self) -> None: ...


S = TypeVar("S")


class FanoutOf(Protocol[S]):
    """Writes one tenant's frames."""

    def add(self, socket: S) -> None: ...

    def remove(self, socket: S) -> None: ...

    def audience(self, sockets: Iterable[S]) -> set[S]:
        """A set to which many broadcasts are quicker. Change it only by `add` and `discard`."""

    def broadcast(self, sockets: Collection[S], payload: Payload, skipped: Collection[S] = ()) -> None:
        """Queues it for all but the `skipped`, which must be among them. Encodes it once for each encoding."""

    def confirm(self, sockets: Collection[S], on_confirmed: Callable[[S], None]) -> None:
        """Calls back once for each socket whose client shows that it has all that is now queued or held for it."""

    def end_batch(self, *, caught_up: bool) -> None:
        """If routing has `caught_up` and the writer is busy, the next batch may be put off so that it grows."""

    async def room(self) -> None:
        """Waits while the next batch is put off, or too much is queued."""


Fanout = FanoutOf[Socket]
