"""Folds GPU time into per-minute sums. Live samples and replayed ones take this one path."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise

from msgspec.structs import replace

from ..core.figures.metrics import Values, fold
from ..core.records import Owner
from ..core.times import MINUTE
from ..core.wire.batch import Charge, UsageRow

MINUTE_US = MINUTE * 1_000_000
OTHER = "(other)"
MOST_OWNERS_PER_USER = 128
MOST_OWNERS = 1024

# What is charged, the start and end of an interval, the GPU time within it, and the values.
Usage = tuple[Charge, int, int, int, Values]


class Aggregator:
    def __init__(self) -> None:
        self._samples: dict[Charge, list[tuple[int, int, Values]]] = defaultdict(list)

    def add(self, charge: Charge, start_us: int, end_us: int, gpu_us: int, values: Values) -> None:
        self.extend([(charge, start_us, end_us, gpu_us, values)])

    def extend(self, usages: Iterable[Usage]) -> None:
        """An interval of up to a minute goes whole to the minute of its middle."""
        samples = self._samples
        for charge, start_us, end_us, gpu_us, values in usages:
            if end_us - start_us > MINUTE_US:
                self.extend(_spread(charge, start_us, end_us, gpu_us, values))
            elif gpu_us:
                samples[charge].append(((start_us + end_us) // (2 * MINUTE_US) * MINUTE, gpu_us, values))

    def drain(self) -> tuple[list[Charge], list[UsageRow]]:
        """All that was added, as a batch holds it."""
        samples, self._samples = self._samples, defaultdict(list)
        return list(samples), [
            UsageRow(minute, place, gpu_us, sums)
            for place, charged in enumerate(samples.values())
            for minute, gpu_us, sums in fold(*zip(*charged, strict=True))
        ]


def _spread(charge: Charge, start_us: int, end_us: int, gpu_us: int, values: Values) -> Iterator[Usage]:
    for first_us, last_us in cut(start_us, end_us, MINUTE_US):
        part_us = gpu_us * (last_us - first_us) // (end_us - first_us)
        gpu_us -= part_us
        yield charge, first_us, last_us, part_us, values


def cut(start: int, end: int, unit: int) -> Iterator[tuple[int, int]]:
    """An interval's pieces between the multiples of `unit`."""
    return pairwise([start, *range(start - start % unit + unit, end, unit), end])


class OwnerLimit:
    """Folds a user's excess label sets into one, so that nobody can flood the store. One for each flush."""

    def __init__(self) -> None:
        self._admitted: set[Owner] = set()
        self._counts: dict[str, int] = defaultdict(int)

    def apply(self, charge: Charge) -> Charge:
        owner = charge.owner
        if owner in self._admitted or not owner.workflow:
            return charge
        if self._counts[owner.user] >= MOST_OWNERS_PER_USER or len(self._admitted) >= MOST_OWNERS:
            return replace(charge, owner=Owner(cluster=owner.cluster, workflow=OTHER, user=owner.user))
        self._admitted.add(owner)
        self._counts[owner.user] += 1
        return charge
