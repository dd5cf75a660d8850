"""Asking Redis for sockets' teams in batches. An answer takes effect when the pipeline reaches its marker."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from gateway.protocol.deltas import net_effect
from gateway.protocol.events import Delta
from gateway.protocol.limits import MAX_TEAMS_PER_SOCKET
from gateway.protocol.subscriptions import Filter
from gateway.routing.audiences.listener import Teams, changed, frozen
from gateway.routing.audiences.roster import Roster
from gateway.routing.order.lobby import Lobby
from gateway.routing.settings import RoutingSettings
from gateway.routing.sockets import Socket
from gateway.store.presence.admissions import Query, Run, TeamsAnswer, TeamsAnswers, admit
from gateway.store.presence.attachment import Attachment

_LOOKUPS_PER_CALL = 400
_NAMES_PER_CALL = 4000


@dataclass(slots=True, eq=False)
class Lookup:
    """The teams of a socket's user that match a filter, and the public teams that it names.

    They are exact at the place where `on_answer` is called.
    """

    socket: Socket
    filter: Filter
    on_answer: Callable[["Lookup"], None]
    is_arrival: bool = False
    index: int = -1
    """Stays negative if the socket is refused, or has no token."""
    refusal: str = ""
    revoked_until: int = 0
    teams: Teams = ()
    writable: Teams = ()
    only_public: Collection[str] = ()
    """Those of `teams` that no grant gives the user."""
    resume: list[Any] | None = None
    """Set between the pages of a user with very many teams or groups."""
    must_restart: bool = False

    @property
    def is_too_large(self) -> bool:
        return len(self.teams) > MAX_TEAMS_PER_SOCKET


class Lookups:
    """The script that answers lookups also keeps the online bits: it sets an arrival's, and clears a departed's."""

    def __init__(
        self,
        lobby: Lobby,
        attachment: Attachment,
        roster: Roster,
        admit: Callable[[Lookup], None],
        settings: RoutingSettings,
    ) -> None:
        self.arrivals = 0
        """How many sockets from the lobby have been asked for."""
        self._lobby = lobby
        self._attachment = attachment
        self._roster = roster
        self.settings = settings
        self._admit = admit
        self._queued: dict[Lookup, None] = {}
        self._asked: dict[int, tuple[list[Lookup], TeamsAnswers]] = {}
        self._visitors_queued: dict[Lookup, None] = {}
        self._visitors_asked: dict[int, list[Lookup]] = {}
        self._paging: dict[int, set[Lookup]] = {}
        """The lookups that are between two pages, by user index."""
        self._departed: set[int] = set()
        self._reported: int | None = None
        """How many sockets Redis takes this attachment to have."""
        lobby.queue_all()

    @property
    def is_due(self) -> bool:
        lobby = self._lobby
        if self._reported != lobby.counted:
            return True
        return bool(lobby.pending or self._queued or self._departed or lobby.pending_visitors or self._visitors_queued)

    def add(self, lookup: Lookup) -> None:
        (self._visitors_queued if lookup.socket.identity.is_visitor else self._queued)[lookup] = None

    def depart(self, index: int) -> None:
        """Takes the user offline, unless they turn out to have another socket."""
        self._departed.add(index)

    def stop(self) -> None:
        """Lets go of the callbacks, which would tie the pipeline into a cycle."""
        del self._admit, self._queued, self._asked, self._paging, self._visitors_queued, self._visitors_asked

    async def ask(self) -> None:
        """Visitors get a turn only once a call has taken all the users who waited for it."""
        waiting = len(self._lobby.pending) + len(self._queued)
        if await self._ask_for_users() == waiting and (self._lobby.pending_visitors or self._visitors_queued):
            await self._ask_for_visitors()

    async def _ask_for_visitors(self) -> None:
        """Redis has nothing to say of them. The marker puts them behind any cursor that another node has given out."""
        lobby = self._lobby
        arrivals = (
            Lookup(socket, lobby.waiting[socket].filter, self._admit, True) for socket in lobby.pending_visitors
        )
        # Half of a turn is left to arrivals, however many requests wait.
        lookups = [*islice(self._visitors_queued, _LOOKUPS_PER_CALL // 2)]
        lookups += islice(arrivals, _LOOKUPS_PER_CALL - len(lookups))
        for lookup in lookups:
            if lookup.is_arrival:
                del lobby.pending_visitors[lookup.socket]
            else:
                del self._visitors_queued[lookup]
        self._visitors_asked[marker := next(self._attachment.markers)] = lookups
        await self._attachment.check(marker)

    async def _ask_for_users(self) -> int:
        """Returns how many lookups Redis took."""
        lobby, lookups, names = self._lobby, [], 0
        arrivals = (Lookup(socket, lobby.waiting[socket].filter, self._admit, True) for socket in lobby.pending)
        for lookup in chain(self._queued, arrivals):
            lookups.append(lookup)
            names += len(lookup.filter.teams) + len(lookup.filter.prefixes)
            if len(lookups) == _LOOKUPS_PER_CALL or names > _NAMES_PER_CALL:
                break

        departed = {self._departed.pop() for _ in range(min(len(self._departed), _LOOKUPS_PER_CALL))}
        departed.difference_update(answer.index for _, asked in self._asked.values() for answer in asked.answers)
        leaving = [index for index in departed if index not in self._roster.by_index and index not in self._paging]
        if not lookups and not leaving and self._reported == lobby.counted:
            return 0

        marker = next(self._attachment.markers)
        queries, self._reported = [_query(lookup, lobby) for lookup in lookups], lobby.counted
        answers = await admit(self._attachment, queries, leaving, self._reported, marker)
        if taken := lookups[: len(answers.answers)]:
            self._asked[marker] = taken, answers
        for lookup, query, answer in zip(taken, queries, answers.answers, strict=False):
            if query.is_new and not answer.refusal:
                self._reported += 1
                lobby.count(lookup.socket)
            if lookup in self._queued:
                del self._queued[lookup]
            else:
                lobby.pending.pop(lookup.socket, None)
                self.arrivals += 1
        return len(taken)

    def answer(self, marker: int) -> Iterator[None]:
        """Applies the answers of that marker, a step each."""
        for lookup in self._visitors_asked.pop(marker, ()):
            self._finish(lookup)
            yield
        lookups, (answers, runs) = self._asked.get(marker, ([], ([], [])))
        # Users of the same groups share their teams.
        known: dict[object, tuple[Teams, Teams]] = {}
        for lookup, answer in zip(lookups, answers, strict=True):
            if (page := known.get(alike := (lookup.filter, answer.runs, answer.teams, answer.writable))) is None:
                page = known[alike] = _read_page(lookup.filter, answer, runs)
            self._take_page(lookup, answer, *page)
            if answer.index >= 0 and answer.index not in self._roster.by_index:
                self.depart(answer.index)
            yield
        self._asked.pop(marker, None)

    def follow(self, delta: Delta) -> None:
        """Keeps the pages that have been read exact until the last one is."""
        for index in delta.among(self._paging.keys()) if self._paging else ():
            for lookup in self._paging[index]:
                effect = net_effect([delta], lookup.filter.select)
                lookup.teams = changed(lookup.teams, effect.gained, effect.lost)
                lookup.writable = changed(lookup.writable, effect.writable, effect.unwritable)
                # A rerouted team may have moved from a group that is still to be read to one that has been.
                lookup.must_restart |= bool(effect.rerouted)

    def _take_page(self, lookup: Lookup, answer: TeamsAnswer, teams: Teams, writable: Teams) -> None:
        if lookup.resume is None:
            lookup.teams, lookup.writable, lookup.must_restart = teams, writable, False
        else:
            lookup.teams, lookup.writable = changed(lookup.teams, teams, ()), changed(lookup.writable, writable, ())
            self._stop_paging(lookup)
        lookup.index, lookup.resume = answer.index, None
        lookup.refusal, lookup.revoked_until = answer.refusal, answer.revoked_until

        is_open = lookup.socket in self._lobby.waiting or lookup.socket in self._roster.sockets
        if not is_open or answer.index < 0 or lookup.is_too_large:
            lookup.on_answer(lookup)
        elif lookup.must_restart:
            self.add(lookup)
        elif isinstance(answer.resume, list):
            lookup.resume = answer.resume
            self._paging.setdefault(lookup.index, set()).add(lookup)
            self.add(lookup)
        else:
            if lookup.writable is not writable:  # a `writable` delta may come before the user has the team
                lookup.writable = frozen({*lookup.writable}.intersection(lookup.teams))
            self._finish(lookup)

    def _finish(self, lookup: Lookup) -> None:
        if (public := self.settings.public_among(lookup.filter.teams)) and not self._attachment.seen.stale:
            lookup.only_public = public.difference(lookup.teams)
            lookup.teams = changed(lookup.teams, lookup.only_public, ())
        lookup.on_answer(lookup)

    def _stop_paging(self, lookup: Lookup) -> None:
        self._paging[lookup.index].remove(lookup)
        if not self._paging[lookup.index]:
            del self._paging[lookup.index]
        self.depart(lookup.index)


def _query(lookup: Lookup, lobby: Lobby) -> Query:
    identity, wanted = lookup.socket.identity, lookup.filter
    issued_at = identity.issued_at if lookup.is_arrival else None
    is_new = lookup.is_arrival and (waiting := lobby.waiting.get(lookup.socket)) is not None and not waiting.is_counted
    return Query(identity.user, [*wanted.teams], wanted.prefixes, issued_at, lookup.resume, is_new)


def _read_page(wanted: Filter, answer: TeamsAnswer, runs: list[Run]) -> tuple[Teams, Teams]:
    own = [runs[number - 1] for number in answer.runs]
    teams = wanted.select(chain(answer.teams, *(run.teams for run in own)))
    writable = teams.intersection(chain(answer.writable, *(run.writable for run in own)))
    kept = frozen(teams)
    return kept, kept if len(writable) == len(teams) else frozen(writable)
