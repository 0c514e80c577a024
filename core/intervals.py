"""Arithmetic on stretches of time, each a start and an end."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from operator import itemgetter

Stretch = tuple[int, int]


def merged(stretches: Iterable[Stretch]) -> list[Stretch]:
    joined: list[Stretch] = []
    for start, end in sorted(stretches):
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        else:
            joined.append((start, end))
    return joined


def outside(start: int, end: int, taken: list[Stretch]) -> Iterator[Stretch]:
    """The parts of a stretch that none of the merged ones in `taken` covers."""
    place = bisect_right(taken, start, key=itemgetter(1))
    while place < len(taken) and taken[place][0] < end:
        if taken[place][0] > start:
            yield start, taken[place][0]
        start = taken[place][1]
        place += 1
    if start < end:
        yield start, end
