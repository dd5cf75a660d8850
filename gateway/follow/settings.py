"""What `gateway follow` can be told. Each field is an option, and its docstring is its help."""

from dataclasses import dataclass

from gateway.node.settings import check_numbers
from gateway.protocol.errors import Misconfigured


@dataclass(frozen=True, kw_only=True)
class FollowSettings:
    members: str | None = None
    """A query for tenant,user,group."""
    grants: str | None = None
    """A query for tenant,group,team[,write]."""
    direct: str | None = None
    """A query for tenant,team,user[,write]. Without it, direct members are left alone."""
    sync_seconds: float = 60
    """Pause between two rounds that compare every tenant with the queries."""
    poll_seconds: float = 0.1
    """Pause between two looks at the outbox when all is quiet."""
    query_timeout: float = 120
    """Seconds after which one of the queries counts as failed."""
    leader_seconds: float = 5
    """Seconds for which a leader may be silent before another follower takes over."""

    def __post_init__(self) -> None:
        if (self.members, self.grants, self.direct) != (None, None, None) and not (self.members and self.grants):
            raise Misconfigured("Give both --members and --grants, because a sync removes whatever they do not list.")
        check_numbers(self)
