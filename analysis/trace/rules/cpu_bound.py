"""The GPU sits idle because the host has not yet launched its next work."""

import re
from collections import defaultdict

import numpy as np

from ....core.report import Finding
from ..activity import STALL_US, Activity
from ..blame import UNTRACED, HostWork, blame_stall, busiest_during
from ..model import Column
from ..source import LOADER_FRAME, stacks_during
from ..steps import step_marks
from ..wording import count, share, time
from . import host_sync, loader
from .advice import launch_fix

LEAST_LATE = 0.15
FEW_KERNELS, SPARSE = 100, 0.05  # and the share of the time that they fill
MOST_STALLS_BLAMED = 1000
LEAST_SHARE = 0.25  # of the wait, for operators to be its cause rather than the code between them

HOST_FIXES = {
    r"^(cuda|hip|cu)(Malloc|Free|Host|Mem(Alloc|Free|Create|Map)|Module|Library|Launch)": "This is allocator "
    "or start-up time. Trace again after warm-up; if it stays, keep shapes steady, drop empty_cache() and "
    "try PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
    "gloo:|c10d::": "The host waits for other ranks: analyse every rank together, and keep barriers and CPU "
    "collectives out of the step.",
    UNTRACED: "Little was recorded on the host here: mark suspect code with record_function or NVTX ranges, "
    "or trace with stacks. Then move that work to the GPU or to background threads.",
    "": "Move this work to the GPU, or prepare it ahead on more threads or processes while the GPU runs.",
}


def check(activity: Activity) -> Finding | None:
    """Report a late host, and what it ran meanwhile, if the GPU waits for much of the time."""
    late = activity.host_work
    if host_sync.is_costly(activity):
        late = (late - activity.syncs.cost).clip(min=0)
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
        gaps, launching = stalls_blamed, False
    else:
        gaps = np.flatnonzero(~stall & (late > 0))
        work = _busiest(activity, gaps)
        where = activity.densest((late * ~stall)[:-1])
        launching = work.launches or work.time < LEAST_SHARE * total
    weights = np.zeros(len(late))
    weights[gaps] = late[gaps]
    source = activity.source_of_gaps(weights)
    if LOADER_FRAME in work.blame or ("DataLoader" not in work.blame and _in_loader(activity, weights)):
        work = work._replace(blame=loader.THE_LOADER)
    elif work.blame == UNTRACED and source:
        work = work._replace(blame=source)
    if _is_too_sparse(activity, work):
        return None
    if work.time:
        evidence += f" {time(min(work.time, total))} of that was spent in {work.blame}."
    if "DataLoader" in work.blame:
        slow, more, fix = loader.workers_part(activity.trace)
        source, evidence = slow or source, evidence + more
    elif launching or _is_dispatch(activity, work):
        fix = f"Launch less often. {launch_fix(activity, weights[:-1])}"
    else:
        fix = next(fix for cause, fix in HOST_FIXES.items() if re.search(cause, work.blame))
    return activity.finding(
        "cpu_bound", evidence, work.blame, where, fix, total, source, stalls=stalls, stall_us=stalled
    )


def _is_too_sparse(activity: Activity, work: HostWork) -> bool:
    """A few kernels of a script's first run, with only a runtime's own work between them, show no habit."""
    trace = activity.trace
    few = activity.kernel.sum() < FEW_KERNELS and activity.usage.busy_us < SPARSE * activity.span
    return few and _is_dispatch(activity, work) and not (trace.recording.captured or step_marks(trace))


def _in_loader(activity: Activity, weights: Column) -> bool:
    stacks = stacks_during(activity.trace, activity.thread, activity.gap_start, activity.late, weights)
    return sum(any(LOADER_FRAME in frame for frame in stack) for stack in stacks) > len(stacks) / 2


def _is_dispatch(activity: Activity, work: HostWork) -> bool:
    """A stall in a compiled region's own code, or in XLA's runtime, is the cost of launching."""
    if activity.trace.metadata.framework == "jax":
        return re.search(r"^\w+::|Pjit|^jax/", work.blame) is not None
    return re.match("(?:Torch-|## Call )?Compiled|TorchDynamo", work.blame) is not None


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
