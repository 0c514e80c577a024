"""Arithmetic on time intervals. Starts are in order."""

import numpy as np

from .model import Column


def reached(end: Column, beginning: float) -> Column:
    """Before each interval, and after the last, the furthest end so far."""
    return np.maximum.accumulate(np.concatenate(([beginning], end)))


def added(start: Column, end: Column) -> Column:
    """What each interval adds to the union of those before it."""
    return (end - np.maximum(start, reached(end, -np.inf)[:-1])).clip(min=0)


def union(start: Column, end: Column) -> float:
    return float(added(start, end).sum())


def overlap(start: Column, end: Column, since: Column, until: Column) -> Column:
    """How much of each `since` to `until` the intervals cover."""
    if not len(start):
        return np.zeros(len(since))
    covered = np.cumsum(new := added(start, end))
    reach = np.maximum.accumulate(end)
    times, totals = np.stack((reach - new, reach), 1).ravel(), np.stack((covered - new, covered), 1).ravel()
    times = np.maximum.accumulate(times)
    return np.interp(until, times, totals) - np.interp(since, times, totals)


def level(start: Column, end: Column, weight: Column) -> tuple[Column, Column]:
    """The moments at which intervals start or end, and the sum of weights from each to the next."""
    times = np.concatenate((start, end))
    order = np.argsort(times, kind="stable")
    return times[order], np.cumsum(np.concatenate((weight, -weight))[order])[:-1]


def filled(start: Column, end: Column, weight: Column) -> float:
    """The time integral of the sum of running weights, capped at 1."""
    times, total = level(start, end, weight)
    return float((np.diff(times) * total.clip(0, 1)).sum())
