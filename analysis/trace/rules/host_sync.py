"""The host waits for the GPU's results, so the queue runs dry until its launches catch up."""

import re

import numpy as np

from ....core.report import Finding
from ..activity import Activity
from ..blame import blame_calls
from ..source import source_during
from ..syncs import RETURN_US
from ..wording import count, share, time

LEAST_LOST = 0.1

FIXES = {
    r"::(?:item|_local_scalar_dense|is_nonzero|equal)\b": "Keep the value on the GPU: replace .item() and `if "
    "tensor` with tensor operations such as torch.where, and read metrics only every few steps.",
    r"::(?:nonzero|masked_select|index|_?unique|repeat_interleave|bincount)": "The size of this result depends "
    "on the data, so the host must wait for it. Use a form of fixed size: torch.where, a mask, or output_size.",
    r"::(?:to|_to_copy|copy_)\b": "This copy blocks. Make the tensor on the GPU, or copy through pinned memory "
    "with non_blocking=True, and put off .cpu() and .tolist() until the values are needed.",
    "": "Remove this wait or make it rarer. Order streams with events, and queue the next work before waiting.",
}


def is_costly(activity: Activity) -> bool:
    """Say whether syncs cost enough to be a finding of their own."""
    return activity.syncs.cost.sum() >= LEAST_LOST * activity.span


def check(activity: Activity) -> Finding | None:
    """Report calls that wait for the GPU, if it then idles for much of the time."""
    if not is_costly(activity):
        return None
    (cost, call), host = activity.syncs, activity.trace.host
    gaps = np.flatnonzero(cost)
    # Work that is queued in time also starts without the launch's latency.
    lost = cost.sum() + (activity.gap - activity.late)[gaps].clip(max=RETURN_US).sum()
    calls, syncs = call[gaps], len(set(call[gaps].tolist()))
    blame, mine = blame_calls(activity.trace, calls, cost[gaps])
    start, length = host.start[calls], host.end[calls] - host.start[calls]
    source = source_during(activity.trace, host.thread[calls], start, length, cost[gaps] * mine)
    evidence = (
        f"The host waited for the GPU {count(syncs, 'time')}, mostly in {blame}. The GPU then had nothing "
        f"queued for {time(lost)} ({share(lost, activity.span)} of the time)."
    )
    fix = next(fix for cause, fix in FIXES.items() if re.search(cause, blame))
    where = activity.densest(cost[:-1])
    return activity.finding("host_sync", evidence, blame, where, fix, lost, source, syncs=syncs)
