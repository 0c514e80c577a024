"""Gives advice on a job or workflow, only where its figures prove it. docs/jobs.md has the conditions."""

from collections.abc import Callable, Iterator, Sequence
from statistics import median
from typing import NamedTuple

from ....core import display
from ....core.answers.advice import Advice
from ....core.figures.gpu_models import GpuModel, gpu_model, mig_profiles, names_mig
from ....core.figures.gpu_peaks import gpu_peaks
from ....core.figures.metrics import (
    BY_NAME,
    DRAM_ACTIVE,
    GPU_UTIL,
    SM_ACTIVE,
    TENSOR_ACTIVE,
    US_PER_HOUR,
    Totals,
)
from ....core.figures.prices import mean_price
from ....core.figures.states import DRAM_SATURATED, EFFICIENT
from ....core.rules import Rules
from ....core.times import MINUTE
from ...store.db.database import Connection
from ...store.rollups.periods import Period
from ...store.usage.job_gpus import JobGpu
from ...store.usage.judging import unjudged_before
from ...store.usage.names import label_values
from ...store.usage.sums import Selection
from .causes import runs_of
from .quiet_hours import find_quiet_hours

MEMORY_HEADROOM = 0.85  # of a GPU's nominal memory, some of which the driver keeps
WORK_HEADROOM = 0.8
LEAST_USED_US = 10 * MINUTE * 1_000_000
LONGEST_STEP_MINUTES = 10  # past which a peak may be a mean that hides the real one
SLOW_CLOCK = 0.9
NO_TENSOR = 0.03

_CLOCK, _THROTTLED, _FP64 = (BY_NAME[name].id for name in ("sm_clock_mhz", "throttled", "fp64_active"))
_MOST_MODELS = 300

Pricer = Callable[[str, JobGpu], float | None]  # of a model, where and while a GPU was held


def advise(
    connection: Connection,
    rules: Rules,
    selection: Selection,
    period: Period,
    totals: Totals,
    gpus: Sequence[JobGpu],
) -> list[Advice]:
    """List the advice for a selection that ran in a period. `gpus` are all of its jobs', or none."""

    def price(model: str, gpu: JobGpu) -> float | None:
        return mean_price(rules.price, model, gpu.cluster, (gpu.first_seen, gpu.last_seen))

    if unjudged_before(connection) > period.start:
        return []
    runs = list(runs_of(gpus))
    found = [
        _smaller_gpu(connection, gpus, price) if runs and all(len(run) == 1 for run in runs) else None,
        _idle_hours(connection, rules, selection, period) if totals.judged.unused_us else None,
        _slow_gpu(runs, price),
        _no_tensor_cores(totals, gpus),
    ]
    return [advice for advice in found if advice]


class _Size(NamedTuple):
    """A GPU or MIG profile, with what it can do as fractions of the GPU in use."""

    name: str
    memory_gb: float
    sms: float
    tensor: float
    dram: float
    is_slice: bool


def _sizes(name: str, model: GpuModel, fleet: Sequence[str]) -> Iterator[_Size]:
    for profile in mig_profiles(name):
        yield _Size(profile.name, profile.memory_gb, profile.sms, profile.sms, profile.memory, True)
    own = gpu_peaks(name)
    for other in fleet:
        facts, peaks = gpu_model(other), gpu_peaks(other)
        if own and facts and peaks and not names_mig(other) and facts.memory_gb <= model.memory_gb:
            sms = min(
                facts.sm_count * facts.rated_clock_mhz / (model.sm_count * model.rated_clock_mhz),
                peaks.fp32 / own.fp32,
            )
            # A job may depend on a precision that an older GPU lacks.
            tensor = min(peaks.fp16 / own.fp16, peaks.bf16 / own.bf16 if own.bf16 else 1)
            if 0 < tensor < 1 and sms < 1:
                yield _Size(other, facts.memory_gb, sms, tensor, peaks.memory_gb_s / own.memory_gb_s, False)


def _used_us(gpu: JobGpu) -> int:
    return gpu.totals.gpu_us - gpu.totals.judged.unused_us


def _holds(size: _Size, gpu: JobGpu) -> bool:
    """Utilisation stands in for a counter that is missing, since none can exceed it."""
    totals, used_us = gpu.totals, _used_us(gpu)
    if gpu.peak_memory_mib is None or gpu.peak_memory_mib > size.memory_gb * 1024 * MEMORY_HEADROOM:
        return False
    for index, room in ((SM_ACTIVE, size.sms), (TENSOR_ACTIVE, size.tensor), (DRAM_ACTIVE, size.dram)):
        means = (
            totals.level(each)
            for each in (index, SM_ACTIVE if index == TENSOR_ACTIVE else GPU_UTIL, GPU_UTIL)
        )
        mean = next((each for each in means if each is not None), 1)
        if used_us and mean * totals.gpu_us / used_us > room * WORK_HEADROOM:
            return False
    return True


def _smaller_gpu(connection: Connection, gpus: Sequence[JobGpu], price: Pricer) -> Advice | None:
    name, *others = {gpu.model for gpu in gpus}
    model = gpu_model(name)
    unproven = any(
        gpu.shared
        or gpu.totals.judged_minutes > LONGEST_STEP_MINUTES
        or gpu.totals.judged.known_us < 0.9 * gpu.totals.gpu_us
        for gpu in gpus
    )
    worked_us = sum(gpu.totals.judged.working_us + gpu.totals.judged.underfed_us for gpu in gpus)
    # A mean hides a job's peaks, and a minute in which it kept the whole GPU working fits no smaller one.
    peaks = any(
        gpu.totals.judged.working_us + gpu.totals.judged.hung_us > 0.01 * _used_us(gpu) for gpu in gpus
    )
    if others or not model or unproven or peaks or worked_us < LEAST_USED_US:
        return None
    sizes = _sizes(name, model, label_values(connection, "model", _MOST_MODELS))
    for size in sorted(sizes, key=lambda size: (size.sms, size.memory_gb, size.name)):
        if not all(_holds(size, gpu) for gpu in gpus):
            continue
        savings = [_saving(size, gpu, price) for gpu in gpus]
        cost = None if None in savings else sum(filter(None, savings))
        if cost is None or cost > 0:
            hours = sum(gpu.totals.gpu_hours for gpu in gpus)
            peak = display.size(max(gpu.peak_memory_mib or 0 for gpu in gpus) * 2**20)
            where = (
                f"a {size.name} MIG instance of its {name}" if size.is_slice else f"{size.name}, not {name}"
            )
            return Advice(
                kind="smaller_gpu",
                text=f"Run it on {where}: that holds its work and its peak memory of {peak}",
                saving_gpu_hours=hours * (1 - size.sms) if size.is_slice else None,
                saving_cost=cost,
            )
    return None


def _saving(size: _Size, gpu: JobGpu, price: Pricer) -> float | None:
    now = price(gpu.model, gpu)
    then = price(size.name, gpu) if not size.is_slice else now and now * size.sms
    return None if now is None or then is None else (now - then) * gpu.totals.gpu_hours


def _idle_hours(connection: Connection, rules: Rules, selection: Selection, period: Period) -> Advice | None:
    if not (quiet := find_quiet_hours(connection, rules, selection, period)):
        return None
    return Advice(
        kind="idle_hours",
        text=f"{quiet.action}: it needs {quiet.needed} of its {quiet.held} GPUs then",
        saving_gpu_hours=quiet.spare_gpu_hours,
        saving_cost=quiet.spare_cost,
    )


def _slow_gpu(runs: Sequence[Sequence[JobGpu]], price: Pricer) -> Advice | None:
    found = [advice for run in runs if (advice := _slowest_of(run, price))]
    return max(found, key=lambda advice: advice.saving_gpu_hours or 0, default=None)


def _slowest_of(run: Sequence[JobGpu], price: Pricer) -> Advice | None:
    """An idle GPU lowers its clock too, so only busy ones of one model are compared."""
    busy = [
        gpu for gpu in run if gpu.gpu and not gpu.shared and (gpu.totals.level(GPU_UTIL) or 0) >= EFFICIENT
    ]
    clocks = [(gpu.totals.mean(_CLOCK) or 0, place) for place, gpu in enumerate(busy)]
    if len(busy) < 2 or not min(clocks)[0] or len({gpu.model for gpu in busy}) > 1:
        return None
    clock, place = min(clocks)
    slow, others = busy[place], busy[:place] + busy[place + 1 :]
    usual = median(each for each, at in clocks if at != place)
    as_busy = (slow.totals.level(GPU_UTIL) or 0) >= 0.95 * median(
        gpu.totals.level(GPU_UTIL) or 0 for gpu in others
    )
    rested = (
        1
        - _used_us(slow) / slow.totals.gpu_us
        - median(1 - _used_us(gpu) / gpu.totals.gpu_us for gpu in others)
    )
    if clock >= SLOW_CLOCK * usual or rested > 0.02 or not as_busy or _used_us(slow) < LEAST_USED_US:
        return None
    throttled = slow.totals.mean(_THROTTLED)
    why = f", throttled {display.percent(throttled)} of the time" if throttled and throttled >= 0.1 else ""
    lost_hours = (1 - clock / usual) * sum(map(_used_us, others)) / US_PER_HOUR
    per_hour = price(slow.model, slow)
    return Advice(
        kind="slow_gpu",
        text=f"Have GPU {slow.gpu.removeprefix('GPU-')} of {slow.host} checked: "
        f"it ran at {clock:,.0f} MHz against the others' {usual:,.0f}{why}, and ranks in step wait for the slowest",
        saving_gpu_hours=lost_hours,
        saving_cost=None if per_hour is None else per_hour * lost_hours,
    )


def _no_tensor_cores(totals: Totals, gpus: Sequence[JobGpu]) -> Advice | None:
    tensor, active = totals.level(TENSOR_ACTIVE), totals.level(SM_ACTIVE)
    active = totals.level(GPU_UTIL) if active is None else active
    busy = (active or 0) >= EFFICIENT and totals.judged.working_us >= totals.gpu_us / 2
    # Work that memory or double precision limits gains nothing, and the oldest GPUs have no tensor cores.
    limited = (totals.level(DRAM_ACTIVE) or 0) >= DRAM_SATURATED or (totals.level(_FP64) or 0) >= NO_TENSOR
    if (
        tensor is None
        or tensor >= NO_TENSOR
        or not busy
        or limited
        or any("P100" in gpu.model for gpu in gpus)
    ):
        return None
    return Advice(
        kind="no_tensor_cores",
        text=f"It is busy, but tensor cores are {display.percent(tensor, 1)} active: if it multiplies matrices, "
        "try bf16 or TF32",
    )
