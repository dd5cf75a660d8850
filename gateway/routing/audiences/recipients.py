"""The rule for whom a message is for, which live delivery and replay share."""

from collections.abc import Callable, Collection, Generator, Sequence, Set
from dataclasses import dataclass

from gateway.protocol.messages import Message
from gateway.routing.audiences.roster import Roster
from gateway.routing.audiences.segments import SegmentCache
from gateway.routing.sockets import Socket
from gateway.store.audiences.resolver import EVERYONE

Parts = Sequence[tuple[str | None, Collection[Socket]]]
"""A message's recipients, each once, under the first of its teams that they hear."""

_TARGETS_PER_STEP = 8


@dataclass(slots=True, frozen=True)
class RecipientRule:
    """Use it as `rule.of_one_target(message) or (yield from rule.unite(message))`."""

    audience_of: Callable[[str], Set[Socket]]
    roster: Roster
    segments: SegmentCache

    def of_one_target(self, message: Message) -> Parts | None:
        """Most messages name one team or one user, and need no set operation."""
        if not message.has_one_target:
            return None
        if not message.teams:
            return [(None, self.roster.by_user.get(message.users[0], ()))]
        audience = self.audience_of(team := message.teams[0])
        return [(team, self.segments.narrow(audience, message.narrowing, team) if message.narrowing else audience)]

    def unite(self, message: Message) -> Generator[None, None, Parts]:
        """It yields between the steps of a message with many teams."""
        roster = self.roster
        parts: list[tuple[str | None, Set[Socket]]] = [(team, self.audience_of(team)) for team in message.teams]
        if message.all or message.users:
            parts.append((None, roster.sockets if message.all else roster.sockets_of(message.users)))
        settled = roster.sockets_of(message.exclude) if message.exclude else set()
        for place, (team, audience) in enumerate(parts):
            sockets = audience - settled if settled else audience
            if place + 1 < len(parts):
                settled.update(sockets)
            if message.tab:
                sockets = {socket for socket in sockets if socket.tab == message.tab}
            if message.narrowing:
                is_everyone = message.all and team is None and sockets is audience
                sockets = self.segments.narrow(sockets, message.narrowing, EVERYONE if is_everyone else None)
            parts[place] = team, sockets
            if len(parts) > _TARGETS_PER_STEP:
                yield
        if len(parts) > _TARGETS_PER_STEP:  # sockets may have closed between the steps
            return [(team, roster.sockets & sockets) for team, sockets in parts if sockets]
        return parts
