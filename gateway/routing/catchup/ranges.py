"""Which messages of the log each socket is owed: those that it could read then, and can read now. No I/O."""

import asyncio
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from operator import itemgetter

from gateway.protocol import frames
from gateway.protocol.cursors import Cursor
from gateway.protocol.frames import Payload
from gateway.protocol.messages import Message
from gateway.routing.audiences.deltas import AccessHistory
from gateway.routing.audiences.listener import Listener
from gateway.routing.audiences.recipients import RecipientRule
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
    """Set if it is catching up on new subscriptions only: the `ok` that follows."""
    history: AccessHistory = field(default_factory=AccessHistory)
    finished: asyncio.Event | None = None

    def has_had(self, message: Message, seq: int) -> bool:
        """Whether a subscribing socket surely got this message already, through another of its targets."""
        if self.listener.had_directly(message, seq):
            return True
        heard = self.listener.subscribed_at(seq, (team for team in message.teams if team not in self.teams))
        return bool(heard and self.history.unchanged(heard))


def route_page(
    roster: Roster,
    segments: SegmentCache,
    served: list[ReplayRange],
    first: int,
    messages: list[Message],
    payloads: dict[Socket, list[Payload]],
) -> Iterator[None]:
    """Adds to each socket's `payloads`, with each team's audience as it was at each message. `first` is a seq."""
    named = {team for message in messages for team in message.teams}
    audiences: dict[str | None, set[Socket]] = {team: set() for team in (*named, None)}
    in_range = audiences[None]
    changes: list[tuple[int, set[Socket], Socket, bool]] = []
    """After which seq a socket enters or leaves which audience."""
    for owed in served:
        socket = owed.listener.socket
        changes += (owed.start.seq, in_range, socket, True), (owed.end.seq, in_range, socket, False)
        at_start, later = owed.history.rewind(named.intersection(owed.teams).intersection(owed.listener.teams))
        for team in at_start:
            audiences[team].add(socket)
        changes += ((seq, audiences[team], socket, reads) for seq, team, reads in later)
        yield
    changes.sort(key=itemgetter(0))
    changes.reverse()
    subscribing = {owed.listener.socket: owed for owed in served if owed.answer}

    rule = RecipientRule(audiences.__getitem__, roster, segments, is_live=False)
    for place, message in enumerate(messages, first):
        while changes and changes[-1][0] < place:
            _, audience, socket, enters = changes.pop()
            (audience.add if enters else audience.discard)(socket)
            yield
        parts = rule.of_one_target(message) or (yield from rule.unite(message))
        for via, recipients, skipped in parts:
            sockets = in_range.intersection(recipients)
            sockets.difference_update(skipped)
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
