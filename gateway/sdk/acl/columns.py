"""Telling the columns of a file or a query by their names."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from gateway.protocol.errors import BadRequest

_NAME = re.compile(r"\W*(?:(user|group|team)s?[ _-]?(?:id|name)?|(?:can[ _-]?)?(writ)(?:e|e?able))\W*", re.IGNORECASE)


class Columns(NamedTuple):
    required: tuple[str, str]
    optional: tuple[str, ...] = ()

    def __str__(self) -> str:
        return ",".join(self.required) + "".join(f"[,{name}]" for name in self.optional)

    def are_named_in(self, names: Sequence[str]) -> bool:
        return {*self.required} <= {*map(meaning, names)}

    def locate(self, names: Sequence[str]) -> list[int]:
        """The position of each column that is there."""
        positions = []
        for column in self.required + self.optional:
            found = [position for position, name in enumerate(names) if meaning(name) == column]
            if len(found) > 1:
                first, second, *_ = (names[position] for position in found)
                raise BadRequest(f"Both {first!r} and {second!r} could be the {column} column. Rename one of them.")
            positions += found
        return positions


MEMBERS = Columns(("user", "group"))
GRANTS = Columns(("group", "team"), ("write",))


def meaning(name: str) -> str | None:
    """Which column a name stands for: `User ID` and `user_id` are `user`."""
    match = _NAME.fullmatch(name)
    return match and ("write" if match[2] else match[1].lower())
