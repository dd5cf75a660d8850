"""The OpenAPI document, with schemas made from the very types that the routes decode and encode."""

from typing import Any

import msgspec
from fastapi import FastAPI

from gateway.api.bodies import Done
from gateway.api.errors import Error
from gateway.api.gate import needs_key

_SCHEMAS: dict[str, Any] = {}


def documented(*, body: object = None, answer: object = Done) -> dict[str, Any]:
    """The arguments for a route's decorator."""
    failure = {"description": Error.__doc__, **_content(Error)}
    return {
        "responses": {200: {"description": "Success.", **_content(answer)}, "default": failure},
        "openapi_extra": {"requestBody": {"required": True, **_content(body)}} if body else None,
    }


def describe(app: FastAPI) -> None:
    generate = app.openapi

    def complete() -> dict[str, Any]:
        document = generate()
        components = document.setdefault("components", {})
        components["schemas"] = components.get("schemas", {}) | _SCHEMAS
        components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for path, operations in document["paths"].items():
            for operation in operations.values():
                operation["security"] = [{"key": []}] if needs_key(path) else []
        return document

    app.openapi = complete  # type: ignore[method-assign]


def _content(kind: object) -> dict[str, Any]:
    [schema], components = msgspec.json.schema_components([kind], ref_template="#/components/schemas/{name}")
    _SCHEMAS.update(components)
    return {"content": {"application/json": {"schema": schema}}}
