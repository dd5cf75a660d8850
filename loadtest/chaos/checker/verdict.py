"""What the checker counts, and the violations that it can find."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import StrEnum


class Count(StrEnum):
    RECEIVED = "deliveries checked"
    FROM_USERS = "deliveries checked: sent by clients"
    STREAMED = "deliveries checked: on event streams"
    CAUGHT_UP = "deliveries to new subscriptions checked"
    ACCESS = "access frames checked"
    HERE = "lists and changes of who is here checked"
    NARROWED = "received through flags or buckets"
    ITEM_LISTS = "lists of items checked"
    ITEM_CHANGES = "observers held against Redis's items"
    RETRACTED = "retracted frames checked"
    OWED = "deliveries owed"
    ARRIVED = "owed and received"
    EXCUSED = "owed and excused by a gap"
    ROLLED_BACK = "owed but rolled back"
    REPEATED = "repeated across a loss"
    CLOSURES = "tenants closed with cause"


class Violation(StrEnum):
    WRONG = "wrong recipients"
    DUPLICATE = "duplicates"
    REORDERED = "reorderings"
    LOST = "silent losses"
    ACCESS = "wrong or misplaced access frames"
    SEND = "sends allowed or refused wrongly"
    HERE = "wrong entries in a team"
    ITEMS = "wrong items"
    UNDONE = "removals undone"
    BROUGHT_BACK = "withdrawn messages brought back"
    NEEDLESS_GAP = "gaps without cause"
    NEEDLESS_DROP = "sockets dropped without cause"
    NEEDLESS_CLOSURE = "tenants closed without cause"
    CRASHED = "crashes"
    UNHEALED = "failures to recover"
    SLOW = "slow recoveries"


@dataclass
class Verdict:
    counts: Counter[Count] = field(default_factory=Counter)
    violations: defaultdict[Violation, list[str]] = field(default_factory=lambda: defaultdict(list))
    recoveries: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """Seconds from a new primary to delivery, by fault."""

    def report(self, kind: Violation, *findings: str) -> None:
        for finding in findings:
            self.violations[kind].append(finding)
