"""The OpenAPI document, with schemas made from the very types that the routes decode and encode."""

import inspect
from collections.abc import Iterable
from typing import Any

import msgspec
from aiohttp import web

from gateway.api.errors import Error
from gateway.api.keys import needs_key
from gateway.api.router import ApiRouter, Route


def document(routers: Iterable[ApiRouter]) -> dict[str, Any]:
    schemas: dict[str, Any] = {}
    paths: dict[str, dict[str, Any]] = {}
    for route in (route for router in routers for route in router.routes if route.tag):
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Bitmap Gateway", "version": "1"},
        "servers": [{"url": "."}],  # right under any proxy's prefix
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(route: Route, schemas: dict[str, Any]) -> dict[str, Any]:
    """Adds the schemas that it refers to to `schemas`."""

    def schema(kind: object) -> dict[str, Any]:
        [own], referred = msgspec.json.schema_components([kind], ref_template="#/components/schemas/{name}")
        schemas.update(referred)
        return own

    def content(kind: object) -> dict[str, Any]:
        if kind is web.Response:
            return {"content": {"text/plain": {"schema": schema(str)}}}
        return {"content": {"application/json": {"schema": schema(kind)}}}

    in_path = [
        {"name": name, "in": "path", "required": True, "schema": schema(str)} for name in route.pattern.groupindex
    ]
    in_query = [
        {"name": name, "in": "query", "required": True, "schema": schema(parameter.annotation)}
        if name in route.required
        else {"name": name, "in": "query", "schema": schema(parameter.annotation) | {"default": parameter.default}}
        for name, parameter in route.query.items()
    ]
    operation: dict[str, Any] = {
        "operationId": route.function.__name__,
        "tags": [route.tag],
        "summary": route.function.__name__.replace("_", " ").capitalize(),
        "description": inspect.getdoc(route.function),
        "parameters": in_path + in_query,
        "security": [{"key": []}] if needs_key(route.path) else [],
        "responses": {
            "200": {"description": "Success.", **content(route.answer)},
            "default": {"description": Error.__doc__, **content(Error)},
        },
    }
    return operation | ({"requestBody": {"required": True, **content(route.body)}} if route.body else {})
