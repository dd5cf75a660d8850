"""Reports on activity and usage. Days are UTC days, and a week and a month are the last 7 and 30 of them."""

from datetime import date, timedelta

import msgspec

DAY_ZERO = date(1970, 1, 1)


def date_of(day: int) -> date:
    return DAY_ZERO + timedelta(day)


class Actives(msgspec.Struct):
    """Distinct users who were active on a day, and in the week and the month that end with it."""

    day: date
    daily: int
    weekly: int
    monthly: int


class Cohort(msgspec.Struct):
    """The users who were active on a day, and on no earlier day that is still kept."""

    day: date
    size: int
    retained: list[int]
    """How many of them were active 0, 1, 2... days later, up to today."""


class Churn(msgspec.Struct):
    days: int
    before: int
    """Users who were active in the period of that many days that precedes the latest."""
    lost: int
    """Those of them who have not been active since."""


class TeamFigures(msgspec.Struct):
    team: str
    messages: int
    """Durable messages that named the team."""
    senders_estimate: int
    """Distinct users who sent one, from a HyperLogLog with a standard error of 0.81%."""


class Stats(msgspec.Struct):
    team: str | None
    """If set, only this team and its present readers are counted."""
    actives: list[Actives]
    """Oldest first; the last is today."""
    retention: list[Cohort]
    churn: list[Churn]
    busiest_teams: list[TeamFigures]


class DayOfUsage(msgspec.Struct):
    day: date
    messages: int
    """Published in any way, and items that were set. Duplicates do not count."""
    deliveries: int
    """Frames with messages or changes of items that were queued for sockets, replays included."""
    bytes: int
    """Of those frames, as JSON."""
    peak_sockets: int
    socket_minutes: float


class Usage(msgspec.Struct):
    days: list[DayOfUsage]
    """Newest first; the first is today."""
