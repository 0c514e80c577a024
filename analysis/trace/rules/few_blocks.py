"""Long kernels whose grids leave most SMs empty."""

from ....core.report import Finding
from ..activity import Activity
from ..kernels import heaviest_kernel, label, longest_run
from ..wording import count, share, time

LONG_US = 100
MOST_FILL = 0.5
LEAST_OF_BUSY = 0.1
LEAST_OF_TIME = 0.01

FIX = (
    "Give each thread less work and launch more blocks, at least one for every SM: split the longest "
    "dimension across blocks, or choose a layout or operator whose kernel does."
)


def check(activity: Activity) -> Finding | None:
    """Report long kernels with few blocks, if the SMs that they leave empty cost much."""
    events = activity.events
    narrow = activity.compute & (activity.length >= LONG_US) & (events.sm_fill <= MOST_FILL)
    losses = activity.empty_sm_time(narrow)
    lost, busy = losses.sum(), activity.usage.busy_us
    if lost < max(LEAST_OF_BUSY * busy, LEAST_OF_TIME * activity.span):
        return None
    kernel, runs = heaviest_kernel(activity, narrow, losses)
    fill = kernel.sm_fill or 0
    evidence = (
        f"{kernel.short_name} has blocks for only {share(fill)} of the SMs, in {count(kernel.count, 'run')} "
        f"that take {time(kernel.total_us)}. Kernels like it waste {share(lost, busy)} of the GPU's busy "
        "time."
    )
    where, source = longest_run(activity, runs, kernel), activity.source_of_events(activity.length * runs)
    return activity.finding(
        "few_blocks", evidence, label(kernel), where, FIX, lost, source, kernels=narrow.sum(), sm_fill=fill
    )
