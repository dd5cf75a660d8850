"""`gateway token`."""

import time
from typing import Annotated, Any

from cyclopts import Parameter

from gateway.node.variables import secret
from gateway.protocol.errors import Misconfigured
from gateway.protocol.ids import parse_id, parse_tenant
from gateway.protocol.tokens import claim_path, sign

_SETTING = Parameter(allow_config=True)
"""For the options that are also settings of `serve`, so that one set of variables suits both commands."""


def token(
    tenant: str,
    user: str,
    /,
    *,
    lifetime: int = 3600,
    jwt_issuer: Annotated[str | None, _SETTING] = None,
    jwt_audience: Annotated[tuple[str, ...], _SETTING] = (),
    jwt_user_claim: Annotated[str, _SETTING] = "sub",
    jwt_tenant_claim: Annotated[str, _SETTING] = "tenant",
    jwt_iat_offset: Annotated[float, _SETTING] = 0,
) -> None:
    """Print a token for a user, signed with GATEWAY_JWT_SECRET.

    Args:
        tenant: The user's tenant.
        user: The user's id.
        lifetime: Seconds until it expires.
        jwt_issuer: Its iss claim.
        jwt_audience: Its aud claim.
        jwt_user_claim: The claim for the user, as a name or a JSON pointer.
        jwt_tenant_claim: The claim for the tenant, in the same way.
        jwt_iat_offset: Seconds by which to set its iat in the past.
    """
    if not (key := secret("JWT_SECRET")):
        raise Misconfigured("Set GATEWAY_JWT_SECRET to the secret that the gateway runs with.")
    audience = jwt_audience[0] if len(jwt_audience) == 1 else jwt_audience
    claims: dict[str, Any] = {name: value for name, value in {"iss": jwt_issuer, "aud": audience}.items() if value}
    for claim, value in (jwt_user_claim, parse_id(user, "user")), (jwt_tenant_claim, parse_tenant(tenant)):
        _set_claim(claims, claim, value)
    print(sign(key, lifetime, claims | {"iat": int(time.time() - jwt_iat_offset)}))


def _set_claim(claims: dict[str, Any], claim: str, value: str) -> None:
    *parents, name = claim_path(claim)
    for parent in parents:
        if not isinstance(claims := claims.setdefault(parent, {}), dict):
            raise Misconfigured(f"The claim {claim!r} overlaps another claim. Name a different one.")
    claims[name] = value
