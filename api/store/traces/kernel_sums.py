"""Sums the stored kernels of many traces, each trace with a weight of its own."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from .kernels import DETAILS, kernel_rows


class WeightedTrace(NamedTuple):
    id: str
    group: int  # from 0, and less than the number of traces
    weight: float
    is_example: bool  # whether it may be given as an example


class KernelSums(NamedTuple):
    """One kernel's weighted sums."""

    amounts: dict[str, float]  # `total_ns`, and `DETAILS`
    groups: np.ndarray  # that have it
    group_ns: np.ndarray  # their parts of `total_ns`
    examples: np.ndarray  # the index of the last example in each that has it, or -1


def heaviest_kernels(connection: sa.Connection, traces: Sequence[WeightedTrace]) -> list[int]:
    """Return the ids of these traces' kernels, by weighted time."""
    weight = np.array([trace.weight for trace in traces])
    parts = [
        _sum_by(rows.kernel, rows.total_ns * weight[rows.trace])
        for rows in kernel_rows(connection, [trace.id for trace in traces])
    ]
    if not parts:
        return []
    kernel, total_ns = _sum_by(*map(np.concatenate, zip(*parts, strict=True)))
    return kernel[np.argsort(-total_ns, kind="stable")].tolist()


def _sum_by(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distinct, place = np.unique(keys, return_inverse=True)
    return distinct, np.bincount(place, values)


def sum_kernels(
    connection: sa.Connection, traces: Sequence[WeightedTrace], ids: Sequence[int]
) -> dict[int, KernelSums]:
    """Sum these kernels, in all and group by group."""
    if not ids:
        return {}
    names, group, weight, is_example = zip(*traces, strict=True)
    group, weight, wanted = np.array(group), np.array(weight), np.sort(ids)
    details, parts = np.zeros((len(DETAILS), len(wanted))), []
    for rows in kernel_rows(connection, names, details=True):
        place = wanted.searchsorted(rows.kernel).clip(max=len(wanted) - 1)
        mine = np.flatnonzero(wanted[place] == rows.kernel)
        place, trace = place[mine], rows.trace[mine]
        for sums, column in zip(details, rows.details[mine].T * weight[trace], strict=True):
            sums += np.bincount(place, column, len(wanted))
        parts.append((place, trace, rows.total_ns[mine] * weight[trace]))
    if not parts:  # they have just been deleted
        return {}
    place, trace, total_ns = map(np.concatenate, zip(*parts, strict=True))
    pairs, pair = np.unique(place * len(traces) + group[trace], return_inverse=True)
    group_ns, examples = np.bincount(pair, total_ns), np.full(len(pairs), -1)
    np.maximum.at(examples, pair, np.where(np.array(is_example)[trace], trace, -1))
    edges, groups = (pairs // len(traces)).searchsorted(np.arange(len(wanted) + 1)), pairs % len(traces)
    found = {}
    for kernel, own, sums in zip(
        wanted.tolist(), map(slice, edges, edges[1:]), details.T.tolist(), strict=True
    ):
        amounts = dict(zip(DETAILS, sums, strict=True), total_ns=float(group_ns[own].sum()))
        found[kernel] = KernelSums(amounts, groups[own], group_ns[own], examples[own])
    return found
