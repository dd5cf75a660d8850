"""Reading the log and the access log for the sockets that are catching up, and sending them their pages."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

from gateway.protocol import frames
from gateway.protocol.cursors import Cursor
from gateway.protocol.deltas import AccessHistory, segment_moves
from gateway.protocol.events import Delta, Logged
from gateway.protocol.frames import Payload
from gateway.protocol.messages import Message, parse_stored
from gateway.routing.audiences.cache import Audiences
from gateway.routing.audiences.listener import Listener, frozen
from gateway.routing.catchup.gaps import gap, team_gap
from gateway.routing.catchup.ranges import ReplayRange, find_unjudged, lasting_segments, route_page
from gateway.routing.meter import Meter
from gateway.routing.settings import RoutingSettings
from gateway.routing.sockets import Socket
from gateway.routing.visitors import ReplayPace
from gateway.store.messages.log import read_deltas, read_page, read_segment_floors
from gateway.store.presence.attachment import Attachment

_USERS_PER_READ = 1000
_VISITORS_PER_PAGE = 2000
_VISITORS_FRAMES_PER_PAGE = 100_000
"""The tenant's live messages wait while a page is served, so one with many public messages goes to fewer visitors."""
_FOR_NOBODY = parse_stored("")
_REST_PER_WORK = 3
_LONGEST_REST = 0.25


@dataclass(slots=True)
class _DeltaRead:
    """One pass over the access log, for ranges that began together."""

    by_index: dict[int, list[ReplayRange]]
    next: str
    last: int


class Replay:
    """Sweeps the log page by page, and serves every socket that waits at the page that it has reached.

    So thousands of sockets share each read. A socket gets its next page only when it has taken the last.
    Visitors have pages of their own, at the process's `pace`, and only while no user waits for one.
    """

    def __init__(
        self,
        attachment: Attachment,
        audiences: Audiences,
        settings: RoutingSettings,
        pace: ReplayPace,
        wake: Callable[[], None],
        meter: Meter,
    ) -> None:
        self.ranges: dict[Socket, ReplayRange] = {}
        self._attachment = attachment
        self._roster, self._segments, self._pace = audiences.roster, audiences.segments, audiences.pace
        self._settings, self._visitors_pace = settings, pace
        self._wake = wake
        self._meter = meter
        self._new: dict[Socket, ReplayRange] = {}
        """Those whose deltas have not been asked for."""
        self._delta_read: _DeltaRead | None = None
        self._ready: dict[Socket, ReplayRange] = {}
        self._visitors_ready: dict[Socket, ReplayRange] = {}
        self._sweep_position = 0
        self._resting = self._visitors_resting = self._has_newcomers = False

    @property
    def is_due(self) -> bool:
        if self._new or self._delta_read or self._ready:
            return not self._resting
        return bool(self._visitors_ready) and not self._visitors_resting

    def begin(
        self,
        listener: Listener,
        presented: str,
        current: str,
        teams: Collection[str],
        answer: Payload | None = None,
        checked: Collection[str] = (),
        incomplete: Payload | None = None,
    ) -> None:
        """Call it at the place in the order from which the socket gets these teams' live messages."""
        if presented == current and answer is None:
            return
        start, head, socket = Cursor.parse(presented), Cursor.parse(current), listener.socket
        assert head
        owed = self.ranges[socket] = ReplayRange(listener, start or head, head, frozen(teams), answer)
        owed.unchecked, owed.incomplete = checked, incomplete
        if answer and not incomplete:
            listener.hear_since(owed.start.seq, owed.teams)
        socket.hold()
        # A stale tenant's team messages would be withheld, and the cursor would pass them.
        seen = self._attachment.seen
        replayable = () if seen.stale else range(seen.reset_seq, head.seq)
        if start == head or owed.is_settled:
            self._finish(owed, [])
        elif start is None or start.epoch != head.epoch or start.seq not in replayable:
            self._give_up(owed, "reset")
        elif listener.index is None:  # it has no history of access to read
            if not self._visitors_ready and not self._visitors_resting:
                self._rest_visitors(0)
            self._visitors_ready[socket] = owed
        else:
            owed.history = AccessHistory(self._settings.public_among(listener.filter.teams))
            self._new[socket] = owed
            self._has_newcomers = True

    def remove(self, socket: Socket) -> None:
        if owed := self.ranges.pop(socket, None):
            self._new.pop(socket, None)
            self._queue_of(owed).pop(socket, None)
            if owed.finished:
                owed.finished.set()

    def note_segments(self, deltas: list[Delta]) -> Iterator[None]:
        """A page is judged by the flags and buckets of the pipeline's place, so each range notes what has changed."""
        for segment, enters, delta in segment_moves(deltas) if self.ranges else ():
            for socket in self._roster.sockets_at(delta.among(self._roster.by_index.keys())):
                if owed := self.ranges.get(socket):
                    owed.segments_at_end.setdefault(segment, not enters)
            yield

    async def wait_for(self, socket: Socket) -> None:
        """Until the socket is owed nothing."""
        if owed := self.ranges.get(socket):
            owed.finished = owed.finished or asyncio.Event()
            await owed.finished.wait()

    async def advance(self) -> None:
        if not (self._new or self._delta_read or self._ready):
            started = time.monotonic()
            await self._serve_page([*islice(self._visitors_ready.values(), _VISITORS_PER_PAGE)])
            self._rest_visitors(time.monotonic() - started)
            return
        if self._new or self._delta_read:
            await self._read_deltas()
        if self._ready:
            await self._serve_page([*self._ready.values()])

    async def _read_deltas(self) -> None:
        if (read := self._delta_read) is None:
            ranges = [self._new.pop(socket) for socket in [*islice(self._new, _USERS_PER_READ)]]
            first, last = min(owed.start.seq for owed in ranges) + 1, max(owed.end.seq for owed in ranges)
            read = self._delta_read = _DeltaRead({}, str(first), last)
            for owed in ranges:
                assert owed.listener.index is not None
                read.by_index.setdefault(owed.listener.index, []).append(owed)
        page = await read_deltas(self._attachment, read.next, read.last, [*read.by_index])

        def note(entry: tuple[int, Delta]) -> None:
            for index in entry[1].among(read.by_index.keys()):
                for owed in read.by_index[index]:
                    owed.history.append(entry)

        await self._pace(map(note, page.deltas))
        if page.next:
            read.next = page.next
            return
        # A user's floor, below which their deltas are forgotten, only rises. So the last page's covers the whole read.
        self._delta_read = None
        for ranges, floor, segment_floor in zip(read.by_index.values(), page.floors, page.segment_floors, strict=True):
            for owed in filter(self._is_current, ranges):
                owed.segment_floor = segment_floor
                if owed.start.seq < floor:
                    self._give_up(owed, "expired")
                else:
                    self._ready[owed.listener.socket] = owed

    async def _serve_page(self, waiting: list[ReplayRange]) -> None:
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
            # A page costs as much for few sockets as for many. So the sweep pauses while more sockets keep coming.
            if self._has_newcomers:
                self._resting, self._has_newcomers = True, False
                rest = min(_REST_PER_WORK * (time.thread_time() - started), _LONGEST_REST)
                asyncio.get_running_loop().call_later(rest, self._end_rest)

    def _end_rest(self) -> None:
        self._resting = False
        self._wake()

    def _rest_visitors(self, seconds_worked: float) -> None:
        self._visitors_resting = True
        asyncio.get_running_loop().call_later(self._visitors_pace.rest_after(seconds_worked), self._end_visitors_rest)

    def _end_visitors_rest(self) -> None:
        self._visitors_resting = False
        self._wake()

    def _queue_of(self, owed: ReplayRange) -> dict[Socket, ReplayRange]:
        return self._visitors_ready if owed.listener.index is None else self._ready

    async def _serve(self, served: list[ReplayRange], events: list[Logged]) -> None:
        messages: list[Message] = []
        await self._pace(map(messages.extend, map(Logged.messages, events)))
        if served[0].listener.index is None:  # the other messages' segments must not cost visitors' pages a look-up
            messages = [each if self._settings.public_among(each.teams) else _FOR_NOBODY for each in messages]
            public = sum(each is not _FOR_NOBODY for each in messages)
            served = served[: _VISITORS_FRAMES_PER_PAGE // (public + 1) + 1]
        await self._segments.prepare({message.narrowing for message in messages if message.narrowing})
        await self._expire_unjudged(served, events[0].first, messages)
        served = [*filter(self._is_current, served)]
        payloads: defaultdict[Socket, list[Payload]] = defaultdict(list)
        await self._pace(route_page(self._roster, self._segments, served, events[0].first, messages, payloads))
        self._segments.trim()
        reached = Cursor(events[-1].epoch, events[-1].last, events[-1].tag)
        await self._pace(map(partial(self._send, payloads, reached), served))

    async def _expire_unjudged(self, served: list[ReplayRange], first: int, messages: list[Message]) -> None:
        doubtful = [owed for owed in served if owed.start.seq < owed.segment_floor]
        if doubtful and (floors := await read_segment_floors(self._attachment, lasting_segments(messages))):
            found = set[ReplayRange]()
            await self._pace(find_unjudged(self._roster, self._segments, doubtful, first, messages, floors, found))
            await self._pace(map(partial(self._give_up, reason="expired"), filter(self._is_current, found)))

    def _send(self, by_socket: dict[Socket, list[Payload]], reached: Cursor, owed: ReplayRange) -> None:
        if not self._is_current(owed):
            return
        payloads = by_socket[owed.listener.socket]
        self._meter.count_deliveries(len(payloads), sum([len(payload.json) for payload in payloads]))
        if owed.end.seq <= reached.seq or owed.is_settled:
            if owed.behind:
                payloads.append(team_gap("expired", owed.behind))
            self._finish(owed, payloads)
        else:
            owed.start = reached
            del self._queue_of(owed)[owed.listener.socket]
            owed.listener.socket.send_ahead(payloads, self._written)

    def _is_current(self, owed: ReplayRange) -> bool:
        return self.ranges.get(owed.listener.socket) is owed

    def _give_up(self, owed: ReplayRange, reason: frames.GapReason) -> None:
        if owed.incomplete:
            owed.answer = owed.incomplete
            return self._finish(owed, [])
        owed.listener.hear_since(owed.end.seq, owed.teams if owed.answer else None)
        teams = {*owed.teams, *owed.unchecked, *owed.behind}
        return self._finish(owed, [team_gap(reason, teams) if owed.answer else gap(reason, owed.end)])

    def _finish(self, owed: ReplayRange, last_payloads: list[Payload]) -> None:
        socket = owed.listener.socket
        self.remove(socket)
        socket.send_ahead(last_payloads, self._written)
        if owed.answer:
            socket.answer(owed.answer, ahead=True)
        socket.release()

    def _written(self, socket: Socket) -> None:
        if owed := self.ranges.get(socket):
            self._queue_of(owed)[socket] = owed
            self._wake()
