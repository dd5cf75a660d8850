"""Putting users into segments, and reading them back."""

import hashlib
import reprlib
from bisect import bisect
from collections.abc import Iterable, Mapping
from itertools import accumulate

from gateway.protocol.errors import BadRequest
from gateway.protocol.ids import Id, parse_id, parse_ids
from gateway.protocol.numbers import parse_number
from gateway.protocol.segments import Flag, parse_experiment, parse_position
from gateway.sdk.paging import first_index, page_size
from gateway.store import segments
from gateway.store.audiences import resolver
from gateway.store.audiences.pages import MAX_PAGE
from gateway.store.segments import FlagPage, Place
from gateway.store.store import TenantScope

_PLACE_SECONDS = 3600
_MOST_PLACE_SECONDS = 365 * 24 * 3600
_MOST_WEIGHT = 10**9


class SegmentMethods:
    """The part of `Tenant` behind `flag:`, `bucket:` and `near:`. A change holds for all that is published after it."""

    scope: TenantScope

    async def set_flag(self, flag: Id, users: Iterable[Id]) -> None:
        """Sets the flag for the users."""
        await segments.change_flag(self.scope, parse_id(flag, "flag"), parse_ids(users, "user"), on=True)

    async def clear_flag(self, flag: Id, users: Iterable[Id]) -> None:
        """Clears the flag for the users."""
        await segments.change_flag(self.scope, parse_id(flag, "flag"), parse_ids(users, "user"), on=False)

    async def delete_flag(self, flag: Id) -> None:
        """Clears the flag for everyone."""
        await segments.drop(self.scope, {"flag": parse_id(flag, "flag")})

    async def flagged(self, flag: Id, users: Iterable[Id] | None = None) -> list[str]:
        """Those of the users who have the flag, or else everyone who has it."""
        name = parse_id(flag, "flag")
        if users is not None:
            return [*await segments.memberships(self.scope, {"flag": name}, parse_ids(users, "user"))]
        [indexes], _ = await resolver.resolve_segments(self.scope, {Flag(name): None})
        return await resolver.names(self.scope, sorted(indexes))

    async def flagged_page(self, flag: Id, *, after: str | None = None, limit: int = MAX_PAGE) -> FlagPage:
        """How many users have the flag, and a page of them. `after` is the `next` of the page before."""
        return await segments.flag_page(self.scope, parse_id(flag, "flag"), first_index(after), page_size(limit))

    async def count_flag(self, flag: Id) -> int:
        """How many users have the flag."""
        return sum((await segments.count_flags(self.scope, parse_id(flag, "flag"))).values())

    async def flags(self) -> dict[str, int]:
        """Every flag that anyone has, with how many users have it."""
        return await segments.count_flags(self.scope)

    async def assign_buckets(self, experiment: Id, users: Iterable[Id], weights: Mapping[str, float]) -> dict[str, str]:
        """Gives each user who has no bucket one by these weights, and returns the bucket of every one of them."""
        name, shares = parse_experiment(experiment), _parse_weights(weights)
        *bounds, total = accumulate(shares.values())

        def choose(user: str) -> int:
            digest = hashlib.sha256(f"{name}\n{user}".encode()).digest()
            return 1 + bisect(bounds, int.from_bytes(digest[:6]) / 2**48 * total)

        return await segments.assign(self.scope, name, parse_ids(users, "user"), [*shares], choose, keep=True)

    async def set_bucket(self, experiment: Id, bucket: Id, users: Iterable[Id]) -> None:
        """Puts the users into the bucket, whichever they were in."""
        name, buckets = parse_experiment(experiment), [parse_id(bucket, "bucket")]
        await segments.assign(self.scope, name, parse_ids(users, "user"), buckets, lambda _: 1, keep=False)

    async def clear_bucket(self, experiment: Id, users: Iterable[Id]) -> None:
        """Makes the users unassigned."""
        name = parse_experiment(experiment)
        await segments.assign(self.scope, name, parse_ids(users, "user"), [], lambda _: 0, keep=False)

    async def delete_experiment(self, experiment: Id) -> None:
        """Deletes the experiment, with all its assignments."""
        await segments.drop(self.scope, {"experiment": parse_experiment(experiment)})

    async def buckets(self, experiment: Id, users: Iterable[Id]) -> dict[str, str]:
        """The bucket of each of the users who has one."""
        subject = {"experiment": parse_experiment(experiment)}
        return await segments.memberships(self.scope, subject, parse_ids(users, "user"))

    async def count_buckets(self, experiment: Id) -> dict[str, int]:
        """How many users each bucket has."""
        name = parse_experiment(experiment)
        return (await segments.count_buckets(self.scope, name)).get(name, {})

    async def experiments(self) -> dict[str, dict[str, int]]:
        """Every experiment, with how many users each of its buckets has."""
        return await segments.count_buckets(self.scope)

    async def set_place(self, user: Id, longitude: float, latitude: float, *, seconds: float = _PLACE_SECONDS) -> None:
        """Keeps the user's position for `seconds`, in place of any earlier one."""
        ms = round(1000 * parse_number(seconds, "A place's lifetime in seconds", 0.001, _MOST_PLACE_SECONDS))
        await segments.set_place(self.scope, parse_id(user, "user"), *parse_position(longitude, latitude), ms)

    async def clear_place(self, user: Id) -> None:
        """Forgets the user's position."""
        await segments.clear_place(self.scope, parse_id(user, "user"))

    async def place(self, user: Id) -> Place | None:
        """The user's position to within a metre, unless it has expired."""
        return await segments.place(self.scope, parse_id(user, "user"))


def _parse_weights(weights: Mapping[str, float]) -> dict[str, float]:
    """In order of name, so that a user's bucket does not depend on the order in which they were written."""
    if not isinstance(weights, Mapping):
        raise BadRequest(f"Expected a weight for each bucket, not {reprlib.repr(weights)}.")
    shares = {parse_id(name, "bucket"): parse_number(w, "A weight", 0, _MOST_WEIGHT) for name, w in weights.items()}
    if not any(shares.values()):
        raise BadRequest("At least one bucket needs a weight above zero.")
    return dict(sorted(shares.items()))
