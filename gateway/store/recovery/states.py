"""A tenant's state at one moment, and the notices in which witnesses hear of it."""

from typing import Literal

import msgspec

from gateway.protocol.cursors import Cursor
from gateway.protocol.limits import CLOCK_LEEWAY, MAX_TOKEN_LIFETIME


class Seen(msgspec.Struct, gc=False):
    """Enough to tell later whether Redis still has all that it had then. `History.state` in Lua writes it."""

    at: int = 0
    """Milliseconds, by Redis's clock."""
    epoch: str = ""
    """Empty if the tenant did not exist."""
    seq: int = 0
    tag: str = ""
    change: str = ""
    """The stamp of the latest change of access."""
    removal: str = ""
    """The stamp of the latest change that took access away."""
    removals: int = 0
    confirmed: int = 0
    """When a call last asked for a removal, whether or not it found anything to remove."""
    reset: int = 0
    reset_seq: int = 0
    """The log's position at the last reset. Earlier cursors are void."""
    stale: int = 0
    """The time of the loss that made the tenant stale, or 0."""
    missing: str = "?"
    """While it is stale, the stamp of the latest removal that was lost, if that is known."""
    revocation: str = ""
    revoked: int = 0
    """With `revocation`, the latest revocation of tokens and its score."""

    @property
    def cursor(self) -> Cursor:
        return Cursor(self.epoch, self.seq, self.tag)

    @property
    def revoked_tokens_expire(self) -> int:
        """From then on Redis drops the revocations. In milliseconds."""
        return self.revoked // 1000 + 1000 * (MAX_TOKEN_LIFETIME + CLOCK_LEEWAY + 2)

    def may_follow(self, earlier: "Seen") -> bool:
        """False if this state surely lacks a removal or a revocation that the earlier one had."""
        if self.revoked < earlier.revoked:
            return False
        if self.epoch != earlier.epoch or self.removals > earlier.removals:
            return True
        return (self.removals, self.removal) == (earlier.removals, earlier.removal)


class StateNotice(msgspec.Struct, array_like=True, tag="state"):
    tenant: str
    seen: Seen
    reply_to: str = ""
    """The channel on which the caller of a removal waits to hear `number`."""
    number: int = 0
    attachments: list[str] = []
    """Only a scan lists them."""


class ScanProgress(msgspec.Struct, array_like=True, tag="scan"):
    """Between `begun` and `done`, the witnesses get a `StateNotice` of each of the server's tenants."""

    scan: str
    layout: str
    step: Literal["begun", "running", "done"]


class WitnessLeft(msgspec.Struct, array_like=True, tag="left"):
    node: str


NOTICES = msgspec.msgpack.Decoder(StateNotice | ScanProgress | WitnessLeft)
