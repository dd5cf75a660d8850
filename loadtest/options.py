"""What the commands' options share."""

from collections.abc import Sequence
from pathlib import Path

from cyclopts import Parameter

from loadtest.measuring.machine import SetupError

OUT = Path("build/loadtest")

Several = Parameter(consume_multiple=True, negative=())


def chosen(kind: str, names: Sequence[str], known: Sequence[str]) -> tuple[str, ...]:
    if unknown := set(names) - {*known, "all"}:
        raise SetupError(f"There is no {kind} {min(unknown)!r}. Choose from {', '.join(known)}, or all.")
    return tuple(known if "all" in names or not names else dict.fromkeys(names))
