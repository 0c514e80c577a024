"""Reads each GPU once a tick, and splits its time between those who hold it."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import astuple, replace

from ..collectors.gpu.monitor import GpuMonitor
from ..collectors.load.job_load import JobLoads
from ..collectors.owners.attribution import Attribution
from ..core.figures.metrics import BY_NAME, Values, values_of
from ..core.records import NOBODY, Cause, Gpu, GpuSample, Health, Holder, JobLoad, Owner, Reading
from ..core.settings import Settings
from ..core.text import clean_name
from ..core.wire.batch import Charge, clean_owner
from .guard import Guard

STALL_INTERVALS = 10
_UNHELD = [Holder(NOBODY)]
_NO_LOAD = astuple(JobLoad())
_LOAD_METRICS = [BY_NAME[name] for name in JobLoad.__struct_fields__]


class Share(NamedTuple):
    charge: Charge
    part: float  # of a whole GPU
    gpu_us: int
    values: Values


class Tick(NamedTuple):
    """The interval since the previous tick. Its end is the wall clock's, and its length the monotonic clock's."""

    start_us: int
    end_us: int
    samples: list[GpuSample]
    holders: dict[str, list[Holder]]
    shares: list[Share]


class Sampler:
    def __init__(self, settings: Settings) -> None:
        self.monitor = GpuMonitor(settings)
        self.attribution = Attribution(settings)
        self.guard = Guard()
        self._loads = JobLoads(settings)
        self._cluster = settings.cluster
        self._previous_us: int | None = None
        self.latest = Tick(0, 0, [], {}, [])

    def tick(self, longest_s: float = math.inf) -> Tick:
        """Sample the host. The first tick only opens the series. One longer than `longest_s` is unmeasured."""
        now_us, end_us = time.monotonic_ns() // 1000, time.time_ns() // 1000
        length_us = now_us - (self._previous_us or now_us)
        samples = self._read_gpus()
        charged = holders = self.attribution.holders(samples)
        loads: dict[Owner, Values] = {}
        with self.guard.around("reading the jobs' load"):
            loads = self._loads_per_gpu(samples, holders)
        if length_us > longest_s * 1e6:
            samples = [replace(sample, reading=Reading(), cause="paused") for sample in samples]
            charged, loads = _held_throughout(self.latest.holders, holders), {}
        shares = [
            share
            for sample in samples
            for share in self._split(sample, charged.get(sample.gpu.uuid) or _UNHELD, length_us, loads)
        ]
        self._previous_us = now_us
        self.latest = Tick(end_us - length_us, end_us, samples, holders, shares)
        return self.latest

    def _read_gpus(self) -> list[GpuSample]:
        with self.guard.around("reading the GPUs"):
            return self.monitor.sample()
        return [
            GpuSample(gpu=last.gpu, source="nvml", reading=Reading(), cause="gpu_error", processes=None)
            for last in self.latest.samples
        ]

    def _split(
        self, sample: GpuSample, holders: list[Holder], length_us: int, loads: dict[Owner, Values]
    ) -> Iterator[Share]:
        reading = astuple(sample.reading)
        whole_us, so_far, charged_us = length_us * sample.gpu.share, 0.0, 0
        for holder in holders:
            # Rounding the running total makes the parts add up to the whole.
            so_far += holder.share
            gpu_us = round(whole_us * so_far) - charged_us
            charged_us += gpu_us
            charge = _charge(
                sample.gpu, holder.owner, sample.source, sample.cause, len(holders) > 1, self._cluster
            )
            yield Share(
                charge,
                sample.gpu.share * holder.share,
                gpu_us,
                values_of(reading, loads.get(holder.owner, _NO_LOAD)),
            )

    def _loads_per_gpu(
        self, samples: list[GpuSample], holders: dict[str, list[Holder]]
    ) -> dict[Owner, Values]:
        """Spread each job's rates over its GPUs, so that sums over GPU time give the job's totals."""
        held: dict[Owner, float] = defaultdict(float)
        for sample in samples:
            for holder in holders.get(sample.gpu.uuid, ()):
                held[holder.owner] += sample.gpu.share * holder.share
        loads = self._loads.sample([holder for group in holders.values() for holder in group])
        return {owner: _per_gpu(astuple(load), held[owner]) for owner, load in loads.items() if held[owner]}

    def why_no_gpus(self) -> str:
        return "; ".join(health.detail for health in self.monitor.health() if health.detail)

    def health(self) -> list[Health]:
        found: list[Health] = []
        for part in (self.monitor, self.attribution, self._loads):
            with self.guard.around("reporting health"):
                found += part.health()
        return found + self.guard.health()

    def close(self) -> None:
        self.attribution.close()
        self.monitor.close()


def ticks(sampler: Sampler, interval_s: float, stop: threading.Event) -> Iterator[Tick]:
    """Yield a tick now, one on each multiple of the interval, and a last one for the part interval at the stop."""
    yield sampler.tick()
    while not stop.is_set():
        wait_s = interval_s - time.time() % interval_s
        # Counters need some time between two readings.
        stop.wait(wait_s if wait_s > interval_s / 4 else wait_s + interval_s)
        yield sampler.tick(STALL_INTERVALS * max(interval_s, 1))


def _held_throughout(
    before: dict[str, list[Holder]], after: dict[str, list[Holder]]
) -> dict[str, list[Holder]]:
    """Nobody saw when a job that is new took its GPU, so its part of a stall goes to nobody."""
    held = {(uuid, holder.owner) for uuid, holders in before.items() for holder in holders}
    return {
        uuid: [holder if (uuid, holder.owner) in held else Holder(NOBODY, holder.share) for holder in holders]
        for uuid, holders in after.items()
    }


@lru_cache(maxsize=256)
def _per_gpu(load: Values, gpus: float) -> Values:
    return tuple(
        None if value is None else max(0.0, min(metric.most, value if metric.most == 1 else value / gpus))
        for metric, value in zip(_LOAD_METRICS, load, strict=True)
    )


@lru_cache(maxsize=512)
def _charge(gpu: Gpu, owner: Owner, source: str, cause: Cause, shared: bool, cluster: str) -> Charge:
    owner = clean_owner(owner if owner.cluster else replace(owner, cluster=cluster))
    return Charge(
        clean_name(gpu.uuid),
        owner,
        clean_name(gpu.model),
        gpu.max_warps,
        source,
        cause,
        shared or gpu.share < 1,
    )
