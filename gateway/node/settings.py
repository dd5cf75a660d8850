"""Everything that `gateway serve` can be told. Each field is an option and a variable; its docstring is its help."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from gateway.api.settings import ApiSettings
from gateway.node.variables import secret
from gateway.protocol.errors import Misconfigured
from gateway.protocol.limits import Limits
from gateway.redis import DEFAULT_TIMEOUT, DEFAULT_URL
from gateway.routing.settings import RoutingSettings
from gateway.sockets.settings import ApprovalSettings, SocketSettings, TokenSettings

_MAY_BE_ZERO = {"cache_size", "drain_delay", "drain_spread", "jwt_iat_offset"}
_DEEPEST_NESTING = 512


def check_numbers(*groups: Any) -> None:
    """Refuses a number that no setting can have. Each group is a dataclass whose fields are options."""
    for group in groups:
        for name, value in asdict(group).items():
            if type(value) in (int, float) and not (0 < value < math.inf or (value == 0 and name in _MAY_BE_ZERO)):
                raise Misconfigured(f"--{name.replace('_', '-')} must be positive and finite, not {value}.")
        if isinstance(group, Limits) and group.max_nesting > _DEEPEST_NESTING:
            raise Misconfigured(
                f"--max-nesting can be {_DEEPEST_NESTING} at most: many clients cannot parse deeper JSON."
            )


@dataclass(frozen=True, kw_only=True)
class RedisSettings:
    redis: str = field(default=DEFAULT_URL, repr=False)
    """redis://, rediss://, unix:// or redis+sentinel://host:port,host:port/name. For a Cluster, any of its nodes."""
    prefix: str | None = None
    """Goes before every key and channel. By default nothing on database 0, and `db3:` on database 3."""
    redis_timeout: float = DEFAULT_TIMEOUT
    """Seconds of silence after which a link to Redis counts as broken."""
    wait_for_replicas: bool = True
    """Acknowledge a removal of access only once the connected replicas have it."""

    def options(self) -> dict[str, Any]:
        """The arguments of `Backend` and `Store`."""
        return {
            "url": self.redis,
            "prefix": self.prefix,
            "timeout": self.redis_timeout,
            "wait_for_replicas": self.wait_for_replicas,
            "password": secret("REDIS_PASSWORD"),
            "sentinel_password": secret("SENTINEL_PASSWORD"),
        }


@dataclass(frozen=True, kw_only=True)
class NodeSettings:
    bind: str = "127.0.0.1:8000"
    """Address of the socket port. `[::]:8000` takes IPv6 and IPv4."""
    api_bind: str = "127.0.0.1:8001"
    """Address of the HTTP API, metrics and console."""
    workers: int = 1
    """Processes that share the two ports. Each can use one core."""
    drain_delay: float = 2
    """Seconds from failing readiness on SIGTERM to closing sockets, for load balancers to notice."""
    drain_spread: float = 3
    """Seconds over which a draining node closes its sockets."""
    drain_timeout: float = 20
    """Seconds after SIGTERM by which the process exits, whatever is unfinished."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The least severe events to log."""
    log_format: Literal["text", "json"] = "text"
    """Lines of key=value pairs, or of JSON."""


@dataclass(frozen=True)
class Settings:
    store: RedisSettings = field(default_factory=RedisSettings)
    node: NodeSettings = field(default_factory=NodeSettings)
    sockets: SocketSettings = field(default_factory=SocketSettings)
    routing: RoutingSettings = field(default_factory=RoutingSettings)
    limits: Limits = field(default_factory=Limits)
    api: ApiSettings = field(default_factory=ApiSettings)
    tokens: TokenSettings = field(default_factory=TokenSettings)
    approval: ApprovalSettings = field(default_factory=ApprovalSettings)
