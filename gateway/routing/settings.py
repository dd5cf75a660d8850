"""The settings that routing obeys."""

from dataclasses import dataclass

from gateway.protocol.limits import MIB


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
    lease_seconds: float = 9
    """How long after a node's death its users go offline."""
