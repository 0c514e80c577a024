"""A pipeline's stage sits in sends and receives, waiting for its neighbours to finish a micro-batch."""

import numpy as np

from ....core.report import Finding
from ..activity import Activity
from ..kernels import heaviest_kernel, label, longest_run
from ..model import Column
from ..wording import share, time
from ..work.collectives import POINT_TO_POINT, classify

LEAST_WAIT = 0.15
TRANSFER_GB_S = 5  # a send that averages this much is moving data, not waiting

FIX = (
    "Use more micro-batches for each step, or an interleaved or zero-bubble schedule, and give every stage "
    "the same amount of work."
)


def waits(activity: Activity) -> Column:
    """Return, for each event, the exposed time of a send or receive that is too slow to be a transfer."""
    weights = np.zeros(len(activity.length))
    if activity.usage.exposed_communication_us < LEAST_WAIT * activity.span:
        return weights
    traffic, index = classify(activity)
    to_peer = np.array([one.kind in POINT_TO_POINT for one in traffic])[index]
    size = np.array([one.size or 0 for one in traffic], dtype=float)[index]
    slow = size < TRANSFER_GB_S * 1000 * activity.length[activity.communication]
    weights[activity.communication] = activity.exposed_communication * (to_peer & slow)
    return weights if weights.sum() >= LEAST_WAIT * activity.span else weights * 0


def check(activity: Activity) -> Finding | None:
    """Report waiting in sends and receives, if it takes much of the time."""
    weights = waits(activity)
    if not (lost := weights.sum()):
        return None
    kernel, runs = heaviest_kernel(activity, weights > 0, weights[weights > 0])
    evidence = (
        f"This stage waits in sends and receives, with nothing to compute, for {time(lost)} "
        f"({share(lost, activity.span)} of the time). The longest wait is {time(weights.max())}."
    )
    where, source = longest_run(activity, runs, kernel), activity.source_of_events(weights)
    return activity.finding(
        "pipeline_bubble", evidence, label(kernel), where, FIX, lost, source, longest_us=weights.max()
    )
