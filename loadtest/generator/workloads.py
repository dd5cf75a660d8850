"""What is measured: the shape of a tenant and of the messages sent to it."""

from dataclasses import dataclass, replace
from math import ceil


@dataclass(frozen=True)
class Workload:
    tenants: int = 1
    tenant_skew: float = 0  # the Zipf exponent of tenant sizes
    users: int = 100_000  # this and the next three are per average tenant
    sockets: int = 10_000
    groups: int = 2_000
    teams: int = 1_000
    groups_per_user: int = 3
    team_sockets: int = 100  # in the average team
    skew: float = 0.5  # the Zipf exponent of team sizes
    teams_per_message: int = 1  # at 0 a message goes to one user
    data_bytes: int = 200
    durable: bool = False
    chat: bool = False  # clients send, type and watch, in place of a backend that publishes
    cache: bool = True
    narrowed: bool = False  # by one flag in `only` and one in `unless`, which together leave out a tenth
    changes_per_second: int = 0
    reconnects_per_second: int = 0
    sample: int = 100  # sockets whose frames are parsed and timed
    budgets_ms: tuple[int, ...] = (1000,)
    rate: float | None = None  # messages/s; without it, capacity is searched for

    @property
    def churns(self) -> bool:
        return bool(self.changes_per_second or self.reconnects_per_second)

    def of_tenant(self, number: int) -> "Workload":
        """With that tenant's own sizes."""
        if not self.tenant_skew:
            return self
        weights = [rank**-self.tenant_skew for rank in range(1, self.tenants + 1)]
        return self.scaled_to(ceil(self.sockets * weights[number] * self.tenants / sum(weights)))

    def with_sockets(self, total: int) -> "Workload":
        return self.scaled_to(ceil(total / self.tenants))

    def at(self, share: float) -> "Workload":
        return self.scaled_to(ceil(share * self.sockets))

    def scaled_to(self, sockets: int) -> "Workload":
        """A larger tenant has more teams, not larger ones."""
        users, groups, teams = (ceil(n * sockets / self.sockets) for n in (self.users, self.groups, self.teams))
        return replace(self, users=users, sockets=sockets, groups=groups, teams=teams, sample=min(self.sample, sockets))


_SMALL = Workload(team_sockets=10, groups=6_000)

WORKLOADS = {
    "standard": Workload(budgets_ms=(1000, 100, 25)),
    "small": _SMALL,
    "overlap": Workload(teams_per_message=3, team_sockets=18, groups=4_000),
    "durable": Workload(durable=True),
    "churn": Workload(changes_per_second=100, reconnects_per_second=200),
    "uncached": Workload(cache=False),
    "narrowed": Workload(narrowed=True, team_sockets=111),  # so that as many receive each message
    "direct": Workload(teams_per_message=0),
    "large": Workload(data_bytes=10_000),
    "everyone": Workload(teams=1, team_sockets=10_000, groups=30),
    "tenants": Workload(tenants=1_000, users=100, sockets=10, groups=6, teams=5, groups_per_user=1, team_sockets=5),
    "chat": Workload(
        tenants=200,
        tenant_skew=0.8,
        users=200,
        sockets=50,
        groups=40,
        teams=15,
        groups_per_user=2,
        team_sockets=10,
        chat=True,
        changes_per_second=20,
        reconnects_per_second=50,
        sample=500,
        budgets_ms=(100,),
    ),
    "even": Workload(skew=0, budgets_ms=(1000, 100, 25)),
    "steep": Workload(skew=1),
    "quiet": replace(_SMALL, skew=0, sample=2_000, rate=100),
    "tiny": Workload(users=400, sockets=60, groups=40, teams=10, team_sockets=15, sample=20, rate=200),
}
