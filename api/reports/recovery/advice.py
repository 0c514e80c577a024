"""Gives advice on a job or workflow, only where its figures prove it. docs/jobs.md has the conditions."""

import math
from collections import defaultdict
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
from ....core.times import DAY, HOUR, MINUTE
from ...store.db.database import Connection
from ...store.rollups.definition import FIVE_MINUTES
from ...store.rollups.periods import Period, read_horizon
from ...store.usage.job_gpus import JobGpu
from ...store.usage.judging import unjudged_before
from ...store.usage.names import label_values
from ...store.usage.sums import Selection, totals_by
from .accounts import Account, entries
from .causes import runs_of

MEMORY_HEADROOM = 0.85  # of a GPU's nominal memory, some of which the driver keeps
WORK_HEADROOM = 0.8
LEAST_USED_US = 10 * MINUTE * 1_000_000
LONGEST_STEP_MINUTES = 10  # past which a peak may be a mean that hides the real one
SLOW_CLOCK = 0.9
NO_TENSOR = 0.03
LEAST_DAYS = 3
MOST_DAYS = 28
LEAST_IDLE_HOURS = 3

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
    for profile in mig_profiles(model):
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
    """Find the hours of the day in which, on every day, a whole GPU more goes unused than at the busiest hour."""
    start = max(period.start, period.end - MOST_DAYS * DAY, read_horizon(connection).hours)
    recent = Period(start + -start % HOUR, period.end - period.end % HOUR)
    if recent.end - recent.start < LEAST_DAYS * DAY - HOUR:
        return None
    hours: dict[int, Account] = defaultdict(Account)
    for entry in entries(connection, rules, selection, recent, ["t"], step=HOUR):
        hours[entry.part.extra[0]].add(entry)
    by_hour: dict[int, list[Account]] = defaultdict(list)
    for t, account in hours.items():
        by_hour[t % DAY // HOUR].append(account)
    if len(by_hour) < 24 or any(
        len(days) < LEAST_DAYS or max(day.judged_minutes for day in days) > 60 for days in by_hour.values()
    ):
        return None
    # Exempt hours are not recoverable, and so never idle here.
    idle = [
        min(min(day.unused_us, day.recoverable_us) for day in by_hour[hour]) / US_PER_HOUR
        for hour in range(24)
    ]
    window = _longest_run([each >= min(idle) + 0.9 for each in idle])
    if len(window) < LEAST_IDLE_HOURS:
        return None
    within = [day for hour in window for day in by_hour[hour]]
    busiest = max(day.gpu_us - day.unused_us for day in within) / US_PER_HOUR
    needed = math.ceil(max(busiest, _most_at_once(connection, selection, recent, window)) - 0.05)
    spare = [(max(0.0, day.gpu_hours - needed), day) for day in within]
    # Work that never needs more than that is idle all day, and only holds more GPUs in these hours.
    busiest = max(day.gpu_us - day.unused_us for day in hours.values()) / US_PER_HOUR
    if busiest < needed + 0.5 or not any(saved for saved, _ in spare):
        return None
    priced = all(day.priced_us == day.gpu_us for day in within)
    held = round(median(day.gpu_hours for day in within))
    return Advice(
        kind="idle_hours",
        text=f"Scale down each day from {window[0]:02}:00 to {(window[-1] + 1) % 24:02}:00 UTC: "
        f"it needs {needed} of its {held} GPUs then",
        saving_gpu_hours=sum(saved for saved, _ in spare),
        saving_cost=sum(saved * day.cost_us / day.gpu_us for saved, day in spare) if priced else None,
    )


def _most_at_once(
    connection: Connection, selection: Selection, period: Period, hours: Sequence[int]
) -> float:
    """Give the most GPUs in use in any five minutes of these hours of the day, as far as minutes are still kept."""
    recent = Period(max(period.start, period.end - 2 * DAY, read_horizon(connection).minutes), period.end)
    steps = totals_by(connection, selection, recent, ["t"], step=FIVE_MINUTES)
    used_us = (
        each.gpu_us - each.judged.unused_us for (t,), each in steps.items() if t % DAY // HOUR in hours
    )
    return max(used_us, default=0) / FIVE_MINUTES / 1e6


def _longest_run(flags: Sequence[bool]) -> list[int]:
    """List the hours of the longest run of true flags, which may go on past midnight."""
    best: list[int] = []
    run: list[int] = []
    for hour in [*range(24), *range(24)]:
        run = [*run, hour] if flags[hour] else []
        best = max(best, run, key=len)
    return best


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
