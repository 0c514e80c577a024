"""Finds the hours of the day in which a service needs fewer GPUs than it holds."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from ....core.figures.metrics import US_PER_HOUR
from ....core.rules import Rules
from ....core.times import DAY, HOUR
from ...store.db.database import Connection
from ...store.rollups.definition import FIVE_MINUTES
from ...store.rollups.periods import Period, read_horizon
from ...store.usage.sums import Selection, totals_by
from .accounts import Account, Books

LEAST_DAYS = 3
MOST_DAYS = 28
LEAST_IDLE_HOURS = 3


class QuietHours(NamedTuple):
    hours: list[int]  # of the day in UTC, in a row
    needed: int  # GPUs
    held: int
    spare_gpu_hours: float
    spare_cost: float | None

    @property
    def action(self) -> str:
        return f"Scale down each day from {self.hours[0]:02}:00 to {(self.hours[-1] + 1) % 24:02}:00 UTC"


def find_quiet_hours(
    connection: Connection, rules: Rules, selection: Selection, period: Period
) -> QuietHours | None:
    """Find the hours of the day in which, on every day, a whole GPU more goes unused than at the busiest hour."""
    start = max(period.start, period.end - MOST_DAYS * DAY, read_horizon(connection).hours)
    recent = Period(start + -start % HOUR, period.end - period.end % HOUR)
    if recent.end - recent.start < LEAST_DAYS * DAY - HOUR:
        return None
    books = Books(connection, rules, selection, recent, step=HOUR)
    hours = {t: account for (t,), account in books.by_names("t").items()}
    by_hour: dict[int, list[Account]] = defaultdict(list)
    for t, account in hours.items():
        by_hour[t % DAY // HOUR].append(account)
    if len(by_hour) < 24 or any(
        len(days) < LEAST_DAYS or max(day.judged_minutes for day in days) > 60 for days in by_hour.values()
    ):
        return None
    # Exempt hours are not recoverable, and so never idle here.
    idle = [
        min(min(day.unused_us, day.recoverable_us) for day in by_hour[hour]) / US_PER_HOUR
        for hour in range(24)
    ]
    window = _longest_run([each >= min(idle) + 0.9 for each in idle])
    if len(window) < LEAST_IDLE_HOURS:
        return None
    within = [day for hour in window for day in by_hour[hour]]
    busiest = max(day.gpu_us - day.unused_us for day in within) / US_PER_HOUR
    needed = math.ceil(max(busiest, _most_at_once(connection, selection, recent, window)) - 0.05)
    spare = [(max(0.0, day.gpu_hours - needed), day) for day in within]
    # Work that never needs more than that is idle all day, and only holds more GPUs in these hours.
    busiest = max(day.gpu_us - day.unused_us for day in hours.values()) / US_PER_HOUR
    if busiest < needed + 0.5 or not any(saved for saved, _ in spare):
        return None
    priced = all(day.priced_us == day.gpu_us for day in within)
    return QuietHours(
        window,
        needed,
        held=round(median(day.gpu_hours for day in within)),
        spare_gpu_hours=sum(saved for saved, _ in spare),
        spare_cost=sum(saved * day.cost_us / day.gpu_us for saved, day in spare) if priced else None,
    )


def _most_at_once(
    connection: Connection, selection: Selection, period: Period, hours: Sequence[int]
) -> float:
    """Give the most GPUs in use in any five minutes of these hours of the day, as far as minutes are still kept."""
    recent = Period(max(period.start, period.end - 2 * DAY, read_horizon(connection).minutes), period.end)
    steps = totals_by(connection, selection, recent, ["t"], step=FIVE_MINUTES)
    used_us = (
        each.gpu_us - each.judged.unused_us for (t,), each in steps.items() if t % DAY // HOUR in hours
    )
    return max(used_us, default=0) / FIVE_MINUTES / 1e6


def _longest_run(flags: Sequence[bool]) -> list[int]:
    """List the hours of the longest run of true flags, which may go on past midnight."""
    best: list[int] = []
    run: list[int] = []
    for hour in [*range(24), *range(24)]:
        run = [*run, hour] if flags[hour] else []
        best = max(best, run, key=len)
    return best
