"""The settings that connections obey."""

from dataclasses import dataclass, field

from gateway.protocol.limits import GIB, KIB, MIB

BYTES_PER_OBSERVE = 8 * KIB
FRAME_WINDOW = 10
"""Seconds over which a socket's frames are counted."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SocketSettings:
    allowed_origins: tuple[str, ...] = ()
    """If any are given, such as `https://*.example.com`, browsers on other origins are refused."""
    compression: bool = True
    """Compress frames of 1 KiB or more, for WebSocket clients that offer permessage-deflate."""
    max_frame_bytes: int = 64 * KIB
    """Size of a frame from a client, once inflated, or of the body of its POST."""
    max_frames: int = 1000
    """Frames that a socket may send in 10 seconds, and POSTs that a user may send to one process."""
    max_sockets_per_user: int = 100
    """Sockets of one user on one process."""
    max_connects: int = 120
    """Times that a user may connect to one process in a minute."""
    max_sockets: int | None = None
    """Sockets on one process. By default, and at most, what its limit on file descriptors allows."""
    max_visitors: int | None = None
    """Sockets without a token on one process. By default half of its sockets. A full process drops one for a user."""
    max_visitor_requests: int = 20_000
    """Connects of all visitors to one process within the rate window, and as many requests. 8 KiB count as one."""
    max_unsent_bytes: int = 4 * MIB
    """Unsent bytes of one socket. One that stays above this for a second is closed."""
    max_total_unsent_bytes: int = GIB
    """Unsent bytes of one process. Past it, the sockets that have gone longest without progress are closed."""
    max_sends: int = 100
    """Messages that a user may send within the rate window, over all nodes."""
    max_live_sends: int = 600
    """The same for messages that are not durable, which are counted apart."""
    max_typing: int = 50
    """Typing notices that a user may send within the rate window, on one process."""
    max_enters: int = 600
    """`enter` requests that a user may make within the rate window, on one process."""
    max_observes: int = 1000
    """The same for `observe`. Each 8 KiB of its answer counts as one more."""
    rate_window: float = 10
    """Seconds over which these requests are counted."""
    auth_timeout: float = 10
    """Seconds from connecting to the auth frame, and from that to the welcome."""
    heartbeat: float = 25
    """Seconds between pings. A socket that is silent for 2.2 times as long is closed."""
    close_timeout: float = 2
    """Seconds that a closing socket gets to take its last frames."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TokenSettings:
    jwks_url: str | None = None
    """Where to fetch the public keys of tokens, instead of GATEWAY_JWT_SECRET or GATEWAY_JWT_PUBLIC_KEY."""
    jwks_refresh: float = 300
    """Seconds between fetches of the JWKS. A token with an unknown key causes one at once."""
    jwt_issuer: str | None = None
    """The iss that tokens must have. A JWKS needs it."""
    jwt_audience: tuple[str, ...] = ()
    """Tokens must have one of these as their aud. If none is given, a token with an aud is refused."""
    jwt_user_claim: str = "sub"
    """The claim that holds the user's id: its name, or a JSON pointer such as /o/id."""
    jwt_tenant_claim: str = "tenant"
    """The claim that holds the tenant's id. Users must not be able to edit it."""
    jwt_tenant: str | None = None
    """The tenant of every token, for an application that has only one."""
    jwt_iat_offset: float = 0
    """Seconds by which the issuer of the tokens sets their iat in the past."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ApprovalSettings:
    approve_url: str | None = field(default=None, repr=False)
    """Where to post each client's send before it is published. It needs GATEWAY_WEBHOOK_SECRET."""
    approve_typing: bool = False
    """Post typing notices there too."""
    approve_timeout: float = 3
    """Seconds that the backend has to answer."""
    max_approvals: int = 1000
    """Approvals that one process has in flight, shared fairly among tenants. As many may wait."""
