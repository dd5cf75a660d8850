"""What the HTTP API can be told."""

from dataclasses import dataclass

from gateway.protocol.limits import MIB


@dataclass(frozen=True, kw_only=True)
class ApiSettings:
    api_root_path: str = ""
    """The path under which a proxy serves the API, such as /gateway, if the proxy does not strip it."""
    max_request_bytes: int = 16 * MIB
    """Size of the body of an HTTP request."""
