"""The settings that routing obeys."""

from collections.abc import Iterable
from dataclasses import dataclass

from gateway.protocol.errors import BadRequest, Misconfigured
from gateway.protocol.ids import parse_id
from gateway.protocol.limits import KIB, MIB


@dataclass(frozen=True, slots=True, kw_only=True)
class RoutingSettings:
    cache_size: int = 10_000
    """Audiences remembered per tenant. With 0, every batch of messages is resolved in Redis."""
    max_backlog_bytes: int = 256 * MIB
    """Messages heard but not yet routed. Past it, the tenant with the most sheds them, and its sockets get a gap."""
    max_lag: float = 10
    """Seconds that a message may wait to be routed before its tenant sheds in the same way."""
    max_watched_members: int = 10_000
    """Size of the largest team that can be watched without naming users."""
    max_watched_total: int = 100_000
    """Users that all of one user's watches on a process may cover, by name or as members of a team."""
    max_tabs_here: int = 500
    """Tabs that may have entered one team, over all nodes."""
    max_state_bytes: int = KIB
    """Size of the state with which a tab enters a team."""
    lease_seconds: float = 9
    """How long after a node's death its users go offline."""
    public_prefix: str | None = None
    """Anyone may read the teams whose ids begin so, in every tenant, and without a token."""
    listen_only_prefix: str | None = None
    """In the teams whose ids begin so, only writers can watch, enter and type, and only they are listed."""

    def __post_init__(self) -> None:
        for option, prefix in (
            ("--public-prefix", self.public_prefix),
            ("--listen-only-prefix", self.listen_only_prefix),
        ):
            try:
                if prefix is not None:
                    parse_id(prefix, "team")
            except BadRequest:
                raise Misconfigured(
                    f"{option} must be the start of a team id, such as news:, not {prefix!r}."
                ) from None

    def public_among(self, teams: Iterable[str]) -> set[str]:
        prefix = self.public_prefix
        return {team for team in teams if team.startswith(prefix)} if prefix else set()

    def is_listen_only(self, team: str) -> bool:
        public, listen_only = self.public_prefix, self.listen_only_prefix
        return bool((public and team.startswith(public)) or (listen_only and team.startswith(listen_only)))
