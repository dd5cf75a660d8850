"""The limits on what comes in."""

from dataclasses import dataclass

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB

CLOCK_LEEWAY = 10
MAX_TOKEN_LIFETIME = 30 * 24 * 3600

MAX_GROUPS_PER_USER = 10_000
MAX_TEAMS_PER_SOCKET = 50_000
MAX_FILTER_TEAMS = 1_000
MAX_FILTER_PREFIXES = 100
MAX_VISITOR_TEAMS = 100


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """What one published message may hold, and how much may be kept in items."""

    max_message_bytes: int = MIB
    """Size of a published message."""
    max_nesting: int = 128
    """Depth of the JSON in a message's data."""
    max_teams: int = 1_000
    """Teams that one message may name."""
    max_users: int = 10_000
    """Users that one message may name as targets, and as many again to exclude."""
    max_segments: int = 16
    """Segments that one message may name in `only` and `unless` together."""
    max_team_items: int = 1_000
    """Items that one team may hold."""
    max_team_item_bytes: int = 2 * MIB
    """Size of one team's items."""
    max_tenant_item_bytes: int = 64 * MIB
    """Size of all of a tenant's items."""


@dataclass(frozen=True, slots=True)
class Rate:
    """At most `count` times in any `seconds`."""

    count: int
    seconds: float
