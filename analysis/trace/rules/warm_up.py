"""The GPU waits while the host does what it does only once: loading modules, a first compile, first allocations."""

import numpy as np

from ....core.report import Finding
from ....core.text import clean_name
from ..activity import Activity
from ..startup import find_startup
from ..wording import share, time

LEAST_LOST = 0.05

FIX = (
    "Trace again after warm-up: run a few steps before the profiler starts. This cost is paid once, so it "
    "matters only to a short job, which a kept compile cache and a longer-lived process would help."
)


def check(activity: Activity) -> Finding | None:
    """Report one-off start-up work, if it takes enough of the time to distort the other figures."""
    lost = activity.warm_up.sum()
    if lost < LEAST_LOST * activity.span:
        return None
    name = find_startup(activity.trace).once.heaviest(activity.gap_start, activity.late)
    blame = clean_name(activity.trace.names[name])
    rest = activity.span - lost
    evidence = (
        f"The GPU waited {time(lost)} ({share(lost, activity.span)} of the time) for one-off start-up work, "
        f"mostly {blame}. It was busy for {share(min(activity.usage.busy_us, rest), rest)} of the rest."
    )
    where, source = activity.longest_gap(activity.warm_up), activity.source_of_gaps(activity.warm_up)
    return activity.finding(
        "warm_up", evidence, blame, where, FIX, lost, source, pauses=int(np.count_nonzero(activity.warm_up))
    )
