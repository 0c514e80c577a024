"""Measured SM efficiency and active warps, from a trace's counter tracks."""

import numpy as np

from .model import Column, Samples
from .readers.columns import Table

_USUAL_PERIOD_US = 1000.0
_LARGEST = 1024  # far above any SM's warps
_LEAST_COVERAGE = 0.5


def tracks(tables: dict[tuple[int, str], Table], origin: float) -> dict[tuple[int, str], Samples]:
    return {key: _samples(table, origin) for key, table in tables.items()}


def _samples(table: Table, origin: float) -> Samples:
    rows, _ = table.finish()
    order = np.argsort(rows["ts"], kind="stable")
    end, value = rows["ts"][order] - origin, rows["value"][order]
    lengths = np.diff(end, prepend=-np.inf)
    period = np.sort(lengths)[(len(end) - 2) // 2] if len(end) > 1 else _USUAL_PERIOD_US
    # A long silence is lost samples, which the next one does not speak for.
    start = end - np.where(lengths > 3 * period, period, lengths)
    known = (value >= 0) & (value <= _LARGEST)
    return Samples(start[known], end[known], value[known])


def mean(samples: Samples | None, start: float, end: float) -> float | None:
    if samples is None:
        return None
    weights = samples.end.clip(start, end) - samples.start.clip(start, end)
    if weights.sum() <= _LEAST_COVERAGE * (end - start):
        return None
    return round(float((weights * samples.value).sum() / weights.sum()), 6)


def sums_within(samples: Samples | None, start: Column, end: Column) -> tuple[Column, Column]:
    """For each run, the integral and the length of the samples that lie wholly inside it."""
    if samples is None:
        return np.zeros(len(start)), np.zeros(len(start))
    first = samples.start.searchsorted(start - 1e-3)
    last = np.maximum(samples.end.searchsorted(end + 1e-3, "right"), first)
    lengths = samples.end - samples.start
    integral, time = (np.concatenate(([0], np.cumsum(part))) for part in (lengths * samples.value, lengths))
    return integral[last] - integral[first], time[last] - time[first]
