"""Work out how the host's events nest, and each operator's own time."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from ...core.report import Operator
from ...core.text import clean_name
from .model import ANNOTATION, PYTHON, Column, GpuEvents, HostEvents, Trace, once_per_trace

# The profiler's marks of a step; those of vLLM, xDiT and SGLang; and those that people write for NVTX.
STEP_MARKS = (
    re.compile(r"ProfilerStep"),
    re.compile(r"^execute_(?:(?:\d+_)?context|new|diffusion)_\d|^step\[[A-Z]"),
    re.compile(r"^(?:train(?:ing)?[_ ])?(?:step|iter|iteration)[ _#:=]*\d+$", re.IGNORECASE),
)
_AT_ONCE = 2**16  # events, to keep the working arrays small
_DEEPEST_SEARCH = 500  # Python frames whose return was missed can nest without end
_WAITS = re.compile(
    r"(?:threading|selectors|queue|queues|connection|socket|thread|popen_fork)\.py\(\d+\): "
    r"(?:\w+\.)?(?:wait|join|_wait_for_tstate_lock|select|get|_?poll|_recv|accept|_worker)$"
    r"|<built-in method (?:acquire|poll) "
)
_IDLE_THREAD = 0.9  # of its time in waits


@once_per_trace
def step_names(trace: Trace) -> Column:
    """Say, for each name, whether it marks a step. Such an event holds everything, so it is never blamed."""
    return np.logical_or.reduce([trace.name_matches(pattern) for pattern in STEP_MARKS])


def values_at(column: Column, rows: Column, missing: Any) -> Column:
    """Return `column[rows]`, with `missing` where a row is -1."""
    return np.where(rows >= 0, column[rows], missing) if len(column) else np.full(len(rows), missing)


def parents(start: Column, end: Column) -> Column:
    """Find each event's parent: its latest predecessor that covers its middle, which rounding does not upset."""
    parent = np.arange(-1, len(start) - 1, dtype=np.int32)
    for first in range(1, len(start), _AT_ONCE):
        looking = np.arange(first, min(first + _AT_ONCE, len(start)), dtype=np.int32)
        middle = (start[looking] + end[looking]) / 2
        while len(looking):
            candidate = parent[looking]
            passed = (candidate >= 0) & (end[candidate] <= middle)
            looking, middle = looking[passed], middle[passed]
            parent[looking] = parent[candidate[passed]]
    return parent


def nearest(events: HostEvents, wanted: Column) -> Column:
    """Find, for each event, the closest wanted event around it."""
    found, looking = events.parent.copy(), np.arange(len(wanted), dtype=np.int32)
    while len(looking := looking[(found[looking] >= 0) & ~wanted[found[looking]]]):
        found[looking] = found[found[looking]]
    return found


def outwards(events: HostEvents, row: int) -> Iterator[int]:
    """Yield an event's row, and then the rows of those around it."""
    for _ in range(_DEEPEST_SEARCH):
        if row < 0:
            return
        yield row
        row = int(events.parent[row])


@once_per_trace
def _described(trace: Trace) -> Column:
    has_detail = trace.host.detail >= 0
    return np.where(has_detail, np.arange(len(has_detail), dtype=np.int32), nearest(trace.host, has_detail))


def described_by(trace: Trace, events: GpuEvents, rows: Column | None = None) -> Column:
    """Find the closest host event with a `detail` around each GPU event's launch, or at or around `rows`."""
    if not trace.details:
        return np.full(len(events.start), -1)
    rows = np.where(events.launch >= 0, events.launch, events.operator) if rows is None else rows
    return values_at(_described(trace), rows, -1)


def depths(events: HostEvents) -> Column:
    """Count, for each event, the events around it."""
    depth, above = (events.parent >= 0).astype(np.int32), events.parent
    while (above >= 0).any():
        depth, above = depth + values_at(depth, above, 0), values_at(above, above, -1)
    return depth


def _waiting_threads(trace: Trace) -> Column:
    """For each thread, whether it only waits, as a pool's does. One that waits for a DataLoader is at work."""
    events, size = trace.host, len(trace.threads)
    length, waits = events.end - events.start, trace.name_matches(_WAITS)[events.name]
    waited = np.bincount(events.thread, length * (waits & (nearest(events, waits) < 0)), size)
    waiting = waited > _IDLE_THREAD * np.bincount(events.thread, length * (events.parent < 0), size)
    waiting[events.thread[trace.name_contains("utils/data/dataloader.py(")[events.name]]] = False
    return waiting if not waiting[events.thread].all() else np.zeros(size, dtype=bool)


def operator_totals(trace: Trace) -> list[Operator]:
    """Total each operator's time, longest self time first.

    Python frames stand in if there is nothing else, without those of threads that only wait.
    """
    events, size = trace.host, len(trace.names)
    has_operators = (events.kind <= ANNOTATION).any()
    counted = events.kind != PYTHON if has_operators else ~_waiting_threads(trace)[events.thread]
    # A capture also records the step that was under way before its window opened.
    first, last = (0, trace.recording.window_us) if trace.recording.captured else (-np.inf, np.inf)
    above, inside = nearest(events, counted), counted & (events.end > first) & (events.start < last)
    total, inner, count = np.zeros(size), np.zeros(size + 1), np.zeros(size)
    threads, last_thread = np.zeros(size, dtype=int), np.full(size, -1)
    thread_starts = np.flatnonzero(np.diff(events.thread)) + 1
    cuts = sorted({*range(0, len(inside), _AT_ONCE), *thread_starts.tolist(), len(inside)})
    for begin, end in pairwise(cuts):
        rows = begin + np.flatnonzero(inside[begin:end])
        name, length = events.name[rows], events.end[rows].clip(max=last) - events.start[rows].clip(min=first)
        np.add.at(total, name, length)
        np.add.at(count, name, 1.0)
        np.add.at(inner, values_at(events.name, above[rows], size), length)
        threads[name] += (
            last_thread[name] != events.thread[begin]
        )  # once for each name, however often it repeats
        last_thread[name] = events.thread[begin]
    own = (total - inner[:size]).clip(min=0)
    return [
        Operator(
            name=clean_name(trace.names[n]),
            total_us=round_us(total[n]),
            self_us=round_us(own[n]),
            count=int(count[n]),
            threads=int(threads[n]),
        )
        for n in np.argsort(-own, kind="stable")[:2000].tolist()
        if count[n] and not step_names(trace)[n]
    ]


def round_us(time: Any) -> float:
    """Round microseconds to the nanosecond, as reports give them."""
    return round(float(time), 3)
