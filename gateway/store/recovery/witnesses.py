"""The register of a shard's witnesses. Each call goes to one server, and is not retried."""

from collections.abc import Collection
from typing import Literal, NamedTuple

import msgspec

from gateway.redis.link import Link
from gateway.redis.topology import Topology
from gateway.store.keys import Keys
from gateway.store.recovery.states import ScanProgress
from gateway.store.script import Script

LEASE_SECONDS = 6.0
"""How long removals wait for a silent witness, and a new server for a missing one."""
ACTIVE_SECONDS = 1.5
"""How long after a renewal a witness may confirm removals."""

_TIMES = {"lease_ms": int(LEASE_SECONDS * 1000), "active_ms": int(ACTIVE_SECONDS * 1000)}

Testimony = Literal["pending", "intact", "no objection", "incomplete"]
"""`intact`: every removal that returned was confirmed by a witness who has reported since.

`no objection`: all have reported, but their leases had run out, so removals may have returned without them.
"""


class Report(NamedTuple):
    """What a witness can say about the previous server."""

    peers: Collection[str]
    prompt: bool


class Renewal(NamedTuple):
    at: int
    previous: int
    """The `sent` of the witness's previous renewal in the server's data, or 0."""
    previous_checked: bool
    may_confirm: bool
    peers: list[str]


_RENEW = Script("recovery/renew", Renewal)
_LEASED = Script("recovery/leased", bool)
_TESTIMONY = Script[Testimony]("recovery/testimony", Testimony)  # type: ignore[arg-type]


class WitnessRegister:
    def __init__(self, link: Link, keys: Keys, topology: Topology) -> None:
        self.channel = f"{keys.prefix}witness:{link.server_id}"
        self._link = link
        self._anchor = keys.anchor(topology.tag_on(link.address))

    async def renew(self, node: str, sent: int, checked: bool, looked: int | None, report: Report | None) -> Renewal:
        return await self._save(report, node=node, sent=sent, checked=checked, looked=looked)

    async def leave(self, node: str, report: Report | None) -> None:
        """Call it once the node has checked the server's data, and confirms no more removals."""
        await self._save(report, node=node, checked=True, left=True)
        await self.testimony(durable=False)  # Redis remembers an `intact` verdict even after this node's entry is gone

    async def announce(self, progress: ScanProgress) -> None:
        await self._link.call("PUBLISH", self.channel, msgspec.msgpack.encode(progress))

    async def has_leases(self) -> bool:
        return await _LEASED.run(self._link, self._anchor, _TIMES)

    async def testimony(self, durable: bool) -> Testimony:
        return await _TESTIMONY.run(self._link, self._anchor, {**_TIMES, "durable": durable})

    async def _save(self, report: Report | None, **entry: object) -> Renewal:
        reported = {"peers": [*report.peers], "prompt": report.prompt} if report else {}
        return await _RENEW.run(self._link, self._anchor, {**_TIMES, **entry, **reported})
