"""Changes to who may read what."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import msgspec

from gateway.protocol.errors import BadRequest
from gateway.protocol.ids import parse_id, parse_ids
from gateway.protocol.limits import MAX_GROUPS_PER_USER

Version = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] | None

_ID_SCHEMA = {"type": ["string", "integer"]}
_Id = Annotated[Any, msgspec.Meta(extra_json_schema=_ID_SCHEMA)]
_Ids = Annotated[Any, msgspec.Meta(extra_json_schema={"type": "array", "items": _ID_SCHEMA})]
_Writable = Annotated[Any, msgspec.Meta(extra_json_schema={"type": ["boolean", "array"], "items": _ID_SCHEMA})]


class _AccessChange(msgspec.Struct, tag_field="op", forbid_unknown_fields=True):
    """Ids arrive as anything, and are checked and turned into text on construction."""


class _Membership(_AccessChange):
    group: _Id
    users: _Ids

    def __post_init__(self) -> None:
        self.group, self.users = parse_id(self.group, "group"), parse_ids(self.users, "user")


class _Grants(_AccessChange):
    group: _Id
    teams: _Ids

    def __post_init__(self) -> None:
        self.group, self.teams = parse_id(self.group, "group"), parse_ids(self.teams, "team")


class _Direct(_AccessChange):
    team: _Id
    users: _Ids

    def __post_init__(self) -> None:
        self.team, self.users = parse_id(self.team, "team"), parse_ids(self.users, "user")


class Join(_Membership, tag="join"):
    pass


class Leave(_Membership, tag="leave"):
    pass


class Grant(_Grants, tag="grant"):
    write: bool = False


class Revoke(_Grants, tag="revoke"):
    pass


class Add(_Direct, tag="add"):
    write: bool = False


class Remove(_Direct, tag="remove"):
    pass


class SetGroups(_AccessChange, tag="set_groups"):
    user: _Id
    groups: _Ids
    version: Version = None

    def __post_init__(self) -> None:
        self.user, self.groups = parse_id(self.user, "user"), parse_ids(self.groups, "group")
        if len(self.groups) > MAX_GROUPS_PER_USER:
            raise BadRequest(f"A user may be in {MAX_GROUPS_PER_USER:,} groups, not in {len(self.groups):,}.")


class SetTeams(_Grants, tag="set_teams"):
    write: _Writable = False
    """True for all of `teams`, or the ones among them that are writable."""
    version: Version = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.write, bool):
            self.write = self.teams if self.write else []
        self.write = parse_ids(self.write, "team")
        if unlisted := set(self.write).difference(self.teams):
            raise BadRequest(f'"write" names the team {min(unlisted)!r}, which is not in "teams".')


Change = Join | Leave | Grant | Revoke | Add | Remove | SetGroups | SetTeams


def parse_changes(changes: Iterable[Change | Mapping[str, object]]) -> list[Change]:
    """Checks every change, so that a bad one stops them all."""
    try:
        return msgspec.convert(list(changes), list[Change])
    except (msgspec.ValidationError, TypeError) as error:
        raise BadRequest(f"Bad change: {error}") from None
