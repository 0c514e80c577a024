"""Periods, and the record of which time each rollup holds whole."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple, TypedDict

import msgspec
import sqlalchemy as sa

from ....core.intervals import Interval
from ....core.times import DAY, HOUR, LAST_MOMENT, MINUTE, WEEK, to_datetime
from ..db.database import lock, once_for_a_read
from ..db.state import read_states, write_state
from .definition import Keep, Rollup

FOREVER = (LAST_MOMENT // WEEK + 1) * WEEK
MOST_AHEAD_S = 10 * MINUTE  # data that is dated later comes from a wrong clock
HORIZON = "horizon"
FILLED = "rollups"
_COARSE = "coarse"


class Horizon(msgspec.Struct):
    """The moments before which minute rows and hour rows have expired."""

    minutes: int = 0
    hours: int = 0

    def finest_at(self, moment: int) -> int:
        """Give the shortest step that is still kept for a moment."""
        # A horizon that was brought back from the future can lie inside an hour or a day.
        if moment < self.hours + -self.hours % DAY:
            return DAY
        return MINUTE if moment >= self.minutes + -self.minutes % HOUR else HOUR

    def of(self, keep: Keep) -> int:
        return 0 if keep == "forever" else getattr(self, keep)


class Coverage(NamedTuple):
    """What the store's rollups hold."""

    horizon: Horizon
    filled_from: dict[str, int]  # by rollup name; one that is missing has no rows yet
    coarse: dict[int, Interval]  # by step, the time within which all coarse samples lie

    def complete_from(self, rollup: Rollup) -> int:
        """Give the start of the first row from which a rollup holds everything. Only such rows are written or read."""
        start = max(self.filled_from.get(rollup.name, FOREVER), self.horizon.of(rollup.keep))
        return start + -start % rollup.step


class Dates(TypedDict):
    since: datetime | None
    until: datetime | None


class Period(NamedTuple):
    """From `start` up to but not including `end`, on boundaries that stored rows have."""

    start: int = 0
    end: int = FOREVER

    def dates(self) -> Dates:
        """Give both ends as an answer states them: an open end is `None`."""
        return {
            "since": to_datetime(self.start) if self.start else None,
            "until": to_datetime(self.end) if self.end <= LAST_MOMENT else None,
        }


def read_horizon(connection: sa.Connection) -> Horizon:
    return read_coverage(connection).horizon


@once_for_a_read
def read_coverage(connection: sa.Connection) -> Coverage:
    kinds = {HORIZON: Horizon, FILLED: dict[str, int], _COARSE: dict[int, Interval]}
    return Coverage(*read_states(connection, kinds))


def cover_coarse(
    connection: sa.Connection, coverage: Coverage, samples: Iterable[tuple[int, Interval]]
) -> None:
    """Widen the time that is known to have coarse samples. Whole days make that a rare write."""

    def widened(known: dict[int, Interval], more: Iterable[tuple[int, Interval]]) -> dict[int, Interval]:
        known = dict(known)
        for step, (start, end) in more:
            first, last = known.get(step, (FOREVER, 0))
            if start < first or end > last:
                known[step] = min(first, start - start % DAY), max(last, end + -end % DAY)
        return known

    wanted = widened(coverage.coarse, samples)
    if wanted != coverage.coarse:
        lock(connection, [_COARSE])
        write_state(connection, _COARSE, widened(read_coverage(connection).coarse, wanted.items()))


def on_boundaries(start: int, end: int, horizon: Horizon) -> Period:
    """Move both ends back to a boundary of the rows that are kept, so that periods which meet share no row."""
    start -= start % horizon.finest_at(start)
    end -= end % horizon.finest_at(end)
    return Period(start, max(end, start + horizon.finest_at(start)))
