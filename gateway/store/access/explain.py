"""Why a user can or cannot read a team."""

import msgspec

from gateway.store.script import Scope, Script

_GROUPS_LISTED = 100
_GROUPS_NAMED = 5


class Explanation(msgspec.Struct, frozen=True, kw_only=True):
    read: bool
    """Whether the team's messages reach the user now."""
    write: bool
    reason: str
    """The answer as a sentence."""
    through: list[str]
    """The user's groups that are granted the team."""
    write_through: list[str]
    """Those among them that may write."""
    groups: list[str]
    """All of the user's groups."""
    granted_to: list[str]
    """The groups that are granted the team, up to 100."""
    direct: bool = False
    """Whether the user was added to the team itself."""


class _Facts(msgspec.Struct):
    known: bool
    groups: list[str]
    through: list[str]
    writing: list[str]
    granted_to: list[str]
    granted: bool
    """Whether the team has any group or direct member."""
    direct: bool
    writes_directly: bool
    writes: bool
    listed: bool
    """Whether the team's bitmap has the user."""
    stale: bool


_EXPLAIN = Script("access/explain", _Facts)


async def explain(scope: Scope, user: str, team: str) -> Explanation:
    facts = await scope.run(_EXPLAIN, {"user": user, "team": team, "most": _GROUPS_LISTED})
    return Explanation(
        read=facts.listed and not facts.stale,
        write=facts.writes and not facts.stale,
        reason=_reason(facts, user, team),
        through=sorted(facts.through),
        write_through=sorted(facts.writing),
        groups=sorted(facts.groups),
        granted_to=facts.granted_to,
        direct=facts.direct,
    )


def _reason(facts: _Facts, user: str, team: str) -> str:
    cannot = f"{user} cannot read {team}:"
    if facts.stale:
        return f"{cannot} the tenant is stale, so all its teams are closed until `acl sync` or `acl trust`."
    if facts.listed != (bool(facts.through) or facts.direct):
        verdict = f"{user} can read {team} through no group:" if facts.listed else cannot
        return (
            f"{verdict} the team's bitmap disagrees with the grants. "
            "Unless a revoke is under way, run `acl verify --repair`."
        )
    if facts.direct:
        verbs = "read and write" if facts.writes_directly else "read"
        also = f", and read it through {_some(facts.through)}" if facts.through else ""
        also = f", and write to it through {_some(facts.writing)}" if facts.writing else also
        return f"{user} can {verbs} {team} as a direct member{also}{'' if facts.writes else ', but not write to it'}."
    if facts.writing:
        reading = set(facts.through).difference(facts.writing)
        also = f", and read it through {_some([*reading])}" if reading else ""
        return f"{user} can read and write {team} through {_some(facts.writing)}{also}."
    if facts.through:
        return f"{user} can read {team} through {_some(facts.through)}, but not write to it."
    if not facts.known:
        return f"{cannot} the tenant has no such user. Ids are compared exactly."
    if facts.granted and not facts.granted_to:
        return f"{cannot} the team has only direct members, and they are not one."
    if not facts.granted_to:
        return f"{cannot} the tenant has no such team. Ids are compared exactly."
    groups = _some(facts.groups) if facts.groups else "no group"
    return f"{cannot} they are in {groups}, and the team is granted to {_some(facts.granted_to)}."


def _some(groups: list[str]) -> str:
    return ", ".join(sorted(groups)[:_GROUPS_NAMED]) + (" and more" if len(groups) > _GROUPS_NAMED else "")
