"""Gives each GPU-minute a state, from its own means. docs/waste.md explains the thresholds."""

from functools import lru_cache
from typing import Literal, NamedTuple

from .gpu_models import gpu_model
from .metrics import BY_NAME, DRAM_ACTIVE, GPU_UTIL, METRICS, POWER, SM_ACTIVE, TENSOR_ACTIVE, Judged, Sums

State = Literal["unknown", "unused", "hung", "working", "underfed"]
# What a GPU's counters describe: all of a card for one holder, one MIG instance, or work of several holders.
Sharing = Literal["whole", "slice", "shared", "shared_slice"]

UNUSED = 0.01
EFFICIENT = 0.5
TENSOR_SATURATED = 0.4
DRAM_SATURATED = 0.6
HUNG_UTIL = 0.9
HUNG_DRAM = 0.002
HUNG_TENSOR = 0.001
HUNG_PIPES = 0.01
HUNG_LINKS_MIB_S = 10

_ROUNDING = 5e-7  # of sums, which must not put a steady 0.5 under 0.5
_PIPES = [BY_NAME[f"fp{bits}_active"].id for bits in (64, 32, 16)]
_LINKS = [BY_NAME[f"{link}_{way}_mib_s"] for link in ("pcie", "nvlink") for way in ("tx", "rx")]
_CLOCK = BY_NAME["sm_clock_mhz"]


class Hardware(NamedTuple):
    """What judging needs to know about a GPU, in the units of sums. A limit that does not apply is 0."""

    power_limit: float
    rated_clock: float
    may_hang: bool


@lru_cache(maxsize=1024)
def hardware_of(model_name: str, sharing: Sharing) -> Hardware:
    """Give the limits by which a GPU is judged.

    A MIG instance shows its card's power, and one holder of several may wait while the GPU is busy.
    """
    model = gpu_model(model_name)
    power_limit = model.power_limit_w * METRICS[POWER].scale if model and "slice" not in sharing else 0
    return Hardware(
        power_limit, model.rated_clock_mhz * _CLOCK.scale if model else 0, "shared" not in sharing
    )


def state_of(gpu_us: int, sums: Sums, hardware: Hardware) -> State:
    """Judge one row. `sums` goes at least as far as power."""
    util, active, dram = sums[GPU_UTIL], sums[SM_ACTIVE], sums[DRAM_ACTIVE]
    efficiency = util if active is None else active
    if efficiency is None:
        return "unknown"
    watts = (sums[POWER] or 0) / gpu_us if hardware.power_limit else 0
    # Counters that read zero on a GPU at full power are broken, whatever its utilisation says.
    if not efficiency and watts > hardware.power_limit / 2:
        return "unknown"
    util, efficiency = (util or 0) / gpu_us + _ROUNDING, efficiency / gpu_us + _ROUNDING
    if util < UNUSED and efficiency < UNUSED:
        return "unused"
    tensor, memory = (sums[TENSOR_ACTIVE] or 0) / gpu_us + _ROUNDING, (dram or 0) / gpu_us + _ROUNDING
    spins = util >= HUNG_UTIL and dram is not None and memory < HUNG_DRAM and tensor < HUNG_TENSOR
    waits = spins and (active is None or efficiency < EFFICIENT) and watts <= hardware.power_limit / 3
    if waits and hardware.may_hang and _is_quiet(gpu_us, sums):
        return "hung"
    if efficiency >= EFFICIENT or tensor >= TENSOR_SATURATED or memory >= DRAM_SATURATED:
        return "working"
    return "underfed"


def _is_quiet(gpu_us: int, sums: Sums) -> bool:
    known = dict(enumerate(sums))
    pipes = max(known.get(pipe) or 0 for pipe in _PIPES) / gpu_us + _ROUNDING
    links = sum((known.get(link.id) or 0) / link.scale for link in _LINKS) / gpu_us
    return pipes < HUNG_PIPES and links + _ROUNDING < HUNG_LINKS_MIB_S


def judge_row(gpu_us: int, sums: Sums, hardware: Hardware) -> Judged:
    """Work out what one row adds to the sums of states and of FLOP utilisation."""
    flop_us = flop_known_us = 0
    tensor = sums[TENSOR_ACTIVE]
    clock = sums[_CLOCK.id] if len(sums) > _CLOCK.id else None
    if tensor is not None and clock is not None and hardware.rated_clock:
        flop_us, flop_known_us = round(tensor * min(1, clock / gpu_us / hardware.rated_clock)), gpu_us
    match state_of(gpu_us, sums, hardware):
        case "working":
            return Judged(gpu_us, 0, 0, 0, 0, flop_us, flop_known_us)
        case "unused":
            return Judged(0, gpu_us, 0, 0, 0, flop_us, flop_known_us)
        case "hung":
            return Judged(0, 0, gpu_us, 0, 0, flop_us, flop_known_us)
        case "underfed":
            active_us = sums[GPU_UTIL] if sums[SM_ACTIVE] is None else sums[SM_ACTIVE]
            return Judged(
                0, 0, 0, gpu_us, gpu_us - round((active_us or 0) / EFFICIENT), flop_us, flop_known_us
            )
    return Judged(0, 0, 0, 0, 0, flop_us, flop_known_us)
