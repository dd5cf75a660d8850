"""One shape for every error."""

import math
from http import HTTPStatus

import msgspec
from aiohttp import web

from gateway.api.bodies import TooLarge, json_response
from gateway.protocol import errors

_STATUSES: dict[type, HTTPStatus] = {
    TooLarge: HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    errors.BadRequest: HTTPStatus.BAD_REQUEST,
    errors.Forbidden: HTTPStatus.FORBIDDEN,
    errors.Stale: HTTPStatus.CONFLICT,
    errors.Conflict: HTTPStatus.CONFLICT,
    errors.RateLimited: HTTPStatus.TOO_MANY_REQUESTS,
    errors.GatewayError: HTTPStatus.SERVICE_UNAVAILABLE,
}


class Error(msgspec.Struct, omit_defaults=True):
    """After a 4xx nothing was changed. After a 503 the outcome is unknown: retry, with the same message ids."""

    code: str
    message: str
    retry_after: float | None = None
    """With a 429, the seconds to wait."""


def error(status: int, code: str, message: str, headers: dict[str, str] | None = None) -> web.Response:
    return json_response(Error(code, message), status, headers)


def refusal(cause: errors.GatewayError) -> web.Response:
    status = next(_STATUSES[kind] for kind in type(cause).__mro__ if kind in _STATUSES)
    if isinstance(cause, errors.RateLimited):
        headers = {"Retry-After": str(math.ceil(cause.retry_after))}
        return json_response(Error(cause.code, str(cause), cause.retry_after), status, headers)
    return error(status, cause.code, str(cause))


def no_such_call(allowed_methods: list[str]) -> web.Response:
    """`allowed_methods` are those that the path does have."""
    status = HTTPStatus.METHOD_NOT_ALLOWED if allowed_methods else HTTPStatus.NOT_FOUND
    message = (
        f"{status.phrase}. /openapi.json lists the calls. Percent-encode ids, and behind a proxy "
        "that keeps its path prefix set --api-root-path."
    )
    headers = {"Allow": ", ".join(allowed_methods)} if allowed_methods else None
    return error(status, status.name.lower(), message, headers)
