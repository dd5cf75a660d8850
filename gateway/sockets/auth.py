"""Checking tokens."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus

import anyio
import structlog

from gateway.protocol.errors import BadRequest, Forbidden, Misconfigured, Unavailable
from gateway.protocol.limits import MIB
from gateway.protocol.tokens import Identity
from gateway.sockets.claims import ClaimRules
from gateway.sockets.settings import TokenSettings
from gateway.sockets.signatures import Key, parse_token, pem_key, published_keys, secret_key
from gateway.webhooks.endpoint import Endpoint

TOKEN_KEYS = "GATEWAY_JWT_SECRET", "GATEWAY_JWT_SECRET_PREVIOUS", "GATEWAY_JWT_PUBLIC_KEY"

_log = structlog.get_logger()

_FETCH_TIMEOUT = 5
_FETCH_SPACING = 1
"""Anyone can name an unknown key, and must not be able to flood the key server through us."""


class UnknownKey(BadRequest):
    """The token names a key that may be newer than the last fetch."""


class OtherUser(Forbidden):
    """A good token, but not for the user whose socket it was to renew."""


class Authenticator:
    def __init__(self, settings: TokenSettings) -> None:
        self._settings = settings
        self._keys: list[Key] = []
        self._key_server = None
        if settings.jwks_url:
            self._key_server = Endpoint(settings.jwks_url, "key server", timeout=_FETCH_TIMEOUT, max_answer_bytes=MIB)
        self._rules = ClaimRules(settings)
        self._published: dict[str | None, Key] = {}
        self._fetching = anyio.Lock()
        self._fetch_began = -math.inf
        self._fetch_failed = False

    @property
    def has_keys(self) -> bool:
        return bool(self._keys or self._published)

    def use_keys(self, values: Mapping[str, str]) -> None:
        """Takes `TOKEN_KEYS`. If they are unfit, it raises `Misconfigured` and keeps the keys that it had."""
        secret, previous_secret, pem = map(values.get, TOKEN_KEYS)
        if sum(map(bool, (secret, pem, self._key_server))) != 1:
            raise Misconfigured(
                "Tokens need exactly one key. Set GATEWAY_JWT_SECRET (make one with: openssl rand -hex 32), "
                "GATEWAY_JWT_PUBLIC_KEY or GATEWAY_JWKS_URL."
            )
        if previous_secret and not secret:
            raise Misconfigured("GATEWAY_JWT_SECRET_PREVIOUS needs GATEWAY_JWT_SECRET. Unset it.")
        self._keys = (
            [pem_key(pem)] if pem else [secret_key(values[name], name) for name in filter(values.get, TOKEN_KEYS)]
        )

    def verify(self, token: str) -> Identity:
        signed = parse_token(token)
        if not self._keys and signed.key_id not in self._published:
            raise UnknownKey("Bad token: its key is not in the JWKS.")
        return self._rules.identify(signed.read_claims(self._keys or [self._published[signed.key_id]]))

    async def authenticate(self, token: str) -> Identity:
        """Like `verify`, but it fetches the JWKS again if the token's key is not in it."""
        try:
            return self.verify(token)
        except UnknownKey:
            await self.refresh_keys()
            return self.verify(token)

    async def refresh_keys(self) -> None:
        """Returns after a fetch that began after this call. Callers who wait at the same time share it."""
        asked = time.monotonic()
        async with self._fetching:
            if self._fetch_began < asked:
                await anyio.sleep(max(0, self._fetch_began + _FETCH_SPACING - time.monotonic()))
                self._fetch_began = time.monotonic()
                await self._fetch()
        if self._fetch_failed:
            raise Unavailable("The JWKS could not be fetched.")

    async def keep_keys_fresh(self) -> None:
        """Fetches the JWKS again and again, so that a key which was withdrawn stops working."""
        while self._settings.jwks_url:
            with suppress(Unavailable):
                await self.refresh_keys()
            failed = self._fetch_failed or not self._published
            await anyio.sleep(min(self._settings.jwks_refresh, _FETCH_TIMEOUT if failed else math.inf))

    async def _fetch(self) -> None:
        assert self._key_server
        try:
            async with self._key_server as server:
                status, body, _ = await server.call("GET")
            if status != HTTPStatus.OK:
                raise Unavailable(f"The key server answered {status}. Only 200 counts, and no redirect is followed.")
            self._published, self._fetch_failed = published_keys(body), False
        except Exception as error:  # whatever a key server answers, the known keys stay in use
            self._fetch_failed = True
            _log.error("The JWKS could not be fetched", cause=repr(error))
