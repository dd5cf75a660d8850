"""Redis's error replies as exceptions, and its INFO as a mapping."""

import re
from typing import Literal

from gateway.protocol import errors
from gateway.redis.address import Address

Role = Literal["Redis", "Sentinel"]


class LinkLost(errors.Unavailable):
    """The connection could not be made, or broke."""


class NotNow(errors.Unavailable):
    """Redis refused the command for a reason that passes, such as a failover or a slot move."""


class UnknownScript(NotNow):
    pass


class NotPrimary(NotNow):
    """The server has become a replica."""


class NeedsReview(NotNow):
    """A script found data that was last written by another server process, or in an older format."""


class Unsupported(errors.Misconfigured):
    """The server lacks the command, or does not let this user run it."""


_ERRORS: dict[str, type[errors.GatewayError]] = {
    **dict.fromkeys(["MOVED", "ASK", "TRYAGAIN", "CLUSTERDOWN", "LOADING", "BUSY", "UNBLOCKED", "NOREPLICAS"], NotNow),
    **dict.fromkeys(["READONLY", "MASTERDOWN"], NotPrimary),
    "NOSCRIPT": UnknownScript,
    "OOM": errors.RedisFull,
}
_DENIAL = re.compile("NOPERM|ERR The user executing the script|ERR ACL failure")
_UNKNOWN = re.compile("ERR (unknown (sub)?command|Unknown Redis command|.*command.* not (allowed|supported))", re.I)
_BAD_LOGIN = re.compile("WRONGPASS|ERR (AUTH|invalid password|Client sent AUTH)")
# The scripts' own refusals, whose text is meant for the user as it is.
_REFUSALS: dict[str, type[errors.GatewayError]] = {
    "BADREQUEST": errors.BadRequest,
    "STALE": errors.Stale,
    "CONFLICT": errors.Conflict,
    "FORMAT": errors.Misconfigured,
    "DETACHED": errors.Unavailable,
    "REVIEW": NeedsReview,
}


def parse_error(role: Role, address: Address, reply: str) -> errors.GatewayError:
    # An unknown command is repeated with its arguments, which may be a password.
    reply = re.sub(r" script: (?:[0-9a-f]{40}, )?on @user_script:\d+\.$|, with args beginning with.*", "", reply)
    code, _, text = reply.partition(" ")
    text, server = text.rstrip("."), f"{role} at {address}"
    if code == "QUOTA":
        _, wait_ms, share, text = reply.split(" ", 3)
        return errors.OverQuota(text, int(wait_ms) / 1000, int(share))
    if code in _REFUSALS:
        return _REFUSALS[code](reply.partition(" ")[2])
    if code == "NOAUTH" or _BAD_LOGIN.match(reply):
        where = "the URL" if role == "Redis" else "the URL's sentinel_password"
        return errors.Misconfigured(
            f"{server} refused the login: {'it needs a password' if code == 'NOAUTH' else text}. "
            f"Check the {role} password, in {where} or GATEWAY_{role.upper()}_PASSWORD."
        )
    if _DENIAL.match(reply):
        return Unsupported(
            f"{server} denies a permission: {text}. "
            "`ACL LOG` there has the details, and docs/redis-topologies.md the rights to give."
        )
    if _UNKNOWN.match(reply):
        return Unsupported(f"{server} lacks a command: {text}. docs/redis-topologies.md lists those that are needed.")
    return _ERRORS.get(code, errors.Unavailable)(f"{role} refused: {reply}")


def parse_info(reply: bytes) -> dict[str, str]:
    return dict(re.findall(r"^(\w+):(.*)\r$", reply.decode(errors="replace"), re.MULTILINE))
