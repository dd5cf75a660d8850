"""Access in two CSV files, as spreadsheets and databases save them."""

import csv
import io
import logging
import os
import reprlib
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice
from operator import itemgetter
from pathlib import Path

import webencodings

from gateway.protocol.errors import BadRequest
from gateway.sdk.acl.access import Access, Table, read_tables
from gateway.sdk.acl.cells import read_cell, write_cell
from gateway.sdk.acl.columns import GRANTS, MEMBERS, Columns, meaning

_log = logging.getLogger(__name__)

_SEPARATORS = ",;\t|"
_ROWS_ABOVE_HEADER = 20

Row = tuple[int, list[str]]
"""The line on which it starts, and its cells."""


@dataclass(frozen=True)
class CsvFiles:
    """Files of `user,group` and of `group,team[,write]`. `encoding` is for those without a byte order mark."""

    members: str | os.PathLike[str] | None = None
    grants: str | os.PathLike[str] | None = None
    encoding: str = "utf-8"

    def read(self) -> Access:
        # With the cache, a user in many groups is checked once and kept once.
        access = read_tables(self._table(self.members, MEMBERS), self._table(self.grants, GRANTS), cache(read_cell))
        _mention_lookalikes("users", set[str]().union(*access.members.values()))
        _mention_lookalikes("groups", access.members.keys() | access.grants.keys())
        _mention_lookalikes("teams", set[str]().union(*access.grants.values()))
        return access

    def write(self, access: Access) -> None:
        """As UTF-8, sorted by group. No cell is a formula to a spreadsheet, and `read` gives the same ids back."""
        if self.members and self.grants and Path(self.members).resolve() == Path(self.grants).resolve():
            raise BadRequest("Members and grants need a file each.")
        members = ((user, group) for group, users in sorted(access.members.items()) for user in sorted(users))
        grants = (
            (group, team, str(write).lower())
            for group, teams in sorted(access.grants.items())
            for team, write in sorted(teams.items())
        )
        for path, columns, rows in (self.members, MEMBERS, members), (self.grants, GRANTS, grants):
            if path:
                _write(Path(path), columns, rows)

    def _table(self, path: str | os.PathLike[str] | None, columns: Columns) -> Table:
        rows = _File(Path(path), self.encoding, columns).rows() if path else ()
        return Table(f"{path}, line", rows)


class _File:
    def __init__(self, path: Path, encoding: str, columns: Columns) -> None:
        self._path = path
        self._columns = columns
        try:
            text, _ = webencodings.decode(path.read_bytes(), encoding, errors="strict")
        except OSError as error:
            raise BadRequest(f"Cannot read {path}: {error.strerror}.") from None
        except LookupError:
            raise BadRequest(f"The encoding {encoding!r} is unknown. Try utf-8, windows-1252 or utf-16le.") from None
        except UnicodeDecodeError as error:
            raise self._error(
                error.object.count(b"\n", 0, error.start) + 1,
                f"This is not {error.encoding} text. Save it as CSV UTF-8, or name its encoding, "
                "as in --encoding windows-1252.",
            ) from None
        if "\0" in text:
            raise BadRequest(f"{path} is not text. Save it as CSV UTF-8, or for UTF-16 use --encoding utf-16le.")
        if not text.strip():
            raise BadRequest(f"{path} is empty, as a failed export leaves it. A file without rows needs its header.")
        self._text = io.StringIO(text, newline="")

    def rows(self) -> Iterator[tuple[int, Sequence[str]]]:
        tops = {separator: self._top(separator) for separator in _SEPARATORS}
        for separator, top in tops.items():
            for position, (_, cells) in enumerate(top):
                if self._columns.are_named_in(cells):
                    return self._by_name(separator, top[: position + 1])
        return self._by_position(tops)

    def _by_name(self, separator: str, top: list[Row]) -> Iterator[tuple[int, Sequence[str]]]:
        *titles, (header_line, header) = top
        try:
            positions = self._columns.locate(header)
        except BadRequest as error:
            raise self._error(header_line, str(error)) from None
        for line, cells in titles:
            if all(position < len(cells) and cells[position].strip() for position in positions[:2]):
                raise self._error(
                    line, f"This could be data, but the header is on line {header_line}. Delete or move it."
                )
        if ignored := [name for position, name in enumerate(header) if name.strip() and position not in positions]:
            _log.warning("%s: ignoring the columns %s.", self._path, reprlib.repr(ignored))

        pick, width, last = itemgetter(*positions), len(header), header[-1]
        for line, cells in islice(self._split(separator), len(top), None):
            if len(cells) != width:
                if "".join(cells[width:]).strip():
                    raise self._error(line, f"It has more cells than the header. Quote an id that holds {separator!r}.")
                cells += [""] * (width - len(cells))
            # Files that were joined repeat their header.
            if cells[-1] != last or [cell.lstrip("\ufeff") for cell in cells] != header:
                yield line, pick(cells)

    def _by_position(self, tops: dict[str, list[Row]]) -> Iterator[tuple[int, Sequence[str]]]:
        expected = f"Expected a header with the columns {self._columns}"
        fitting = [separator for separator, top in tops.items() if top and len(top[0][1]) > 1]
        if len(fitting) > 1:
            problem = f"Both {fitting[0]!r} and {fitting[1]!r} could be the separator. {expected}."
            raise self._error(tops[fitting[0]][0][0], problem)
        for position, (line, cells) in enumerate(self._split(fitting[0] if fitting else ",")):
            while not cells[-1].strip():
                cells.pop()
            names = sum(meaning(cell) is not None for cell in cells)
            if names > 1 or (position == 0 and (names or not fitting)):
                raise self._error(line, f"{expected} at the top, not {reprlib.repr(cells)} here.")
            yield line, cells

    def _top(self, separator: str) -> list[Row]:
        top: list[Row] = []
        with suppress(BadRequest):  # quotes make sense only with the right separator
            top.extend(islice(self._split(separator), _ROWS_ABOVE_HEADER + 1))
        return top

    def _split(self, separator: str) -> Iterator[Row]:
        """The rows that are not empty."""
        self._text.seek(0)
        reader, line = csv.reader(self._text, delimiter=separator, skipinitialspace=True, strict=True), 1
        try:
            for cells in reader:
                if "".join(cells).strip():
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise self._error(line, f"Its quotes do not match ({error}).") from None

    def _error(self, line: int, problem: str) -> BadRequest:
        return BadRequest(f"{self._path}, line {line}: {problem}")


def _mention_lookalikes(kind: str, ids: set[str]) -> None:
    """They may well be meant, but more often one of them is mistyped."""
    seen: dict[str, str] = {}
    for id in ids:
        if (plain := unicodedata.normalize("NFKC", id).casefold().rstrip(".")) == id:
            continue
        if (other := plain if plain in ids else seen.setdefault(plain, id)) != id:
            _log.warning("%a and %a look alike, but are two %s: ids are compared exactly.", *sorted([id, other]), kind)
            return


def _write(path: Path, columns: Columns, rows: Iterable[Sequence[str]]) -> None:
    try:
        with _whole_or_not_at_all(path) as target, target.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(columns.required + columns.optional)
            writer.writerows(map(write_cell, row) for row in rows)
    except OSError as error:
        raise BadRequest(f"Cannot write {path}: {error.strerror}.") from None


@contextmanager
def _whole_or_not_at_all(path: Path) -> Iterator[Path]:
    """A file that was cut short would make the next sync remove the rest."""
    if path.is_symlink() or (path.exists() and not path.is_file()):  # such as /dev/stdout, which must not be replaced
        yield path
        return
    draft = path.with_name(f"{path.name}.{os.getpid()}.part")
    try:
        draft.touch(path.stat().st_mode if path.exists() else 0o666)
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
