"""Access in CSV files."""

import csv
import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import KW_ONLY, dataclass
from functools import cache
from pathlib import Path

from gateway.protocol.errors import BadRequest
from gateway.sdk.acl.access import Access, CheckedSource, Table, read_tables
from gateway.sdk.acl.cells import read_cell, write_cell
from gateway.sdk.acl.columns import DIRECT, GRANTS, MEMBERS, Columns
from gateway.sdk.acl.reader import EXACT_IDS, CsvReader

_log = logging.getLogger(__name__)

_LIST_MARK = re.compile(r"[;,|[\]{}]")
_ARRAY = re.compile(r'[{[].*[,"].*[]}]')  # of JSON, PostgreSQL or Python

_Path = str | os.PathLike[str] | None


@dataclass(frozen=True)
class CsvFiles(CheckedSource):
    """Files of `user,group`, of `group,team[,write]` and of `team,user[,write]`.

    `encoding` is for those without a byte order mark. A file without a header of those names needs its columns stated:
    their order, as in `"user,group"`, or their names in its header, as in `"user=Benutzer,group=Gruppe"`.
    """

    members: _Path = None
    grants: _Path = None
    encoding: str = "utf-8"
    _: KW_ONLY
    direct: _Path = None
    member_columns: str | Sequence[str] | None = None
    grant_columns: str | Sequence[str] | None = None
    direct_columns: str | Sequence[str] | None = None

    def read(self) -> Access:
        files = [
            (self.members, MEMBERS.as_stated(self.member_columns)),
            (self.grants, GRANTS.as_stated(self.grant_columns)),
            (self.direct, DIRECT.as_stated(self.direct_columns)),
        ]
        readers = [CsvReader(Path(path), self.encoding, columns) if path else None for path, columns in files]
        tables = [Table(f"{reader.path}, line", reader.rows()) if reader else None for reader in readers]
        # With the cache, a user in many groups is checked once and kept once.
        access = read_tables(*tables, read_id=cache(read_cell))
        ids = _ids_by_kind(access)
        if lists := _probable_lists(ids):
            for reader in readers:
                if reader and not reader.has_exact_ids:
                    _refuse_lists(reader, lists)
        for kind, of_kind in ids.items():
            _mention_lookalikes(f"{kind}s", of_kind)
        return access

    def write(self, access: Access) -> None:
        """Writes sorted UTF-8. No cell is a formula to a spreadsheet, and `read` gives the same ids back."""
        paths = [Path(path).resolve() for path in (self.members, self.grants, self.direct) if path]
        if len({*paths}) < len(paths):
            raise BadRequest("Members, grants and direct members need a file each.")
        members = ((user, group) for group, users in sorted(access.members.items()) for user in sorted(users))
        kinds_with_lists = {kind for kind, _ in _probable_lists(_ids_by_kind(access))}
        with ExitStack() as drafts:  # no file is replaced until all are written, so that they belong together
            for path, columns, rows in (
                (self.members, MEMBERS, members),
                (self.grants, GRANTS, _rows_with_write(access.grants)),
                (self.direct, DIRECT, _rows_with_write(access.direct or {})),
            ):
                if path:
                    draft = drafts.enter_context(_draft_of(Path(path)))
                    _write(draft, columns, rows, exact_ids=not kinds_with_lists.isdisjoint(columns.required))


def _rows_with_write(rights: Mapping[str, Mapping[str, bool]]) -> Iterator[tuple[str, str, str]]:
    for first, seconds in sorted(rights.items()):
        yield from ((first, second, str(write).lower()) for second, write in sorted(seconds.items()))


def _ids_by_kind(access: Access) -> dict[str, set[str]]:
    direct = access.direct or {}
    return {
        "user": set[str]().union(*access.members.values(), *direct.values()),
        "group": access.members.keys() | access.grants.keys(),
        "team": set(direct).union(*access.grants.values()),
    }


def _probable_lists(ids: Mapping[str, set[str]]) -> set[tuple[str, str]]:
    """The kind and text of each id that is more likely several, such as `eng;ops`.

    `auth0|7`, `Sales, EMEA` and `{guid}` are common ids, so those marks count only if a part is an id in the files.
    Teams have no second file to be found in, so for them a comma always counts.
    """
    return {
        (kind, id)
        for kind, of_kind in ids.items()
        for id in filter(_LIST_MARK.search, of_kind)
        if ";" in id
        or (kind == "team" and "," in id)
        or _ARRAY.fullmatch(id)
        or any(part.strip(" '") in of_kind for part in _LIST_MARK.split(id))
    }


def _refuse_lists(reader: CsvReader, lists: set[tuple[str, str]]) -> None:
    for line, cells in reader.rows():
        for kind, cell in zip(reader.columns.required, cells, strict=False):
            if (kind, read_cell(cell, kind)) in lists:
                raise reader.error(
                    line,
                    f"{cell!r} looks like several {kind}s. Give each a row of its own. "
                    f'If it is one id, make "{EXACT_IDS}" the first line of the file.',
                )


def _mention_lookalikes(kind: str, ids: set[str]) -> None:
    """Points out ids that look alike. They may be meant, but more often one of them is mistyped."""
    seen: dict[str, str] = {}
    for id in ids:
        if (plain := unicodedata.normalize("NFKC", id).casefold().rstrip(".")) == id:
            continue
        if (other := plain if plain in ids else seen.setdefault(plain, id)) != id:
            _log.warning("%a and %a look alike, but are two %s: ids are compared exactly.", *sorted([id, other]), kind)
            return


def _write(path: Path, columns: Columns, rows: Iterable[Sequence[str]], *, exact_ids: bool) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerows([[EXACT_IDS]] * exact_ids)
        writer.writerow(columns.required + columns.optional)
        writer.writerows(map(write_cell, row) for row in rows)


@contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    """A file that replaces `path` on success. One that was cut short would make the next sync remove the rest."""
    try:
        if _is_stream(path):
            yield path
            return
        target = path.resolve()
        draft = target.with_name(f"{target.name}.{os.getpid()}.part")
        try:
            draft.touch(target.stat().st_mode if target.exists() else 0o666)
            yield draft
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise BadRequest(f"Cannot write {path}: {error.strerror}.") from None


def _is_stream(path: Path) -> bool:
    """Such as a pipe, or /dev/stdout even when that leads to a file. It must not be replaced."""
    names_descriptor = path.is_symlink() and path.absolute().parts[1] in ("dev", "proc")
    return names_descriptor or (path.exists() and not path.is_file())
