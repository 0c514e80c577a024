"""Collectives run, or wait for other ranks, while nothing computes."""

import numpy as np

from ....core.report import Finding
from .. import intervals
from ..activity import Activity
from ..kernels import label, longest_run, rank_kernels
from ..wording import share, time
from .straggler import LEAST_EXPOSED

FIX = (
    "Analyse every rank together to rule out a straggler. Then overlap communication with compute (bucket "
    "size, prefetching), send less (bf16 gradients, accumulation under no_sync) and check the links that "
    "NCCL chose."
)


def check(activity: Activity) -> Finding | None:
    """Report communication that no compute overlaps, if it takes much of the time."""
    usage, events, communicating = activity.usage, activity.events, activity.communication
    exposed = usage.exposed_communication_us
    if exposed < LEAST_EXPOSED * activity.span:
        return None
    compute = events.start[activity.compute], events.end[activity.compute]
    alone = activity.length[communicating] - intervals.overlap(
        *compute, events.start[communicating], events.end[communicating]
    )
    runs = communicating & (events.name == np.bincount(events.name[communicating], alone).argmax())
    [kernel] = rank_kernels(activity, runs)
    hidden = 1 - exposed / usage.communication_us
    evidence = (
        f"Communication runs with no compute beside it for {time(exposed)} ({share(exposed, activity.span)} "
        f"of the time); {share(hidden)} of it is overlapped. This includes waiting for other ranks."
    )
    where = longest_run(activity, runs, kernel)
    return activity.finding(
        "communication_bound", evidence, label(kernel), where, FIX, exposed, overlapped=hidden
    )
