"""A client's token, and when to ask for the next."""

import inspect
import math
import random
import time
from collections.abc import Awaitable, Callable

import anyio
import jwt

TokenSource = str | Callable[[], str | Awaitable[str]]


class Tokens:
    def __init__(self, source: TokenSource, timeout: float) -> None:
        self._source = source
        self._timeout = timeout
        self.renewable = callable(source)
        self.current = source if isinstance(source, str) else None
        self.renew_at = 0 if self.renewable else math.inf

    async def renew(self) -> None:
        assert callable(self._source)
        with anyio.fail_after(self._timeout):
            token = self._source()
            self.current = await token if inspect.isawaitable(token) else token
        self.renew_at = time.time() + max(1, _seconds_left(self.current) * random.uniform(0.5, 0.75))


def _seconds_left(token: str) -> float:
    """By this machine's clock where that is plausible, and else the token's whole lifetime."""
    try:
        claims = jwt.decode(token, options={"verify_signature": False})
        left, lifetime = float(claims["exp"] - time.time()), float(claims["exp"] - claims["iat"])
    except (jwt.PyJWTError, KeyError, TypeError):
        return 0  # the gateway will say what is wrong with it
    return left if 0 < left < lifetime else lifetime
