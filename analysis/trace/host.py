"""Work out how the host's events nest, and each operator's own time."""

from typing import Any

import numpy as np

from ...core.report import Operator
from ...core.text import clean_name
from .model import ANNOTATION, PYTHON, Column, HostEvents, Trace

STEP_MARK = "ProfilerStep"


def values_at(column: Column, rows: Column, missing: Any) -> Column:
    """Return `column[rows]`, with `missing` where a row is -1."""
    return np.where(rows >= 0, column[rows], missing) if len(column) else np.full(len(rows), missing)


def parents(start: Column, end: Column) -> Column:
    """Find each event's parent: its latest predecessor that covers its middle, which rounding does not upset."""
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
    """Find, for each event, the closest wanted event around it."""
    found, looking = events.parent.copy(), np.arange(len(wanted), dtype=np.int32)
    while len(looking := looking[(found[looking] >= 0) & ~wanted[found[looking]]]):
        found[looking] = found[found[looking]]
    return found


def depths(events: HostEvents) -> Column:
    """Count, for each event, the events around it."""
    depth, above = (events.parent >= 0).astype(np.int32), events.parent
    while (above >= 0).any():
        depth, above = depth + values_at(depth, above, 0), values_at(above, above, -1)
    return depth


def operator_totals(trace: Trace) -> list[Operator]:
    """Total each operator's time, longest self time first. Python frames stand in if there is nothing else."""
    events, size = trace.host, len(trace.names)
    counted = events.kind != PYTHON if (events.kind <= ANNOTATION).any() else events.kind >= 0
    # A capture also records the step that was under way before its window opened.
    first, last = (0, trace.recording.window_us) if trace.recording.captured else (-np.inf, np.inf)
    rows = np.flatnonzero(counted & (events.end > first) & (events.start < last))
    name, length = events.name[rows], events.end[rows].clip(max=last) - events.start[rows].clip(min=first)
    outer = values_at(events.name, nearest(events, counted)[rows], size)
    total, count = np.bincount(name, length, size), np.bincount(name, minlength=size)
    own = (total - np.bincount(outer, length, size + 1)[:size]).clip(min=0)
    return [
        Operator(
            name=clean_name(trace.names[n]),
            total_us=round_us(total[n]),
            self_us=round_us(own[n]),
            count=int(count[n]),
        )
        for n in np.argsort(-own, kind="stable")[:2000].tolist()
        if count[n] and not trace.names[n].startswith(STEP_MARK)
    ]


def round_us(time: Any) -> float:
    """Round microseconds to the nanosecond, as reports give them."""
    return round(float(time), 3)
