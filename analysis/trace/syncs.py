"""Work out the idle time that follows from the host waiting for the GPU.

A wait itself costs nothing, since the GPU is busy. But the host loses its lead, so the GPU then idles until
launches catch up: for at most as long as the host had waited.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from . import intervals
from .blame import covering_event
from .host import values_at
from .model import RUNTIME, Column

if TYPE_CHECKING:
    from .activity import Activity

LEAST_WAIT_US = 20
RETURN_US = 50  # the most that a call takes to return once the GPU is done
MOST_STALLS_CHECKED = 1000


class Syncs(NamedTuple):
    """For each gap, the time that a sync cost, and that call's row among the host's events."""

    cost: Column
    call: Column


def find_syncs(activity: "Activity") -> Syncs:
    """Charge each gap's late time to the last call that drained the GPU's queue, up to that call's wait."""
    host = activity.trace.host
    calls, waited = _draining_calls(activity)
    late = (activity.host_work + activity.blocked.clip(max=RETURN_US)).clip(max=activity.late)
    last = (
        host.end[calls].searchsorted(np.maximum.accumulate(activity.gap_start + activity.late), "right") - 1
    )
    call, budget = values_at(calls, last, -1), values_at(waited, last, 0)
    late = late * (call >= 0)
    late[-1] = 0  # nothing follows that could have been queued
    stalls = np.flatnonzero(activity.stall & (late > 0))
    kept = stalls[late[stalls] <= budget[stalls]][:MOST_STALLS_CHECKED]
    kept = [gap for gap in kept.tolist() if not _has_own_cause(activity, gap, int(call[gap]))]
    # What a long stall would use of the host's lead is gone for the gaps after it, whoever is blamed.
    spent = np.cumsum(late) - late
    spent -= spent[last.searchsorted(last)]
    cost = (budget - spent).clip(0, late)
    cost[np.setdiff1d(stalls, np.array(kept, dtype=int), assume_unique=True)] = 0
    return Syncs(cost, call)


def _draining_calls(activity: "Activity") -> tuple[Column, Column]:
    """The calls that waited for this GPU's kernels and left it idle, by their end, and each one's wait."""
    trace, events, host = activity.trace, activity.events, activity.trace.host
    rows = np.flatnonzero(trace.name_contains("Synchronize", "Memcpy")[host.name] & (host.kind == RUNTIME))
    launches = np.bincount(activity.thread + 1, minlength=len(trace.threads) + 1)[1:] > 0
    rows = rows[launches[host.thread[rows]] & (host.end[rows] - host.start[rows] >= LEAST_WAIT_US)]
    rows = rows[np.argsort(host.end[rows], kind="stable")]
    start, end = host.start[rows], host.end[rows]
    waited = intervals.overlap(events.start[activity.kernel], events.end[activity.kernel], start, end)
    # Clocks differ a little, so a gap may seem to open just after the call that waited for it returns.
    idle = intervals.overlap(activity.gap_start, activity.gap_start + activity.late, end, end + LEAST_WAIT_US)
    drains = (waited >= LEAST_WAIT_US) & (idle > 0)
    return rows[drains], (end - start)[drains].clip(max=waited[drains] + RETURN_US)


def _has_own_cause(activity: "Activity", gap: int, call: int) -> bool:
    """A stall is the host's own if one piece of work fills it, or a step merely ends with a full sync."""
    trace, start = activity.trace, float(activity.gap_start[gap])
    row = covering_event(trace, int(activity.thread[gap]), start, start + float(activity.late[gap]))
    fills = row >= 0 and trace.host.start[row] >= trace.host.end[call]
    return fills or "DeviceSynchronize" in trace.names[trace.host.name[call]]
