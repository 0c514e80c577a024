"""Estimates a cache's hit rate at each size from reuse distances, and the size that a target needs."""

import itertools
from collections.abc import Sequence

from ..answers.caches import Curve, CurvePoint
from ..display import percent, size
from ..wire.cache import BINS_PER_DOUBLING, Reuse

LEAST_SAMPLED_ROWS = 64  # a smaller cache would hold too few sampled keys to judge


def build_curve(reuses: Sequence[Reuse], target: float, row_bytes: int | None) -> Curve:
    """Estimate hit rates by cache size, and advise the size that reaches `target`.

    Misses come from the sample and lookups are exact, which cancels the luck of sampling a very hot key.
    """
    lookups, rate = sum(each.lookups for each in reuses), min(each.sample_rate for each in reuses)
    first = sum(each.first_sightings for each in reuses)
    bins = [
        sum(counts) for counts in itertools.zip_longest(*(each.reuses for each in reuses), fillvalue=0)
    ] or [0]
    smallest = min(rows_of_bin(len(bins) - 1), 1 if rate == 1 else LEAST_SAMPLED_ROWS / rate)
    misses, rates = first + sum(bins), {}
    for index, count in enumerate(bins):
        misses -= count
        if rows_of_bin(index) >= smallest:
            rates[rows_of_bin(index)] = max(0.0, 1 - misses / lookups)
    skipped = sum(each.skipped_batches for each in reuses)
    return curve_of_rates(rates, target, row_bytes, lookups, rate, skipped)


def curve_of_rates(
    rates: dict[int, float],
    target: float,
    row_bytes: int | None,
    lookups: int,
    sample_rate: float = 1.0,
    skipped_batches: int = 0,
) -> Curve:
    """Advise the size that reaches `target`, given hit rates by rows in rising order."""
    points = [CurvePoint(rows, row_bytes and rows * row_bytes, hit_rate) for rows, hit_rate in rates.items()]
    enough = next((point for point in points if point.hit_rate >= target), None)
    return Curve(
        target=target,
        reachable=enough is not None,
        rows=enough and enough.rows,
        bytes=enough and enough.bytes,
        best_hit_rate=points[-1].hit_rate,
        advice=_advice(target, enough, points),
        lookups=lookups,
        sample_rate=sample_rate,
        skipped_batches=skipped_batches,
        points=points,
    )


def rows_of_bin(index: int) -> int:
    """Give the size of cache that a bin of reuse distances stands for."""
    return int(2 ** (index / BINS_PER_DOUBLING))


def _advice(target: float, enough: CurvePoint | None, points: list[CurvePoint]) -> str:
    wanted, best = f"{target * 100:g}% hits", points[-1].hit_rate
    if enough:
        return f"{wanted} need about {_amount(enough)} a rank"
    nearly = next(point for point in points if point.hit_rate >= best - 0.01)
    return (
        f"{wanted} are unreachable so far: {percent(1 - best, 1)} of lookups are first sightings; "
        f"{_amount(nearly)} give {percent(nearly.hit_rate, 1)}"
    )


def _amount(point: CurvePoint) -> str:
    rows = f"{point.rows:,} rows"
    return rows if point.bytes is None else f"{size(point.bytes)} ({rows})"
