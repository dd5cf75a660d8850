"""Who a token says its bearer is."""

import time
from collections.abc import Mapping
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

    @classmethod
    def from_claims(cls, claims: Mapping[str, object]) -> "Identity":
        issued_at, expires_at = _moment(claims, "iat"), _moment(claims, "exp")
        # A revocation is remembered for this long, so a longer token could outlive it.
        if expires_at - issued_at > MAX_TOKEN_LIFETIME:
            raise BadRequest("The token lasts longer than the limit of 30 days.")
        return cls(parse_tenant(claims["tenant"]), parse_id(claims["sub"], "user"), issued_at, expires_at)


def create_token(secret: str, tenant: Id, user: Id, *, lifetime: int = 3600, **claims: object) -> str:
    """An HS256 token that lets `user` connect for `lifetime` seconds."""
    check_secret(secret)
    if not 0 < lifetime <= MAX_TOKEN_LIFETIME:
        raise BadRequest(f"A token lasts 1 to {MAX_TOKEN_LIFETIME} seconds (30 days), not {lifetime}.")
    now = int(time.time())
    identity = {"tenant": parse_tenant(tenant), "sub": parse_id(user, "user"), "iat": now, "exp": now + lifetime}
    return jwt.encode(identity | claims, secret, "HS256")


def check_secret(secret: str) -> None:
    if len(secret.encode()) < MIN_SECRET_BYTES:
        raise Misconfigured(
            f"The JWT secret must be at least {MIN_SECRET_BYTES} bytes. Make one with: openssl rand -hex 32"
        )


def _moment(claims: Mapping[str, object], name: str) -> float:
    value = claims[name]
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 2**53:
        raise BadRequest(f'The token\'s "{name}" must be a time in seconds.')
    return value
