"""Find when the host loaded or compiled code, and whether that was warm-up or keeps happening."""

import re
from typing import NamedTuple

import numpy as np

from . import intervals
from .host import nearest, values_at
from .model import KERNEL, RUNTIME, Column, Trace, once_per_trace
from .steps import step_marks

FIRST_LAUNCH_US = 5000  # a kernel's first launch that takes this long is loading it
FIRST_USE_US = 100_000  # and an allocator call this long is setting up a context or a library
LEAST_RECURRING = 3  # steps

_LOADS = re.compile(
    r"^(?:cu|cuda|hip)(?:(?:Library|Module)Load|Init$|Link|GraphInstantiate|\w*CtxRetain|CtxCreate)"
)
_ALLOCATOR = re.compile(
    r"^(?:cu|cuda|hip)(?:Malloc|Free|HostAlloc|HostMalloc|MemAlloc|StreamCreate|GetDeviceProp)"
)
_COMPILES = re.compile(
    r"\(dynamo_timed\)$|^dynamo$|^dynamo_data: compile_id|_dynamo/convert_frame\.py\(\d+\): _compile$"
    r"|triton/compiler/compiler\.py\(\d+\): compile$|(?:^|: )backend_compile\w*$|^XlaCompile|Client::Compile"
)
_COMPILE_ID = re.compile(r"compile_id=\S*\d+/(\d+)")


class Pauses(NamedTuple):
    """Stretches in which the host loaded or compiled code, in order of start."""

    start: Column
    end: Column
    name: Column

    def pick(self, rows: Column) -> "Pauses":
        """Return just these rows."""
        return Pauses(self.start[rows], self.end[rows], self.name[rows])

    def during(self, start: Column, length: Column) -> Column:
        """Return how much of each interval they cover."""
        return intervals.overlap(self.start, self.end, start, start + length).clip(0, length)

    def heaviest(self, start: Column, length: Column) -> int:
        """Return the name that covers most of these intervals, which are in order."""
        return int(
            np.bincount(self.name, intervals.overlap(start, start + length, self.start, self.end)).argmax()
        )


class StartUp(NamedTuple):
    """A trace's pauses: those that a longer run would leave behind, and those that it would not."""

    once: Pauses
    again: Pauses


def _joined(*parts: Pauses) -> Pauses:
    whole = Pauses._make(np.concatenate(columns) for columns in zip(*parts, strict=True))
    return whole.pick(np.argsort(whole.start, kind="stable"))


def _pauses(trace: Trace, wanted: Column) -> Pauses:
    return _joined(Pauses(trace.host.start[wanted], trace.host.end[wanted], trace.host.name[wanted]))


@once_per_trace
def find_startup(trace: Trace) -> StartUp:
    """Sort a trace's loading and compiling into warm-up and the rest."""
    marks = step_marks(trace)
    edges = marks.edges if marks else np.zeros(0)
    compiles = _compiles(trace)
    again = _is_recompile(trace, compiles, edges)
    loads = _loads(trace)
    # Loading that goes on at the same rate is for kernels which are built as the job runs.
    by_step = loads.during(edges[:-1], np.diff(edges))
    recurs = len(by_step) >= LEAST_RECURRING and by_step[1:].min() > 0.2 * by_step.mean()
    by_compiler = compiles.pick(again).during(loads.start, loads.end - loads.start) > 0
    reloads = by_compiler | (recurs & ~trace.name_contains("Buffer")[loads.name])  # the profiler's own
    return StartUp(
        once=_joined(compiles.pick(~again), loads.pick(~reloads), _first_uses(trace, edges)),
        again=_joined(compiles.pick(again), loads.pick(reloads)),
    )


def _loads(trace: Trace) -> Pauses:
    host = trace.host
    calls = _pauses(trace, (host.kind == RUNTIME) & trace.name_matches(_LOADS)[host.name])
    overhead = Pauses(*trace.overhead)
    return _joined(calls, overhead.pick(trace.name_contains("Load", "Buffer Request", "JIT")[overhead.name]))


def _first_uses(trace: Trace, edges: Column) -> Pauses:
    """Slow calls that a trace without CUPTI's overhead records shows instead."""
    host = trace.host
    length, wanted = host.end - host.start, np.zeros(len(host.start), dtype=bool)
    for events in trace.gpus.values():
        launch = events.launch[events.kind == KERNEL]
        _, first = np.unique(events.name[events.kind == KERNEL], return_index=True)
        slow = values_at(length, launch, 0) >= FIRST_LAUNCH_US
        if slow[first].sum() >= slow.sum() / 2:  # or else launches are slow for another reason
            wanted[launch[first[slow[first]]]] = True
    allocates = (host.kind == RUNTIME) & trace.name_matches(_ALLOCATOR)[host.name]
    if len(edges) > 2:
        early = host.start < edges[1]
        if length[allocates & ~early].sum() < 0.1 * length[allocates & early].sum():
            wanted |= allocates & early
    else:
        wanted |= allocates & (length >= FIRST_USE_US)
    return _pauses(trace, wanted)


def _compiles(trace: Trace) -> Pauses:
    compiling = trace.name_matches(_COMPILES)[trace.host.name]
    return _pauses(trace, compiling & (nearest(trace.host, compiling) < 0) if compiling.any() else compiling)


def _is_recompile(trace: Trace, compiles: Pauses, edges: Column) -> Column:
    """By torch's own count of a frame's versions, or else by coming after the first step."""
    host, length = trace.host, compiles.end - compiles.start
    if not len(length):
        return np.zeros(0, dtype=bool)
    versions = np.array([int(m[1][:9]) if (m := _COMPILE_ID.search(n)) else -1 for n in trace.names])[
        host.name
    ]
    first, later = (
        _pauses(trace, rows).during(compiles.start, length) > 0 for rows in (versions == 0, versions > 0)
    )
    late = compiles.start >= edges[1] if len(edges) > 2 else _after_repeats(trace, compiles)
    again = later | (late & ~first)
    # When later steps compile as well, nothing says that the recording's first step was the job's.
    return again | (~first & (again.sum() >= LEAST_RECURRING - 1))


def _after_repeats(trace: Trace, compiles: Pauses) -> Column:
    """Without steps: whether every kernel that follows a compile, up to the next, has run before."""
    novel, known = np.zeros(len(compiles.start) + 1), np.zeros(len(compiles.start) + 1)
    for events in trace.gpus.values():
        start, name = events.start[events.kind == KERNEL], events.name[events.kind == KERNEL]
        np.add.at(novel, compiles.start.searchsorted(start[np.unique(name, return_index=True)[1]]), 1)
        np.add.at(known, compiles.start.searchsorted(start), 1)
    return ((novel == 0) & (known > 0))[1:]
