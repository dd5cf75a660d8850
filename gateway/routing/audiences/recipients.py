"""The rule for whom a message is for, which live delivery and replay share."""

from collections.abc import Callable, Collection, Generator, Sequence, Set
from dataclasses import dataclass

from msgspec.structs import replace

from gateway.protocol.messages import Message
from gateway.protocol.segments import Narrowing
from gateway.routing.audiences.roster import Roster
from gateway.routing.sockets import Socket
from gateway.store.audiences.resolver import EVERYONE

Parts = Sequence[tuple[str | None, Collection[Socket], Collection[Socket]]]
"""A message's recipients, each once, under the first of its teams that they hear.

Each part is a team, its sockets, and those of them that it skips. So a cached audience is passed on, and never copied.
"""

Copies = list[tuple[str, set[Socket]]]
"""Teams of a message, each with the sockets that have replayed it, but get the message under an earlier team."""

_NOBODY = frozenset[Socket]()
_TARGETS_PER_STEP = 8
_MOST_COMPARED = 3
"""A target's audience is compared with this many earlier ones. With more targets, keeping their union is quicker."""


@dataclass(slots=True, frozen=True)
class RecipientRule:
    """Use it as `rule.of_one_target(message) or (yield from rule.unite(message))`."""

    audience_of: Callable[[str], Set[Socket]]
    roster: Roster
    narrow: Callable[[Set[Socket], Narrowing, str | None], Set[Socket]]
    """If the sockets are all of a team's, or `EVERYONE`, it is also told which, so that it can keep its result."""

    def of_one_target(self, message: Message) -> Parts | None:
        """Most messages name one team or one user, and need no set operation."""
        if not message.has_one_target:
            return None
        if not message.teams:
            return [(None, self.roster.by_user.get(message.users[0], ()), ())]
        audience = self.audience_of(team := message.teams[0])
        if message.narrowing:
            audience = self.narrow(audience, message.narrowing, team)
        return [(team, audience, ())]

    def unite(self, message: Message, copies: Copies | None = None) -> Generator[None, None, Parts]:
        """It yields between the steps of a message with many teams, and adds to `copies`."""
        roster = self.roster
        targets: Sequence[str | None] = [*message.teams, None] if message.all or message.users else message.teams
        is_narrowed, has_steps = message.narrowing or message.tab, len(targets) > _TARGETS_PER_STEP
        earlier: list[Set[Socket]] = [roster.sockets_of(message.exclude)] if message.exclude else []
        excluded = earlier[0] if earlier else _NOBODY
        merged: set[Socket] | None = None
        parts: list[tuple[str | None, Set[Socket], Set[Socket]]] = []
        for team in targets:
            sockets = self._users_of(message) if team is None else self.audience_of(team)
            if is_narrowed:
                sockets = self._narrow(sockets, message, team)
            if sockets:
                skipped: Set[Socket] = _NOBODY
                for others in earlier:
                    skipped = skipped | (sockets & others) if skipped else sockets & others
                parts.append((team, sockets, skipped))
                if copies is not None and team and (replayers := (roster.replayed.keys() & skipped) - excluded):
                    copies.append((team, {socket for socket in replayers if team in roster.replayed[socket]}))
                if merged is not None:
                    merged.update(sockets)
                elif len(earlier) < _MOST_COMPARED:
                    earlier.append(sockets)
                else:
                    earlier = [merged := set(sockets).union(*earlier)]
            if has_steps:
                yield
        if has_steps:  # sockets may have closed between the steps
            return [(team, roster.sockets & (sockets - skipped), ()) for team, sockets, skipped in parts]
        return parts

    def through(self, message: Message, team: str) -> Generator[None, None, set[Socket]]:
        """Who would get the message if that team were its only target."""
        parts = yield from self.unite(replace(message, teams=[team], users=(), all=False))
        return {socket for _, sockets, skipped in parts for socket in sockets if socket not in skipped}

    def _users_of(self, message: Message) -> Set[Socket]:
        roster = self.roster
        if not message.all:
            return roster.sockets_of(message.users)
        return roster.with_user if roster.userless else roster.sockets

    def _narrow(self, sockets: Set[Socket], message: Message, team: str | None) -> Set[Socket]:
        if message.narrowing:
            sockets = self.narrow(sockets, message.narrowing, team or (EVERYONE if message.all else None))
        if message.tab:
            sockets = {socket for socket in sockets if socket.tab == message.tab} - self.roster.userless
        return sockets
