"""The GPU sits idle because the host has not yet launched its next work."""

import re
from collections import defaultdict

import numpy as np

from ....core.report import Finding
from ..activity import STALL_US, Activity
from ..host import UNTRACED, blame_launches, blame_stall
from ..wording import count, share, time

LEAST_LATE = 0.15
MOST_STALLS_BLAMED = 1000

LAUNCH_FIX = (
    "Launch less often: use torch.compile or CUDA graphs, fused or foreach operators and a larger batch, and "
    "remove .item() and other calls that wait for the GPU."
)
STALL_FIXES = {
    "DataLoader": "Feed the GPU faster: raise the DataLoader's num_workers, set pin_memory=True and "
    "persistent_workers=True, or move decoding and augmentation to the GPU.",
    r"^(cuda|hip|cu)(Malloc|Free|Host|Mem(Alloc|Free|Create|Map)|Module|Library|Launch)": "This is allocator "
    "or start-up time. Trace again after warm-up; if it stays, keep shapes steady, drop empty_cache() and "
    "try PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
    "gloo:|c10d::": "The host waits for other ranks: analyse every rank together, and keep barriers and CPU "
    "collectives out of the step.",
    UNTRACED: "Nothing was recorded on the host here: wrap suspect code in record_function or trace with "
    "with_stack=True. Then move that work to the GPU or to background threads.",
    "": "Move this work to the GPU, or prepare it ahead on more threads or processes while the GPU runs.",
}


def check(activity: Activity) -> Finding | None:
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
    blame, blamed, longest = _worst_stalls(activity, np.flatnonzero(stall))
    if stalled >= total / 2 or blamed >= total / 3:
        where = activity.gap_start[longest], activity.gap_start[longest] + activity.late[longest]
        fix = next(fix for cause, fix in STALL_FIXES.items() if re.search(cause, blame))
        evidence += f" {time(blamed)} of that was spent in {blame}."
    else:
        gaps = (late * ~stall)[:-1]
        blame = blame_launches(activity.trace, activity.events.operator, gaps)
        where, fix = activity.densest(gaps), LAUNCH_FIX
    return activity.finding("cpu_bound", evidence, blame, where, fix, total, stalls=stalls, stall_us=stalled)


def _worst_stalls(activity: Activity, stalls: np.ndarray) -> tuple[str, float, int]:
    """The cause of the most stalled time, that time, and its longest stall."""
    causes = defaultdict(list)
    for gap in stalls[np.argsort(-activity.late[stalls])][:MOST_STALLS_BLAMED].tolist():
        start, late = float(activity.gap_start[gap]), float(activity.late[gap])
        causes[blame_stall(activity.trace, int(activity.thread[gap]), start, start + late)].append(gap)
    if not causes:
        return UNTRACED, 0, 0
    blame, gaps = max(causes.items(), key=lambda cause: activity.late[cause[1]].sum())
    return blame, (activity.late - activity.blocked)[gaps].sum(), gaps[0]
