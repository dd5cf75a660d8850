"""The rule for whom a message is for, which live delivery, replay and `trace` share."""

from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from msgspec.structs import replace

from gateway.protocol.ids import EVERYONE
from gateway.protocol.messages import Message
from gateway.protocol.segments import Narrowing


class _InTab(Protocol):
    @property
    def tab(self) -> str | None: ...


S = TypeVar("S", bound=_InTab)

Parts = Sequence[tuple[str | None, Collection[S], Collection[S]]]
"""A message's recipients, each once, under the first of its teams that they hear.

Each part is a team, its sockets, and those of them that it skips. So a cached audience is passed on, and never copied.
"""

Copies = list[tuple[str, set[S]]]
"""Teams of a message, each with the sockets that have replayed it, but get the message under an earlier team."""

_NOBODY = frozenset[Any]()
_TARGETS_PER_STEP = 8
_MOST_COMPARED = 3
"""A target's audience is compared with this many earlier ones. With more targets, keeping their union is quicker."""


class SocketsByUser(Protocol[S]):
    """What the rule needs of a node's `Roster`."""

    @property
    def sockets(self) -> Set[S]: ...
    @property
    def with_user(self) -> Set[S]: ...
    @property
    def userless(self) -> Set[S]: ...
    @property
    def by_user(self) -> Mapping[str, Collection[S]]: ...
    @property
    def replayed(self) -> Mapping[S, Set[str]]: ...
    def sockets_of(self, users: Iterable[str]) -> Set[S]: ...


@dataclass(slots=True, frozen=True)
class RecipientRule(Generic[S]):
    """Use it as `rule.of_one_target(message) or (yield from rule.unite(message))`."""

    audience_of: Callable[[str], Set[S]]
    roster: SocketsByUser[S]
    narrow: Callable[[Set[S], Narrowing, str | None], Set[S]]
    """If the sockets are all of a team's, or `EVERYONE`, it is also told which, so that it can keep its result."""

    def of_one_target(self, message: Message) -> Parts[S] | None:
        """Most messages name one team or one user, and need no set operation."""
        if not message.has_one_target:
            return None
        if not message.teams:
            return [(None, self.roster.by_user.get(message.users[0], ()), ())]
        audience = self.audience_of(team := message.teams[0])
        if message.narrowing:
            audience = self.narrow(audience, message.narrowing, team)
        return [(team, audience, ())]

    def unite(self, message: Message, copies: Copies[S] | None = None) -> Generator[None, None, Parts[S]]:
        """It yields between the steps of a message with many teams, and adds to `copies`."""
        roster = self.roster
        targets: Sequence[str | None] = [*message.teams, None] if message.all or message.users else message.teams
        is_narrowed, has_steps = message.narrowing or message.tab, len(targets) > _TARGETS_PER_STEP
        earlier: list[Set[S]] = [roster.sockets_of(message.exclude)] if message.exclude else []
        excluded = earlier[0] if earlier else _NOBODY
        merged: set[S] | None = None
        parts: list[tuple[str | None, Set[S], Set[S]]] = []
        for team in targets:
            sockets = self._users_of(message) if team is None else self.audience_of(team)
            if is_narrowed:
                sockets = self._narrow(sockets, message, team)
            if sockets:
                skipped: Set[S] = _NOBODY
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

    def at_once(self, message: Message) -> Parts[S]:
        """For a roster so small that it needs no steps."""
        steps = self.unite(message)
        try:
            while True:
                next(steps)
        except StopIteration as end:
            parts: Parts[S] = end.value
        return parts

    def through(self, message: Message, team: str) -> Generator[None, None, set[S]]:
        """Who would get the message if that team were its only target."""
        parts = yield from self.unite(replace(message, teams=[team], users=(), all=False))
        return {socket for _, sockets, skipped in parts for socket in sockets if socket not in skipped}

    def _users_of(self, message: Message) -> Set[S]:
        roster = self.roster
        if not message.all:
            return roster.sockets_of(message.users)
        return roster.with_user if roster.userless else roster.sockets

    def _narrow(self, sockets: Set[S], message: Message, team: str | None) -> Set[S]:
        if message.narrowing:
            sockets = self.narrow(sockets, message.narrowing, team or (EVERYONE if message.all else None))
        if message.tab:
            sockets = {socket for socket in sockets if socket.tab == message.tab} - self.roster.userless
        return sockets
