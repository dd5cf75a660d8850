"""Telling the columns of a file or a query by their names."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from gateway.protocol.errors import BadRequest

SKIPPED = "_"

_NAME = re.compile(r"\W*(?:(user|group|team)s?[ _-]?(?:id|name)?|(?:can[ _-]?)?(writ)(?:e|e?able))\W*", re.IGNORECASE)
# These words are too vague to choose a column by, but enough to tell a header from a row of ids.
_HEADINGS = {
    column: re.compile(rf"(?:{words})(?:s|n|en)?[ _-]?(?:id|name)?", re.IGNORECASE)
    for column, words in {
        "user": "user|member|e-?mail|login|account|employee|person|uid|benutzer|nutzer|mitarbeiter|mitglied"
        "|utilisateur|membre|usu[aá]rio|miembro|utente|gebruiker",
        "group": "group|role|department|gruppe|rolle|abteilung|groupe|rôle|grupo|rol|gruppo|groep",
        "team": "team|channel|room|topic|kanal|raum|[eé]quipe|canal|equipo|squadra",
    }.items()
}


@dataclass(frozen=True)
class Columns:
    required: tuple[str, str]
    optional: tuple[str, ...]
    option: str
    """The command line's option for stating them."""
    titles: Mapping[str, str] = field(default_factory=dict)
    """For a column, the name that the caller says it has in the header."""
    order: tuple[str, ...] = ()
    """What the caller says each column is, in a file without a header."""

    def __str__(self) -> str:
        return ",".join(self.required) + "".join(f"[,{name}]" for name in self.optional)

    def as_stated(self, stated: str | Sequence[str] | None) -> Self:
        """Takes an order, as in `group,_,user`, or names in the header, as in `user=Benutzer,group=Gruppe`."""
        if not stated:
            return self
        parts = [part.strip() for part in (stated.split(",") if isinstance(stated, str) else stated)]
        titles = {
            column.strip(): title.strip() for column, _, title in (part.partition("=") for part in parts) if title
        }
        named = [*titles] or [part for part in parts if part != SKIPPED]
        is_whole = len(titles) == len(parts) if titles else {*self.required} <= {*named}
        if not is_whole or len({*named}) < len(named) or not {*named} <= {*self.required, *self.optional}:
            raise BadRequest(f"{self.option} cannot be {','.join(parts)!r}. {self.how_to_state()}")
        return replace(self, titles=titles) if titles else replace(self, order=tuple(parts))

    def how_to_state(self) -> str:
        first, second = self.required
        return (
            f"If the file has a header, give its names: {self.option} {first}=NAME,{second}=NAME. If it has none, "
            f"give the order of {self}, with {SKIPPED} for any other column: {self.option} {first},{second} "
            f"({self.option.strip('-').replace('-', '_')}= in Python)."
        )

    def are_named_in(self, names: Sequence[str]) -> bool:
        return {*self.required, *self.titles} <= {*map(self._meaning, names)}

    def locate(self, names: Sequence[str]) -> list[int]:
        """The position of each column that is there."""
        positions = []
        for column in self.required + self.optional:
            found = [position for position, name in enumerate(names) if self._meaning(name) == column]
            if len(found) > 1:
                first, second, *_ = (names[position] for position in found)
                raise BadRequest(f"Both {first!r} and {second!r} could be the {column} column. Rename one of them.")
            positions += found
        return positions

    def _meaning(self, name: str) -> str | None:
        for column, title in self.titles.items():
            if title.casefold() == name.strip().casefold():
                return column
        return None if (usual := meaning(name)) in self.titles else usual


MEMBERS = Columns(("user", "group"), (), "--member-columns")
GRANTS = Columns(("group", "team"), ("write",), "--grant-columns")
DIRECT = Columns(("team", "user"), ("write",), "--direct-columns")


def meaning(name: str) -> str | None:
    """Which column a name stands for: `User ID` and `user_id` are `user`."""
    match = _NAME.fullmatch(name)
    return match and ("write" if match[2] else match[1].lower())


def heading_of(cell: str) -> str | None:
    """Which column the cell probably heads, in one of the larger European languages."""
    return next((column for column, words in _HEADINGS.items() if words.fullmatch(cell.strip())), None)
