"""The names of keys and channels, for the few places outside Lua that need them."""

import re
from dataclasses import dataclass

from gateway.protocol.errors import Misconfigured

TENANT_KINDS = frozenset(
    """tenant users user-ids groups members grants teams revoking settling versions sync changes attachments
    attachment-users online-users log message-id message-ids events rate revoked last-call claim flags flag
    experiments buckets active places place-expiry unscrubbed team-messages team-senders
    access-log access-forgotten event-state event-shares events-withdrawn
    event-groups event-loans missed-jobs here attachment-here socket-query attachment-sockets usage
    items item-index item-due""".split()  # noqa: SIM905
)
"""Every kind of key that belongs to a tenant, and so goes when the tenant is erased."""


@dataclass(frozen=True, slots=True)
class Keys:
    prefix: str

    def __post_init__(self) -> None:
        if "{" in self.prefix or "}" in self.prefix:
            raise Misconfigured(f"The prefix {self.prefix!r} holds a brace, which Redis Cluster reserves.")
        if not self.prefix.isprintable():
            raise Misconfigured(f"The prefix {self.prefix!r} is not printable text.")

    def anchor(self, tenant: str) -> str:
        """The key that routes a script. See `base.lua`."""
        return f"{self.prefix}{{{tenant}}}"

    def of(self, kind: str, tenant: str) -> str:
        return f"{self.prefix}{kind}:{{{tenant}}}"

    def pattern(self, kind: str | None = None, tenant: str | None = None) -> str:
        """For `SCAN`, whose matches `parse` must confirm."""
        return f"{_escape(self.prefix)}{kind or '*'}:{{{_escape(tenant) if tenant else '*'}}}*"

    def parse(self, key: bytes) -> tuple[str, str] | None:
        """The kind and the tenant of one of a tenant's keys."""
        match = re.match(re.escape(self.prefix) + r"([a-z-]+):\{([^{}]+)\}(:|$)", key.decode(errors="replace"))
        return (match[1], match[2]) if match and match[1] in TENANT_KINDS else None


def _escape(text: str) -> str:
    return re.sub(r"[\\*?\[\]]", r"\\\g<0>", text)
