"""What every request passes before it is routed, so that no route can forget the key."""

import hashlib
import hmac
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.api.context import Context
from gateway.api.errors import error

_ALWAYS_OPEN = frozenset({"/healthz", "/readyz", "/metrics"})


def needs_key(path: str) -> bool:
    """The rest is the same for everyone, such as the console's files, which a browser fetches without the key."""
    return path.startswith("/v1/")


class Gate:
    def __init__(self, app: ASGIApp, context: Context) -> None:
        self._app = app
        self._root = f"/{context.settings.api_root_path.strip('/')}/"
        self._digest = _digest(context.key.encode()) if context.key else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["raw_path"].decode(errors="surrogateescape")
        path = scope["path"] = path[len(self._root) - 1 :] if path.startswith(self._root) else path
        answer = self._app
        if objection := self._objection(path, scope):
            answer = error(HTTPStatus.UNAUTHORIZED, "unauthorized", objection, {"WWW-Authenticate": "Bearer"})
        await answer(scope, receive, send)

    def _objection(self, path: str, scope: Scope) -> str | None:
        if self._digest is None:
            return None if path in _ALWAYS_OPEN else "The API is off. Start the gateway with GATEWAY_API_KEY set."
        if not needs_key(path):
            return None
        scheme, _, key = Headers(scope=scope).get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and hmac.compare_digest(_digest(key.strip().encode("latin-1")), self._digest):
            return None
        return "Send the gateway's GATEWAY_API_KEY in the header `Authorization: Bearer <key>`."


def _digest(key: bytes) -> bytes:
    """Keys are compared by digest, so that the time taken does not even tell their length."""
    return hashlib.sha256(key).digest()
