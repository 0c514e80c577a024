"""One kernel outside the tuned libraries takes much of the time: the suspect for bad memory access."""

from ....core.report import Finding
from ..activity import Activity
from ..kernels import label, longest_run, rank_kernels
from ..wording import count, share, time
from ..work.classes import WHOLE_GRAPH, is_tuned
from .few_blocks import MOST_FILL

LEAST_OF_COMPUTE = 0.4
LEAST_OF_TIME = 0.2
LEAST_MEAN_US = 100

FIX = (
    "A timeline cannot prove the cause, so profile this kernel with Nsight Compute. Suspect its memory "
    "access: neighbouring threads should read neighbouring addresses. A contiguous input or a fused "
    "library operator may do."
)


def check(activity: Activity) -> Finding | None:
    """Report an untuned kernel that takes much of the compute time."""
    compute = activity.length[activity.compute].sum()
    for kernel in rank_kernels(activity, activity.compute, most=2):
        if kernel.total_us < max(LEAST_OF_COMPUTE * compute, LEAST_MEAN_US * kernel.count):
            continue
        explained_by_grid = kernel.sm_fill is not None and kernel.sm_fill <= MOST_FILL
        library_call = (kernel.operator or "").startswith("aten::") and is_tuned(kernel.operator or "")
        runs = activity.events.name == activity.trace.names.index(kernel.name)
        running = activity.union(runs)
        if (
            is_tuned(kernel.name)
            or kernel.name.startswith(WHOLE_GRAPH)
            or library_call
            or explained_by_grid
            or running < LEAST_OF_TIME * activity.span
        ):
            continue
        mean, part = kernel.total_us / kernel.count, kernel.total_us / compute
        evidence = (
            f"{kernel.short_name} takes {share(part)} of all compute time, in {count(kernel.count, 'run')} "
            f"of {time(mean)}, and is not a tuned library kernel."
        )
        where = longest_run(activity, activity.compute, kernel)
        source = activity.source_of_events(activity.length * runs)
        return activity.finding(
            "dominant_kernel",
            evidence,
            label(kernel),
            where,
            FIX,
            running,
            source,
            compute_share=part,
            mean_us=mean,
        )
    return None
