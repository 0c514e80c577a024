"""Judges a workflow by its figures. docs/metrics.md explains the thresholds."""

from typing import Literal

from .metrics import DRAM_ACTIVE, GPU_UTIL, SM_ACTIVE, SM_OCCUPANCY, TENSOR_ACTIVE, Totals
from .states import DRAM_SATURATED, EFFICIENT, TENSOR_SATURATED

Verdict = Literal[
    "idle", "partly_idle", "hung", "underfed", "low_occupancy", "saturated", "healthy", "unmeasured"
]

LOW_WARP_FILL = 0.125  # 8 of 64 warps
IDLE = 0.05
STOPPED_SHARE = 0.2  # of the hours, unused or hung, from which the verdict says so
WHOLLY_UNUSED_SHARE = 0.9


def judge(totals: Totals) -> Verdict:
    """Return the verdict on summed GPU time."""
    judged, bound = totals.judged, totals.warp_fill_bound
    gpu_util, sm_efficiency = totals.level(GPU_UTIL), totals.level(SM_ACTIVE)
    # Readings of zero that were judged to be false say nothing.
    trusted = judged.known_us >= STOPPED_SHARE * totals.gpu_us or not totals.judged_minutes
    if (
        trusted
        and max(gpu_util or 0, sm_efficiency or 0, bound or 0) < IDLE
        and (gpu_util, sm_efficiency) != (None, None)
    ):
        return "idle"
    if judged.unused_us + judged.hung_us >= STOPPED_SHARE * totals.gpu_us > 0:
        if is_mainly_hung(judged.hung_us, judged.unused_us):
            return "hung"
        return "idle" if judged.unused_us >= WHOLLY_UNUSED_SHARE * totals.gpu_us else "partly_idle"
    if (totals.level(TENSOR_ACTIVE) or 0) >= TENSOR_SATURATED or (
        totals.level(DRAM_ACTIVE) or 0
    ) >= DRAM_SATURATED:
        return "saturated"
    if bound is None or (not trusted and (gpu_util, sm_efficiency) != (None, None)):
        return "unmeasured"
    if sm_efficiency is not None and sm_efficiency < EFFICIENT:
        return "underfed"
    if totals.level(SM_OCCUPANCY) is not None:
        return "low_occupancy" if bound < LOW_WARP_FILL else "healthy"
    if sm_efficiency is not None:
        return "healthy"
    return "underfed" if bound < LOW_WARP_FILL else "unmeasured"


def is_mainly_hung(hung_us: int, unused_us: int) -> bool:
    """The ranks that a hung job waits for read as unused, and may be as many as the hung ones."""
    return hung_us > 0 and 2 * hung_us >= unused_us
