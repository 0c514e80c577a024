"""Judges a workflow by its figures. docs/metrics.md explains the thresholds."""

import math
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
    """Return the verdict on summed GPU time. The tests use `&` and `|`, so that they work on arrays too."""
    levels = map(totals.level, (GPU_UTIL, SM_ACTIVE, SM_OCCUPANCY, TENSOR_ACTIVE, DRAM_ACTIVE))
    # An unknown level is neither under a threshold nor over it.
    gpu_util, sm_efficiency, occupancy, tensor, dram, bound = (
        math.nan if level is None else level for level in (*levels, totals.warp_fill_bound)
    )
    judged, gpu_us = totals.judged, totals.gpu_us
    # Readings of zero that were judged to be false say nothing.
    trusted = (judged.known_us >= STOPPED_SHARE * gpu_us) | (totals.judged_minutes == 0)
    has_activity = _known(gpu_util) | _known(sm_efficiency)
    is_active = (gpu_util >= IDLE) | (sm_efficiency >= IDLE) | (bound >= IDLE)
    stopped = (judged.unused_us + judged.hung_us >= STOPPED_SHARE * gpu_us) & (gpu_us > 0)
    return totals.first(
        (trusted & has_activity & _no(is_active), "idle"),
        (stopped & is_mainly_hung(judged.hung_us, judged.unused_us), "hung"),
        (stopped & (judged.unused_us >= WHOLLY_UNUSED_SHARE * gpu_us), "idle"),
        (stopped, "partly_idle"),
        ((tensor >= TENSOR_SATURATED) | (dram >= DRAM_SATURATED), "saturated"),
        (_no(trusted) & has_activity, "unmeasured"),
        (sm_efficiency < EFFICIENT, "underfed"),
        (occupancy < LOW_WARP_FILL, "low_occupancy"),
        (_known(occupancy) | _known(sm_efficiency), "healthy"),
        (bound < LOW_WARP_FILL, "underfed"),
        otherwise="unmeasured",
    )


def _known(level: float) -> bool:
    return level == level


def _no(test: bool) -> bool:
    return test ^ True


def is_mainly_hung(hung_us: int, unused_us: int) -> bool:
    """The ranks that a hung job waits for read as unused, and may be as many as the hung ones."""
    return (hung_us > 0) & (2 * hung_us >= unused_us)
