"""Judges a workflow by its figures. docs/metrics.md explains the thresholds."""

from typing import Literal

from .metrics import DRAM_ACTIVE, GPU_UTIL, SM_ACTIVE, SM_OCCUPANCY, TENSOR_ACTIVE, Totals

Verdict = Literal["idle", "underfed", "low_occupancy", "saturated", "healthy", "unmeasured"]

LOW_WARP_FILL = 0.125  # 8 of 64 warps
IDLE = 0.05
UNDERFED = 0.5
TENSOR_SATURATED = 0.5
DRAM_SATURATED = 0.6


def judge(totals: Totals) -> Verdict:
    """Return the verdict on summed GPU time."""
    bound = totals.warp_fill_bound
    if bound is None:
        return "unmeasured"
    gpu_util, sm_efficiency = totals.level(GPU_UTIL), totals.level(SM_ACTIVE)
    if max(gpu_util or 0, sm_efficiency or 0, bound) < IDLE and (gpu_util, sm_efficiency) != (None, None):
        return "idle"
    tensor, dram = totals.level(TENSOR_ACTIVE) or 0, totals.level(DRAM_ACTIVE) or 0
    if tensor >= TENSOR_SATURATED or dram >= DRAM_SATURATED:
        return "saturated"
    if sm_efficiency is not None and sm_efficiency < UNDERFED:
        return "underfed"
    if totals.measured_us[SM_OCCUPANCY]:
        return "low_occupancy" if bound < LOW_WARP_FILL else "healthy"
    return "underfed" if bound < LOW_WARP_FILL else "unmeasured"
