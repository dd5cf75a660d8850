"""What routing needs from the sockets that it feeds."""

from collections.abc import Callable, Collection
from typing import Protocol

from gateway.protocol.frames import Close
from gateway.protocol.tokens import Identity


class Socket(Protocol):
    """Compare one with None, never by its truth: it may be a container that is empty."""

    identity: Identity

    def admitted(self, revoked_until: float) -> None:
        """Its `welcome` has been sent. Tokens issued up to that time must not renew it."""

    def send(self, frame: bytes) -> None: ...

    def close(self, code: Close, reason: str) -> None:
        """Leaves its tenant's hub before this returns."""

    def hold(self) -> None:
        """Keeps back all later frames, except those sent ahead, until `release`."""

    def send_ahead(self, frames: list[bytes], on_written: Callable[["Socket"], None]) -> None: ...

    def release(self) -> None: ...


class Fanout(Protocol):
    """Writes one tenant's frames."""

    def broadcast(self, sockets: Collection[Socket], frame: bytes) -> None:
        """Never waits."""

    async def room(self) -> None:
        """Waits while too much is queued."""
