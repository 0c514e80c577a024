"""Folds GPU time into per-minute sums. Live samples and replayed ones take this one path."""

from collections import defaultdict

from msgspec.structs import replace

from ..core.batch import Charge, UsageRow
from ..core.metrics import Values, fold
from ..core.records import Owner
from ..core.times import MINUTE

MINUTE_US = MINUTE * 1_000_000
OTHER = "(other)"
MOST_OWNERS_PER_USER = 128
MOST_OWNERS = 1024


class Aggregator:
    def __init__(self) -> None:
        self._samples: dict[tuple[int, Charge], tuple[list[int], list[Values]]] = defaultdict(
            lambda: ([], [])
        )

    def add(self, charge: Charge, start_us: int, end_us: int, gpu_us: int, values: Values) -> None:
        """Charge `gpu_us` of an interval. One of up to a minute goes whole to the minute of its middle."""
        if end_us - start_us > MINUTE_US:
            self._spread(charge, start_us, end_us, gpu_us, values)
        elif gpu_us:
            weights, samples = self._samples[(start_us + end_us) // (2 * MINUTE_US), charge]
            weights.append(gpu_us)
            samples.append(values)

    def _spread(self, charge: Charge, start_us: int, end_us: int, gpu_us: int, values: Values) -> None:
        while start_us < end_us:
            cut_us = min(end_us, start_us - start_us % MINUTE_US + MINUTE_US)
            part_us = gpu_us * (cut_us - start_us) // (end_us - start_us)
            self.add(charge, start_us, cut_us, part_us, values)
            start_us, gpu_us = cut_us, gpu_us - part_us

    def drain(self) -> tuple[list[Charge], list[UsageRow]]:
        """All that was added, as a batch holds it."""
        places: dict[Charge, int] = {}
        rows = [
            UsageRow(minute * MINUTE, places.setdefault(charge, len(places)), gpu_us, _trimmed(sums))
            for (minute, charge), samples in self._samples.items()
            for gpu_us, sums in fold(*samples)
        ]
        self._samples.clear()
        return list(places), rows

    def __len__(self) -> int:
        return len(self._samples)


def _trimmed(sums: list[int | None]) -> list[int | None]:
    while sums and sums[-1] is None:
        sums.pop()
    return sums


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
