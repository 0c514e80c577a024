"""Periods as callers name them, and the fewest rollup rows that add up to one."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple, TypedDict

import msgspec
import sqlalchemy as sa

from ....core.times import (
    DAY,
    HOUR,
    LAST_MOMENT,
    MINUTE,
    WEEK,
    to_datetime,
)
from ..db.state import read_state

FOREVER = (LAST_MOMENT // WEEK + 1) * WEEK
HORIZON = "horizon"


class Horizon(msgspec.Struct):
    """Rows of each resolution are complete from here on. Older ones have expired."""

    minutes: int = 0
    hours: int = 0

    def finest_at(self, moment: int) -> int:
        return MINUTE if moment >= self.minutes else HOUR if moment >= self.hours else DAY


class Dates(TypedDict):
    since: datetime | None
    until: datetime | None


class Period(NamedTuple):
    """From `start` up to but not including `end`, on boundaries that stored rows have."""

    start: int = 0
    end: int = FOREVER

    def dates(self) -> Dates:
        return {
            "since": to_datetime(self.start) if self.start else None,
            "until": to_datetime(self.end) if self.end <= LAST_MOMENT else None,
        }


def read_horizon(connection: sa.Connection) -> Horizon:
    return read_state(connection, HORIZON, Horizon())


def on_boundaries(start: int, end: int, horizon: Horizon) -> Period:
    """Both ends move back, so that periods which meet still share no row."""
    start -= start % horizon.finest_at(start)
    end -= end % horizon.finest_at(end)
    return Period(start, max(end, start + horizon.finest_at(start)))


def cover(start: int, end: int, spans: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Yield (span, start, end) pieces that tile a period, using the longest spans first."""
    if start >= end:
        return
    span, *finer = spans
    first, last = -(-start // span) * span, end // span * span
    if not finer:
        yield span, start, end
    elif first >= last:
        yield from cover(start, end, finer)
    else:
        yield from cover(start, first, finer)
        yield span, first, last
        yield from cover(last, end, finer)
