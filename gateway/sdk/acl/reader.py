"""The rows of one CSV file, as spreadsheets and databases save it."""

import csv
import io
import logging
import re
import reprlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path

import webencodings

from gateway.protocol.errors import BadRequest
from gateway.sdk.acl.columns import Columns, heading_of, meaning

EXACT_IDS = "# exact ids"
"""As a file's first line, it says that no cell is a list of ids."""

_log = logging.getLogger(__name__)

_SEPARATORS = ",;\t|"
_ROWS_ABOVE_HEADER = 20
_TENANT_COLUMN = re.compile(r"\W*(?:tenant|org|organi[sz]ation|workspace)[ _-]?(?:id|name)?\W*", re.IGNORECASE)
_SEPARATOR_LINE = re.compile(r"sep=.", re.IGNORECASE)

Row = tuple[int, list[str]]
"""The line on which it starts, and its cells."""


class CsvReader:
    def __init__(self, path: Path, encoding: str, columns: Columns) -> None:
        self.path = path
        self.columns = columns
        try:
            text, _ = webencodings.decode(path.read_bytes(), encoding, errors="strict")
        except OSError as error:
            raise BadRequest(f"Cannot read {path}: {error.strerror}.") from None
        except LookupError:
            raise BadRequest(f"The encoding {encoding!r} is unknown. Try utf-8, windows-1252 or utf-16le.") from None
        except UnicodeDecodeError as error:
            raise self.error(
                error.object.count(b"\n", 0, error.start) + 1,
                f"This is not {error.encoding} text. Save it as CSV UTF-8, or name its encoding, "
                "as in --encoding windows-1252.",
            ) from None
        if "\0" in text:
            raise BadRequest(f"{path} is not text. Save it as CSV UTF-8, or for UTF-16 use --encoding utf-16le.")
        self._text = io.StringIO(text, newline="")
        first_line = self._text.readline().strip(_SEPARATORS + '"\r\n ')
        self.has_exact_ids = first_line == EXACT_IDS
        # A first line that is EXACT_IDS, or Excel's `sep=`, is not a row.
        self._skipped_lines = int(self.has_exact_ids or bool(_SEPARATOR_LINE.fullmatch(text[:6].rstrip("\r\n"))))
        self._start = self._text.tell() * self._skipped_lines
        if not text[self._start :].strip(_SEPARATORS + "\r\n "):
            raise BadRequest(f"{path} is empty, as a failed export leaves it. A file without rows needs its header.")
        self._warned = False

    def rows(self) -> Iterator[tuple[int, Sequence[str]]]:
        """Each row's line, and its cells in the order of `columns`."""
        tops = {separator: self._top(separator) for separator in _SEPARATORS}
        for separator, top in tops.items():
            for position, (_, cells) in enumerate(top):
                if self.columns.are_named_in(cells):
                    return self._by_name(separator, top[: position + 1])
        if self.columns.order:
            return self._by_position(tops)
        line, cells = max((top[0] for top in tops.values() if top), key=lambda row: len(row[1]), default=(1, []))
        expected = ",".join(self.columns.titles.get(name, name) for name in self.columns.required)
        problem = f"Expected a header with the columns {expected if self.columns.titles else self.columns}"
        raise self.error(line, f"{problem}, not {reprlib.repr(cells)}. {self.columns.how_to_state()}")

    def error(self, line: int, problem: str) -> BadRequest:
        return BadRequest(f"{self.path}, line {line}: {problem}")

    def _by_name(self, separator: str, top: list[Row]) -> Iterator[tuple[int, Sequence[str]]]:
        *titles, (header_line, header) = top
        try:
            positions = self.columns.locate(header)
        except BadRequest as error:
            raise self.error(header_line, str(error)) from None
        if self.columns.order and positions != self.columns.locate(self.columns.order):
            raise self.error(header_line, f"This header disagrees with {self.columns.option}. Leave that out.")
        for line, cells in titles:
            if all(position < len(cells) and cells[position].strip() for position in positions[:2]):
                raise self.error(
                    line, f"This could be data, but the header is on line {header_line}. Delete or move it."
                )
        ignored = {position: name for position, name in enumerate(header) if name.strip() and position not in positions}
        if ignored and not self._warned:
            self._warned = True
            _log.warning("%s: ignoring the columns %s.", self.path, reprlib.repr([*ignored.values()]))
        tenant_columns = [position for position, name in ignored.items() if _TENANT_COLUMN.fullmatch(name)]
        tenants: dict[int, str] = {}

        pick, width, last = itemgetter(*positions), len(header), header[-1]
        for line, cells in islice(self._split(separator), len(top), None):
            if len(cells) != width:
                self._fit(line, cells, width, separator, "the header")
            if cells[-1] == last and [cell.lstrip("\ufeff") for cell in cells] == header:
                continue  # files that were joined repeat their header
            for position in tenant_columns:
                if tenants.setdefault(position, cells[position]) != cells[position]:
                    problem = f"The column {header[position]!r} changes here, so the file may hold several tenants."
                    raise self.error(line, f"{problem} Keep the rows of one, or delete the column.")
            yield line, pick(cells)

    def _by_position(self, tops: dict[str, list[Row]]) -> Iterator[tuple[int, Sequence[str]]]:
        fitting = [separator for separator, top in tops.items() if top and len(top[0][1]) > 1]
        if len(fitting) > 1:
            problem = f"Both {fitting[0]!r} and {fitting[1]!r} could be the separator. Add a header."
            raise self.error(tops[fitting[0]][0][0], problem)
        separator = fitting[0] if fitting else ","
        pick, width = itemgetter(*self.columns.locate(self.columns.order)), len(self.columns.order)
        for number, (line, cells) in enumerate(self._split(separator)):
            if len(cells) != width:
                self._fit(line, cells, width, separator, f"{self.columns.option} names")
            row = pick(cells)
            # A header may stand under a title.
            if number < _ROWS_ABOVE_HEADER and all(headings := tuple(map(heading_of, row[:2]))):
                if number == 0 and headings == self.columns.required:
                    continue
                raise self.error(line, f"This looks like a header. {self.columns.how_to_state()}")
            if meaning(row[0]) and meaning(row[1]):
                raise self.error(line, "This looks like a header, which belongs at the top.")
            yield line, row

    def _fit(self, line: int, cells: list[str], width: int, separator: str, model: str) -> None:
        if "".join(cells[width:]).strip():
            raise self.error(line, f"It has more cells than {model}. Quote an id that holds {separator!r}.")
        cells[:] = islice(chain(cells, [""] * width), width)

    def _top(self, separator: str) -> list[Row]:
        top: list[Row] = []
        with suppress(BadRequest):  # quotes make sense only with the right separator
            top.extend(islice(self._split(separator), _ROWS_ABOVE_HEADER + 1))
        return top

    def _split(self, separator: str) -> Iterator[Row]:
        """The rows that are not empty."""
        self._text.seek(self._start)
        reader = csv.reader(self._text, delimiter=separator, skipinitialspace=True, strict=True)
        line = first_line = 1 + self._skipped_lines
        try:
            for cells in reader:
                if "".join(cells).strip():
                    yield line, cells
                line = first_line + reader.line_num
        except csv.Error as error:
            raise self.error(line, f"Its quotes do not match ({error}).") from None
