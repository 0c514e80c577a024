"""The GPU sits idle because the host has not yet launched its next work."""

import re
from collections import defaultdict

import numpy as np

from ....core.report import Finding
from ..activity import STALL_US, Activity
from ..blame import UNTRACED, HostWork, blame_stall, busiest_during
from ..model import Column
from ..wording import count, share, time

LEAST_LATE = 0.15
MOST_STALLS_BLAMED = 1000
LEAST_SHARE = 0.25  # of the wait, for operators to be its cause rather than the code between them

LAUNCH_FIX = (
    "Launch less often: use torch.compile or CUDA graphs, fused or foreach operators and a larger batch, and "
    "remove .item() and other calls that wait for the GPU."
)
HOST_FIXES = {
    "DataLoader": "Feed the GPU faster: raise the DataLoader's num_workers, set pin_memory=True and "
    "persistent_workers=True, or move decoding and augmentation to the GPU.",
    r"^(cuda|hip|cu)(Malloc|Free|Host|Mem(Alloc|Free|Create|Map)|Module|Library|Launch)": "This is allocator "
    "or start-up time. Trace again after warm-up; if it stays, keep shapes steady, drop empty_cache() and "
    "try PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
    "gloo:|c10d::": "The host waits for other ranks: analyse every rank together, and keep barriers and CPU "
    "collectives out of the step.",
    UNTRACED: "Little was recorded on the host here: wrap suspect code in record_function or trace with "
    "with_stack=True. Then move that work to the GPU or to background threads.",
    "": "Move this work to the GPU, or prepare it ahead on more threads or processes while the GPU runs.",
}


def check(activity: Activity) -> Finding | None:
    """Report a late host, and what it ran meanwhile, if the GPU waits for much of the time."""
    late = activity.late - activity.blocked
    total, stall = late.sum(), late >= STALL_US
    if total < LEAST_LATE * activity.span:
        return None
    stalled, stalls = late[stall].sum(), int(stall.sum())
    parts = (
        [f"{time(stalled)} in {count(stalls, 'stall')} (the longest {time(late.max())})"] if stalls else []
    )
    if total > stalled:
        parts.append(f"{time(total - stalled)} in short gaps between launches")
    evidence = (
        f"The GPU waited for the host for {share(total, activity.span)} of the time: {' and '.join(parts)}."
    )
    work, stalls_blamed = _worst_stalls(activity, np.flatnonzero(stall), late)
    if stalled >= total / 2 or late[stalls_blamed].sum() >= total / 3:
        longest = int(stalls_blamed[0])
        where = activity.gap_start[longest], activity.gap_start[longest] + activity.late[longest]
        fix = _host_fix(work)
    else:
        work = _busiest(activity, np.flatnonzero(~stall & (late > 0)))
        where = activity.densest((late * ~stall)[:-1])
        fix = LAUNCH_FIX if work.launches or work.time < LEAST_SHARE * total else _host_fix(work)
    if work.time:
        evidence += f" {time(min(work.time, total))} of that was spent in {work.blame}."
    return activity.finding(
        "cpu_bound", evidence, work.blame, where, fix, total, stalls=stalls, stall_us=stalled
    )


def _host_fix(work: HostWork) -> str:
    return next(fix for cause, fix in HOST_FIXES.items() if re.search(cause, work.blame))


def _worst_stalls(activity: Activity, stalls: Column, late: Column) -> tuple[HostWork, Column]:
    """The cause of the most stalled time, and its stalls, longest first."""
    causes = defaultdict(list)
    for gap in stalls[np.argsort(-activity.late[stalls])][:MOST_STALLS_BLAMED].tolist():
        start, length = float(activity.gap_start[gap]), float(activity.late[gap])
        causes[blame_stall(activity.trace, int(activity.thread[gap]), start, start + length)].append(gap)
    blame = max(causes, key=lambda cause: activity.late[causes[cause]].sum(), default=UNTRACED)
    gaps = np.array(causes[blame], dtype=int)
    stalled = late[gaps].sum()
    if blame == UNTRACED and stalled and (work := _busiest(activity, gaps)).traced >= LEAST_SHARE * stalled:
        return work, gaps
    return HostWork(blame, stalled, launches=False, traced=stalled), gaps


def _busiest(activity: Activity, gaps: Column) -> HostWork:
    return busiest_during(
        activity.trace, activity.thread[gaps], activity.gap_start[gaps], activity.late[gaps]
    )
