"""Kernels too small to be worth their launch, or to fill the GPU."""

import numpy as np

from ....core.report import Finding
from ..activity import STALL_US, Activity
from ..blame import UNTRACED, blame_launches
from ..host import values_at
from ..kernels import label, rank_kernels
from ..wording import share, time
from .advice import launch_fix
from .few_blocks import LONG_US

LEAST_KERNELS = 30
TINY_MEAN_US = 10
LOW_FILL = 0.6
LEAST_SAVING = 0.1


def check(activity: Activity) -> Finding | None:
    """Report small kernels, if their launches or the SMs that they leave empty cost much."""
    compute, events, host = activity.compute, activity.events, activity.trace.host
    kernels = int(compute.sum())
    if kernels < max(LEAST_KERNELS, activity.inside.sum() / 2):
        return None
    mean, fill = activity.length[compute].mean(), activity.weighted_mean(events.sm_fill, compute)
    launch_us = values_at(host.end, events.launch, 0) - values_at(host.start, events.launch, 0)
    # A graph's kernels share one launch.
    own_launch = values_at(np.bincount(events.launch + 1)[1:], events.launch, 0) == 1
    quicker = ((activity.length < launch_us) & own_launch)[compute].mean()
    short = compute & (activity.length < LONG_US)
    unfilled = activity.empty_sm_time(short).sum()
    gaps = activity.gap * (activity.gap < STALL_US)
    working = activity.usage.busy_us + gaps.sum()  # long pauses have other causes
    narrow = fill is not None and fill < LOW_FILL
    launch_bound = (
        mean < TINY_MEAN_US and activity.usage.compute_us < working / 2 and (quicker >= 0.5 or narrow)
    )
    saving = gaps.sum() + unfilled
    if not (launch_bound or unfilled >= working / 2) or saving < LEAST_SAVING * activity.span:
        return None
    figures = {"kernels": kernels, "mean_us": mean, "shorter_than_launch": quicker}
    evidence = (
        f"{kernels:,} kernels average {time(mean)}, and {share(quicker)} are shorter than their launch call."
    )
    if fill is not None:
        figures["sm_fill"] = fill
        evidence += f" They cover {share(fill)} of the SMs while they run."
    weights = (gaps[:-1] + activity.length) * short
    blame = blame_launches(activity.trace, events.operator, weights)
    if blame == UNTRACED:
        blame = label(rank_kernels(activity, compute, most=1)[0])
    fix = f"Give each kernel more work, and batch small tensors together. {launch_fix(activity, weights)}"
    source = activity.source_of_events(weights)
    return activity.finding(
        "too_little_work", evidence, blame, activity.densest(weights), fix, saving, source, **figures
    )
