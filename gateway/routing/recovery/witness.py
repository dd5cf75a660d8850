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
from typing import Literal

import anyio
import msgspec

from gateway.protocol.errors import Misconfigured, Unavailable
from gateway.redis.link import Link
from gateway.redis.replies import NotNow
from gateway.routing.recovery.known_states import KnownStates
from gateway.routing.recovery.shards import Shard
from gateway.routing.warnings import warn
from gateway.store.recovery.review import Review
from gateway.store.recovery.states import NOTICES, ScanProgress, Seen, StateNotice, WitnessLeft
from gateway.store.recovery.witnesses import ACTIVE_SECONDS, LEASE_SECONDS, Report, WitnessRegister
from gateway.store.store import Store

_RENEWAL_SECONDS = ACTIVE_SECONDS / 3
_RETRY_SECONDS = 0.1
_TENANTS_AT_ONCE = 50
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
    """The data holds a renewal that this node sent at this time, and so all that the node had heard by then."""
    checked: bool = False
    """All that the node has heard since has been compared with the data."""
    refreshed: set[str] = field(default_factory=set)
    """Tenants of which a notice has come before `checked`."""
    scanned: str = ""
    """The layout of slots under which the node has heard a whole scan, and so knows every tenant."""
    scan: str = ""
    """The scan that the node has heard from its beginning."""
    scan_heard: float = -math.inf


@dataclass(slots=True)
class _Server:
    """This node's work as the witness of one server, for as long as its links to it last."""

    shard: Shard
    report: Report | None = None
    audit: _Audit = field(default_factory=_Audit)
    renewed: int | None = None
    """When the last renewal was sent, in milliseconds of the monotonic clock."""
    confirm_until: float = -math.inf
    renewal_due: anyio.Event = field(default_factory=anyio.Event)
    expired: list[str] = field(default_factory=list)
    """Erased tenants whose revocations Redis may drop."""
    has_left: bool = False


class Witness:
    def __init__(self, store: Store, on_attachments: Callable[[str, list[str]], None]) -> None:
        """`on_attachments` is told of the attachments that a scan finds in each tenant."""
        self.has_started = False
        """It has read a shard's tenants, so that it could vouch for them after a restart."""
        self.states = KnownStates()
        self._store = store
        self._on_attachments = on_attachments
        self._name = secrets.token_hex(6)
        self._coverage: dict[str, _Coverage] = {}
        """By the shard's tag, which outlasts a failover."""
        self._servers: list[_Server] = []
        self._renewed = -math.inf
        self._is_leaving = False

    async def run(self, shard: Shard) -> None:
        """Witnesses one server until its links break."""
        server = _Server(shard)
        self._servers.append(server)
        try:
            await shard.subscriber.listen(self._register(server).channel, partial(self._on_notice, server))
            server.report = await self._prepare_report(shard.commands)
            async with anyio.create_task_group() as tasks:
                for step in self._renew, self._check, self._scan:
                    tasks.start_soon(self._repeat, server, step)
                await anyio.sleep(_LONGEST_START)
                self.has_started = True
        except Unavailable as error:
            shard.subscriber.close(str(error).rstrip("."))
        finally:
            self._servers.remove(server)

    async def leave(self) -> None:
        """Ends the leases, so that neither removals nor the next server wait for this node.

        A server that is restarting needs this node's report, so it is waited for while that could still vouch for it.
        """
        self._is_leaving = True
        while time.monotonic() < self._renewed + LEASE_SECONDS + ACTIVE_SECONDS:
            for server in self._servers:
                server.renewal_due.set()
            await anyio.sleep(_RETRY_SECONDS / 10)
            if self._store.topology.primaries <= {s.shard.commands.address for s in self._servers if s.has_left}:
                return

    async def _repeat(self, server: _Server, step: Callable[[_Server], Awaitable[None]]) -> None:
        while not server.has_left and not server.shard.subscriber.lost:
            try:
                await step(server)
            except NotNow:
                await anyio.sleep(_RETRY_SECONDS)
            except Unavailable as error:
                server.shard.subscriber.close(str(error).rstrip("."))

    def _register(self, server: _Server) -> WitnessRegister:
        return WitnessRegister(server.shard.commands, self._store.keys, self._store.topology)

    def _coverage_of(self, link: Link) -> _Coverage | None:
        return self._coverage.get(self._store.topology.tag_on(link.address))

    def _on_notice(self, server: _Server, payload: bytes) -> None:
        with suppress(msgspec.DecodeError, UnicodeDecodeError, Unavailable):
            match notice := NOTICES.decode(payload):
                case StateNotice():
                    self._on_state(server, notice)
                case ScanProgress():
                    self._on_scan_progress(server, notice)
                case WitnessLeft():  # this node has by now heard all that the other one confirmed
                    if (coverage := self._coverage_of(server.shard.commands)) and server.audit.scanned:
                        coverage.peers.discard(notice.node)

    def _on_state(self, server: _Server, notice: StateNotice) -> None:
        tenant, audit = notice.tenant, server.audit
        self.states.hear(tenant, notice.seen, same_history=audit.checked or tenant in audit.refreshed)
        if not audit.checked:
            audit.refreshed.add(tenant)
        if notice.attachments:
            self._on_attachments(tenant, notice.attachments)
        if notice.reply_to and time.monotonic() < server.confirm_until:
            server.shard.commands.call("PUBLISH", notice.reply_to, notice.number)

    def _on_scan_progress(self, server: _Server, progress: ScanProgress) -> None:
        audit, now = server.audit, time.monotonic()
        if progress.layout != self._layout():
            return
        if progress.step == "begun" and now > audit.scan_heard + ACTIVE_SECONDS:
            audit.scan = progress.scan
        if progress.scan == audit.scan:
            audit.scan_heard = now
            if progress.step == "done":
                audit.scanned, audit.scan_heard = progress.layout, -math.inf
                server.renewal_due.set()

    def _layout(self) -> str:
        """Where the ranges of slots begin, and which of them share a primary: the same on every node."""
        layout = self._store.topology.layout
        owners = [*dict.fromkeys(owner for _, owner in layout)]
        return " ".join(f"{slot}:{owners.index(owner)}" for slot, owner in layout)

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
        server.renewal_due, was_scanned, register = anyio.Event(), audit.scanned, self._register(server)
        if self._is_leaving and audit.checked and not self._owned(link, self.states.unverified):
            server.confirm_until = -math.inf
            await register.leave(self._name, server.report)
            server.has_left = True
            return
        coverage = self._coverage_of(link)
        if coverage and sent > coverage.renewed + LEASE_SECONDS:
            coverage = None  # its knowledge is too old to vouch for a server, so other nodes need not wait for it
        looked, sent_ms = coverage.looked if coverage else None, int(sent * 1000)
        renewal = await register.renew(self._name, sent_ms, audit.checked, looked, server.report)
        if renewal.previous != server.renewed:  # the first renewal, or Redis was flushed or rolled back
            good_until = renewal.previous / 1000 if renewal.previous_checked else -math.inf
            server.audit = _Audit(good_until, refreshed=audit.refreshed if server.renewed is None else set())
        server.renewed = sent_ms
        server.confirm_until = sent + ACTIVE_SECONDS if renewal.may_confirm else -math.inf
        if not self._is_leaving:
            self._renewed = sent
        server.expired += self.states.forget_expired(renewal.at)
        if coverage:
            coverage.looked = renewal.at
            coverage.peers.update(renewal.peers)

        await server.shard.subscriber.call("PING")  # the reply comes after every notice that preceded the renewal
        if was_scanned and server.audit is audit:
            tag = self._store.topology.tag_on(link.address)
            self._coverage[tag] = _Coverage(link.server_id, sent, renewal.at, {*renewal.peers})
            self.has_started = True
        with anyio.move_on_after(_RENEWAL_SECONDS if renewal.may_confirm else _RETRY_SECONDS):
            await server.renewal_due.wait()

    async def _check(self, server: _Server) -> None:
        """Has Redis compare its data with the states that it may lack. After a clean restart there are hardly any."""
        if server.renewed is not None:
            audit, tenants, server.expired = server.audit, {*self.states.unverified, *server.expired}, []
            if not audit.checked:
                tenants.update(self.states.changed_since(audit.known_good_until))
            await self._review_all(server.shard.commands, tenants, self._store.reviewer.check, paced=False)
            if not audit.checked:
                audit.checked, audit.refreshed = True, set()
                server.renewal_due.set()
        await anyio.sleep(_RETRY_SECONDS if server.audit.checked else _RETRY_SECONDS / 10)

    async def _scan(self, server: _Server) -> None:
        """Opens every tenant, and tells all witnesses its state. Of scans that begin together, the first goes on."""
        audit, link, register, layout = server.audit, server.shard.commands, self._register(server), self._layout()
        name = secrets.token_hex(6)

        async def announce(step: Literal["begun", "running", "done"]) -> None:
            await register.announce(ScanProgress(name, layout, step))
            await server.shard.subscriber.call("PING")

        async def scan() -> None:
            admit = partial(self._store.reviewer.admit, announce=True)
            await self._review_all(link, await self._find_tenants(link), admit, paced=True)

        if audit.scanned == layout or time.monotonic() < audit.scan_heard + ACTIVE_SECONDS:
            await anyio.sleep(_RETRY_SECONDS)
            return
        # After a restart it waits until the other witnesses have reported, and so listen.
        if not audit.checked or (server.report and await register.testimony(durable=True) == "pending"):
            await anyio.sleep(_RETRY_SECONDS / 4)
            return
        await announce("begun")
        if audit.scan == name:
            scanning = asyncio.create_task(scan(), name="scan")
            try:
                while not (await asyncio.wait([scanning], timeout=_RENEWAL_SECONDS))[0]:
                    await announce("running")
                scanning.result()
            finally:
                scanning.cancel()
            await announce("done")

    async def _find_tenants(self, link: Link) -> set[str]:
        """The server's tenants, and the erased ones whose tokens are still revoked."""
        found = set[str]()
        for kind in "tenant", "revoked":
            async for keys in self._store.scan(link, kind):
                found.update(key[key.index("{") + 1 : key.index("}")] for key in keys)
        return found

    def _owned(self, link: Link, tenants: Iterable[str]) -> list[str]:
        return [tenant for tenant in tenants if self._store.topology.owner(tenant) == link.address]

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
            states = self.states.of(tenant)
            try:
                self.states.note_review(tenant, states, (await review(link, tenant, states)).seen)
            except NotNow:
                return False
            except Misconfigured as error:  # such as a format of the future, in which no script runs at all
                self.states.unverified.pop(tenant, None)
                warn("A tenant cannot be read", tenant=tenant, cause=str(error))
            return True

        while remaining:
            batch, started = self._owned(link, remaining[-_TENANTS_AT_ONCE:]), time.monotonic()
            del remaining[-_TENANTS_AT_ONCE:]
            done = await asyncio.gather(*map(review_one, batch))
            remaining[:0] = postponed = [tenant for tenant, is_done in zip(batch, done, strict=True) if not is_done]
            if postponed or (paced and remaining):  # a pause as long as the work leaves Redis time for the others
                await anyio.sleep(_RETRY_SECONDS if postponed else time.monotonic() - started)
