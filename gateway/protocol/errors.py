"""Every failure that a caller can act on. `code` is stable; the text names the cause and the cure."""


class GatewayError(Exception):
    code = "error"
    id: str | None = None
    """The message id of a client's failed send. Sending again with it cannot publish twice."""


class BadRequest(GatewayError, ValueError):
    """The input is malformed or past a limit. Nothing was changed."""

    code = "bad_request"


class TooManyRemovals(BadRequest):
    """A sync's source lacks so much that it was probably cut short. Nothing was changed."""


class Forbidden(GatewayError):
    """The user may not do this. Nothing was changed."""

    code = "forbidden"


class RateLimited(GatewayError):
    """The user did this too often, or the tenant is past its quota. Nothing was changed."""

    code = "rate_limited"

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        """Seconds until the limit allows one more."""


class OverQuota(RateLimited):
    """A batch was refused for the tenant's quota. A follower may write `share` messages at once."""

    def __init__(self, message: str, retry_after: float = 0, share: int = 1) -> None:
        super().__init__(message, retry_after)
        self.share = share


class Stale(GatewayError):
    """Redis lost a removal of access, so the tenant's teams are closed until a sync or `trust`."""

    code = "stale"


class Conflict(GatewayError):
    """Another operation took this one's place."""

    code = "conflict"


class Unavailable(GatewayError):
    """Redis could not do it, or did not say that it had. The outcome is unknown."""

    code = "unavailable"


class RedisFull(Unavailable):
    """Redis is at its memory limit."""


class Misconfigured(Unavailable):
    """A setting, a password, a permission or the stored format is wrong, so trying again will not help."""
