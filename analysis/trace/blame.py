"""Find the operator or annotation on the host to blame for a GPU's lost time."""

import re
from typing import NamedTuple

import numpy as np

from ...core.text import clean_name
from . import intervals
from .host import nearest, outwards, round_us, step_names, values_at
from .model import ANNOTATION, OPERATOR, PYTHON, RUNTIME, Column, Trace, once_per_trace
from .source import source_during

UNTRACED = "untraced host code"
_PUBLIC_OPERATOR = re.compile("^aten::(?!_)")


class HostWork(NamedTuple):
    """Something that the host ran while a GPU waited, and for how long."""

    blame: str
    time: float
    launches: bool  # GPU work, as opposed to computing on the host
    traced: float  # the time in all operators, this one included


def blame_stall(trace: Trace, thread: int, start: float, end: float) -> str:
    """Name the event that `covering_event` finds."""
    row = covering_event(trace, thread, start, end)
    return describe(trace, row) if row >= 0 else UNTRACED


def covering_event(trace: Trace, thread: int, start: float, end: float) -> int:
    """Find the shortest event that covers half of a stall, on the launching thread if it has one, or -1."""
    chain = _covering(trace, thread, start, end)
    if not chain:
        others = (_covering(trace, other, start, end) for other in range(min(len(trace.threads), 64)))
        working = [rows for rows in others if rows and trace.host.kind[rows[0]] != PYTHON]
        chain = min(working, key=lambda rows: trace.host.end[rows[0]] - trace.host.start[rows[0]], default=[])
    loaders = [row for row in chain if "enumerate(DataLoader)" in _name_of(trace, row)]
    return (loaders or chain)[0] if chain else -1


def _covering(trace: Trace, thread: int, start: float, end: float) -> list[int]:
    events = trace.host
    row = int(events.position.searchsorted(thread * trace.thread_stride + (start + end) / 2, "right")) - 1
    if row < 0 or events.thread[row] != thread:
        return []
    return [
        row
        for row in outwards(events, row)
        if min(events.end[row], end) - max(events.start[row], start) >= (end - start) / 2
        and not step_names(trace)[events.name[row]]
        and not _name_of(trace, row).startswith("<built-in")
    ]


def blame_launches(trace: Trace, operators: Column, weights: Column) -> str:
    """Name the operator, as the user called it, behind most of the weight."""
    row, _ = _heaviest(trace, values_at(_outermost(trace), operators, -1), weights)
    return describe(trace, row) if row >= 0 else UNTRACED


def blame_calls(trace: Trace, calls: Column, weights: Column) -> tuple[str, Column]:
    """Name the operator, or else the call itself, behind most of these calls' weight, and say which are its."""
    host = trace.host
    rows = calls.copy()
    in_aten = trace.name_matches(_PUBLIC_OPERATOR)[host.name] & (host.kind == OPERATOR)
    above = nearest(host, in_aten)
    while (further := above[rows] >= 0).any():
        rows[further] = above[rows[further]]
    row, _ = _heaviest(trace, rows, weights)
    return (describe(trace, row), host.name[rows] == host.name[row]) if row >= 0 else (UNTRACED, rows >= 0)


def busiest_during(trace: Trace, thread: Column, start: Column, length: Column) -> HostWork:
    """Find what the threads ran most during these intervals, however short each of its calls was."""
    events, outermost = trace.host, _outermost(trace)
    marked = events.kind <= ANNOTATION
    holds_others = np.zeros(len(marked) + 1, dtype=bool)
    holds_others[nearest(events, marked)[marked]] = True
    wanted = (events.kind == OPERATOR) | (marked & ~holds_others[:-1])
    rows = np.flatnonzero(wanted & (outermost == np.arange(len(marked))))
    since = start + thread * trace.thread_stride
    order, position = np.argsort(since), events.position[rows]
    times = intervals.overlap(
        since[order], (since + length)[order], position, position + events.end[rows] - events.start[rows]
    )
    times *= ~step_names(trace)[events.name[rows]]
    busiest, time = _heaviest(trace, rows[times > 0], times[times > 0])
    if busiest < 0:
        return HostWork(UNTRACED, 0, launches=False, traced=0)
    launchers = np.concatenate([values_at(outermost, gpu.operator, -1) for gpu in trace.gpus.values()])
    launches = (values_at(events.name, launchers, -1) == events.name[busiest]).any()
    return HostWork(describe(trace, busiest), time, bool(launches), times.sum())


def outside_operators(trace: Trace) -> tuple[float | None, str | None]:
    """Return the time in which no thread ran an operator, and the user's function that ran most of it."""
    events, window = trace.host, trace.recording.window_us
    rows = np.flatnonzero((events.kind != PYTHON) & ~step_names(trace)[events.name])
    if not len(rows):
        return None, None
    rows = rows[np.argsort(events.start[rows])]
    start = intervals.furthest_end(events.end[rows], 0).clip(max=window)
    length = (np.append(events.start[rows], window).clip(max=window) - start).clip(min=0)
    thread = np.full(len(start), np.bincount(events.thread[rows]).argmax())
    return round_us(length.sum()), source_during(trace, thread, start, length, length)


def _heaviest(trace: Trace, rows: Column, weights: Column) -> tuple[int, float]:
    """A typical row of the name that weighs most, or -1, and that name's weight."""
    names = values_at(trace.host.name, rows, -1)
    known = ~values_at(step_names(trace), names, True)
    if not known.any():
        return -1, 0
    mine = names == np.bincount(names[known], weights[known] + 1e-9).argmax()
    so_far = np.cumsum(weights[mine])
    return int(rows[mine][so_far.searchsorted(so_far[-1] / 2)]), float(so_far[-1])


@once_per_trace
def _outermost(trace: Trace) -> Column:
    """For each event, the furthest operator around it, or else itself. Older traces call a step one."""
    events = trace.host
    above = nearest(events, (events.kind == OPERATOR) & ~step_names(trace)[events.name])
    found = np.where(above >= 0, above, np.arange(len(above), dtype=np.int32))
    while ((further := found[found]) != found).any():
        found = further
    return found


def _name_of(trace: Trace, row: int) -> str:
    return trace.names[trace.host.name[row]]


def describe(trace: Trace, row: int) -> str:
    """Give an event's name and, unless it is an annotation itself, the annotation that places it."""
    name, kinds = clean_name(_name_of(trace, row)), trace.host.kind
    if kinds[row] == ANNOTATION or "enumerate(DataLoader)" in name:
        return name
    places = (ANNOTATION, OPERATOR) if kinds[row] == RUNTIME else (ANNOTATION,)
    for outer in outwards(trace.host, row):
        if kinds[outer] in places and not step_names(trace)[trace.host.name[outer]]:
            return f"{name} in {clean_name(_name_of(trace, outer))}"
    return name
