"""Folds GPU time into per-minute sums. Live samples and replayed ones take this one path."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from ..core.figures.metrics import Values, fold
from ..core.intervals import cut
from ..core.records import Owner
from ..core.times import DAY, MINUTE
from ..core.wire.batch import Charge, UsageRow

MINUTE_US = MINUTE * 1_000_000
MOST_ROWS_PER_INTERVAL = (
    50  # that a coarse aggregator makes: any longer interval fits whole minutes well enough
)
OTHER = "(other)"
MOST_OWNERS_PER_USER = 128
MOST_OWNERS = 1024

# What is charged, the start and end of an interval, the GPU time within it, and the values.
Usage = tuple[Charge, int, int, int, Values]
Sample = tuple[int, int, Values]  # its first minute, its GPU time and the values


class Aggregator:
    """Gathers intervals of GPU time. With `coarse`, one of several minutes stays one row."""

    def __init__(self, *, coarse: bool = False) -> None:
        self._coarse = coarse
        self._samples: dict[Charge, list[Sample]] = defaultdict(list)
        self._long: dict[tuple[Charge, int], list[Sample]] = defaultdict(list)  # by length in minutes

    def add(self, charge: Charge, start_us: int, end_us: int, gpu_us: int, values: Values) -> None:
        self.extend([(charge, start_us, end_us, gpu_us, values)])

    def extend(self, usages: Iterable[Usage]) -> None:
        """Add intervals. One of up to a minute goes whole to the minute of its middle."""
        samples = self._samples
        for charge, start_us, end_us, gpu_us, values in usages:
            if end_us - start_us > MINUTE_US:
                self._add_long(charge, start_us, end_us, gpu_us, values)
            elif gpu_us:
                samples[charge].append(((start_us + end_us) // (2 * MINUTE_US) * MINUTE, gpu_us, values))

    def _add_long(self, charge: Charge, start_us: int, end_us: int, gpu_us: int, values: Values) -> None:
        first, last = (start_us + MINUTE_US // 2) // MINUTE_US, (end_us + MINUTE_US // 2) // MINUTE_US
        minutes, length_us = last - first, end_us - start_us
        # Moving the ends to whole minutes must not visibly change how many GPUs a minute shows.
        fits = abs(minutes * MINUTE_US - length_us) * MOST_ROWS_PER_INTERVAL <= length_us
        if not (self._coarse and fits and 1 < minutes <= gpu_us):
            self.extend(_spread(charge, start_us, end_us, gpu_us, values, MINUTE_US))
        elif minutes * MINUTE > DAY:
            self.extend(_spread(charge, start_us, end_us, gpu_us, values, DAY * 1_000_000))
        else:
            self._long[charge, minutes].append((first * MINUTE, gpu_us, values))

    def drain(self) -> tuple[list[Charge], list[UsageRow]]:
        """Hand over all that was added, as a batch holds it."""
        groups = {(charge, 1): samples for charge, samples in self._samples.items()} | self._long
        self._samples, self._long = defaultdict(list), defaultdict(list)
        places = {charge: place for place, charge in enumerate(dict.fromkeys(charge for charge, _ in groups))}
        return list(places), [
            UsageRow(minute, place, gpu_us, sums, peaks, minutes)
            for (charge, minutes), samples in groups.items()
            for place in [places[charge]]
            for minute, gpu_us, sums, peaks in fold(*zip(*samples, strict=True))
        ]


def _spread(
    charge: Charge, start_us: int, end_us: int, gpu_us: int, values: Values, unit_us: int
) -> Iterator[Usage]:
    for first_us, last_us in cut(start_us, end_us, unit_us):
        part_us = gpu_us * (last_us - first_us) // (end_us - first_us)
        gpu_us -= part_us
        yield charge, first_us, last_us, part_us, values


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
