"""What the host's threads were doing: nesting, self time and whom to blame."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core.report import Operator
from ...core.text import clean_name
from .model import ANNOTATION, OPERATOR, PYTHON, RUNTIME, Column, HostEvents, Trace

UNTRACED = "untraced host code"
STEP_MARK = "ProfilerStep"
_DEEPEST_SEARCH = 500  # Python frames whose return was missed can nest without end


def values(column: Column, rows: Column, missing: Any) -> Column:
    """`column[rows]`, with `missing` where a row is -1."""
    return np.where(rows >= 0, column[rows], missing) if len(column) else np.full(len(rows), missing)


def parents(start: Column, end: Column) -> Column:
    """Each event's latest predecessor that covers its middle, which rounded times do not upset."""
    middle = (start + end) / 2
    parent = np.arange(-1, len(start) - 1, dtype=np.int32)
    looking = np.arange(1, len(start), dtype=np.int32)
    while len(looking):
        candidate = parent[looking]
        passed = (candidate >= 0) & (end[candidate] <= middle[looking])
        looking = looking[passed]
        parent[looking] = parent[candidate[passed]]
    return parent


def nearest(events: HostEvents, wanted: Column) -> Column:
    """For each event, the closest wanted event around it."""
    found, looking = events.parent.copy(), np.arange(len(wanted), dtype=np.int32)
    while len(looking := looking[(found[looking] >= 0) & ~wanted[found[looking]]]):
        found[looking] = found[found[looking]]
    return found


def _outermost(events: HostEvents, wanted: Column) -> Column:
    """For each event, the furthest wanted event around it, or else itself."""
    above = nearest(events, wanted)
    found = np.where(above >= 0, above, np.arange(len(wanted), dtype=np.int32))
    while ((further := found[found]) != found).any():
        found = further
    return found


def depths(events: HostEvents) -> Column:
    depth, above = (events.parent >= 0).astype(np.int32), events.parent
    while (above >= 0).any():
        depth, above = depth + values(depth, above, 0), values(above, above, -1)
    return depth


def outwards(events: HostEvents, row: int) -> Iterator[int]:
    for _ in range(_DEEPEST_SEARCH):
        if row < 0:
            return
        yield row
        row = int(events.parent[row])


def operator_totals(trace: Trace) -> list[Operator]:
    """Longest self time first. Python frames stand in where a trace has nothing else."""
    events, size = trace.host, len(trace.names)
    counted = events.kind != PYTHON if (events.kind <= ANNOTATION).any() else events.kind >= 0
    rows = np.flatnonzero(counted)
    name, length = events.name[rows], events.end[rows] - events.start[rows]
    outer = values(events.name, nearest(events, counted)[rows], size)
    total, count = np.bincount(name, length, size), np.bincount(name, minlength=size)
    own = (total - np.bincount(outer, length, size + 1)[:size]).clip(min=0)
    return [
        Operator(
            name=clean_name(trace.names[n]), total_us=us(total[n]), self_us=us(own[n]), count=int(count[n])
        )
        for n in np.argsort(-own, kind="stable")[:2000].tolist()
        if count[n] and not trace.names[n].startswith(STEP_MARK)
    ]


def us(time: Any) -> float:
    return round(float(time), 3)


def blame_stall(trace: Trace, thread: int, start: float, end: float) -> str:
    """The shortest event that covers half of a stall, on the launching thread if it has one."""
    chain = _covering(trace, thread, start, end)
    if not chain:
        others = (_covering(trace, other, start, end) for other in range(min(len(trace.threads), 64)))
        working = [rows for rows in others if rows and trace.host.kind[rows[0]] != PYTHON]
        chain = min(working, key=lambda rows: trace.host.end[rows[0]] - trace.host.start[rows[0]], default=[])
    loaders = [row for row in chain if "enumerate(DataLoader)" in name_of(trace, row)]
    return describe(trace, (loaders or chain)[0]) if chain else UNTRACED


def _covering(trace: Trace, thread: int, start: float, end: float) -> list[int]:
    events = trace.host
    row = int(events.position.searchsorted(thread * trace.thread_stride + (start + end) / 2, "right")) - 1
    if row < 0 or events.thread[row] != thread:
        return []
    return [
        row
        for row in outwards(events, row)
        if min(events.end[row], end) - max(events.start[row], start) >= (end - start) / 2
        and not name_of(trace, row).startswith((STEP_MARK, "<built-in"))
    ]


def blame_launches(trace: Trace, operators: Column, weights: Column) -> str:
    """The operator, as the user called it, behind most of the weight."""
    events = trace.host
    outermost = values(_outermost(events, events.kind == OPERATOR), operators, -1)
    names = values(events.name, outermost, -1)
    known = np.flatnonzero((names >= 0) & ~values(trace.named(STEP_MARK), names, True))
    if not len(known):
        return UNTRACED
    rows = known[names[known] == np.bincount(names[known], weights[known] + 1e-9).argmax()]
    by_weight = np.cumsum(weights[rows])
    return describe(trace, int(outermost[rows[by_weight.searchsorted(by_weight[-1] / 2)]]))


def name_of(trace: Trace, row: int) -> str:
    return trace.names[trace.host.name[row]]


def describe(trace: Trace, row: int) -> str:
    """An event's name and, unless it is an annotation itself, the annotation that places it."""
    name, kinds = clean_name(name_of(trace, row)), trace.host.kind
    if kinds[row] == ANNOTATION or "enumerate(DataLoader)" in name:
        return name
    places = (ANNOTATION, OPERATOR) if kinds[row] == RUNTIME else (ANNOTATION,)
    for outer in outwards(trace.host, row):
        if kinds[outer] in places and not name_of(trace, outer).startswith(STEP_MARK):
            return f"{name} in {clean_name(name_of(trace, outer))}"
    return name
