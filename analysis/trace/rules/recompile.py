"""The GPU waits while the host compiles code again, after warm-up."""

from ....core.report import Finding
from ....core.text import clean_name
from ..activity import STALL_US, Activity
from ..startup import find_startup
from ..wording import count, share, time

LEAST_LOST = 0.05

FIXES = {
    "torch": "Run with TORCH_LOGS=recompiles to see which guard fails. Then mark the changing dimension with "
    "torch._dynamo.mark_dynamic, pad inputs to a few sizes, or pass changing Python numbers as tensors.",
    "jax": "Set jax_explain_cache_misses to see what changes. Then pad inputs to a few shapes, keep changing "
    "values out of static arguments, and create each jitted function once.",
}
KERNEL_FIX = (
    "Kernels or graphs are built or loaded again as the job runs: build each once and keep it, pad inputs to "
    "a few shapes, and keep changing sizes out of compile-time constants."
)


def check(activity: Activity) -> Finding | None:
    """Report compiling that goes on after the first step, if the GPU waits long for it."""
    lost, trace = activity.recompile.sum(), activity.trace
    if lost < LEAST_LOST * activity.span:
        return None
    blame = clean_name(trace.names[find_startup(trace).again.heaviest(activity.gap_start, activity.late)])
    pauses = max(1, int((activity.recompile >= STALL_US).sum()))
    evidence = (
        f"The GPU waited {time(lost)} ({share(lost, activity.span)} of the time), in {count(pauses, 'pause')}, "
        f"for code to be built again, mostly in {blame}."
    )
    by_framework = "dynamo" in blame or trace.metadata.framework == "jax"
    fix = FIXES.get(trace.metadata.framework, FIXES["torch"]) if by_framework else KERNEL_FIX
    where, source = activity.longest_gap(activity.recompile), activity.source_of_gaps(activity.recompile)
    return activity.finding("recompile", evidence, blame, where, fix, lost, source, pauses=pauses)
