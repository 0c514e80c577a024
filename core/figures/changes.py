"""Finds the days on which a daily figure changed and stayed changed. docs/report.md gives the method."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from math import sqrt
from statistics import fmean
from typing import Any, NamedTuple

LEAST_DAYS = 3  # on each side
WINDOW_DAYS = 7
LEAST_T = 6
LEAST_AGREEING = 0.85  # of each side's days, which must lie on their own side of the middle
LEAST_NOISE = 0.005

# A day's figure and its hours, for each way of measuring it. Only days measured in the same way are compared.
Day = Mapping[Any, tuple[float, float]]


class Shift(NamedTuple):
    """A change at `days[place]`, between the days from `start` and those up to `end`."""

    start: int
    place: int
    end: int
    before: float
    after: float
    t: float


def find_shifts(days: Sequence[Day], least: float) -> list[Shift]:
    """List the lasting changes of at least `least`, in order."""
    places = _candidates(days, 0, len(days), least)
    while True:
        ends = [0, *places, len(days)]
        shifts = [_shift(days, ends[at], place, ends[at + 2], least) for at, place in enumerate(places)]
        if None not in shifts:
            return [shift for shift in shifts if shift]
        # One that a week showed, but all the days up to its neighbours do not.
        del places[shifts.index(None)]


def _candidates(days: Sequence[Day], start: int, end: int, least: float) -> list[int]:
    """Split at the clearest change between a week and the next, and again on each side of it."""
    found = (
        _shift(days, max(0, place - WINDOW_DAYS), place, min(len(days), place + WINDOW_DAYS), least)
        for place in range(
            start + (WINDOW_DAYS if start else LEAST_DAYS),
            end + 1 - (WINDOW_DAYS if end < len(days) else LEAST_DAYS),
        )
    )
    best = max(filter(None, found), key=lambda shift: shift.t, default=None)
    if best is None:
        return []
    return [
        *_candidates(days, start, best.place, least),
        best.place,
        *_candidates(days, best.place, end, least),
    ]


def _means(days: Sequence[Day]) -> dict[Hashable, tuple[float, float]]:
    sums: dict[Hashable, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for day in days:
        for way, (value, hours) in day.items():
            sums[way][0] += value * hours
            sums[way][1] += hours
    return {way: (total / hours, hours) for way, (total, hours) in sums.items()}


def _shift(days: Sequence[Day], start: int, place: int, end: int, least: float) -> Shift | None:
    sides = days[start:place], days[place:end]
    old, new = map(_means, sides)
    middles = {way: (old[way][0] + new[way][0]) / 2 for way in old.keys() & new.keys()}
    for means in (old, new):
        if 2 * sum(means[way][1] for way in middles) < sum(hours for _, hours in means.values()):
            return None
    weights = [new[way][1] for way in middles]
    before, after = (fmean([means[way][0] for way in middles], weights) for means in (old, new))
    if abs(after - before) < least:
        return None
    sign = 1 if after > before else -1
    earlier, later = (_from_middle(side, middles) for side in sides)
    if min(len(earlier), len(later)) < LEAST_DAYS:
        return None
    for values, side in ((earlier, -sign), (later, sign)):
        if sum(side * value > 0 for value in values) < LEAST_AGREEING * len(values):
            return None
    squares = _squared_deviations(earlier) + _squared_deviations(later)
    noise = max(LEAST_NOISE, sqrt(squares / (len(earlier) + len(later) - 2)))
    t = sign * (fmean(later) - fmean(earlier)) / (noise * sqrt(1 / len(earlier) + 1 / len(later)))
    return Shift(start, place, end, before, after, t) if t >= LEAST_T else None


def _squared_deviations(values: Sequence[float]) -> float:
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values)


def _from_middle(days: Sequence[Day], middles: Mapping[Hashable, float]) -> list[float]:
    """Give how far each day lies from halfway between before and after, for its ways of measuring."""
    parts = (
        [(day[way][0] - middles[way], day[way][1]) for way in day.keys() & middles.keys()] for day in days
    )
    return [fmean(*zip(*each, strict=True)) for each in parts if each]
