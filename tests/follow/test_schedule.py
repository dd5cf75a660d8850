"""The rule for when a difference takes effect, against a plain model of an application and a follower."""

import json
import math
from dataclasses import dataclass, field
from itertools import count, product
from random import Random

import pytest

from gateway.follow import edges
from gateway.follow.rows import OutboxRow
from gateway.follow.schedule import Schedule, WaitingRows
from gateway.sdk.acl.access import Access

USERS, GROUPS, TEAMS = ([(kind, f"{kind[0]}{number}") for number in (1, 2)] for kind in ("users", "groups", "teams"))
EDGES = [*product(GROUPS, USERS), *product(GROUPS, TEAMS), *product(TEAMS, USERS)]
ADA_IN_G1 = EDGES[0]


@dataclass(eq=False)
class Transaction:
    writes: dict = field(default_factory=dict)
    committed: float = math.inf


@dataclass
class Call:
    row: OutboxRow
    transaction: Transaction
    covers: list
    writes: dict

    def precedes(self, other):
        return (self.row.id if self.transaction is other.transaction else self.transaction.committed) < other.row.id


class World:
    """Ids and commits are numbered by one clock."""

    def __init__(self, initial=()):
        self.initial = dict.fromkeys(EDGES, 0) | dict(initial)
        self.database, self.redis = dict(self.initial), dict(self.initial)
        self.clock, self.calls, self.done, self.passed = count(1), [], set(), set()
        self.schedule, self.deliveries = Schedule(), []

    def call(self, transaction, kind, body="", covers=(), writes=None):
        row = OutboxRow(next(self.clock), kind, json.dumps(body), str(id(transaction)), 0, [])
        self.calls.append(Call(row, transaction, [*covers], writes or {}))
        transaction.writes |= writes or {}
        return row.id

    def refresh(self, transaction, name, writes=None):
        covers = [edge for edge in EDGES if not name or name in edge]
        self.call(transaction, "refresh", {name[0]: [name[1]]} if name else {}, covers, writes)

    def commit(self, transaction):
        transaction.committed = next(self.clock)
        self.database |= transaction.writes

    def waiting(self):
        return [call for call in self.calls if call.transaction.committed < math.inf and call.row.id not in self.done]

    def crash(self):
        self.schedule, self.passed = Schedule(), set()

    def step(self):
        """Handles one row. Returns False if none waits."""
        if not (call := next((call for call in self.waiting() if call.row.id not in self.passed), None)):
            return False
        row, schedule = call.row, self.schedule
        if schedule.needs_plan(row):
            self.plan()
        elif row.id in schedule.postponed:
            self.passed.add(row.id)
        else:
            if row.kind == "publish":
                self.deliveries.append((call, dict(self.redis), next(self.clock)))
            self.redis |= call.writes if row.kind == "apply" else {}
            self.move(schedule.moves_at(row.id))
            self.done.update(ids := schedule.with_postponed([row.id]))
            schedule.forget(ids)
        return True

    def plan(self):
        backlog = WaitingRows([call.row for call in self.waiting()], self.schedule, has_direct=True)
        names = USERS + TEAMS if backlog.part is None else [*edges.vertices_of(backlog.part)]
        read = {edge: self.database[edge] for edge in EDGES if edge[0] in names or edge[1] in names}
        differences = {edge: (self.redis[edge], level) for edge, level in read.items() if self.redis[edge] != level}
        at_once, behind_all = self.schedule.plan(backlog, backlog.part, as_access(read), differences)
        self.move(at_once)
        if behind_all:
            self.schedule.hold(self.repair(behind_all), behind_all)

    def repair(self, moves):
        part = edges.part_with(moves)
        id = self.call(transaction := Transaction(), "repair", {"users": [*part.users], "teams": [*part.teams]})
        self.commit(transaction)
        return id

    def move(self, moves):
        self.redis |= {edge: after for edge, (_, after) in moves.items()}

    def drain(self):
        while self.step():
            pass
        return [redis for _, redis, _ in self.deliveries]


def as_access(levels):
    access = Access(direct={})
    for ((first_kind, first), (second_kind, second)), level in levels.items():
        if level and (first_kind, second_kind) == ("groups", "users"):
            access.members.setdefault(first, set()).add(second)
        elif level:
            (access.grants if first_kind == "groups" else access.direct).setdefault(first, {})[second] = level == 2
    return access


def write(world, transaction, open_transactions, random):
    """Changes edges that no other transaction has locked, and reports that in any of the ways that there are."""
    edge = (first_kind, first), (second_kind, second) = random.choice(EDGES)
    is_membership = (first_kind, second_kind) == ("groups", "users")
    level = random.randint(0, 2 - is_membership)
    writes, way = {edge: level}, random.choice(["refresh", "refresh", "apply", "replace"])
    adding, removing = (
        ("join", "leave") if is_membership else ("grant", "revoke") if edge[0] in GROUPS else ("add", "remove")
    )
    change = {"op": adding if level else removing, first_kind[:-1]: first, second_kind: [second]}
    change |= {"write": True} if level == 2 else {}
    if way == "replace" and is_membership:
        writes = {(group, edge[1]): random.randint(0, 1) for group in GROUPS}
        change = {"op": "set_groups", "user": second, "groups": [each[0][1] for each in writes if writes[each]]}
    elif way == "replace" and first_kind == "groups":
        writes = {(edge[0], team): random.randint(0, 2) for team in TEAMS}
        teams, writable = ([each[1][1] for each in writes if writes[each] > least] for least in (0, 1))
        change = {"op": "set_teams", "group": first, "teams": teams, "write": writable}
    if any(other is not transaction and writes.keys() & other.writes.keys() for other in open_transactions):
        return
    if way == "refresh":
        world.refresh(transaction, random.choice([*edge, *edge, None]), writes)
    else:
        world.call(transaction, "apply", [change], writes, writes)


def bounds(world, edge, message, delivered):
    """The lowest and highest level that the edge may have for the message."""
    calls = [call for call in world.calls if edge in call.covers and call.transaction.committed < delivered]
    writes = [call for call in calls if edge in call.writes]
    earlier = [call for call in writes if call.precedes(message)]
    level = earlier[-1].writes[edge] if earlier else world.initial[edge]
    concurrent = [call.writes[edge] for call in writes[len(earlier) :] if call.row.id < message.transaction.committed]
    # What a refresh took away and a later call gave back, the queries never show as gone.
    unseen = world.initial[edge]
    for call in earlier:
        unseen = call.writes[edge] if call.row.kind == "apply" else max(unseen, call.writes[edge])
    unseen = min(unseen, max((call.writes[edge] for call in writes[len(earlier) :]), default=0))
    return level if all(call.precedes(message) for call in calls) else 0, max(level, unseen, *concurrent)


def test_no_access_comes_early_and_none_late():
    exact = 0
    for seed in range(400):
        random = Random(seed)
        world = World({edge: random.randint(0, 1) for edge in EDGES})
        transactions, pace = [Transaction() for _ in range(random.randint(1, 3))], random.choice([0, 0.2, 0.5])
        for _ in range(60):
            transaction = random.choice(transactions)
            if random.random() < pace:
                world.crash() if random.random() < 0.05 else world.step()
            elif (choice := random.random()) < 0.3:
                world.call(transaction, "publish")
            elif choice < 0.6:
                write(world, transaction, transactions, random)
            elif choice < 0.65:
                world.refresh(transaction, random.choice(USERS + GROUPS + TEAMS))
            elif choice < 0.68:
                world.repair([random.choice(EDGES)])
            else:
                world.commit(transaction)
                transactions[transactions.index(transaction)] = Transaction()
        world.drain()
        assert world.redis == world.database, seed
        for (message, redis, delivered), edge in product(world.deliveries, EDGES):
            lowest, highest = bounds(world, edge, message, delivered)
            assert lowest <= redis[edge] <= highest, (seed, edge, message.row.id)
            exact += lowest == highest
    assert exact > 10_000


@pytest.mark.parametrize(
    ("calls", "levels"),
    [
        ("a:publish a:join a:publish a:refresh a:commit", [0, 1]),
        ("a:join a:publish a:commit b:other b:publish b:commit", [1, 1]),
        ("a:refresh a:publish b:publish b:commit a:join a:publish a:commit", [0, 0, 1]),
        ("a:join a:publish a:commit b:refresh b:publish b:commit", [0, 1]),
        ("a:join a:publish a:commit b:repair", [1]),
        ("a:unreported a:repair b:publish b:commit", [0]),
    ],
)
def test_an_addition_waits_for_the_last_transaction_that_covers_it(calls, levels):
    world, transactions = World(), {"a": Transaction(), "b": Transaction()}
    for name, action in (call.split(":") for call in calls.split()):
        match action:
            case "publish":
                world.call(transactions[name], "publish")
            case "commit":
                world.commit(transactions[name])
            case "repair":
                world.repair([ADA_IN_G1])
            case "unreported":
                world.database[ADA_IN_G1] = 1
            case _:
                world.refresh(transactions[name], USERS[action == "other"], {ADA_IN_G1: 1} if action == "join" else {})
    assert [redis[ADA_IN_G1] for redis in world.drain()] == levels
    assert world.redis == world.database


def test_a_move_to_another_group_is_one_step_for_a_message_in_between():
    old, new = ((group, USERS[0]) for group in GROUPS)
    world, mover, publisher = World({old: 1}), Transaction(), Transaction()
    world.refresh(mover, GROUPS[0], {old: 0})
    world.call(publisher, "publish")
    world.refresh(mover, GROUPS[1], {new: 1})
    world.commit(publisher)
    world.commit(mover)
    assert [(redis[old], redis[new]) for redis in world.drain()] == [(1, 0)]
    assert (world.redis[old], world.redis[new]) == (0, 1)
