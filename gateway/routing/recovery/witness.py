"""This node as a witness: it remembers every tenant's latest removal, to tell whether a new Redis process has it.

A removal returns only once some witness has confirmed it. So if every witness of the previous server finds nothing
missing on the new one, and their leases had not run out in between, no removal was lost.
"""

import asyncio
import math
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import anyio
import msgspec
import structlog

from gateway.protocol.errors import Misconfigured, Unavailable
from gateway.redis.link import Link
from gateway.redis.replies import NotNow
from gateway.routing import metrics
from gateway.routing.recovery.shards import Shard
from gateway.routing.warnings import warn
from gateway.store.recovery.review import Review
from gateway.store.recovery.states import NOTICES, Seen, WitnessLeft
from gateway.store.recovery.witnesses import ACTIVE_SECONDS, LEASE_SECONDS, Report, WitnessRegister
from gateway.store.store import Store

_log = structlog.get_logger()

_RENEWAL_SECONDS = ACTIVE_SECONDS / 3
_RETRY_SECONDS = 0.1
_TENANTS_AT_ONCE = 50
_CLOCK_SKEW_MS = 60_000
_FORMER_SECONDS = 3600
_LONGEST_START = 2.0
"""Seconds after which a node counts as started, though it has not read all tenants yet."""


@dataclass(slots=True)
class _Coverage:
    """At a renewal, this node knew the state of every tenant on that server."""

    server_id: str
    renewed: float
    looked: int
    """Redis's time at the latest renewal whose peers are in `peers`."""
    peers: set[str]
    """The other nodes that may have confirmed removals since."""


@dataclass(slots=True)
class _Audit:
    """The comparison of this node's knowledge with one server's data. It begins anew if that data goes back in time."""

    known_good_until: float = math.inf
    """States from before this time on Redis's clock are surely in the data."""
    checked: bool = False
    """All else that the node knew has been compared."""
    scanned: bool = False
    """All tenants have been read, so from now on the node knows them all."""
    layout: object = None
    refreshed: set[str] = field(default_factory=set)
    """Tenants of which a notice has come before `checked`."""


@dataclass(slots=True)
class _Server:
    """This node's work as the witness of one server, for as long as its links to it last."""

    shard: Shard
    report: Report | None = None
    audit: _Audit = field(default_factory=_Audit)
    renewed_at: int | None = None
    confirm_until: float = -math.inf
    renewal_due: anyio.Event = field(default_factory=anyio.Event)


class Witness:
    def __init__(self, store: Store, on_attachments: Callable[[str, list[str]], None]) -> None:
        """`on_attachments` is told of the attachments in each tenant that is read."""
        self.has_started = False
        """It has read a shard's tenants, so that it could vouch for them after a restart."""
        self._store = store
        self._on_attachments = on_attachments
        self._name = secrets.token_hex(6)
        self._latest: dict[str, Seen] = {}
        self._unverified: dict[str, list[Seen]] = {}
        """States that a later one has replaced, though Redis may have lost them in between."""
        self._former: dict[str, tuple[Seen, float]] = {}
        """The last state of each tenant that has vanished, and when. A replica may yet bring its data back."""
        self._stale: set[str] = set()
        self._coverage: dict[str, _Coverage] = {}
        """By the shard's tag, which outlasts a failover."""
        self._servers: list[_Server] = []
        self._has_left = False

    def states_of(self, tenant: str) -> list[Seen]:
        former, _ = self._former.get(tenant, (None, 0))
        return [*filter(None, (former, *self._unverified.get(tenant, ()), self._latest.get(tenant)))]

    async def run(self, shard: Shard) -> None:
        """Witnesses one server until its links break."""
        server = _Server(shard)
        self._servers.append(server)
        try:
            channel = f"{self._store.keys.prefix}witness:{shard.commands.server_id}"
            await shard.subscriber.listen(channel, partial(self._on_notice, server))
            server.report = await self._prepare_report(shard.commands)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._repeat, server, self._renew)
                tasks.start_soon(self._repeat, server, self._audit)
                await anyio.sleep(_LONGEST_START)
                self.has_started = True
        except Unavailable as error:
            shard.subscriber.close(str(error).rstrip("."))
        finally:
            self._servers.remove(server)

    async def leave(self) -> None:
        """Ends the leases, so that neither removals nor the next server wait for this node."""
        self._has_left = True

        async def leave(server: _Server) -> None:
            with suppress(Unavailable):
                await self._register(server.shard.commands).leave(self._name)

        await asyncio.gather(*map(leave, self._servers))

    async def _repeat(self, server: _Server, step: Callable[[_Server], Awaitable[None]]) -> None:
        while not self._has_left and not server.shard.subscriber.lost:
            try:
                await step(server)
            except NotNow:
                await anyio.sleep(_RETRY_SECONDS)
            except Unavailable as error:
                server.shard.subscriber.close(str(error).rstrip("."))

    def _register(self, link: Link) -> WitnessRegister:
        return WitnessRegister(link, self._store.keys, self._store.topology)

    def _coverage_of(self, link: Link) -> _Coverage | None:
        return self._coverage.get(self._store.topology.tag_on(link.address))

    def _on_notice(self, server: _Server, payload: bytes) -> None:
        try:
            notice = NOTICES.decode(payload)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return
        if isinstance(notice, WitnessLeft):  # this node has by now heard all that the other one confirmed
            with suppress(NotNow):
                if (coverage := self._coverage_of(server.shard.commands)) and server.audit.scanned:
                    coverage.peers.discard(notice.node)
            return

        tenant, audit = notice.tenant, server.audit
        earlier = self._latest.get(tenant)
        if earlier and not ((audit.checked or tenant in audit.refreshed) and notice.seen.may_follow(earlier)):
            self._unverified.setdefault(tenant, []).append(earlier)
        if not audit.checked:
            audit.refreshed.add(tenant)
        self._remember(tenant, notice.seen)
        if notice.reply_to and time.monotonic() < server.confirm_until and not self._has_left:
            with suppress(Unavailable):
                server.shard.commands.call("PUBLISH", notice.reply_to, notice.number)

    def _remember(self, tenant: str, seen: Seen) -> None:
        if (earlier := self._latest.get(tenant)) and earlier.epoch and earlier.epoch != seen.epoch:
            self._former[tenant] = earlier, time.monotonic()
        self._latest[tenant] = seen
        if not seen.epoch and not seen.revoked:
            del self._latest[tenant]
        if bool(seen.stale) != (tenant in self._stale):
            self._stale ^= {tenant}
            metrics.STALE_TENANTS.set(len(self._stale))
            if seen.stale:
                warn("Tenant is stale: its teams are closed until `acl sync` or `acl trust`", "error", tenant=tenant)

    async def _prepare_report(self, link: Link) -> Report | None:
        coverage = self._coverage_of(link)
        if coverage is None or coverage.server_id == link.server_id:
            return None
        info, now = await link.info(), time.monotonic()
        # The previous server had ended by the time this one started, unless both ran at once.
        # Uptime counts whole seconds, so it can be up to one too high.
        started = now - max(0, int(info.get("uptime_in_seconds", 0)) - 1)
        ended = started if started > coverage.renewed else now
        return Report({*coverage.peers}, prompt=ended < coverage.renewed + LEASE_SECONDS)

    async def _renew(self, server: _Server) -> None:
        link, audit, sent = server.shard.commands, server.audit, time.monotonic()
        server.renewal_due, was_scanned = anyio.Event(), audit.scanned
        coverage = self._coverage_of(link)
        if coverage and sent > coverage.renewed + LEASE_SECONDS:
            coverage = None  # too old to vouch with, so the others need not wait until this node has seen them
        looked = coverage.looked if coverage else None
        renewal = await self._register(link).renew(self._name, audit.checked, looked, server.report)
        if renewal.previous != server.renewed_at:  # the first renewal, or Redis was flushed or rolled back
            good_until = renewal.previous - _CLOCK_SKEW_MS if renewal.previous_checked else 0
            server.audit = _Audit(good_until, refreshed=audit.refreshed if server.renewed_at is None else set())
        server.renewed_at = renewal.at
        server.confirm_until = sent + ACTIVE_SECONDS if renewal.may_confirm else -math.inf
        if coverage:
            coverage.looked = renewal.at
            coverage.peers.update(renewal.peers)

        await server.shard.subscriber.call("PING")  # its answer follows every notice from before the renewal
        if was_scanned and server.audit is audit:
            tag = self._store.topology.tag_on(link.address)
            self._coverage[tag] = _Coverage(link.server_id, sent, renewal.at, {*renewal.peers})
            self.has_started = True
        with anyio.move_on_after(_RENEWAL_SECONDS if renewal.may_confirm else _RETRY_SECONDS):
            await server.renewal_due.wait()

    async def _audit(self, server: _Server) -> None:
        audit, link, topology = server.audit, server.shard.commands, self._store.topology
        if server.renewed_at is None:
            await anyio.sleep(_RETRY_SECONDS / 10)
            return

        tenants = {*self._unverified}
        if not audit.checked:
            oldest = time.monotonic() - _FORMER_SECONDS
            self._former = {name: former for name, former in self._former.items() if former[1] > oldest}
            tenants.update(self._former)
            tenants.update(name for name, seen in self._latest.items() if seen.at >= audit.known_good_until)
        await self._review_all(link, tenants, self._store.reviewer.check, paced=False)
        if not audit.checked:
            audit.checked, audit.refreshed = True, set()
            server.renewal_due.set()

        if audit.layout != (layout := topology.layout):
            await self._review_all(link, await self._scan(link), self._store.reviewer.admit, paced=True)
            audit.layout, audit.scanned = layout, True
            server.renewal_due.set()
        await anyio.sleep(_RETRY_SECONDS)

    async def _scan(self, link: Link) -> set[str]:
        """The server's tenants, and the erased ones whose tokens are still revoked."""
        store, found = self._store, set[str]()
        async for names in store.scan_tenants(link.address):
            found.update(names)
        async for keys in store.scan(link, "revoked"):
            for key in keys:
                tenant, _, old_hash = key[key.index("{") + 1 :].partition("}")
                found.add(tenant)
                if old_hash and store.topology.owner(tenant) == link.address:
                    await store.reviewer.import_revocations(link, tenant, [old_hash.removeprefix(":")])
        return found

    async def _review_all(
        self,
        link: Link,
        tenants: Iterable[str],
        review: Callable[[Link, str, list[Seen]], Awaitable[Review]],
        paced: bool,
    ) -> None:
        """Returns once each of them has been reviewed, or belongs to another server."""
        remaining = [*tenants]

        async def review_one(tenant: str) -> bool:
            if self._store.topology.owner(tenant) != link.address:
                return True
            states = self.states_of(tenant)
            try:
                self._note_review(tenant, states, await review(link, tenant, states))
            except NotNow:
                return False
            except Misconfigured as error:  # such as a format of the future, in which no script runs at all
                self._unverified.pop(tenant, None)
                warn("A tenant cannot be read", tenant=tenant, cause=str(error))
            return True

        while batch := remaining[-_TENANTS_AT_ONCE:]:
            del remaining[-_TENANTS_AT_ONCE:]
            started = time.monotonic()
            done = await asyncio.gather(*map(review_one, batch))
            remaining[:0] = postponed = [tenant for tenant, is_done in zip(batch, done, strict=True) if not is_done]
            if postponed or (paced and remaining):  # a pause as long as the work leaves Redis time for the others
                await anyio.sleep(_RETRY_SECONDS if postponed else time.monotonic() - started)

    def _note_review(self, tenant: str, verified: list[Seen], review: Review) -> None:
        if rest := [seen for seen in self._unverified.pop(tenant, ()) if seen not in verified]:
            self._unverified[tenant] = rest
        if (latest := self._latest.get(tenant)) is None or latest in verified:  # else a notice has come meanwhile
            self._remember(tenant, review.seen)
        if review.attachments and not review.origin:
            self._on_attachments(tenant, review.attachments)
