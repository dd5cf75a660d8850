"""Outgoing HTTP: the client that all calls use, and POSTs to the backend, signed as Standard Webhooks specifies."""

import base64
import secrets
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import NamedTuple, Self
from urllib.request import getproxies, proxy_bypass

import aiohttp
import yarl
from standardwebhooks.webhooks import Webhook

from gateway.protocol.errors import Misconfigured, Unavailable
from gateway.protocol.limits import KIB

WEBHOOK_SECRETS = "GATEWAY_WEBHOOK_SECRET", "GATEWAY_WEBHOOK_SECRET_PREVIOUS"

_SHORTEST_KEY = 24
_IDLE_SECONDS = 1.5
"""How long an unused connection is kept. Servers close theirs after 2 s or more, and a call on a closing one fails."""


class EndpointResponse(NamedTuple):
    status: int
    body: bytes
    retry_after: float
    """The seconds that `Retry-After` asks for, or 0."""


class Endpoint:
    """One URL. It keeps connections open, never retries, and follows no redirect. Its callers bound their calls.

    Without `max_answer_bytes` only the status of an answer counts, and its body is given as empty.
    Errors call the server by `name` and leave out the URL, which may hold a secret.
    """

    def __init__(self, url: str, name: str = "backend", *, timeout: float, max_answer_bytes: int = 0) -> None:
        self._url = _parse_url(url, f"The {name}'s URL")
        self._proxy = _find_proxy(self._url)
        self._name = f"{name}, through the proxy," if self._proxy else name
        self.timeout = timeout
        self._max_answer_bytes = max_answer_bytes
        self._session: aiohttp.ClientSession | None = None
        self._signers: list[Webhook] = []

    def use_secrets(self, values: Mapping[str, str]) -> None:
        """Takes `WEBHOOK_SECRETS`. With both, a call has two signatures, and the backend may check either."""
        current, previous = WEBHOOK_SECRETS
        names = [current, previous] if values.get(previous) else [current]
        self._signers = [Webhook(_parse_secret(values.get(name, ""), name)) for name in names]

    async def post(self, body: bytes, id: str | None = None) -> EndpointResponse:
        """Give a repeated call the `id` of the first."""
        id, now = id or f"msg_{secrets.token_hex(16)}", datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(signer.sign(id, now, body.decode()) for signer in self._signers),
        }
        return await self.call("POST", body, headers)

    async def call(
        self, method: str, body: bytes | None = None, headers: Mapping[str, str] | None = None
    ) -> EndpointResponse:
        """Raises `Unavailable` unless a whole answer comes in time."""
        request = self._open().request(
            method, self._url, data=body, headers=headers, proxy=self._proxy, allow_redirects=False
        )
        try:
            async with request as response:
                return EndpointResponse(response.status, await self._read(response), _retry_after(response.headers))
        except TimeoutError:
            raise Unavailable(f"The {self._name} did not answer within {self.timeout:g} s.") from None
        except aiohttp.ClientConnectorError as error:
            raise Unavailable(f"The {self._name} cannot be reached: {error.os_error}") from None
        except aiohttp.ClientError as error:
            raise Unavailable(f"The {self._name} gave no whole HTTP answer ({type(error).__name__}).") from None

    async def close(self) -> None:
        if session := self._session:
            self._session = None
            await session.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _open(self) -> aiohttp.ClientSession:
        if not self._session:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
                timeout=aiohttp.ClientTimeout(total=self.timeout, ceil_threshold=self.timeout + 1),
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
            raise Unavailable(f"The {self._name} answered with more than the limit of {most} bytes.")
        return bytes(body)


def _parse_url(text: str, what: str) -> yarl.URL:
    with suppress(ValueError):
        if (url := yarl.URL(text)).scheme in ("http", "https") and url.host:
            return url
    raise Misconfigured(f"{what} must be a whole http:// or https:// address.")


def _find_proxy(url: yarl.URL) -> yarl.URL | None:
    """Read once, because aiohttp's `trust_env` goes to a thread twice in every call."""
    if not (proxy := getproxies().get(url.scheme)) or proxy_bypass(f"{url.raw_host}:{url.port}"):
        return None
    return _parse_url(proxy if "://" in proxy else f"http://{proxy}", f"{url.scheme}_proxy")


def _retry_after(headers: Mapping[str, str]) -> float:
    if (text := headers.get("retry-after", "0")).isdecimal():
        return float(text)
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(text)
        return max(0, (date.replace(tzinfo=date.tzinfo or UTC) - datetime.now(UTC)).total_seconds())
    return 0


def _parse_secret(secret: str, variable: str) -> bytes:
    """Refuses what the backend's library might decode to another key."""
    encoded = secret.removeprefix("whsec_")
    try:
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        key = b""
    if len(key) < _SHORTEST_KEY:
        raise Misconfigured(
            f"Calls to the backend are signed, so {variable} must hold at least {_SHORTEST_KEY} bytes in "
            'base64. Make one with: echo "whsec_$(openssl rand -base64 32)"'
        )
    return key
