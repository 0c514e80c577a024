"""Many small copies, each of which costs far more to issue than to carry out."""

import numpy as np

from ....core.report import Finding
from ....core.text import clean_name
from .. import intervals
from ..activity import STALL_US, Activity
from ..blame import UNTRACED, blame_launches
from ..model import MEMCPY
from ..wording import share, time

TINY_BYTES = 64 * 1024
TINY_US = 10  # for a copy whose size is not recorded
LEAST_COPIES = 100
LEAST_COST = 0.05
ISSUE_US = 50  # the most idle time that one copy among other work can be blamed for

FIX = (
    "Move the data in one piece: batch or stack the tensors before copying, replace a Python loop over "
    "elements with one tensor operation or kernel, and take .item() and .cpu() out of loops."
)


def check(activity: Activity) -> Finding | None:
    """Report small copies, if they and the idle time around them cost much."""
    events, gap = activity.events, activity.gap[:-1]
    small = np.where(np.isnan(events.size), activity.length < TINY_US, events.size <= TINY_BYTES)
    tiny = activity.inside & (events.kind == MEMCPY) & small
    copies = int(tiny.sum())
    if copies < LEAST_COPIES:
        return None
    in_a_loop = tiny & np.append(False, tiny[:-1]) & (gap < STALL_US)
    idle = np.where(in_a_loop, gap, gap.clip(max=ISSUE_US))
    # The host waits for a copy to itself, as in .item(), so the GPU also runs dry after one.
    drains = tiny & activity.trace.name_contains("DtoH", "DeviceToHost")[events.name]
    idle = idle * tiny + np.append((idle * ~tiny)[1:], 0) * drains
    cost = idle.sum() + activity.usage.busy_us - activity.union(~tiny)
    if cost < LEAST_COST * activity.span:
        return None
    weights = idle + intervals.added_length(events.start, events.end) * tiny
    blame = blame_launches(activity.trace, events.operator[tiny], weights[tiny])
    kind = clean_name(activity.trace.names[np.bincount(events.name[tiny]).argmax()])
    evidence = (
        f"{copies:,} copies of at most 64 KiB, mostly {kind}, cost {time(cost)} with the idle time around "
        f"them ({share(cost, activity.span)} of the time)."
    )
    source = activity.source_of_events(weights * tiny)
    blame = kind if blame == UNTRACED else blame
    return activity.finding(
        "tiny_memcpys", evidence, blame, activity.densest(weights), FIX, cost, source, copies=copies
    )
