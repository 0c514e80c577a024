"""Periods as callers name them, and the fewest rollup rows that add up to one."""

import math
import re
import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple, TypedDict

import msgspec
import sqlalchemy as sa

from ....core.errors import BadInput
from ....core.times import (
    DAY,
    HOUR,
    LAST_MOMENT,
    MINUTE,
    WEEK,
    is_duration,
    parse_duration,
    parse_iso,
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


def read_period(connection: sa.Connection, since: str, until: str | None = None) -> Period:
    now = time.time()
    start = 0 if since.strip().lower() == "all" else parse_moment(since, now)
    end = FOREVER if (until or "now").strip().lower() == "now" else parse_moment(until or "", now)
    if start >= end:
        raise BadInput(f"the period from {since!r} to {until!r} is empty: `since` must come before `until`")
    return on_boundaries(start, end, read_horizon(connection))


def on_boundaries(start: int, end: int, horizon: Horizon) -> Period:
    """Both ends move back, so that periods which meet still share no row."""
    start -= start % horizon.finest_at(start)
    end -= end % horizon.finest_at(end)
    return Period(start, max(end, start + horizon.finest_at(start)))


def parse_moment(text: str, now: float) -> int:
    """A time ago, such as `7d`, moves back to a whole hour or day if that adds at most a 24th."""
    text = text.strip()
    if is_duration(text):
        ago = parse_duration(text)
        moment = now - ago
        moment -= moment % (DAY if ago >= 24 * DAY else HOUR if ago >= DAY else MINUTE)
    elif re.fullmatch(r"[0-9]{9,11}(\.[0-9]+)?", text):
        moment = float(text)
    else:
        try:
            # A URL turns the plus of an offset that was not escaped into a space.
            moment = parse_iso(re.sub(r"(?<=:\d\d) (?=\d\d:?\d\d$)", "+", text.upper().replace("/", "-")))
        except ValueError:
            examples = "7d, 90m, 2026-03-31 or 2026-03-31T14:00 (UTC unless it has an offset)"
            raise BadInput(f"{text!r} is not a time: write it like {examples}") from None
    return min(max(0, math.floor(moment)), LAST_MOMENT)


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
