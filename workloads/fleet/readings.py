"""What a simulated GPU's counters add up to over a stretch of a run."""

import math
from functools import lru_cache
from itertools import accumulate
from random import Random

from msgspec.structs import astuple

from ...core.figures.metrics import METRICS, values_of
from ...core.records import JobLoad, Reading
from ...core.times import MINUTE, WEEK
from .catalog import WAITING_FOR_A_RANK, Profile
from .hardware import Model
from .schedule import Run

_MINUTES = WEEK // MINUTE
_UNHELD = Profile(0, 0, 0, 0, 0, 0.005, astuple(JobLoad()))


def _paces() -> list[float]:
    """How hard a job works in each minute of a week: slow drift, noise and a pause for each checkpoint."""
    rng = Random(0)
    return [
        (0.93 + 0.03 * math.sin(minute / 97) + 0.02 * math.sin(minute / 311) + rng.uniform(-0.02, 0.02))
        * (0.45 if minute % 48 == 0 else 1)
        for minute in range(_MINUTES)
    ]


# Running totals, so that a coarse row is the sum of the minute rows that it stands for.
_WORK = list(accumulate(_paces(), initial=0.0))


def _work_until(minute: int) -> float:
    weeks, rest = divmod(minute, _MINUTES)
    return weeks * _WORK[-1] + _WORK[rest]


def pace(run: Run, start: int, end: int) -> float:
    if run.profile is WAITING_FOR_A_RANK:
        return 1.0
    first, last = ((moment - run.start) // MINUTE + run.phase for moment in (start, end))
    return run.level * (_work_until(last) - _work_until(first)) / (last - first)


def rank_pace(run: Run, rank: int) -> float:
    return 1 - (rank * 7 + run.phase) % 11 / 200 if rank < run.busy_gpus else 0.0


def sums(run: Run, model: Model, gpu_us: int, effort: float) -> list[int | None]:
    """Simulate a row's sums. `effort` runs from 0, for a GPU at rest, to 1 at the profile's figures."""
    return [
        None if rest is None else int((rest + slope * effort) * gpu_us)
        for rest, slope in _lines(model, run.profile or _UNHELD)
    ]


@lru_cache(maxsize=256)
def _lines(model: Model, profile: Profile) -> list[tuple[float | None, float]]:
    """Give each metric's sum for one microsecond at rest, and what full effort adds to it."""
    at_rest = profile._replace(gpu_util=0, sm_active=0, sm_occupancy=0, tensor_active=0, dram_active=0)
    ends = (values_of(astuple(_reading(model, each)), profile.load) for each in (at_rest, profile))
    lines: list[tuple[float | None, float]] = [
        (None, 0.0) if low is None else (low * metric.scale, (high - low) * metric.scale)
        for metric, low, high in zip(METRICS, *ends, strict=True)
    ]
    while lines[-1][0] is None:
        lines.pop()
    return lines


def _reading(model: Model, profile: Profile) -> Reading:
    heat = min(1, 0.35 * profile.sm_active + 0.65 * profile.tensor_active + 0.35 * profile.dram_active)
    reading = Reading(
        gpu_util=profile.gpu_util,
        power_w=model.watts * (0.13 + 0.85 * heat),
        memory_used_mib=model.memory_mib * profile.memory,
        temperature_c=32 + 44 * heat,
        sm_clock_mhz=model.clock_mhz * (1 - 0.1 * heat),
        throttled=max(model.throttled, heat - 0.8),
    )
    if not model.cause:
        reading.sm_active, reading.sm_occupancy = profile.sm_active, profile.sm_occupancy
        reading.tensor_active, reading.dram_active = profile.tensor_active, profile.dram_active
        # A kernel that only waits does no arithmetic and moves no data.
        computes, moves = (0, 0) if profile is WAITING_FOR_A_RANK else (profile.sm_active, profile.gpu_util)
        reading.fp64_active, reading.fp32_active, reading.fp16_active = 0, 0.14 * computes, 0.03 * computes
        reading.pcie_tx_mib_s, reading.pcie_rx_mib_s = 180 * moves, 950 * moves
        reading.nvlink_tx_mib_s = reading.nvlink_rx_mib_s = 22_000 * profile.tensor_active
    return reading
