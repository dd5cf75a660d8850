"""What the application did, what its users received, and whether the two agree. It shares no code with the gateway."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Link = tuple[str, str, str]
"""A table and the two ids of a row: ("members", user, group), ("grants", group, team) or ("direct", team, user)."""


@dataclass(eq=False)
class Transaction:
    committed_by: float = math.inf
    """When the commit returned. If its answer was lost, it stays unknown."""


class Write(NamedTuple):
    transaction: int
    at: float
    """Taken while its row is locked, so the writes of a row are in their true order."""
    link: Link
    is_active: bool
    by_refresh: bool = False
    """Whether it was reported by a refresh, and not by an `apply`."""


class Publish(NamedTuple):
    transaction: int
    at: float
    """Just before the call."""
    team: str


class Arrival(NamedTuple):
    at: float
    message: int | None
    """None for a `reset`."""


@dataclass
class History:
    """Of one tenant. Messages and transactions are numbered by their place in these lists."""

    groups: list[str]
    transactions: list[Transaction] = field(default_factory=list)
    committed: set[int] = field(default_factory=set)
    writes: list[Write] = field(default_factory=list)
    messages: list[Publish] = field(default_factory=list)
    arrivals: dict[str, list[Arrival]] = field(default_factory=lambda: defaultdict(list))
    losses: list[tuple[float, float]] = field(default_factory=list)
    """From each fault of Redis until messages arrived again. A reset excuses nothing at other times."""
    counts: Counter[str] = field(default_factory=Counter)

    def violations(self, observer: str) -> Iterator[str]:
        """The observer can always read every team."""
        writes: defaultdict[Link, list[Write]] = defaultdict(list)
        for write in self.writes:
            if write.transaction in self.committed:
                writes[write.link].append(write)
        for user, arrivals in self.arrivals.items():
            yield from self._repeated_or_reordered(user, arrivals)
            for at, number in arrivals:
                if number is None:
                    continue
                self.counts["deliveries checked"] += 1
                if self.messages[number].transaction not in self.committed:
                    yield f"{user} got message {number}, which was rolled back."
                elif user != observer and (fault := self._wrong_access(writes, user, self.messages[number], at)):
                    yield f"{user} got message {number} {fault}."
        yield from self._lost(self.arrivals[observer])

    def _precedes(self, first: Write | Publish, second: Publish) -> bool:
        if first.transaction == second.transaction:
            return first.at < second.at
        return self.transactions[first.transaction].committed_by < second.at

    def _wrong_access(
        self, writes: dict[Link, list[Write]], user: str, message: Publish, received: float
    ) -> str | None:
        def may_read(given_before: float) -> bool:
            def holds(*link: Any) -> bool:
                return self._may_hold(writes[link], message, given_before, received)

            return holds("direct", message.team, user) or any(
                holds("members", user, group) and holds("grants", group, message.team) for group in self.groups
            )

        if may_read(self.transactions[message.transaction].committed_by):
            return None
        if not may_read(received):
            return "after their removal"
        # Loading a flushed or stale tenant is exempt. Its users get a reset first.
        resets = (at for at, number in self.arrivals[user] if number is None and at < received)
        if not any(self._may_be_lost(message, at) for at in resets):
            return "through access that was given after it had committed"
        self.counts["early under a reset"] += 1
        return None

    def _may_hold(self, writes: list[Write], message: Publish, given_before: float, received: float) -> bool:
        given_back = math.inf
        for write in reversed(writes):
            if write.at > received:
                continue
            if write.is_active and write.at < given_before:
                return True
            if write.is_active:
                given_back = write.at
            elif self._precedes(write, message) and not self._may_be_unseen(write, given_back):
                break
        return False

    def _may_be_unseen(self, removal: Write, given_back: float) -> bool:
        """The queries never show a removal that is undone before its refresh has its turn.

        That turn is over once anybody has a message that had to follow the removal.
        """
        if not removal.by_refresh or given_back == math.inf:
            return False
        return not any(
            number is not None and removal.at < at < given_back and self._precedes(removal, self.messages[number])
            for arrivals in self.arrivals.values()
            for at, number in arrivals
        )

    def _repeated_or_reordered(self, user: str, arrivals: list[Arrival]) -> Iterator[str]:
        seen: dict[int, int] = {}
        resets, since_reset = 0, list[Publish]()
        for at, number in arrivals:
            if number is None:
                resets, since_reset = resets + 1, []
                continue
            message = self.messages[number]
            if number in seen and seen[number] < resets and self._may_be_lost(message, at):
                self.counts["repeated after a reset"] += 1
            elif number in seen:
                yield f"{user} got message {number} twice."
            elif any(self._precedes(message, earlier) for earlier in since_reset[-50:]):
                yield f"{user} got message {number} after one that was called later."
            seen[number] = resets
            since_reset.append(message)

    def _lost(self, arrivals: list[Arrival]) -> Iterator[str]:
        received = {number for _, number in arrivals}
        for number, message in enumerate(self.messages):
            if message.transaction not in self.committed:
                continue
            self.counts["messages committed"] += 1
            if number in received:
                continue
            # The reset must come before any message that had to follow this one.
            later = (
                at for at, other in arrivals if other is not None and self._precedes(message, self.messages[other])
            )
            passed = next(later, math.inf)
            if any(
                other is None and message.at < at < passed and self._may_be_lost(message, at) for at, other in arrivals
            ):
                self.counts["lost under a reset"] += 1
            else:
                yield f"Message {number} was lost."

    def _may_be_lost(self, message: Publish, before: float) -> bool:
        return any(message.at < end and start < before for start, end in self.losses)
