"""Which messages of the log each socket is owed: those that it could read then, and can read now. No I/O."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from operator import itemgetter

from gateway.protocol import frames
from gateway.protocol.cursors import Cursor
from gateway.protocol.deltas import AccessHistory
from gateway.protocol.frames import Payload
from gateway.protocol.messages import Message
from gateway.protocol.recipients import RecipientRule
from gateway.protocol.segments import Narrowing, Segment
from gateway.routing.audiences.listener import Listener
from gateway.routing.audiences.roster import Roster
from gateway.routing.audiences.segments import SegmentCache
from gateway.routing.catchup.gaps import gap, team_gap
from gateway.routing.sockets import Socket


@dataclass(slots=True, eq=False)
class ReplayRange:
    """The messages that a socket is owed. Its live frames, which follow `end`, are held back meanwhile."""

    listener: Listener
    start: Cursor
    end: Cursor
    teams: Collection[str]
    """Those that it heard at `end`."""
    answer: Payload | None
    """Set if it is catching up on some teams only: the `ok` that follows."""
    history: AccessHistory = field(default_factory=AccessHistory)
    segments_at_end: dict[Segment, bool] = field(default_factory=dict)
    """The flags and buckets that its user has entered or left since `end`, with whether they were in them there."""
    segment_floor: int = 0
    """Up to this seq, `history` may lack changes of flags and buckets."""
    finished: asyncio.Event | None = None
    unchecked: Collection[str] = ()
    """Teams of its subscription that it heard already, in which no message of the range has been found so far."""
    behind: Collection[str] = ()
    """Those in which one has. Their messages are not sent: a gap names the teams."""
    incomplete: Payload | None = None
    """Set if it is a `replay` of one team: the answer that is given if a message of that team cannot be sent."""
    gaps: frozenset[str] = frozenset()
    """The teams for which it has had a gap in place of a message, or "" for all."""

    @property
    def is_settled(self) -> bool:
        """Whether the rest of the range can make no difference."""
        return bool(self.answer and not self.teams and not self.unchecked)

    def is_new_gap(self, team: str = "") -> bool:
        """Notes a gap. One is enough, since the reload that it causes covers the whole range."""
        if is_new := team not in self.gaps:
            self.gaps |= {team}
        return is_new

    def has_had(self, message: Message, seq: int) -> bool:
        """Whether a subscribing socket surely got this message already, through another of its targets."""
        if self.listener.had_directly(message, seq):
            return True
        heard = self.listener.subscribed_at(seq, (team for team in message.teams if team not in self.teams))
        return bool(heard and self.history.unchanged(heard))


class _PastAudiences:
    """The audiences of a page's teams and segments, among some sockets, as they were at one message after another."""

    def __init__(self, messages: list[Message], segments: SegmentCache) -> None:
        self.by_team: dict[str, set[Socket]] = {team: set() for message in messages for team in message.teams}
        self.in_range = set[Socket]()
        self._segments = segments
        self._named = lasting_segments(messages)
        self._flipped: defaultdict[Segment, set[Socket]] = defaultdict(set)
        """The sockets whose users were in the segment and are not now, or the reverse."""
        self._changes: list[tuple[int, set[Socket], Socket, bool]] = []
        """After which seq a socket enters or leaves which audience. The next is last."""

    def fill(self, ranges: Iterable[tuple[ReplayRange, Collection[str]]]) -> Iterator[None]:
        """Takes each range with the teams that count for it."""
        changes, named = self._changes, set(self.by_team)
        moves: defaultdict[Segment, list[tuple[int, Socket, bool]]] = defaultdict(list)
        for owed, teams in ranges:
            socket = owed.listener.socket
            changes += (owed.start.seq, self.in_range, socket, True), (owed.end.seq, self.in_range, socket, False)
            at_start, later = owed.history.rewind(named.intersection(teams).intersection(owed.listener.teams))
            for team in at_start:
                self.by_team[team].add(socket)
            changes += ((seq, self.by_team[team], socket, reads) for seq, team, reads in later)
            if self._named:
                for seq, segment, enters in owed.history.segment_changes(self._named):
                    moves[segment].append((seq, socket, enters))
                for segment in self._named.intersection(owed.segments_at_end):
                    moves[segment].append((owed.end.seq, socket, not owed.segments_at_end[segment]))
            yield
        backwards = []
        for segment, own in moves.items():
            members, flipped = self._segments.members(segment), self._flipped[segment]
            # Backwards from the present, because a change in the middle of the history may be forgotten.
            for seq, socket, enters in reversed(own):
                backwards.append((seq, flipped, socket, socket in flipped))
                (flipped.add if enters == (socket in members) else flipped.discard)(socket)
            yield
        changes += reversed(backwards)
        changes.sort(key=itemgetter(0))
        changes.reverse()

    def narrow(self, sockets: Set[Socket], narrowing: Narrowing, _team: str | None) -> Set[Socket]:
        def members_of(segment: Segment) -> Set[Socket]:
            members, flipped = self._segments.members(segment), self._flipped.get(segment)
            return (sockets & members) ^ flipped if flipped else members

        return narrowing.apply(sockets, members_of)

    def move_to(self, seq: int) -> Iterator[None]:
        while self._changes and self._changes[-1][0] < seq:
            _, audience, socket, enters = self._changes.pop()
            (audience.add if enters else audience.discard)(socket)
            yield


def lasting_segments(messages: Iterable[Message]) -> set[Segment]:
    narrowings = {message.narrowing for message in messages if message.narrowing}
    return {segment for narrowing in narrowings for segment in narrowing.lasting}


def find_unjudged(
    roster: Roster,
    segments: SegmentCache,
    ranges: list[ReplayRange],
    first: int,
    messages: list[Message],
    floors: Mapping[Segment, int],
    found: set[ReplayRange],
) -> Iterator[None]:
    """Adds to `found` the ranges with a message that depends on a forgotten change of a flag or bucket."""
    past = _PastAudiences(messages, segments)
    yield from past.fill((owed, {*owed.teams, *owed.unchecked}) for owed in ranges)
    rule = RecipientRule(past.by_team.__getitem__, roster, lambda sockets, *_: sockets)
    by_socket = {owed.listener.socket: owed for owed in ranges}
    for place, message in enumerate(messages, first):
        yield from past.move_to(place)
        if message.narrowing and any(place <= floors.get(segment, 0) for segment in message.narrowing.segments):
            for via, sockets, skipped in (yield from rule.unite(message)):
                reached = map(by_socket.__getitem__, past.in_range.intersection(sockets).difference(skipped))
                found.update(owed for owed in reached if place <= owed.segment_floor and (via or not owed.answer))
        yield


def route_page(
    roster: Roster,
    segments: SegmentCache,
    served: list[ReplayRange],
    first: int,
    messages: list[Message],
    payloads: dict[Socket, list[Payload]],
) -> Iterator[None]:
    """Adds to each socket's `payloads`, with each team's audience as it was at each message. `first` is a seq."""
    if replaying := [owed for owed in served if owed.incomplete]:
        yield from _replay_page(roster, segments, replaying, first, messages, payloads)
        served = [owed for owed in served if not owed.incomplete]
    if checking := [owed for owed in served if owed.unchecked]:
        yield from _check_page(roster, segments, checking, first, messages)
    past = _PastAudiences(messages, segments)
    yield from past.fill((owed, owed.teams) for owed in served)
    by_socket = {owed.listener.socket: owed for owed in served}
    subscribing = {socket: owed for socket, owed in by_socket.items() if owed.answer}

    rule = RecipientRule(past.by_team.__getitem__, roster, past.narrow)
    for place, message in enumerate(messages, first):
        yield from past.move_to(place)
        parts = rule.of_one_target(message) or (yield from rule.unite(message))
        for via, recipients, skipped in parts:
            sockets = past.in_range.intersection(recipients)
            sockets.difference_update(skipped)
            if via and subscribing and (catching_up := sockets & subscribing.keys()):
                payload = frames.message(message, via, catching_up=True)
                for socket in catching_up:
                    if message.unreadable:
                        payloads[socket] += [team_gap("expired", [via])] if subscribing[socket].is_new_gap(via) else []
                    elif message.has_one_target or not subscribing[socket].has_had(message, place):
                        payloads[socket].append(payload)
            if resuming := sockets.difference(subscribing) if subscribing else sockets:
                payload = frames.message(message, via)
                for socket in resuming:
                    if not message.unreadable:
                        payloads[socket].append(payload)
                    elif by_socket[socket].is_new_gap():
                        payloads[socket].append(gap("expired", message.cursor))
        yield


def _replay_page(
    roster: Roster,
    segments: SegmentCache,
    replaying: list[ReplayRange],
    first: int,
    messages: list[Message],
    payloads: dict[Socket, list[Payload]],
) -> Iterator[None]:
    """Gives each socket all the messages of its one team, and notes if it could not read the team at one of them."""
    past = _PastAudiences(messages, segments)
    yield from past.fill((owed, owed.teams) for owed in replaying)
    rule = RecipientRule(past.by_team.__getitem__, roster, past.narrow)
    by_team: defaultdict[str, dict[Socket, ReplayRange]] = defaultdict(dict)
    for owed in replaying:
        [team] = owed.teams
        by_team[team][owed.listener.socket] = owed
    for place, message in enumerate(messages, first):
        yield from past.move_to(place)
        for team in filter(by_team.__contains__, message.teams):
            asking = by_team[team].keys() & past.in_range
            for socket in asking if message.unreadable else asking - past.by_team[team]:
                by_team[team][socket].answer = by_team[team][socket].incomplete
            if not message.unreadable and (sockets := asking & (yield from rule.through(message, team))):
                payload = frames.message(message, team, repeat="replay")
                for socket in sockets:
                    payloads[socket].append(payload)
        yield


def _check_page(
    roster: Roster, segments: SegmentCache, checking: list[ReplayRange], first: int, messages: list[Message]
) -> Iterator[None]:
    """Moves each team that had a message for the socket from `unchecked` to `behind`."""
    past = _PastAudiences(messages, segments)
    yield from past.fill((owed, owed.unchecked) for owed in checking)
    rule = RecipientRule(past.by_team.__getitem__, roster, past.narrow)
    found: dict[Socket, set[str]] = {owed.listener.socket: set() for owed in checking}
    for place, message in enumerate(messages, first):
        yield from past.move_to(place)
        for team in filter(past.by_team.__getitem__, message.teams):
            # Each team is asked alone, since the rule names only the first through which a socket gets a message.
            for socket in past.in_range & (yield from rule.through(message, team)):
                found[socket].add(team)
            yield
    for owed in checking:
        if teams := found[owed.listener.socket]:
            owed.unchecked, owed.behind = {*owed.unchecked} - teams, teams.union(owed.behind)
        yield
