"""Recording activity, and reporting on it."""

import reprlib
from collections.abc import Iterable
from datetime import date, datetime
from functools import reduce
from operator import or_

from bitarray import bitarray
from bitarray.util import count_and

from gateway.protocol.errors import BadRequest
from gateway.protocol.ids import Id, parse_id, parse_ids
from gateway.protocol.limits import KIB
from gateway.protocol.numbers import parse_number
from gateway.protocol.segments import DAYS_KEPT
from gateway.protocol.stats import DAY_ZERO, Actives, Churn, Cohort, Stats, TeamFigures, date_of
from gateway.store import activity
from gateway.store.audiences import resolver
from gateway.store.store import TenantScope

_WEEK, _MONTH = 7, 30
_MOST_DAYS = DAYS_KEPT - _MONTH  # so that the first day's month is still kept
_MOST_TEAMS = 1000
_WINDOW_BYTES = 32 * KIB


class ActivityMethods:
    """The part of `Tenant` that knows who was active."""

    scope: TenantScope

    async def track(self, users: Iterable[Id], *, day: date | None = None) -> None:
        """Counts the users as active today, as a connect does, or on a UTC day of the last 90."""
        # The date of a datetime depends on its zone.
        if isinstance(day, datetime) or not isinstance(day, date | None):
            raise BadRequest(f"A day must be a date without a time, not {reprlib.repr(day)}.")
        await activity.track(self.scope, parse_ids(users, "user"), None if day is None else (day - DAY_ZERO).days)

    async def stats(self, *, days: int = 30, team: Id | None = None, top: int = 10) -> Stats:
        """Actives, retention and the `top` busiest teams of the last `days`, and churn. `team` narrows all of it."""
        parse_number(days, '"days"', 1, _MOST_DAYS, whole=True)
        parse_number(top, '"top"', 0, _MOST_TEAMS, whole=True)
        subject = None if team is None else parse_id(team, "team")
        await self.scope.store.figures.write()
        today, users = await activity.extent(self.scope)
        kept = range(today - DAYS_KEPT + 1, today + 1)
        dates = [date_of(day) for day in kept[-days:]]
        stats = Stats(
            subject,
            [Actives(day, 0, 0, 0) for day in dates],
            [Cohort(day, 0, [0] * (days - position)) for position, day in enumerate(dates)],
            [Churn(period, 0, 0) for period in (_WEEK, _MONTH)],
            await self._busiest(kept[-days:], subject, top),
        )

        # Counts add up over runs of users, so neither Redis nor this process ever handles more than one window.
        size = (users + 7) // 8
        readers = None if subject is None else await self._readers(subject, size)
        for first in range(0, size, _WINDOW_BYTES):
            width = min(_WINDOW_BYTES, size - first)
            bitmaps = [bitarray(piece, "big") for piece in await activity.read(self.scope, kept, first, width)]
            if readers is not None:
                mask = readers[8 * first : 8 * (first + width)]
                bitmaps = [bitmap & mask for bitmap in bitmaps]
            _add_counts(stats, bitmaps)
        return stats

    async def _readers(self, team: str, size: int) -> bitarray:
        [indexes] = await resolver.resolve(self.scope, [team])
        return resolver.to_bitmap(indexes, 8 * size)

    async def _busiest(self, days: range, team: str | None, top: int) -> list[TeamFigures]:
        if not top:
            return []
        if team is None:
            counts = await activity.count_messages(self.scope, days)
            teams = sorted(counts, key=lambda name: (-counts[name], name))[:top]
        else:
            teams = [team]
        return [TeamFigures(name, *await activity.team_figures(self.scope, name, days)) for name in teams]


def _add_counts(stats: Stats, bitmaps: list[bitarray]) -> None:
    """`bitmaps` holds the same run of users for each day that is kept, oldest first."""
    start = len(bitmaps) - len(stats.actives)
    seen = _union(bitmaps[:start])
    for day, (actives, cohort) in enumerate(zip(stats.actives, stats.retention, strict=True), start):
        actives.daily += bitmaps[day].count()
        actives.weekly += _union(bitmaps[day + 1 - _WEEK : day + 1]).count()
        actives.monthly += _union(bitmaps[day + 1 - _MONTH : day + 1]).count()
        newcomers = bitmaps[day] & ~seen
        seen = seen | newcomers
        cohort.size += newcomers.count()
        for later, bitmap in enumerate(bitmaps[day:]):
            cohort.retained[later] += count_and(newcomers, bitmap)
    for churn in stats.churn:
        before = _union(bitmaps[-2 * churn.days : -churn.days])
        churn.before += before.count()
        churn.lost += count_and(before, ~_union(bitmaps[-churn.days :]))


def _union(bitmaps: list[bitarray]) -> bitarray:
    return reduce(or_, bitmaps)
