"""A client's token, when to ask for the next, and whose it must be."""

import inspect
import math
import random
import time
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
import jwt

from gateway.protocol.errors import BadRequest, Forbidden

TokenSource = str | Callable[[], str | Awaitable[str | None] | None]


class ClientEnded(Forbidden):
    """No further attempt can help, so the client does not reconnect."""


def other_user() -> ClientEnded:
    return ClientEnded("The new token is for another user or tenant. Create a new client for them.")


class Tokens:
    def __init__(self, source: TokenSource | None, timeout: float) -> None:
        """A visitor has no source."""
        if not (source is None or isinstance(source, str) or callable(source)):
            raise BadRequest(f"`token` must be text or a function that gives it, not {type(source).__name__}.")
        self._source = source
        self._timeout = timeout
        self.renewable = callable(source)
        self.current = source if isinstance(source, str) else None
        self.renew_at = 0 if self.renewable else math.inf

    async def renew(self) -> None:
        assert callable(self._source)
        with anyio.fail_after(self._timeout):
            given = self._source()
            token = await given if inspect.isawaitable(given) else given
        if token is None:
            raise ClientEnded("The token function returned None.")
        self.current = token
        self.renew_at = time.time() + max(1, _seconds_left(token) * random.uniform(0.5, 0.75))


def _seconds_left(token: str) -> float:
    """The time until the token expires. If this machine's clock makes that impossible, its whole lifetime."""
    try:
        claims: dict[str, Any] = jwt.decode(token, options={"verify_signature": False})
        left, lifetime = float(claims["exp"] - time.time()), float(claims["exp"] - claims["iat"])
    except (jwt.PyJWTError, KeyError, TypeError):
        return 0  # the gateway will say what is wrong with it
    return left if 0 < left < lifetime else lifetime
