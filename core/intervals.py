"""Arithmetic on intervals of time, each a start and an end in any one unit."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import pairwise
from operator import itemgetter

Interval = tuple[int, int]


def merged(intervals: Iterable[Interval]) -> list[Interval]:
    """Join the intervals that touch or overlap, and put them in order."""
    joined: list[Interval] = []
    for start, end in sorted(intervals):
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        else:
            joined.append((start, end))
    return joined


def outside(start: int, end: int, taken: list[Interval]) -> Iterator[Interval]:
    """Yield the parts of an interval that none of the merged ones in `taken` covers."""
    place = bisect_right(taken, start, key=itemgetter(1))
    while place < len(taken) and taken[place][0] < end:
        if taken[place][0] > start:
            yield start, taken[place][0]
        start = taken[place][1]
        place += 1
    if start < end:
        yield start, end


def common(intervals: Iterable[Interval], taken: list[Interval]) -> list[Interval]:
    """List the parts of some intervals that the merged ones in `taken` cover too."""
    return [part for each in intervals for part in outside(*each, list(outside(*each, taken)))]


def length(intervals: Iterable[Interval]) -> int:
    return sum(end - start for start, end in intervals)


def cut(start: int, end: int, unit: int) -> Iterator[Interval]:
    """Cut an interval at the multiples of `unit`. An empty one has no pieces."""
    return pairwise([start, *range(start - start % unit + unit, end, unit), end] if start < end else [])
