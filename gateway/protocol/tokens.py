"""Who a token says its bearer is."""

import math
import time
from typing import NamedTuple

import jwt

from gateway.protocol.errors import BadRequest, Misconfigured
from gateway.protocol.ids import Id, parse_id, parse_tenant
from gateway.protocol.limits import MAX_TOKEN_LIFETIME

MIN_SECRET_BYTES = 32


class Identity(NamedTuple):
    tenant: str
    user: str
    issued_at: float
    expires_at: float

    @property
    def is_visitor(self) -> bool:
        return not self.user


def visitor(tenant: str) -> Identity:
    """Of a socket with no token. No user's id is empty."""
    return Identity(tenant, "", 0, math.inf)


def create_token(secret: str, tenant: Id, user: Id, *, lifetime: int = 3600, **claims: object) -> str:
    """An HS256 token that lets `user` connect for `lifetime` seconds."""
    return sign(secret, lifetime, {"tenant": parse_tenant(tenant), "sub": parse_id(user, "user")} | claims)


def sign(secret: str, lifetime: int, claims: dict[str, object]) -> str:
    check_secret(secret)
    if not isinstance(lifetime, int | float) or not 0 < lifetime <= MAX_TOKEN_LIFETIME:
        raise BadRequest(f"A token lasts 1 to {MAX_TOKEN_LIFETIME} seconds (30 days), not {lifetime!r}.")
    now = int(time.time())
    return jwt.encode({"iat": now, "exp": now + lifetime} | claims, secret, "HS256")


def claim_path(claim: str) -> list[str]:
    """The keys that lead to a claim, which is given by its name or by a JSON pointer (RFC 6901)."""
    if not claim.startswith("/"):
        return [claim]
    return [step.replace("~1", "/").replace("~0", "~") for step in claim[1:].split("/")]


def check_secret(secret: str, name: str = "The JWT secret") -> None:
    if not isinstance(secret, str):  # as from a variable that is not set
        raise Misconfigured(f"{name} must be text, not {type(secret).__name__}.")
    if len(secret.encode()) < MIN_SECRET_BYTES:
        raise Misconfigured(f"{name} must be at least {MIN_SECRET_BYTES} bytes. Make one with: openssl rand -hex 32")
