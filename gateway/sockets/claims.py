"""Whether a token's claims are meant for this gateway, and whom they name."""

import time
from collections.abc import Callable, Mapping
from functools import partial

from gateway.protocol.errors import BadRequest, Misconfigured
from gateway.protocol.ids import parse_id, parse_tenant
from gateway.protocol.limits import CLOCK_LEEWAY, MAX_TOKEN_LIFETIME
from gateway.protocol.tokens import Identity, claim_path
from gateway.sockets.settings import TokenSettings

Claims = Mapping[str, object]


class ClaimRules:
    """A refusal names the setting first, because a WebSocket's close reason is cut at 123 bytes."""

    def __init__(self, settings: TokenSettings) -> None:
        if settings.jwks_url and not settings.jwt_issuer:
            raise Misconfigured(
                "--jwks-url needs --jwt-issuer, because a provider may sign other applications' tokens with the same "
                "keys. Set it to the iss of your tokens, and --jwt-audience to their aud if they have one."
            )
        self._iat_offset = settings.jwt_iat_offset
        self._issuer = settings.jwt_issuer
        self._audiences = [*filter(None, settings.jwt_audience)]
        self._user = _IdClaim("--jwt-user-claim", settings.jwt_user_claim, partial(parse_id, kind="user"))
        self._tenant_claim = _IdClaim("--jwt-tenant-claim", settings.jwt_tenant_claim, parse_tenant)
        self._tenant = settings.jwt_tenant
        if self._tenant is not None:
            if settings.jwt_tenant_claim != TokenSettings().jwt_tenant_claim:
                raise Misconfigured("Give --jwt-tenant or --jwt-tenant-claim, not both.")
            try:
                parse_tenant(self._tenant)
            except BadRequest as error:
                raise Misconfigured(f"--jwt-tenant: {error}") from None

    def identify(self, claims: Claims) -> Identity:
        if self._issuer and claims.get("iss") != self._issuer:
            raise BadRequest(f'Bad token: --jwt-issuer does not allow its "iss", {_quote(claims.get("iss"))}.')
        if not self._is_for_us(audience := claims.get("aud")):
            raise BadRequest(f'Bad token: --jwt-audience does not allow its "aud", {_quote(audience)}.')
        issued_at, expires_at = _moment(claims, "iat") + self._iat_offset, _moment(claims, "exp")
        now = time.time()
        if expires_at <= now - CLOCK_LEEWAY:
            raise BadRequest("Bad token: it has expired.")
        for name, start in ("iat", issued_at), ("nbf", _moment(claims, "nbf") if "nbf" in claims else now):
            if int(start) > now + CLOCK_LEEWAY:
                check = "the clocks and --jwt-iat-offset" if self._iat_offset else "the clocks"
                raise BadRequest(f'Bad token: its "{name}" is in the future. Check {check}.')
        # A revocation is remembered for this long, so a longer token could outlive it.
        if expires_at - issued_at > MAX_TOKEN_LIFETIME:
            raise BadRequest("The token lasts longer than the limit of 30 days.")
        return Identity(self._tenant or self._tenant_claim.read(claims), self._user.read(claims), issued_at, expires_at)

    def _is_for_us(self, audience: object) -> bool:
        """A token that names its audience is for nobody else, even where no audience is set (RFC 7519, 4.1.3)."""
        if audience is None or audience == []:
            return not self._audiences
        return any(name in self._audiences for name in (audience if isinstance(audience, list) else [audience]))


class _IdClaim:
    """A claim that holds an id."""

    def __init__(self, option: str, name: str, parse: Callable[[object], str]) -> None:
        if not name:
            raise Misconfigured(f"{option} must be a claim's name, or a JSON pointer such as /o/id.")
        self._path = claim_path(name)
        self._label = f'{option} "{name}"'
        self._parse = parse

    def read(self, claims: Claims) -> str:
        value: object = claims
        for step in self._path:
            if isinstance(value, list):
                value = {str(place): item for place, item in enumerate(value)}
            value = value.get(step) if isinstance(value, dict) else None
        if value is None:
            raise BadRequest(f"Bad token: {self._label} is missing from it.")
        try:
            return self._parse(value)
        except BadRequest as error:
            raise BadRequest(f"Bad token: {self._label}: {error}") from None


def _moment(claims: Claims, name: str) -> float:
    value = claims.get(name)
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 2**53:
        raise BadRequest(f'Bad token: its "{name}" must be a time in seconds.')
    return value


def _quote(value: object) -> str:
    return "which is missing" if value is None else repr(value)[:200]
