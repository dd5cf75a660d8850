"""What the routes work with."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, cast
from urllib.parse import quote, unquote

from fastapi import Depends, Request
from starlette.convertors import Convertor, register_url_convertor
from starlette.types import Scope

from gateway.api.settings import ApiSettings
from gateway.sdk.backend import Backend
from gateway.sdk.tenant import Tenant

TENANT_PATH = "/v1/tenants/{tenant:id}"


class _Id(Convertor[str]):
    """`{name:id}` in a route. Paths are routed while still percent-encoded, so that an id may hold a slash."""

    regex = "[^/]+"

    def convert(self, value: str) -> str:
        return unquote(value, errors="surrogateescape")  # which `parse_id` refuses

    def to_string(self, value: str) -> str:
        return quote(value, safe="")


register_url_convertor("id", _Id())


@dataclass(frozen=True)
class Context:
    settings: ApiSettings
    backend: Backend
    """The API's own, used only on its thread."""
    why_unready: Callable[[], str | None]
    key: str | None = field(repr=False)


def context_of(scope: Scope) -> Context:
    return cast(Context, scope["app"].state.context)


async def _open_tenant(request: Request, tenant: str) -> Tenant:
    return context_of(request.scope).backend.tenant(tenant)


NamedTenant = Annotated[Tenant, Depends(_open_tenant)]
"""The tenant in a path that starts with `TENANT_PATH`."""
