"""The embedding caches of the simulated ranking model, which are too small for its largest tables."""

from itertools import pairwise
from typing import NamedTuple

from ...core.wire.cache import BINS_PER_DOUBLING, MISS_STAGE, CacheRow, Reuse, TableReport
from . import readings
from .schedule import Run

STEPS_PER_S = 6
ROW_BYTES = 512
MISS_US = 1.1
DRAM_HIT_RATE = 0.86
_DOUBLINGS = 30


class _SimulatedCache(NamedTuple):
    name: str
    lookups: int  # in one step
    capacity_rows: int
    half_rows: int  # the cache size that gets half of the possible hits
    best_hit_rate: float

    def hit_rate(self, rows: float) -> float:
        return self.best_hit_rate / (1 + (self.half_rows / rows) ** 0.9)

    def reuse(self) -> Reuse:
        lookups, sizes = self.lookups * 100_000, range(_DOUBLINGS * BINS_PER_DOUBLING)
        hits = [0, *(round(lookups * self.hit_rate(2 ** (size / BINS_PER_DOUBLING))) for size in sizes)]
        return Reuse(lookups, lookups - hits[-1], [more - fewer for fewer, more in pairwise(hits)], 0.01)


_TABLES = (
    _SimulatedCache("user_id", 60_000, 1_000_000, 1_300_000, 0.93),
    _SimulatedCache("ad_id", 90_000, 1_000_000, 450_000, 0.99),
    _SimulatedCache("page_id", 40_000, 500_000, 60_000, 0.99),
    _SimulatedCache("country", 2_000, 50_000, 150, 1.0),
)


def cache_rows(run: Run, rank: int, stretches: list[tuple[int, int]]) -> list[CacheRow]:
    """Make up one rank's cache counters for each of these stretches of a run."""
    rows = [
        CacheRow(
            minute=start,
            owner=run.owner,
            rank=rank,
            tables=[_report(table, end - start, readings.pace(run, start, end)) for table in _TABLES],
        )
        for start, end in stretches
    ]
    for table, report in zip(_TABLES, rows[-1].tables, strict=True):
        report.curve = table.reuse()
    return rows


def _report(table: _SimulatedCache, seconds: int, pace: float) -> TableReport:
    """Simulate a cache's report.

    Hits rise and fall with the job's pace, so that the two can be seen to move together.
    """
    steps = seconds * STEPS_PER_S
    lookups = steps * table.lookups
    misses = round(lookups * (1 - table.hit_rate(table.capacity_rows * (pace / 0.88) ** 2)))
    in_dram = round(misses * DRAM_HIT_RATE)
    return TableReport(
        name=table.name,
        elapsed_us=seconds * 1_000_000,
        tiers={"l1": (lookups - misses, misses), "dram": (in_dram, misses - in_dram)},
        stages={"lookup": (steps, steps * 900), MISS_STAGE: (steps, round(misses * MISS_US))},
        row_bytes=ROW_BYTES,
        capacity_rows=table.capacity_rows,
    )
