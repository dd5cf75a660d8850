"""Bitmap Gateway's SDK: `Backend` and `SyncBackend` for services, `Client` for bots and tests."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from msgspec import Raw as Raw

    from gateway.client.client import Client as Client
    from gateway.client.received import Frame as Frame
    from gateway.protocol.backend_events import Event as Event
    from gateway.protocol.errors import BadRequest as BadRequest
    from gateway.protocol.errors import Conflict as Conflict
    from gateway.protocol.errors import Forbidden as Forbidden
    from gateway.protocol.errors import GatewayError as GatewayError
    from gateway.protocol.errors import Misconfigured as Misconfigured
    from gateway.protocol.errors import RateLimited as RateLimited
    from gateway.protocol.errors import Stale as Stale
    from gateway.protocol.errors import TooManyRemovals as TooManyRemovals
    from gateway.protocol.errors import Unavailable as Unavailable
    from gateway.protocol.limits import Limits as Limits
    from gateway.protocol.tokens import create_token as create_token
    from gateway.sdk.acl.access import Access as Access
    from gateway.sdk.acl.access import Rows as Rows
    from gateway.sdk.acl.files import CsvFiles as CsvFiles
    from gateway.sdk.acl.postgres import PostgresQueries as PostgresQueries
    from gateway.sdk.backend import Backend as Backend
    from gateway.sdk.sync_backend import SyncBackend as SyncBackend
    from gateway.sdk.sync_backend import SyncTenant as SyncTenant
    from gateway.sdk.tenant import Tenant as Tenant

# Loaded on first use, so that each command and each program pays only for what it needs.
_MODULES = {
    "Raw": "msgspec",
    "BadRequest": "gateway.protocol.errors",
    "Conflict": "gateway.protocol.errors",
    "Forbidden": "gateway.protocol.errors",
    "GatewayError": "gateway.protocol.errors",
    "RateLimited": "gateway.protocol.errors",
    "Stale": "gateway.protocol.errors",
    "TooManyRemovals": "gateway.protocol.errors",
    "Unavailable": "gateway.protocol.errors",
    "Limits": "gateway.protocol.limits",
    "create_token": "gateway.protocol.tokens",
    "Misconfigured": "gateway.protocol.errors",
    "Event": "gateway.protocol.backend_events",
    "Access": "gateway.sdk.acl.access",
    "Rows": "gateway.sdk.acl.access",
    "CsvFiles": "gateway.sdk.acl.files",
    "PostgresQueries": "gateway.sdk.acl.postgres",
    "Backend": "gateway.sdk.backend",
    "Tenant": "gateway.sdk.tenant",
    "SyncBackend": "gateway.sdk.sync_backend",
    "SyncTenant": "gateway.sdk.sync_backend",
    "Client": "gateway.client.client",
    "Frame": "gateway.client.received",
}

if not TYPE_CHECKING:
    __all__ = [*_MODULES]

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'gateway' has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)
