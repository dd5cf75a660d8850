"""Catching sockets up from the log: with what they could read when it was published, and can read now."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from operator import itemgetter

from gateway.protocol import frames
from gateway.protocol.cursors import Cursor
from gateway.protocol.events import Delta, Logged
from gateway.protocol.messages import Message
from gateway.routing import metrics
from gateway.routing.audiences.pacer import Pacer
from gateway.routing.audiences.recipients import RecipientRule
from gateway.routing.audiences.roster import HeardSince, Listener, Roster, frozen
from gateway.routing.audiences.segments import SegmentCache
from gateway.routing.catchup.gaps import gap, team_gap
from gateway.routing.sockets import Socket
from gateway.store.messages.log import read_deltas, read_page
from gateway.store.presence.attachment import Attachment

_USERS_PER_READ = 1000
_REST_PER_WORK = 3
_LONGEST_REST = 0.25


@dataclass(slots=True, eq=False)
class ReplayRange:
    """The messages that a socket is owed. Its live frames, which follow `end`, are held back meanwhile."""

    listener: Listener
    start: Cursor
    end: Cursor
    teams: Collection[str]
    """Those that it heard at `end`."""
    answer: bytes | None
    """Set if it is catching up on new subscriptions only: the `ok` that follows."""
    deltas: list[tuple[int, Delta]] = field(default_factory=list)
    """Its user's gains and losses in the range, each with the seq of the message before it."""
    finished: asyncio.Event | None = None

    def has_had(self, message: Message, seq: int) -> bool:
        """Whether a subscribing socket surely got this message already, through another of its targets."""
        listener, since = self.listener, self.listener.since
        assert since
        if seq > since.start and (message.all or listener.socket.identity.user in message.users):
            return True
        heard = {
            team for team in message.teams if team in listener.teams and team not in self.teams and seq > since.of(team)
        }
        return bool(heard) and bool(heard.difference(*(delta.teams for _, delta in self.deltas)))


@dataclass(slots=True)
class _DeltaRead:
    """One pass over the access log, for ranges that began together."""

    by_index: dict[int, list[ReplayRange]]
    next: str
    last: int


class Replay:
    """Sweeps the log page by page, and serves every socket that waits at the page that it has reached.

    So thousands of sockets share each read. A socket gets its next page only when it has taken the last.
    """

    def __init__(
        self,
        attachment: Attachment,
        roster: Roster,
        segments: SegmentCache,
        pacer: Pacer,
        wake: Callable[[], None],
    ) -> None:
        self.ranges: dict[Socket, ReplayRange] = {}
        self._attachment = attachment
        self._roster = roster
        self._segments = segments
        self._pacer = pacer
        self._wake = wake
        self._new: dict[Socket, ReplayRange] = {}
        """Those whose deltas have not been asked for."""
        self._delta_read: _DeltaRead | None = None
        self._ready: dict[Socket, ReplayRange] = {}
        self._sweep_position = 0
        self._resting = self._has_newcomers = False

    @property
    def is_due(self) -> bool:
        return bool(self._new or self._delta_read or self._ready) and not self._resting

    def begin(
        self, listener: Listener, presented: str, current: str, teams: Collection[str], answer: bytes | None = None
    ) -> None:
        """Call it at the place in the order from which the socket gets these teams' live messages."""
        if presented == current and answer is None:
            return
        start, head, socket = Cursor.parse(presented), Cursor.parse(current), listener.socket
        assert head
        owed = self.ranges[socket] = ReplayRange(listener, start or head, head, frozen(teams), answer)
        self._note_start(owed, owed.start)
        socket.hold()
        # A stale tenant's team messages would be withheld, and the cursor would pass them.
        seen = self._attachment.seen
        replayable = () if seen.stale else range(seen.reset_seq, head.seq)
        if start == head or (answer and not teams):
            self._finish(owed, [])
        elif start is None or start.epoch != head.epoch or start.seq not in replayable:
            self._give_up(owed, "reset")
        else:
            self._new[socket] = owed
            self._has_newcomers = True

    def remove(self, socket: Socket) -> None:
        if owed := self.ranges.pop(socket, None):
            self._new.pop(socket, None)
            self._ready.pop(socket, None)
            if owed.finished:
                owed.finished.set()

    async def wait_for(self, socket: Socket) -> None:
        """Until the socket is owed nothing."""
        if owed := self.ranges.get(socket):
            owed.finished = owed.finished or asyncio.Event()
            await owed.finished.wait()

    async def advance(self) -> None:
        if self._new or self._delta_read:
            await self._read_deltas()
        if self._ready:
            await self._serve_page()

    async def _read_deltas(self) -> None:
        if (read := self._delta_read) is None:
            ranges = [self._new.pop(socket) for socket in [*islice(self._new, _USERS_PER_READ)]]
            first, last = min(owed.start.seq for owed in ranges) + 1, max(owed.end.seq for owed in ranges)
            read = self._delta_read = _DeltaRead({}, str(first), last)
            for owed in ranges:
                read.by_index.setdefault(owed.listener.index, []).append(owed)
        page = await read_deltas(self._attachment, read.next, read.last, [*read.by_index])

        def note(entry: tuple[int, Delta]) -> None:
            for index in entry[1].among(read.by_index.keys()):
                for owed in read.by_index[index]:
                    owed.deltas.append(entry)

        await self._pacer.run(map(note, page.deltas))
        if page.next:
            read.next = page.next
            return
        # Floors only rise, so those of the last page also cover what was forgotten during the read.
        self._delta_read = None
        for ranges, floor in zip(read.by_index.values(), page.floors, strict=True):
            for owed in filter(self._is_current, ranges):
                if owed.start.seq < floor:
                    self._give_up(owed, "expired")
                else:
                    self._ready[owed.listener.socket] = owed

    async def _serve_page(self) -> None:
        waiting = [*self._ready.values()]
        starts = {owed.start.seq for owed in waiting}
        after = min((start for start in starts if start >= self._sweep_position), default=min(starts))
        page = await read_page(self._attachment, after, max(owed.end.seq for owed in waiting))
        self._sweep_position = page.events[-1].last if page.events else page.expired_through

        batches = {seq: event for event in page.events for seq in range(event.first, event.last + 1)}
        served: list[ReplayRange] = []
        for owed in filter(self._is_current, waiting):
            if not after <= (start := owed.start).seq < self._sweep_position:
                continue
            event = batches.get(start.seq + 1)
            if event is None or start.seq < page.expired_through:
                self._give_up(owed, "expired")
            elif start.tag != (event.previous_tag if event.first == start.seq + 1 else event.tag):
                self._give_up(owed, "reset")
            else:
                served.append(owed)
        if served:
            started = time.thread_time()
            await self._serve(served, page.events)
            # A sweep costs as much for few as for many. While a crowd is still connecting, it gets most of the time.
            if self._has_newcomers:
                self._resting, self._has_newcomers = True, False
                rest = min(_REST_PER_WORK * (time.thread_time() - started), _LONGEST_REST)
                asyncio.get_running_loop().call_later(rest, self._end_rest)

    def _end_rest(self) -> None:
        self._resting = False
        self._wake()

    async def _serve(self, served: list[ReplayRange], events: list[Logged]) -> None:
        messages: list[Message] = []
        await self._pacer.run(map(messages.extend, map(Logged.messages, events)))
        await self._segments.prepare({message.narrowing for message in messages if message.narrowing})
        payloads: defaultdict[Socket, list[bytes]] = defaultdict(list)
        await self._pacer.run(self._route(served, events[0].first, messages, payloads))
        self._segments.trim()
        reached = Cursor(events[-1].epoch, events[-1].last, events[-1].tag)
        await self._pacer.run(map(partial(self._send, payloads, reached), served))

    def _route(
        self, served: list[ReplayRange], first: int, messages: list[Message], payloads: dict[Socket, list[bytes]]
    ) -> Iterator[None]:
        """Goes through the page with each team's audience as it was at each message."""
        named = {team for message in messages for team in message.teams}
        audiences: dict[str | None, set[Socket]] = {team: set() for team in (*named, None)}
        in_range = audiences[None]
        changes: list[tuple[int, set[Socket], Socket, bool]] = []
        """After which seq a socket enters or leaves which audience."""
        for owed in served:
            socket = owed.listener.socket
            changes += (owed.start.seq, in_range, socket, True), (owed.end.seq, in_range, socket, False)
            teams = named.intersection(owed.teams).intersection(owed.listener.teams)
            # A team's first delta tells how it was before. Without one, it was as at the end: heard.
            unchanged = set(teams)
            for seq, delta in owed.deltas:
                for team in teams.intersection(delta.teams):
                    if team in unchanged and delta.kind == "lost":
                        audiences[team].add(socket)
                    unchanged.discard(team)
                    changes.append((seq, audiences[team], socket, delta.kind == "gained"))
            for team in unchanged:
                audiences[team].add(socket)
            yield
        changes.sort(key=itemgetter(0))
        changes.reverse()
        subscribing = {owed.listener.socket: owed for owed in served if owed.answer}

        rule = RecipientRule(audiences.__getitem__, self._roster, self._segments)
        for place, message in enumerate(messages, first):
            while changes and changes[-1][0] < place:
                _, audience, socket, enters = changes.pop()
                (audience.add if enters else audience.discard)(socket)
                yield
            parts = rule.of_one_target(message) or (yield from rule.unite(message))
            for via, recipients in parts:
                sockets = in_range.intersection(recipients)
                if via and subscribing and (catching_up := sockets & subscribing.keys()):
                    payload = frames.message(message, via, catching_up=True)
                    for socket in catching_up:
                        if message.unreadable:
                            payloads[socket].append(team_gap("expired", [via]))
                        elif message.has_one_target or not subscribing[socket].has_had(message, place):
                            payloads[socket].append(payload)
                if resuming := sockets.difference(subscribing) if subscribing else sockets:
                    payload = frames.message(message, via)
                    for socket in resuming:
                        payloads[socket].append(gap("expired", message.cursor) if message.unreadable else payload)
            yield

    def _send(self, by_socket: dict[Socket, list[bytes]], reached: Cursor, owed: ReplayRange) -> None:
        if not self._is_current(owed):
            return
        payloads = by_socket[owed.listener.socket]
        metrics.DELIVERIES.inc(len(payloads))
        if owed.end.seq <= reached.seq:
            self._finish(owed, payloads)
        else:
            owed.start = reached
            del self._ready[owed.listener.socket]
            owed.listener.socket.send_ahead(payloads, self._written)

    def _note_start(self, owed: ReplayRange, start: Cursor) -> None:
        if (since := owed.listener.since) and owed.answer:
            since.subscribed(owed.teams, start.seq)
        elif since and start is owed.end:  # a gap: nothing is known of what it had before
            owed.listener.since = HeardSince(start.seq)

    def _is_current(self, owed: ReplayRange) -> bool:
        return self.ranges.get(owed.listener.socket) is owed

    def _give_up(self, owed: ReplayRange, reason: frames.GapReason) -> None:
        self._note_start(owed, owed.end)
        self._finish(owed, [team_gap(reason, owed.teams) if owed.answer else gap(reason, owed.end)])

    def _finish(self, owed: ReplayRange, last_payloads: list[bytes]) -> None:
        socket = owed.listener.socket
        self.remove(socket)
        socket.send_ahead(last_payloads, self._written)
        if owed.answer:
            socket.answer(owed.answer, ahead=True)
        socket.release()

    def _written(self, socket: Socket) -> None:
        if owed := self.ranges.get(socket):
            self._ready[socket] = owed
            self._wake()
