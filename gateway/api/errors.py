"""One shape for every error."""

from collections.abc import Mapping
from http import HTTPStatus

import msgspec
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from gateway.api.bodies import Json, TooLarge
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


class Error(msgspec.Struct):
    """After a 4xx nothing was changed. After a 503 the outcome is unknown: retry, with the same message ids."""

    code: str
    message: str


def error(status: int, code: str, message: str, headers: Mapping[str, str] | None = None) -> Json:
    return Json(Error(code, message), status, headers)


def translate_errors(app: FastAPI) -> None:
    @app.exception_handler(errors.GatewayError)
    async def refused(_: Request, cause: errors.GatewayError) -> Json:
        status = next(_STATUSES[kind] for kind in type(cause).__mro__ if kind in _STATUSES)
        return error(status, cause.code, str(cause))

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(_: Request, cause: RequestValidationError) -> Json:
        first = cause.errors()[0]
        return error(HTTPStatus.BAD_REQUEST, errors.BadRequest.code, f"Bad {first['loc'][-1]}: {first['msg']}.")

    @app.exception_handler(HTTPException)
    async def no_such_call(_: Request, cause: HTTPException) -> Json:
        message = (
            f"{cause.detail}. /openapi.json lists the calls. Percent-encode ids, and behind a proxy "
            "that keeps its path prefix set --api-root-path."
        )
        return error(cause.status_code, HTTPStatus(cause.status_code).name.lower(), message, cause.headers)

    @app.exception_handler(ClientDisconnect)
    async def cut_off(_: Request, __: ClientDisconnect) -> Json:
        return error(HTTPStatus.BAD_REQUEST, errors.BadRequest.code, "The request ended before its body did.")

    @app.exception_handler(Exception)
    async def crashed(_: Request, __: Exception) -> Json:
        return error(HTTPStatus.INTERNAL_SERVER_ERROR, "internal", "The gateway failed; its log has the cause.")
