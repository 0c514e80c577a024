"""Total and rank the kernels of one GPU."""

import numpy as np

from ...core.report import Kernel
from ...core.text import clean_name
from . import intervals
from .activity import LEAST_GEOMETRY, Activity
from .host import round_us, step_names, values_at
from .model import Column
from .work.classes import CLASSES, COMMUNICATION, kernel_class

MOST_KERNELS = 200


def rank_kernels(activity: Activity, rows: Column, most: int = MOST_KERNELS) -> list[Kernel]:
    """Total the events in `rows` by kernel, longest total first."""
    trace, events, length = activity.trace, activity.events.pick(rows), activity.length[rows]
    total, count = np.bincount(events.name, length), np.bincount(events.name)
    top = [name for name in np.lexsort((-count, -total))[:most].tolist() if count[name]]

    def means(integral: Column, time: Column, least: float) -> dict[int, float]:
        sums, times = np.bincount(events.name, integral), np.bincount(events.name, time)
        return {n: round(float(sums[n] / times[n]), 6) for n in top if times[n] > least * total[n]}

    def estimated(column: Column) -> dict[int, float]:
        return means(np.nan_to_num(column) * length, np.isfinite(column) * length, LEAST_GEOMETRY)

    def measured(counter: str) -> dict[int, float]:
        return means(
            *intervals.sample_sums(trace.counters.get((activity.device, counter)), events.start, events.end),
            0,
        )

    occupancy, sm_fill, blocks = map(estimated, (events.occupancy, events.sm_fill, events.blocks))
    sm_efficiency, active_warps = measured("SM efficiency"), measured("Active warps")
    operators = _main_operators(activity, rows)
    return [
        Kernel(
            name=trace.names[n],
            short_name=trace.labels[trace.names[n]],
            kind=CLASSES[kernel_class(trace.names[n])],
            blocks=blocks.get(n),
            total_us=round_us(total[n]),
            count=int(count[n]),
            communication=kernel_class(trace.names[n]) == COMMUNICATION,
            operator=operators.get(n),
            occupancy=occupancy.get(n),
            sm_fill=sm_fill.get(n),
            measured_sm_efficiency=sm_efficiency.get(n),
            measured_active_warps=active_warps.get(n),
        )
        for n in top
    ]


def _main_operators(activity: Activity, rows: Column) -> dict[int, str]:
    trace, size = activity.trace, len(activity.trace.names)
    operator = values_at(trace.host.name, activity.events.operator, -1)
    rows = rows & ~values_at(step_names(trace), operator, True)
    pairs, pair = np.unique(
        activity.events.name[rows].astype(np.int64) * size + operator[rows], return_inverse=True
    )
    least_first = pairs[np.argsort(np.bincount(pair, activity.length[rows]), kind="stable")].tolist()
    return {key // size: clean_name(trace.names[key % size]) for key in least_first}


def label(kernel: Kernel) -> str:
    """Name a kernel for a finding, with its operator if that is known."""
    return f"{kernel.short_name} from {kernel.operator}" if kernel.operator else kernel.short_name


def longest_run(activity: Activity, rows: Column, kernel: Kernel) -> tuple[float, float]:
    """Return the start and end of this kernel's longest run among `rows`."""
    rows = rows & (activity.events.name == activity.trace.names.index(kernel.name))
    longest = np.where(rows, activity.length, -1).argmax()
    return activity.events.start[longest], activity.events.end[longest]


def heaviest_kernel(activity: Activity, rows: Column, weights: Column) -> tuple[Kernel, Column]:
    """Return the kernel that weighs most among `rows`, which has one weight each, and the mask of its runs."""
    name = activity.events.name
    runs = rows & (name == np.bincount(name[rows], weights + 1e-9).argmax())
    return rank_kernels(activity, runs)[0], runs
