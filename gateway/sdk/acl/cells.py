"""Ids in the cells of a spreadsheet. An apostrophe before a cell says that the rest is the id, exactly."""

import re

from gateway.protocol.errors import BadRequest
from gateway.protocol.ids import parse_id

_BLANK = r"\s\u200b\ufeff"
_FORMULA = r"=+\-@\uff1d\uff0b\uff0d\uff20"
# What a spreadsheet or a database's export leaves where an id was.
_NO_ID = r"\d(?:[.,]\d+)?E\+\d\d+|#N/A|#NAME\?|#(?:REF|VALUE|DIV/0|NUM|NULL)!|NULL|\\N"

_LOST = re.compile(_NO_ID)
_PADDING = re.compile(rf"^[{_BLANK}]+|(?<![{_BLANK}])[{_BLANK}]+$")
# `user` is among them, so that no row can be taken for a repeated header.
_NEEDS_APOSTROPHE = re.compile(rf"'*(?:[{_BLANK}{_FORMULA}].*|{_NO_ID}|user)|.*[{_BLANK}]", re.DOTALL)
_TEXT_FORMULA = re.compile(r'="([^"]*)"')
# Where the separator is a semicolon, a spreadsheet starts a new cell in the middle of a quoted one.
_INNER_FORMULA = re.compile(rf""";(?='*[{_BLANK}"]*[{_FORMULA}])""")
_ESCAPED_INNER_FORMULA = re.compile(rf""";'(?='*[{_BLANK}"]*[{_FORMULA}])""")
_PLAIN = re.compile(r"(?!NULL$)\w[\w.@-]*", re.ASCII)
_LONGEST_CELL = 1024


def write_cell(id: str) -> str:
    if id != "user" and _PLAIN.fullmatch(id):
        return id
    cell = _INNER_FORMULA.sub(";'", id)
    return "'" + cell if _NEEDS_APOSTROPHE.fullmatch(cell) else cell


def read_cell(cell: str, kind: str) -> str:
    if _PLAIN.fullmatch(cell) or len(cell) > _LONGEST_CELL:
        return parse_id(cell, kind)
    is_exact = cell.startswith("'") and _NEEDS_APOSTROPHE.fullmatch(cell[1:])
    return parse_id(_ESCAPED_INNER_FORMULA.sub(";", cell[1:] if is_exact else _tidy(cell, kind)), kind)


def _tidy(cell: str, kind: str) -> str:
    if not (cell := _PADDING.sub("", cell)):
        raise BadRequest(f"The {kind} is missing.")
    if _LOST.fullmatch(cell):
        raise BadRequest(
            f"The {kind} is {cell}, which is what a spreadsheet or an export leaves of a missing id or a long number. "
            f"Format the column as text and export it again, or write '{cell} if that is the id."
        )
    return quoted[1] if (quoted := _TEXT_FORMULA.fullmatch(cell)) else cell
