"""The arithmetic from samples to figures: time-weighted integer sums in, division last."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, repeat
from operator import add, is_, is_not, mul, ne
from typing import NamedTuple, TypeVar

from ..records import JobLoad, Reading

US_PER_HOUR = 3_600_000_000


class Metric(NamedTuple):
    name: str
    most: float  # anything above is a sensor's lie
    scale: float  # a sum is value × GPU-microseconds × scale, so that a fleet-year fits 63 bits


def _fractions(*names: str) -> list[Metric]:
    return [Metric(name, 1, 1) for name in names]


# Batches and spools hold sums in this order, so a new metric goes at the end.
METRICS = (
    *_fractions("gpu_util", "sm_active", "sm_occupancy", "tensor_active", "dram_active"),
    Metric("power_w", 1e4, 1e-3),
    Metric("memory_used_mib", 1e7, 1e-6),
    *_fractions("fp64_active", "fp32_active", "fp16_active"),
    Metric("ipc", 16, 1e-1),
    *(Metric(f"{link}_{way}_mib_s", 1e7, 1e-5) for link in ("pcie", "nvlink") for way in ("tx", "rx")),
    Metric("temperature_c", 200, 1e-3),
    Metric("sm_clock_mhz", 1e4, 1e-4),
    *_fractions("throttled"),
    *(Metric(f"{name}_mib_s", 1e7, 1e-3) for name in ("read", "write", "disk_read", "disk_write")),
    Metric("cpu_cores", 1e5, 1e-2),
    *_fractions("cpu_saturation", "io_pressure", "network_fs", "io_wait", "worker_busy"),
)
NAMES = tuple(metric.name for metric in METRICS)
assert Reading.__struct_fields__ + JobLoad.__struct_fields__ == NAMES

GPU_UTIL, SM_ACTIVE, SM_OCCUPANCY, TENSOR_ACTIVE, DRAM_ACTIVE, POWER = range(6)
RANKED = POWER + 1  # the ranking needs only this many

T = TypeVar("T")
Values = tuple[float | None, ...]
Sums = Sequence[int | None]


def fold(
    minutes: Sequence[int], weights_us: Sequence[int], samples: Sequence[Values]
) -> Iterator[tuple[int, int, list[int | None]]]:
    """Yield (minute, GPU time, sums) for each run of samples that share a minute and a set of known metrics.

    Every known sum then covers all of its row's time, so the row needs no further denominators.
    """
    columns = list(zip(*samples, strict=True))
    unknown = [column.count(None) for column in columns]
    for column, count in zip(columns, unknown, strict=True):
        if 0 < count < len(column):
            for test in (is_not, is_):
                chosen = list(map(test, column, repeat(None)))
                yield from fold(_only(minutes, chosen), _only(weights_us, chosen), _only(samples, chosen))
            return
    while unknown and unknown[-1]:
        unknown.pop()
    starts = [0, *compress(range(1, len(minutes)), map(ne, minutes, minutes[1:]))]
    runs = list(map(slice, starts, [*starts[1:], None]))

    def by_run(amounts: Iterable) -> Iterable:
        return amounts if len(runs) == len(minutes) else map(sum, map(list(amounts).__getitem__, runs))

    sums = (
        repeat(None) if count else _scaled(by_run(map(mul, weights_us, column)), metric.scale)
        for metric, column, count in zip(METRICS, columns, unknown, strict=False)
    )
    for start, gpu_us, *row in zip(starts, by_run(weights_us), *sums, strict=False):
        yield minutes[start], gpu_us, row


def _only(items: Sequence[T], chosen: list[bool]) -> list[T]:
    return list(compress(items, chosen))


def _scaled(amounts: Iterable[float], scale: float) -> Iterator[int]:
    return map(float.__round__, map(mul, amounts, repeat(float(scale))))  # twice as fast as `round`


class Totals:
    """Sums over any set of rows, each with the time for which it was measured."""

    __slots__ = ("gpu_us", "measured_us", "paired_active", "paired_occupancy", "sums", "warps")

    def __init__(self, width: int = RANKED) -> None:
        self.gpu_us = self.warps = self.paired_active = self.paired_occupancy = 0
        self.sums = [0] * width
        self.measured_us = [0] * width

    def add(self, gpu_us: int, sums: Sums, max_warps: int) -> None:
        self.gpu_us += gpu_us
        for index, value in enumerate(sums):
            if value is not None:
                self.sums[index] += value
                self.measured_us[index] += gpu_us
        active, occupancy = sums[SM_ACTIVE], sums[SM_OCCUPANCY]
        if occupancy is not None:
            self.warps += occupancy * max_warps
            if active is not None:
                self.paired_active += active
                self.paired_occupancy += occupancy

    def merge(self, other: "Totals") -> None:
        self.gpu_us += other.gpu_us
        self.warps += other.warps
        self.paired_active += other.paired_active
        self.paired_occupancy += other.paired_occupancy
        self.sums = list(map(add, self.sums, other.sums))
        self.measured_us = list(map(add, self.measured_us, other.measured_us))

    def mean(self, index: int) -> float | None:
        measured_us = self.measured_us[index]
        return self.sums[index] / METRICS[index].scale / measured_us if measured_us else None

    def level(self, index: int) -> float | None:
        """A fraction's mean, for a threshold: the rounding of sums must not put a steady 0.5 under 0.5."""
        measured_us = self.measured_us[index]
        return round(self.sums[index] / measured_us, 6) if measured_us else None

    def integral(self, index: int) -> float | None:
        """Value × GPU-seconds, over the time it was measured: MiB for a rate, joules for power."""
        return self.sums[index] / METRICS[index].scale / 1e6 if self.measured_us[index] else None

    def hours_at_peak(self, index: int) -> float | None:
        """The GPU hours that a fraction amounts to."""
        return self.sums[index] / US_PER_HOUR if self.measured_us[index] else None

    @property
    def gpu_hours(self) -> float:
        return self.gpu_us / US_PER_HOUR

    @property
    def idle_gpu_hours(self) -> float | None:
        measured_us = self.measured_us[SM_ACTIVE]
        return (measured_us - self.sums[SM_ACTIVE]) / US_PER_HOUR if measured_us else None

    @property
    def active_warps(self) -> float | None:
        measured_us = self.measured_us[SM_OCCUPANCY]
        return self.warps / measured_us if measured_us else None

    @property
    def achieved_occupancy(self) -> float | None:
        # Counters that are rounded apart can put occupancy a little above activity.
        return min(1.0, self.paired_occupancy / self.paired_active) if self.paired_active else None

    @property
    def coverage(self) -> float | None:
        counted_us = max(self.measured_us[SM_ACTIVE], self.measured_us[SM_OCCUPANCY])
        return counted_us / self.gpu_us if self.gpu_us else None

    @property
    def warp_fill_bound(self) -> float | None:
        """Warp fill, or else the tightest known figure that it cannot exceed."""
        for index in (SM_OCCUPANCY, SM_ACTIVE, GPU_UTIL):
            if self.measured_us[index]:
                return self.level(index)
        return None
