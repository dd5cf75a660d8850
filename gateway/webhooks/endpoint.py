"""Calls to the application's backend: POSTs of JSON, signed as Standard Webhooks specifies."""

import base64
import secrets
from datetime import UTC, datetime
from typing import NamedTuple, Self

import aiohttp
import yarl
from standardwebhooks.webhooks import Webhook

from gateway.protocol.errors import Misconfigured, Unavailable
from gateway.protocol.limits import KIB

_SHORTEST_KEY = 24
_IDLE_SECONDS = 1.5
"""How long an unused connection is kept. Servers close theirs after 2 s or more, and a call on a closing one fails."""


class EndpointResponse(NamedTuple):
    status: int
    body: bytes
    retry_after: str | None


class Endpoint:
    """One URL of the backend. It keeps connections open, never retries, and follows no redirect.

    Without `max_answer_bytes` only the status of an answer counts, and its body is given as empty.
    """

    def __init__(
        self, url: str, secret: str | None, *, timeout: float, max_answer_bytes: int = 0, connections: int = 100
    ) -> None:
        self._url = _parse_url(url)
        self._timeout = timeout
        self._max_answer_bytes = max_answer_bytes
        self._connections = connections
        self._session: aiohttp.ClientSession | None = None
        self.use_secret(secret)

    def use_secret(self, secret: str | None) -> None:
        """Signs the calls that follow with this secret."""
        self._signer = Webhook(_parse_secret(secret))

    async def post(self, body: bytes, id: str | None = None) -> EndpointResponse:
        """Raises `Unavailable` unless a whole answer comes in time. Give a repeated call the `id` of the first."""
        id, now = id or f"msg_{secrets.token_hex(16)}", datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(id, now, body.decode()),
        }
        # The errors leave out the URL, which may hold a secret.
        try:
            async with self._open().post(self._url, data=body, headers=headers, allow_redirects=False) as response:
                return EndpointResponse(
                    response.status, await self._read(response), response.headers.get("retry-after")
                )
        except TimeoutError:
            raise Unavailable(f"The backend did not answer within {self._timeout:g} s.") from None
        except aiohttp.ClientConnectorError as error:
            raise Unavailable(f"Cannot connect to the backend: {error.os_error}") from None
        except aiohttp.ClientError as error:
            raise Unavailable(f"The backend gave no whole HTTP answer ({type(error).__name__}).") from None

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _open(self) -> aiohttp.ClientSession:
        if not self._session:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=self._connections, keepalive_timeout=_IDLE_SECONDS),
                timeout=aiohttp.ClientTimeout(total=self._timeout, ceil_threshold=self._timeout + 1),
                cookie_jar=aiohttp.DummyCookieJar(),
                headers={"user-agent": "bitmap-gateway", "accept-encoding": "identity"},
                auto_decompress=False,
            )
        return self._session

    async def _read(self, response: aiohttp.ClientResponse) -> bytes:
        """Also reads a short body that nobody wants, because only then can its connection serve the next call."""
        body, most = bytearray(), self._max_answer_bytes or 64 * KIB
        while len(body) <= most and (chunk := await response.content.readany()):
            body += chunk
        if not self._max_answer_bytes:
            return b""
        if len(body) > most:
            raise Unavailable(f"The backend's answer is longer than the limit of {most} bytes.")
        return bytes(body)


def _parse_url(text: str) -> yarl.URL:
    try:
        url = yarl.URL(text)
        if url.scheme in ("http", "https") and url.host:
            return url
    except ValueError:
        pass
    raise Misconfigured("The backend's URL must be a whole http:// or https:// address, as in https://app.test/hook.")


def _parse_secret(secret: str | None) -> bytes:
    """Refuses what the backend's library might decode to another key."""
    encoded = (secret or "").removeprefix("whsec_")
    try:
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        key = b""
    if len(key) < _SHORTEST_KEY:
        raise Misconfigured(
            f"Calls to the backend are signed, so GATEWAY_WEBHOOK_SECRET must hold at least {_SHORTEST_KEY} bytes in "
            'base64. Make one with: echo "whsec_$(openssl rand -base64 32)"'
        )
    return key
