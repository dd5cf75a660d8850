"""The browser client and the pages. They are served as they are, with no build step."""

import re
from pathlib import Path
from typing import NamedTuple

_ROOT = Path(__file__).parent
_ENTRIES = "client.js", "react.js"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class File(NamedTuple):
    text: str
    content_type: str


def read_file(name: str) -> File:
    path = _ROOT / name
    return File(path.read_text("utf-8"), f"{_TYPES[path.suffix]}; charset=utf-8")


def read_client() -> File:
    """The client's modules as one, so that a page needs one request. They have no top-level name in common."""
    entry = read_file("client/client.js")
    others = [path.read_text("utf-8") for path in sorted((_ROOT / "client").glob("*.js")) if path.name not in _ENTRIES]
    private = re.sub(r"^export ", "", "".join(others), flags=re.MULTILINE)
    return entry._replace(text=re.sub(r"^import .*\n", "", entry.text + private, flags=re.MULTILINE))


def read_files(page: str) -> dict[str, File]:
    """All that a page may load, by `folder/name`."""
    paths = [path for folder in (page, "common", "client") for path in (_ROOT / folder).iterdir()]
    names = [path.relative_to(_ROOT).as_posix() for path in paths if path.suffix in _TYPES]
    return {name: read_file(name) for name in names}
