"""Account for all of a GPU's time, so that losses too small for a finding are seen as well."""

import numpy as np

from ...core.report import PARTS
from . import intervals
from .activity import Activity
from .host import round_us
from .work.classes import CLASSES, COMMUNICATION


def class_totals(activity: Activity) -> dict[str, float]:
    """Sum the events' lengths by class. Streams overlap, so these may add up to more than the busy time."""
    totals = np.bincount(activity.classes, activity.length, len(CLASSES))
    return dict(zip(CLASSES, map(round_us, totals), strict=True))


def account(activity: Activity, steps: int = 1) -> dict[str, float]:
    """Split the interval into `PARTS`, for each of its steps. Overlapping kernels' time goes to the first."""
    events, usage, compute = activity.events, activity.usage, activity.compute
    added = intervals.added_length(events.start[compute], events.end[compute])
    computing = np.bincount(activity.classes[compute], added, len(CLASSES))[:COMMUNICATION]
    causes = activity.warm_up, activity.recompile, activity.syncs.cost
    # While the host waits for another GPU, it is not the host that keeps this one idle.
    rest = (activity.late - sum(causes) - activity.blocked * activity.stall).clip(min=0)
    idle = [*(cause.sum() for cause in causes), rest[activity.stall].sum(), rest[~activity.stall].sum()]
    times = [
        *computing,
        usage.exposed_communication_us,
        usage.exposed_copy_us,
        *idle,
        max(0, usage.idle_us - sum(idle)),
    ]
    return {part: round_us(total / steps) for part, total in zip(PARTS, times, strict=True)}
