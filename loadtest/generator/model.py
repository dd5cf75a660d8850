"""Seeded tenants, and who must receive what. It shares no code with the gateway, so it can judge it."""

from collections import defaultdict
from dataclasses import dataclass, field
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadtest.generator.workloads import Workload

Integers = NDArray[np.int64]

NARROWING = {"only": ["flag:beta"], "unless": ["flag:muted"]}
_FLAG_SHARES = {"beta": 0.95, "muted": 0.05}


@dataclass(frozen=True)
class Tenant:
    name: str
    members: dict[str, list[str]]  # users by group
    grants: dict[str, list[str]]  # groups by team
    online: list[str]
    offline: list[str]
    flags: dict[str, list[str]]  # users by flag
    writable: bool = False

    def changes(self) -> list[dict[str, Any]]:
        """The access changes that build this tenant."""
        joins = [{"op": "join", "group": group, "users": users} for group, users in self.members.items() if users]
        teams = self.teams_by_group()
        grants = [{"op": "grant", "group": group, "teams": teams[group], "write": self.writable} for group in teams]
        return [*joins, *grants]

    def teams_by_group(self) -> dict[str, list[str]]:
        teams = defaultdict(list)
        for team, groups in self.grants.items():
            for group in groups:
                teams[group].append(team)
        return teams

    def readers(self, team: str) -> set[str]:
        return {user for group in self.grants[team] for user in self.members[group]}


def generate_tenant(workload: Workload, number: int, random: Random) -> Tenant:
    # Names are unique across tenants, because the peers have one space of topics.
    largest, workload = workload.of_tenant(0), workload.of_tenant(number)
    users = [f"u{number * largest.users + user:07}" for user in range(workload.users)]
    groups = [f"g{group}" for group in range(workload.groups)]
    members: dict[str, list[str]] = {group: [] for group in groups}
    for user in users:
        for group in random.sample(groups, workload.groups_per_user):
            members[group].append(user)
    weights = np.arange(1.0, workload.teams + 1) ** -workload.skew
    shares = np.minimum(weights / weights.mean() * workload.team_sockets / workload.sockets, 1)
    # A user is left out of a team only if each of their groups is.
    group_counts = len(groups) * (1 - (1 - shares) ** (1 / workload.groups_per_user))
    grants = {
        f"t{number * largest.teams + team:05}": random.sample(groups, max(1, round(count)))
        for team, count in enumerate(group_counts.tolist())
    }
    random.shuffle(users)
    marked = _FLAG_SHARES if workload.narrowed else {}
    flags = {flag: random.sample(users, round(share * len(users))) for flag, share in marked.items()}
    online, offline = users[: workload.sockets], users[workload.sockets :]
    return Tenant(f"tenant{number}", members, grants, online, offline, flags, workload.chat)


@dataclass(frozen=True)
class Client:
    tenant: str
    user: str
    topics: list[str] = field(default_factory=list)  # what it subscribes to on a server without access control


@dataclass(frozen=True)
class Target:
    tenant: str
    kind: str  # "teams" or "users"
    names: list[str]
    sockets: list[int]
    narrowing: dict[str, list[str]]


class Model:
    """A workload's tenants, its clients, numbered as their sockets are, and the targets that messages have."""

    def __init__(self, workload: Workload, seed: int = 1) -> None:
        random = Random(seed)
        self.workload = workload
        self.tenants = [generate_tenant(workload, number, random) for number in range(workload.tenants)]
        self.clients: list[Client] = []
        self.targets: list[Target] = []
        for tenant in self.tenants:
            self._add(tenant, random)
        self.targets.sort(key=lambda target: len(target.sockets))
        self.sample = random.sample(range(len(self.clients)), workload.sample)
        self._random = np.random.default_rng(seed)
        sizes = [len(target.sockets) for target in self.targets]
        self.mean_recipients = float(np.mean(sizes))
        # Every (target, socket) pair, as two columns.
        self._pair_targets = np.repeat(np.arange(len(sizes)), sizes)
        self._pair_sockets = np.array([socket for target in self.targets for socket in target.sockets], np.int64)
        self._sample_targets = {socket: self._pair_targets[self._pair_sockets == socket] for socket in self.sample}

    def _add(self, tenant: Tenant, random: Random) -> None:
        socket_of = {user: socket for socket, user in enumerate(tenant.online, len(self.clients))}
        self.clients += [Client(tenant.name, user) for user in tenant.online]
        width = self.workload.teams_per_message
        if width:
            topics = {team: {socket_of[u] for u in tenant.readers(team) if u in socket_of} for team in tenant.grants}
        else:
            topics = {user: {socket} for user, socket in socket_of.items()}
        for topic, sockets in topics.items():
            for socket in sockets:
                self.clients[socket].topics.append(topic)
        addresses = [[topic] for topic in topics if topics[topic] or not self.workload.chat]  # a sender is a reader
        if width > 1:
            # Teams that were granted to one group overlap in its members.
            siblings = [teams for teams in tenant.teams_by_group().values() if len(teams) >= width]
            addresses = [random.sample(random.choice(siblings), width) for _ in range(10 * len(topics))]
        hearing, narrowing = set(socket_of), {}
        if self.workload.narrowed:
            hearing, narrowing = hearing.intersection(tenant.flags["beta"]).difference(tenant.flags["muted"]), NARROWING
        for names in addresses:
            reached = {socket for name in names for socket in topics[name] if self.clients[socket].user in hearing}
            self.targets.append(Target(tenant.name, "teams" if width else "users", names, sorted(reached), narrowing))

    def draw(self, messages: int) -> Integers:
        """A target for each message, spread evenly over the sizes so that a short run has its share of large ones."""
        places = (np.arange(messages) + self._random.random()) * len(self.targets) / messages
        return self._random.permutation(places.astype(np.int64))

    def counts_owed(self, drawn: Integers) -> Integers:
        """How many of the drawn messages each socket must receive."""
        uses = np.bincount(drawn, minlength=len(self.targets))
        return np.bincount(self._pair_sockets, uses[self._pair_targets], len(self.clients)).astype(np.int64)

    def messages_owed(self, drawn: Integers, socket: int) -> Integers:
        """Which of the drawn messages a socket of the sample must receive."""
        reaches = np.zeros(len(self.targets), bool)
        reaches[self._sample_targets[socket]] = True
        return np.flatnonzero(reaches[drawn])
