"""Segments: the named sets of users by which `only` and `unless` narrow a message's audience."""

import re
import reprlib
from collections.abc import Callable, Iterable, Mapping, Set
from functools import lru_cache
from typing import ClassVar, TypeVar

import msgspec

from gateway.protocol.errors import BadRequest
from gateway.protocol.ids import parse_id
from gateway.protocol.numbers import parse_number

T = TypeVar("T")

DAYS_KEPT = 90
"""Of activity and of team figures, today included."""

MAX_LATITUDE = 85.05112878  # where Redis's map ends
_METERS = {"m": 1.0, "km": 1000.0, "mi": 1609.344, "ft": 0.3048}
_NUMBER = r"\d{1,9}(?:\.\d{1,20})?"
_DAYS = re.compile(r"(\d{1,9})d", re.ASCII)
CIRCLE = re.compile(rf"(-?{_NUMBER}),(-?{_NUMBER}),({_NUMBER})(m|km|mi|ft)", re.ASCII)
FORMS = "flag:beta, bucket:homepage=b, active:7d and near:13.40,52.52,5km (longitude first; m, km, mi or ft)"


class _Segment(msgspec.Struct, frozen=True, cache_hash=True, tag_field="kind", tag=str.lower):
    lasting: ClassVar[bool] = True
    """It changes only by a write that announces itself, and not with the clock."""


class Flag(_Segment, frozen=True):
    name: str

    def __str__(self) -> str:
        return f"flag:{self.name}"


class Bucket(_Segment, frozen=True):
    experiment: str
    name: str

    def __str__(self) -> str:
        return f"bucket:{self.experiment}={self.name}"


class Active(_Segment, frozen=True):
    lasting: ClassVar[bool] = False
    days: int

    def __str__(self) -> str:
        return f"active:{self.days}d"


class Near(_Segment, frozen=True):
    lasting: ClassVar[bool] = False
    longitude: float
    latitude: float
    meters: float

    def __str__(self) -> str:
        numbers = (f"{number:.9f}".rstrip("0").rstrip(".") for number in (self.longitude, self.latitude, self.meters))
        return f"near:{','.join(numbers)}m"


Segment = Flag | Bucket | Active | Near


class Narrowing(msgspec.Struct, frozen=True, cache_hash=True):
    """A recipient is in every one of `only` and in none of `unless`."""

    only: frozenset[Segment]
    unless: frozenset[Segment]

    @property
    def segments(self) -> frozenset[Segment]:
        return self.only | self.unless

    @property
    def lasting(self) -> set[Segment]:
        """Its flags and buckets."""
        return {segment for segment in self.segments if segment.lasting}

    def apply(self, audience: Set[T], members_of: Callable[[Segment], Set[T]]) -> Set[T]:
        """It may return `audience` itself."""
        for segment in self.only:
            audience = audience & members_of(segment)
        for segment in self.unless:
            if not (members := members_of(segment)).isdisjoint(audience):
                audience = audience - members
        return audience


@lru_cache(maxsize=4096)
def parse_narrowing(only: tuple[str, ...], unless: tuple[str, ...]) -> Narrowing:
    return Narrowing(frozenset(map(parse_segment, only)), frozenset(map(parse_segment, unless)))


def parse_segment(text: str) -> Segment:
    kind, _, rest = text.partition(":")
    if kind == "flag" and rest:
        return Flag(parse_id(rest, "flag"))
    if kind == "bucket" and "=" in rest:
        experiment, _, bucket = rest.partition("=")
        return Bucket(parse_experiment(experiment), parse_id(bucket, "bucket"))
    if kind == "active" and (match := _DAYS.fullmatch(rest)):
        if not 1 <= int(match[1]) <= DAYS_KEPT:
            raise BadRequest(f"The segment {text!r} must span 1 to {DAYS_KEPT} days, for which activity is kept.")
        return Active(int(match[1]))
    if kind == "near" and (match := CIRCLE.fullmatch(rest)):
        if not float(match[3]):
            raise BadRequest(f"The segment {text!r} needs a radius above zero.")
        return Near(*parse_position(float(match[1]), float(match[2])), float(match[3]) * _METERS[match[4]])
    raise BadRequest(f"The segment {reprlib.repr(text)} is malformed. The forms are {FORMS}.")


def list_segments(values: Iterable[str], field: str) -> list[str]:
    # A string is iterable too, and the empty one would silently narrow nothing.
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise BadRequest(f'"{field}" must be a list of segments, not {reprlib.repr(values)}.')
    return list(values)


def parse_experiment(value: object) -> str:
    experiment = parse_id(value, "experiment")
    if "=" in experiment:
        raise BadRequest(f'The experiment {reprlib.repr(experiment)} holds "=", which ends its name in a segment.')
    return experiment


def parse_position(longitude: object, latitude: object) -> tuple[float, float]:
    return (
        parse_number(longitude, "A longitude", -180, 180),
        parse_number(latitude, "A latitude, which follows the longitude,", -MAX_LATITUDE, MAX_LATITUDE),
    )
