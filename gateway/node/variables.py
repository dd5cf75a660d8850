"""The process's `GATEWAY_` variables. They are named here without that prefix."""

import base64
import os
import secrets
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import structlog

from gateway.protocol.errors import Misconfigured

_log = structlog.get_logger()


def secret(name: str) -> str | None:
    """From the variable `GATEWAY_<name>`, or the file that `GATEWAY_<name>_FILE` names, stripped of white space.

    Never from an option, which every user of the machine could read.
    """
    variable = f"GATEWAY_{name}"
    path = os.environ.get(f"{variable}_FILE")
    try:
        value = Path(path).read_bytes() if path else os.fsencode(os.environ.get(variable, ""))
        return value.decode("utf-8-sig").strip() or None
    except OSError as error:
        raise Misconfigured(f"Cannot read {variable}_FILE: {error}") from None
    except UnicodeDecodeError:
        raise Misconfigured(f"{variable} must be text in UTF-8. Make a secret with: openssl rand -hex 32") from None


class Secrets:
    """Reads secrets, and hands them to `use` by their whole names, now and at each `reload`. An unset one is empty.

    `use` raises `Misconfigured` if they are unfit.
    """

    def __init__(self, variables: Iterable[str], use: Callable[[Mapping[str, str]], None]) -> None:
        self._use = use
        self._values = self._read(variables)
        use(self._values)

    def reload(self) -> None:
        try:
            self._use(values := self._read(self._values))
        except Misconfigured as error:
            self._use(self._values)
            _log.error("The secrets could not be reloaded, so those before stay in use", cause=str(error))
            return
        if changed := [name for name in values if values[name] != self._values[name]]:
            _log.info("Reloaded the secrets", changed=" ".join(changed))
        else:
            _log.warning("No secret has changed. Only a _FILE can, and not one that is a copy made at the start")
        self._values = values

    @staticmethod
    def _read(variables: Iterable[str]) -> dict[str, str]:
        return {name: secret(name.removeprefix("GATEWAY_")) or "" for name in variables}


def new_secrets() -> dict[str, str]:
    """For a deployment that lasts only as long as a demo or a test."""
    return {
        "API_KEY": secrets.token_hex(16),
        "JWT_SECRET": secrets.token_hex(32),
        "WEBHOOK_SECRET": f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}",
    }


def replace_variables(variables: Mapping[str, str]) -> None:
    """For a node on loopback. Removes all others, since the shell may hold the settings of a real deployment."""
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    os.environ["no_proxy"] = exempt if exempt == "*" else f"127.0.0.1,localhost,{exempt}"
    for name in [name for name in os.environ if name.startswith("GATEWAY_")]:
        del os.environ[name]
    os.environ.update({f"GATEWAY_{name}": value for name, value in variables.items()})
