"""What the routes work with."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

from gateway.api.settings import ApiSettings
from gateway.sdk.backend import Backend
from gateway.sdk.tenant import Tenant


@dataclass(frozen=True)
class Context:
    settings: ApiSettings
    backend: Backend
    """The API's own, used only on its thread."""
    why_unready: Callable[[], str | None]
    keys: Callable[[], tuple[str, ...]] = tuple
    """Gives the API key, and during a rotation the previous one too. Without any, the API is off."""
    spare_descriptors: Callable[[], int] = lambda: sys.maxsize
    """How many file descriptors the process's sockets leave free."""

    @cached_property
    def open_tenant(self) -> Callable[[str], Tenant]:
        return lru_cache(maxsize=4096)(self.backend.tenant)
