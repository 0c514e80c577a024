"""Arithmetic on time intervals, and on the counter samples that cover them. Starts are in order."""

import numpy as np

from .model import Column, Samples

_LEAST_COVERAGE = 0.5  # of an interval, for its samples to have a mean


def furthest_end(end: Column, beginning: float) -> Column:
    """Return the furthest end so far, before each interval and after the last."""
    return np.maximum.accumulate(np.concatenate(([beginning], end)))


def added_length(start: Column, end: Column) -> Column:
    """Return what each interval adds to the union of those before it."""
    return (end - np.maximum(start, furthest_end(end, -np.inf)[:-1])).clip(min=0)


def union(start: Column, end: Column) -> float:
    """Return the time that at least one interval covers."""
    return float(added_length(start, end).sum())


def overlap(start: Column, end: Column, since: Column, until: Column) -> Column:
    """Return how much of each `since` to `until` the intervals cover."""
    if not len(start):
        return np.zeros(len(since))
    covered = np.cumsum(new := added_length(start, end))
    reach = np.maximum.accumulate(end)
    times, totals = np.stack((reach - new, reach), 1).ravel(), np.stack((covered - new, covered), 1).ravel()
    times = np.maximum.accumulate(times)
    return np.interp(until, times, totals) - np.interp(since, times, totals)


def running_weight(start: Column, end: Column, weight: Column) -> tuple[Column, Column]:
    """Return the moments at which intervals start or end, and the sum of weights from each to the next."""
    times = np.concatenate((start, end))
    order = np.argsort(times, kind="stable")
    return times[order], np.cumsum(np.concatenate((weight, -weight))[order])[:-1]


def capped_integral(start: Column, end: Column, weight: Column) -> float:
    """Integrate the sum of running weights over time, capping that sum at 1."""
    times, total = running_weight(start, end, weight)
    return float((np.diff(times) * total.clip(0, 1)).sum())


def sample_mean(samples: Samples | None, start: float, end: float) -> float | None:
    """Average a counter from `start` to `end`, or return None if its samples cover too little of that."""
    if samples is None:
        return None
    weights = samples.end.clip(start, end) - samples.start.clip(start, end)
    if weights.sum() <= _LEAST_COVERAGE * (end - start):
        return None
    return round(float((weights * samples.value).sum() / weights.sum()), 6)


def sample_sums(samples: Samples | None, start: Column, end: Column) -> tuple[Column, Column]:
    """Return, for each interval, the integral and the length of the samples that lie wholly inside it."""
    if samples is None:
        return np.zeros(len(start)), np.zeros(len(start))
    first = samples.start.searchsorted(start - 1e-3)
    last = np.maximum(samples.end.searchsorted(end + 1e-3, "right"), first)
    lengths = samples.end - samples.start
    integral, time = (np.concatenate(([0], np.cumsum(part))) for part in (lengths * samples.value, lengths))
    return integral[last] - integral[first], time[last] - time[first]
