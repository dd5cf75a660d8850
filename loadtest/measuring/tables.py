"""Prints figures as tables, and saves them as JSON."""

import os
import platform
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import orjson
from numpy.typing import ArrayLike
from rich import box, table
from rich.console import Console

Row = dict[str, str | float | None]
Table = tuple[str, list[Row]]
"""With its title."""

FORMATS = {"spread": ".0%", "server CPU": ".0%", "generator CPU": ".0%", "steal": ".1%", "gateway ratio": ".2f"}


def percentiles(seconds: ArrayLike) -> Row:
    p50, p99 = (1000 * np.percentile(np.asarray(seconds), [50, 99])).tolist() if np.size(seconds) else (None, None)
    return {"p50 ms": p50, "p99 ms": p99}


def print_table(title: str, rows: Sequence[Row]) -> None:
    if not rows:
        return
    grid = table.Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for column, value in rows[0].items():
        grid.add_column(column.replace(" ", "\n", 1), justify="left" if isinstance(value, str) else "right")
    for row in rows:
        grid.add_row(*(_cell(column, value) for column, value in row.items()))
    Console(width=160).print(grid)


def _cell(column: str, value: str | float | None) -> str:
    if value is None or isinstance(value, str):
        return value or "-"
    return format(value, FORMATS.get(column, ",.2f" if 0 < value < 100 and isinstance(value, float) else ",.0f"))


def write_json(path: Path, **content: object) -> None:
    machine = {"system": platform.platform(), "cores": os.cpu_count(), "python": platform.python_version()}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(orjson.dumps({"machine": machine, **content}, option=orjson.OPT_INDENT_2))
